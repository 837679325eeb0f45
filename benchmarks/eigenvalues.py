"""Hermitian eigenproblems and the matrix exponential, single and batched."""

import itertools

import numpy as np
import scipy.linalg

from allocdom import linalg
from benchmarks.linear_algebra import batch_size, target_for, untriangular_forms
from benchmarks.peers import Contest

SINGLE_TARGETS = [(4, 5), (8, 2), (np.inf, 0.97)]
SINGLE_ORDERS = [2, 3, 4, 8, 13, 24, 40, 100, 400]
BATCHED_ORDERS = [2, 3, 4, 5, 8, 11, 16, 23, 32, 50]


def shapes_and_targets(batched_targets):
    for n in SINGLE_ORDERS:
        yield (n, n), target_for(n, SINGLE_TARGETS)
    for n in BATCHED_ORDERS:
        yield (batch_size(n), n, n), target_for(n, batched_targets)


def finished_case(name, form, contest, call, target):
    a = contest.arrays["a"]
    ours = contest.ours(getattr(linalg, name.split()[0]), call)
    case = form.case(f"{name} {a.shape}", contest, ours, target, 10 * a.size * a.shape[-1], 2 * a.nbytes)
    case.flops = 0  # The count is only a guess, so it must not put a row "at the limit".
    case.label = case.label.replace(" upper", "")
    return case


def hermitian(form, shape):
    a = form.random(*shape)
    return np.asarray(a + a.conj().mT, order=form.order)


def eigh_case(name, form, shape, target):
    contest = Contest(form.interface, a=hermitian(form, shape))
    if len(shape) == 2 or shape[-1] > 16:  # SciPy loops over a batch in Python.
        contest.plain("scipy", getattr(scipy.linalg, name), "{a}")
    contest.plain("numpy", getattr(np.linalg, name), "{a}")
    contest.torch(lambda torch: getattr(torch.linalg, name), "{a}")
    if name == "eigh":
        contest.jax(lambda jax: lambda a: jax.numpy.linalg.eigh(a, symmetrize_input=False).eigenvectors)
    else:
        contest.jax(lambda jax: lambda a: jax.numpy.linalg.eigvalsh(a, symmetrize_input=False))
    return finished_case(name, form, contest, "{a}", target)


def eigh(full):
    targets = [(4, 20), (8, 10), (16, 5), (32, 3), (np.inf, 0.97)]
    forms = untriangular_forms(full)
    for name, (shape, target), form in itertools.product(["eigh", "eigvalsh"], shapes_and_targets(targets), forms):
        yield eigh_case(name, form, shape, target)
    variants = {"eigh generalized": "{a}, {b}", "eigh subset": "{a}, subset_by_index=[0, 1]"}
    for (name, call), shape, form in itertools.product(variants.items(), [(4, 4), (257, 8, 8), (200, 200)], forms):
        contest = Contest(form.interface, a=hermitian(form, shape), b=form.positive_definite(*shape[:-1]))
        contest.plain("scipy", scipy.linalg.eigh, call)
        yield finished_case(name, form, contest, call, 0.97)


def expm(full):
    targets = [(4, 10), (8, 8), (16, 4), (32, 2), (np.inf, 0.97)]
    for (shape, target), form in itertools.product(shapes_and_targets(targets), untriangular_forms(full)):
        contest = Contest(form.interface, a=form.random(*shape))
        contest.plain("scipy", scipy.linalg.expm, "{a}")
        contest.torch(lambda torch: torch.linalg.matrix_exp, "{a}")
        contest.jax(lambda jax: jax.scipy.linalg.expm)
        yield finished_case("expm", form, contest, "{a}", target)
