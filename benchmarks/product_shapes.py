"""Products of the shapes that ordinary programs have: broadcast, transposed, with a vector, tall and thin."""

import itertools

import numpy as np

from allocdom import linalg
from benchmarks.linear_algebra import BATCHED_MATMUL_STEPS, Form, batch_size, target_for
from benchmarks.peers import Contest


def shape_case(form, label, a, b, target):
    contest = Contest(form.interface, a=a, b=b)
    contest.plain("numpy", np.matmul, "{a}, {b}")
    contest.torch(lambda torch: torch.matmul, "{a}, {b}")
    result = a @ b
    ours = contest.ours(linalg.matmul, "{a}, {b}")
    case = form.case("", contest, ours, target, 2 * result.size * a.shape[-1], a.nbytes + b.nbytes + result.nbytes)
    case.label = f"{label} {a.shape} {b.shape} {a.dtype.name}"
    return case


def batches(form, n):
    a, x = form.random(batch_size(n), n, n), form.random(batch_size(n), n, 1)
    shared, target = form.random(n, n), target_for(n, BATCHED_MATMUL_STEPS)
    yield shape_case(form, "A @ x", a, x, target)
    yield shape_case(form, "F @ x", shared, x, target)
    yield shape_case(form, "F @ A", shared, a, target)
    yield shape_case(form, "A @ F.T", a, shared.T, target)
    yield shape_case(form, "A.mT @ A", a.mT, a, 0.97)
    yield shape_case(form, "A @ B.mT", a, a.copy().mT, 0.97)
    yield shape_case(form, "x.mT @ y", x.mT, x.copy(), 0.97)


def thin(form, length, n):
    a, small = form.random(length, n), form.random(n, n)
    yield shape_case(form, "tall", a, small, 0.97)
    yield shape_case(form, "tall @ x", a, small[0], 0.97)
    yield shape_case(form, "wide", small, a.T, 0.97)
    yield shape_case(form, "A.T @ A", a.T, a, 0.97)


def rows(full):
    # Plain arrays, since making a buffer would copy the views.
    forms = [Form(dtype, "C", False, "array") for dtype in ("dfDF" if full else "dF")]
    for form, n in itertools.product(forms, [3, 6, 13, 32]):
        yield from batches(form, n)
    for form, (length, n) in itertools.product(forms, [(50_000, 3), (5000, 12)]):
        yield from thin(form, length, n)
