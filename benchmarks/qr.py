"""QR factorization, single and batched."""

import itertools

import numpy as np
import scipy.linalg

from allocdom import linalg
from benchmarks.linear_algebra import batch_size, target_for, untriangular_forms
from benchmarks.peers import Contest


def qr_case(form, shape, target):
    a = form.random(*shape)
    contest = Contest(form.interface, a=a)
    call = "{a}" if shape[-2] == shape[-1] else "{a}, mode='economic'"
    contest.plain("scipy", scipy.linalg.qr, call)
    contest.plain("numpy", np.linalg.qr, "{a}")
    contest.torch(lambda torch: torch.linalg.qr, "{a}")
    contest.jax(lambda jax: jax.numpy.linalg.qr)
    ours = contest.ours(linalg.qr, call)
    case = form.case(f"qr {a.shape}", contest, ours, target, 3 * a.size * shape[-1], 3 * a.nbytes)
    case.label = case.label.replace(" upper", "")
    return case


def single(full):
    shapes = [(3, 3), (4, 4), (8, 8), (13, 13), (30, 30), (100, 100), (400, 400), (1000, 10)]
    for shape, form in itertools.product(shapes, untriangular_forms(full)):
        yield qr_case(form, shape, target_for(shape[0], [(4, 5), (8, 2), (np.inf, 0.97)]))


def batched(full):
    steps = [(4, 10), (8, 8), (16, 5), (32, 3), (np.inf, 0.97)]
    shapes = [(2, 2), (3, 3), (4, 4), (7, 7), (8, 8), (9, 3), (16, 16), (23, 23), (32, 32), (64, 64)]
    for shape, form in itertools.product(shapes, untriangular_forms(full)):
        yield qr_case(form, (batch_size(shape[0]), *shape), target_for(shape[0], steps))
