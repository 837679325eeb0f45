"""Linear systems in cuSOLVER and cuBLAS. Operands are first packed by columns, the libraries' own order."""

import functools
import math
from typing import Any

import numpy as np

from allocdom.cuda._blas import ADJOINT, LOWER, PLAIN, TRANSPOSED, UPPER, Routine
from allocdom.cuda._cholesky import BATCHED_UP_TO, as_matrices, factor_in_place
from allocdom.cuda._copies import copy_region
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch
from allocdom.linalg._failures import singular, singular_or_not_positive

TRIANGULAR, FACTORED, POSITIVE, GENERAL = range(4)  # as in kernels.pxd
_LEFT = 0


class System:
    """The packed transposes of the matrices, `a`, and of the right-hand sides, `x`, which become the solutions."""

    def __init__(self, routine: Routine, a: Region, x: Region) -> None:
        self.routine, self.a, self.x = routine, a, x
        self.n, self.columns, self.count = a.shape[-1], x.shape[-2], math.prod(a.shape[:-2])
        self.batched = self.count > 1 and self.n <= BATCHED_UP_TO

    def each(self, region: Region) -> range:
        return range(region.address, region.address + region.nbytes, region.nbytes // self.count)

    def new_codes(self) -> Region:
        return self.routine.zeros(self.a.shape[:-2], np.int32)

    def zero_pivots(self) -> Region:
        codes = self.new_codes()
        self.routine.helper("check_diagonals", self.count, codes, self.a, self.n, self.count)
        return codes

    def substitute(self, lower: bool, operation: int, unit: bool = False) -> None:
        routine, n = self.routine, self.n
        head = _LEFT, LOWER if lower else UPPER, operation, int(unit), n, self.columns, routine.scalar(1)
        if self.batched:
            routine.call(
                "cublas?trsmBatched", *head, routine.pointers(self.a), n, routine.pointers(self.x), n, self.count
            )
        else:
            for a, x in zip(self.each(self.a), self.each(self.x), strict=True):
                routine.call("cublas?trsm_v2", *head, a, n, x, n)

    def solve_with_factor(self, lower: bool) -> None:
        for operation in (PLAIN, ADJOINT) if lower else (ADJOINT, PLAIN):
            self.substitute(lower, operation)

    def solve_general(self, operation: int) -> None:
        routine, n, codes = self.routine, self.n, self.new_codes()
        pivots = routine.launch.scratch((self.count, n), np.int32)
        if self.batched:
            a, x, host_code = routine.pointers(self.a), routine.pointers(self.x), np.zeros(1, np.int32)
            routine.call("cublas?getrfBatched", n, a, n, pivots.address, codes.address, self.count)
            routine.call(
                "cublas?getrsBatched",
                operation,
                n,
                self.columns,
                a,
                n,
                pivots.address,
                x,
                n,
                host_code.ctypes.data,
                self.count,
            )
            return
        length = routine.call("cusolverDn?getrf_bufferSize", n, n, self.a.address, n)
        space = routine.launch.scratch(length, routine.dtype).address
        for a, x, order in zip(self.each(self.a), self.each(self.x), self.each(pivots), strict=True):
            routine.call("cusolverDn?getrf", n, n, a, n, space, order, codes.address)
            routine.call("cusolverDn?getrs", operation, n, self.columns, a, n, order, x, n, codes.address)


def _identities(routine: Routine, shape: tuple[int, ...]) -> Region:
    result, one = routine.zeros(shape, routine.dtype), routine.launch.scratch((), routine.dtype, "pinned")
    one.array()[...] = 1
    diagonals = result._replace(shape=shape[:-1], strides=(*result.strides[:-2], sum(result.strides[-2:])))
    copy_region(routine.launch, diagonals, one)
    return result


METHODS = ("triangular", "factored", "positive", "general")


def launch_solve(name: str, launch: Launch, options: dict[str, Any], a: Region, *rest: Region) -> None:
    routine, method, lower = Routine(launch, name, options), METHODS.index(options["method"]), bool(options["lower"])
    if options["structure"] not in ("full", "triangle") and method != POSITIVE:
        raise NotImplementedError(f"{name} with assume_a={options['structure']!r} does not run on CUDA")
    *right, out = (region.with_axis(0) for region in rest) if len(rest[0].shape) == 1 else rest
    if out.size == 0:
        return
    a = as_matrices(a)
    a = routine.packed(a.broadcast_to(out.shape[:-2] + a.shape[-2:]).mT, private=method >= POSITIVE)
    x = routine.packed(right[0].broadcast_to(out.shape).mT, private=True) if right else _identities(routine, out.shape)
    if options["check_finite"]:
        routine.check_finite(a)
        routine.check_finite(x)

    system, operation = System(routine, a, x), (PLAIN, TRANSPOSED, ADJOINT)[options["transposition"]]
    if method == POSITIVE:
        codes = factor_in_place(routine, a, not lower)
    elif method == GENERAL:
        system.solve_general(operation)
    if method != POSITIVE:
        codes = system.new_codes() if options["unit_diagonal"] else system.zero_pivots()
    if method == TRIANGULAR:
        system.substitute(lower, operation, options["unit_diagonal"])
    elif method != GENERAL:
        system.solve_with_factor(lower)
    copy_region(launch, out, x.mT)
    routine.report(codes, singular_or_not_positive if method == POSITIVE else singular)


def launch_logdet(launch: Launch, options: dict[str, Any], factors: Region, out: Region) -> None:
    routine, factors = Routine(launch, "cho_logdet", options), as_matrices(factors)
    if out.size:
        values = launch.scratch(out.shape, np.finfo(routine.dtype).dtype)
        routine.helper("log_determinants", out.size, values, routine.packed(factors), factors.shape[-1], out.size)
        copy_region(launch, out, values)
