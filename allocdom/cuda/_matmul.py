"""Products in cuBLAS. It is column-major, so operands swap."""

import math
from typing import Any

from allocdom.cuda._blas import PLAIN, TRANSPOSED, Routine, batch_step, leading_dimension
from allocdom.cuda._copies import copy_region
from allocdom.cuda._region import Region
from allocdom.cuda._stream import Launch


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
