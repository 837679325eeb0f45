"""Cholesky in cuSOLVER. It is column-major, so triangles flip."""

import math
from typing import Any

import numpy as np

from allocdom.cuda._blas import LOWER, UPPER, Routine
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
