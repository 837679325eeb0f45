"""Cholesky and matmul in cuSOLVER and cuBLAS. Those are column-major, so triangles flip and operands swap."""

import math
from typing import Any

import numpy as np

from allocdom.cuda._blas import LOWER, PLAIN, TRANSPOSED, UPPER, Routine, batch_step, leading_dimension
from allocdom.cuda._copies import copy_region, fill_by_memset
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch
from allocdom.linalg._failures import not_positive_definite

# The batched routines are meant for small matrices. This is a guess: it has not been measured.
BATCHED_UP_TO = 512


def as_matrices(region: Region) -> Region:
    while len(region.shape) < 2:
        region = region.with_axis(0)
    return region


def factor_in_place(routine: Routine, work: Region, lower: bool) -> Region:
    """Factors packed matrices, whose rows hold the `lower` triangle or the upper. Returns LAPACK's codes."""
    n, count = work.shape[-1], math.prod(work.shape[:-2])
    triangle = UPPER if lower else LOWER
    codes = routine.launch.scratch(work.shape[:-2], np.int32)
    if count > 1 and n <= BATCHED_UP_TO:
        routine.call("cusolverDn?potrfBatched", triangle, n, routine.pointers(work), n, codes.address, count)
    else:
        length = routine.call("cusolverDn?potrf_bufferSize", triangle, n, work.address, n)
        space = routine.launch.scratch(length, work.dtype).address
        for i in range(count):
            matrix = work.address + i * (work.nbytes // count)
            routine.call("cusolverDn?potrf", triangle, n, matrix, n, space, length, codes.address + 4 * i)
    routine.helper("check_factors", count, codes, work, n, count)
    return codes


def launch_cholesky(
    launch: Launch, options: dict[str, Any], a: Region, out: Region, info: Region | None = None
) -> None:
    routine = Routine(launch, "cholesky" if info is None else "cholesky_ex", options)
    a, lower = as_matrices(a), bool(options["lower"])
    if a.size == 0:
        if info is not None and info.size:
            fill_by_memset(launch, info, bytes(4))
        return
    if out.mT.packed and not out.packed:
        a, out, lower = a.mT, out.mT, not lower
    work = out if routine.is_usable(out) and out.packed else launch.scratch(out.shape, routine.dtype)
    if work != a:
        copy_region(launch, work, a)
    if options["check_finite"]:
        routine.check_finite(work)
    codes = factor_in_place(routine, work, lower)
    nan = routine.dtype.type(np.nan).real
    routine.helper(
        "clean_factors", work.size * routine.parts, work, codes, a.shape[-1], codes.size, np.int32(lower), nan
    )
    if work != out:
        copy_region(launch, out, work)
    if info is None:
        routine.report(codes, not_positive_definite)
    else:
        copy_region(launch, info, codes)
        routine.report()


def _gemm_operand(routine: Routine, matrices: Region, batch: tuple[int, ...]) -> tuple[int, int, int, int]:
    """The flag, address, leading dimension and batch step."""
    if not routine.is_usable(matrices) or not (leading_dimension(matrices) or leading_dimension(matrices.mT)):
        matrices = routine.packed(matrices, private=True)
    matrices = matrices.broadcast_to(batch + matrices.shape[-2:])
    if batch_step(matrices) is None:
        matrices = routine.packed(matrices, private=True)
    by_rows = leading_dimension(matrices)
    distance = by_rows or leading_dimension(matrices.mT) or 1
    return PLAIN if by_rows else TRANSPOSED, matrices.address, distance, batch_step(matrices) or 0


def launch_matmul(launch: Launch, options: dict[str, Any], a: Region, b: Region, out: Region) -> None:
    routine = Routine(launch, "matmul", options)
    if len(b.shape) == 1:
        b, out = b.with_axis(0), out.with_axis(0)
    if len(a.shape) == 1:
        a, out = a.with_axis(1), out.with_axis(1)
    if out.size == 0:
        return
    if not leading_dimension(out) and leading_dimension(out.mT):
        a, b, out = b.mT, a.mT, out.mT
    (*batch, m, n), k = out.shape, a.shape[-1]
    count, c = math.prod(batch), out
    walkable = routine.is_usable(out) and leading_dimension(out) and (count == 1 or batch_step(out))
    if not walkable or out.overlaps(a) or out.overlaps(b):
        c = routine.packed(out, private=True) if any(options["beta"]) else launch.scratch(out.shape, routine.dtype)
    if k == 0:  # Zeros of depth 1 give the same product, with no need to trust the library on empty ones.
        a, b, k = routine.zeros((m, 1), routine.dtype), routine.zeros((1, n), routine.dtype), 1

    a_flag, *left = _gemm_operand(routine, a, tuple(batch))
    b_flag, *right = _gemm_operand(routine, b, tuple(batch))
    head = b_flag, a_flag, n, m, k, routine.scalar(*options["alpha"])
    tail = routine.scalar(*options["beta"]), c.address, leading_dimension(c)
    if count == 1:
        routine.call("cublas?gemm_v2", *head, *right[:2], *left[:2], *tail)
    else:
        routine.call("cublas?gemmStridedBatched", *head, *right, *left, *tail, batch_step(c), count)
    if c != out:
        copy_region(launch, out, c)
