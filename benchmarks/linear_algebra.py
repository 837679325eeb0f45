"""Factorizations and products, single and batched."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.linalg

import allocdom as ad
from allocdom import linalg
from benchmarks.peers import Contest
from benchmarks.timing import Case

RNG = np.random.default_rng(0)
BATCHED_MATMUL_STEPS = [(4, 5), (8, 3), (16, 1.6), (32, 1.4), (np.inf, 0.97)]


class Form(NamedTuple):
    """One way to bring the same problem."""

    dtype: str
    order: str
    lower: bool
    interface: str

    def __str__(self):
        return f"{np.dtype(self.dtype).name} {self.order} {'lower' if self.lower else 'upper'} {self.interface}"

    def random(self, *shape):
        values = RNG.standard_normal(shape)
        if np.dtype(self.dtype).kind == "c":
            values = values + 1j * RNG.standard_normal(shape)
        return np.asarray(values, self.dtype, self.order)

    def positive_definite(self, *shape):
        root = np.ascontiguousarray(self.random(*shape, shape[-1]))
        return np.asarray(root @ root.conj().mT + shape[-1] * np.eye(shape[-1]), self.dtype, self.order)

    def case(self, label, contest, ours, target, flops, moved):
        if np.dtype(self.dtype).kind == "c":
            flops, target = 4 * flops, target / 2
        if ad.simd_variant() != "avx512" and any(array.ndim > 2 for array in contest.arrays.values()):
            target *= 2 / 3  # The batched targets were set for vectors of 512 bits.
        return Case(
            f"{label} {self}", ours, contest.statements, contest.names, max(round(target, 2), 0.97),
            bytes_moved=moved, flops=flops, single_precision=self.dtype in "fF",
            threaded=flops > 1e6 or moved > 1 << 17,
        )  # fmt: skip


def forms(full):
    """A few that differ in everything, or all of them."""
    if full:
        real = itertools.product("df", "CF", (False, True), ("buffer", "array"))
        return [*itertools.starmap(Form, real), Form("D", "C", False, "buffer"), Form("F", "F", True, "array")]
    return [Form("d", "C", False, "buffer"), Form("d", "C", True, "array"), Form("f", "F", False, "array"),
            Form("f", "C", True, "buffer"), Form("D", "C", True, "buffer")]  # fmt: skip


def target_for(n, steps):
    return next(target for limit, target in steps if n <= limit)


def batch_size(n):
    return 10_001 if n <= 8 else 1001 if n <= 16 else 257


def cholesky_case(form, batch, n, target):
    a = form.positive_definite(*batch, n)
    contest = Contest(form.interface, a=a)
    lower, upper = ("{a}, lower=True", "{a}") if form.lower else ("{a}", "{a}, upper=True")
    contest.plain("scipy", scipy.linalg.cholesky, lower)
    contest.plain("numpy", np.linalg.cholesky, upper)
    contest.torch(lambda torch: torch.linalg.cholesky, upper)
    contest.jax(lambda jax: lambda a: jax.scipy.linalg.cholesky(a, lower=form.lower))
    ours = contest.ours(linalg.cholesky, lower)
    return form.case(f"cholesky {a.shape}", contest, ours, target, a.size * n / 3, 2 * a.nbytes)


def cholesky(full):
    steps = [(8, 12), (16, 7), (32, 5), (64, 4.5), (128, 3.5), (1024, 1.2), (np.inf, 0.97)]
    for n, form in itertools.product([3, 8, 13, 16, 31, 64, 100, 128, 300, 700, 2048], forms(full)):
        yield cholesky_case(form, (), n, target_for(n, steps))


def batched_cholesky(full):
    steps = [(8, 10), (16, 6), (64, 4), (np.inf, 0.97)]
    for n, form in itertools.product([2, 4, 7, 8, 16, 23, 32, 64, 100], forms(full)):
        yield cholesky_case(form, (batch_size(n),), n, target_for(n, steps))


def matmul_case(form, batch, n, target):
    a, b = form.random(*batch, n, n), form.random(*batch, n, n)
    contest = Contest(form.interface, a=a, b=b)
    contest.plain("numpy", np.matmul, "{a}, {b}")
    if not batch:
        contest.statements["dot"] = "a.dot(b)"
    contest.torch(lambda torch: torch.matmul, "{a}, {b}")
    contest.jax(lambda jax: jax.numpy.matmul)
    ours = contest.ours(linalg.matmul, "{a}, {b}")
    case = form.case(f"matmul {a.shape}", contest, ours, target, 2 * a.size * n, 3 * a.nbytes)
    case.label = case.label.replace(" lower", "").replace(" upper", "")
    return case


def untriangular_forms(full):
    return dict.fromkeys(form._replace(lower=False) for form in forms(full))


def matmul(full):
    steps = [(8, 2.5), (16, 2), (np.inf, 0.97)]
    for n, form in itertools.product([3, 8, 13, 16, 33, 64, 100, 256, 1024], untriangular_forms(full)):
        yield matmul_case(form, (), n, target_for(n, steps))


def batched_matmul(full):
    for n, form in itertools.product([2, 4, 7, 8, 16, 23, 32, 64], untriangular_forms(full)):
        yield matmul_case(form, (batch_size(n),), n, target_for(n, BATCHED_MATMUL_STEPS))


def substitution_case(form, batch, n, target, name):
    factor = linalg.cholesky(form.positive_definite(*batch, n), form.lower)
    a, b = np.asarray(factor, order=form.order), form.random(*batch, n, 1)
    contest = Contest(form.interface, a=a, b=b)
    if name == "cho_solve":
        call = f"({{a}}, {form.lower}), {{b}}"
        contest.torch(lambda torch: torch.cholesky_solve, f"{{b}}, {{a}}, upper={not form.lower}")
        contest.jax(lambda jax: lambda a, b: jax.scipy.linalg.cho_solve((a, form.lower), b))
    else:
        call = f"{{a}}, {{b}}, lower={form.lower}"
        contest.torch(lambda torch: torch.linalg.solve_triangular, f"{{a}}, {{b}}, upper={not form.lower}")
        contest.jax(lambda jax: lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=form.lower))
    if not batch:  # SciPy takes a batch in a Python loop, a hundred times slower than the others.
        contest.plain("scipy", getattr(scipy.linalg, name), call)
    ours = contest.ours(getattr(linalg, name), call)
    return form.case(f"{name} {a.shape}", contest, ours, target, 2 * a.size, a.nbytes)


def substitution(full):
    steps = {"cho_solve": [(16, 14), (150, 5), (np.inf, 2)], "solve_triangular": [(16, 10), (np.inf, 2)]}
    for name, n, form in itertools.product(steps, [4, 16, 45, 128, 512], forms(full)):
        yield substitution_case(form, (), n, target_for(n, steps[name]), name)


def batched_cho_solve(full):
    steps = [(8, 8), (32, 5), (np.inf, 2.5)]
    for n, form in itertools.product([3, 8, 16, 29, 37, 64], forms(full)):
        yield substitution_case(form, (batch_size(n),), n, target_for(n, steps), "cho_solve")


def general_case(form, batch, n, target, name):
    a = form.random(*batch, n, n)
    operands = {"a": a, "b": form.random(*batch, n, 1)} if name == "solve" else {"a": a}
    contest, call = Contest(form.interface, **operands), ", ".join(f"{{{each}}}" for each in operands)
    contest.plain("scipy", getattr(scipy.linalg, name), call)
    contest.plain("numpy", getattr(np.linalg, name), call)
    contest.torch(lambda torch: getattr(torch.linalg, name), call)
    contest.jax(lambda jax: getattr(jax.numpy.linalg, name))
    case = form.case(
        f"{name} {a.shape}", contest, contest.ours(getattr(linalg, name), call), target, a.size * n, a.nbytes
    )
    case.label = case.label.replace(" upper", "")
    return case


def general(full):
    shapes = [((10_001,), 3), ((10_001,), 8), ((257,), 24), ((65,), 100), ((), 5), ((), 20), ((), 60), ((), 400)]
    for name, (batch, n), form in itertools.product(["solve", "inv"], shapes, untriangular_forms(full)):
        yield general_case(form, batch, n, 8 if batch and n <= 8 else 0.97, name)


def elimination_case(form, batch, n, target, name):
    a = form.random(*batch, n, n)
    if name == "lu_solve":
        lu, piv = scipy.linalg.lu_factor(a)
        contest = Contest(form.interface, lu=np.asarray(lu, order=form.order), piv=piv, b=form.random(*batch, n, 1))
        contest.torch(lambda torch: lambda lu, piv, b: torch.linalg.lu_solve(lu, piv + 1, b), "{lu}, {piv}, {b}")
        contest.jax(lambda jax: lambda lu, piv, b: jax.scipy.linalg.lu_solve((lu, piv), b))
        call = "({lu}, {piv}), {b}"
    else:
        contest, call = Contest(form.interface, a=a), "{a}"
        contest.torch(lambda torch: getattr(torch.linalg, name), call)
        contest.jax(lambda jax: getattr(jax.scipy.linalg if name == "lu_factor" else jax.numpy.linalg, name))
    for peer, module in (("scipy", scipy.linalg), ("numpy", np.linalg)):
        if hasattr(module, name):
            contest.plain(peer, getattr(module, name), call)
    ours = contest.ours(getattr(linalg, name), call)
    case = form.case(f"{name} {a.shape}", contest, ours, target, a.size * n * 2 / 3, a.nbytes)
    case.label = case.label.replace(" upper", "")
    return case


def elimination(full):
    names = ["det", "slogdet", "lu_factor", "lu_solve"]
    for name, n, form in itertools.product(names, [3, 7, 15, 30], untriangular_forms(full)):
        yield elimination_case(form, (batch_size(n),), n, target_for(n, [(4, 3), (16, 6), (32, 3)]), name)
    for name, n, form in itertools.product(names, [3, 7, 20, 300], untriangular_forms(full)):
        yield elimination_case(form, (), n, target_for(n, [(4, 5), (8, 2), (300, 0.97)]), name)
