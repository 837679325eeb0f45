"""The singular value decomposition and what rests on it, single and batched."""

import itertools

import numpy as np
import scipy.linalg

from allocdom import linalg
from benchmarks.linear_algebra import batch_size, forms, target_for
from benchmarks.peers import Contest

# For orders up to 4, 8, 16 and 32.
TARGETS = {
    "svd": (30, 12, 6, 3),
    "svdvals": (30, 12, 6, 3),
    "pinv": (20, 10, 5, 3),
    "polar": (20, 10, 5, 3),
    "lstsq": (10, 4, 2, 1.5),
}


def polar_with(svd):
    """As those write it whose library has no batched `polar`."""

    def polar(a):
        u, s, vh = svd(a, full_matrices=False)
        return u @ vh, (vh.mT.conj() * s[..., None, :]) @ vh

    return polar


def jax_lstsq(jax, batched):
    return jax.vmap(jax.numpy.linalg.lstsq) if batched else jax.numpy.linalg.lstsq


def case_for(name, form, batch, n, target):
    arrays = {"a": form.random(*batch, n, n)}
    if name == "lstsq":
        arrays = {"a": form.random(*batch, 3 * n, n), "b": form.random(*batch, 3 * n, 1)}
    contest, call = Contest(form.interface, **arrays), ", ".join(f"{{{each}}}" for each in arrays)

    def found_in(module):
        return polar_with(module.svd) if name == "polar" else getattr(module, name)

    contest.plain("scipy", getattr(scipy.linalg, name), call)
    if name != "lstsq" or not batch:
        contest.plain("numpy", found_in(np.linalg), call)
    # PyTorch's default method for `lstsq` finds no singular values, which makes it the fastest peer.
    contest.torch(lambda torch: found_in(torch.linalg), call)
    contest.jax(lambda jax: jax_lstsq(jax, batch) if name == "lstsq" else found_in(jax.numpy.linalg))
    a, ours = arrays["a"], contest.ours(getattr(linalg, name), call)
    case = form.case(f"{name} {a.shape}", contest, ours, target, 12 * a.size * n, 3 * a.nbytes)
    case.flops = 0  # The count is only a guess, so it must not put a row "at the limit".
    case.label = case.label.replace(" upper", "").replace(" lower", "")
    return case


def single(full):
    for name, n, form in itertools.product(TARGETS, [2, 3, 4, 7, 8, 16, 32, 60, 300], forms(full)):
        yield case_for(name, form, (), n, target_for(n, [(4, 5), (8, 2), (np.inf, 0.97)]))


def batched(full):
    for name, n, form in itertools.product(TARGETS, [2, 3, 4, 5, 8, 11, 16, 23, 32], forms(full)):
        target = target_for(n, zip((4, 8, 16, 32), TARGETS[name], strict=True))
        yield case_for(name, form, (batch_size(n),), n, target)
