"""Products in cuBLAS. It is column-major, so operands swap."""

import itertools

from allocdom._gpu.plan import Plan, Planner, is_directly_usable
from allocdom._gpu.region import Region
from allocdom.cuda import _constants as cu
from allocdom.cuda._libraries.calls import INT_MAX, Library, Options, count_of, is_library_dtype


def _leading_dimension(matrices: Region) -> int | None:
    """The distance between rows in elements, if rows are contiguous and BLAS can index them."""
    (rows, columns), (row, column) = matrices.shape[-2:], matrices.strides[-2:]
    size = matrices.dtype.itemsize
    distance = row // size if rows > 1 else max(columns, 1)
    return distance if (column == size or columns <= 1) and max(columns, 1) <= distance <= INT_MAX else None


def _batch_step(matrices: Region) -> int | None:
    """The distance between matrices in elements, if it is the same all through the batch and not negative."""
    axes = [(n, s) for n, s in zip(matrices.shape[:-2], matrices.strides[:-2], strict=True) if n > 1]
    step = axes[-1][1] if axes else 0
    even = all(outer[1] == inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))
    return step // matrices.dtype.itemsize if even and step >= 0 else None


def _gemm_operand(plan: Plan, matrices: Region, batch: tuple[int, ...]) -> tuple[int, tuple[Region, int], int]:
    """The flag, the memory with its leading dimension, and the batch step."""
    is_walkable = _leading_dimension(matrices) or _leading_dimension(matrices.mT)
    if not (is_walkable and is_directly_usable(matrices, plan.dtype)):
        matrices = plan.packed(matrices, plan.dtype, private=True)
    matrices = matrices.broadcast_to(batch + matrices.shape[-2:])
    if _batch_step(matrices) is None:
        matrices = plan.packed(matrices, private=True)
    by_rows = _leading_dimension(matrices)
    distance = by_rows or _leading_dimension(matrices.mT) or 1
    return cu.CUBLAS_OP_N if by_rows else cu.CUBLAS_OP_T, (matrices, distance), _batch_step(matrices) or 0


def _plan_matmul(plan: Plan, options: Options, a: Region, b: Region, out: Region) -> bool:
    if b.ndim == 1:
        b, out = b.with_axis(0), out.with_axis(0)
    if a.ndim == 1:
        a, out = a.with_axis(1), out.with_axis(1)
    if not _leading_dimension(out) and _leading_dimension(out.mT):
        a, b, out = b.mT, a.mT, out.mT
    batch, (m, n), k, count, c = out.shape[:-2], out.shape[-2:], a.shape[-1], count_of(out), out
    if not is_library_dtype(plan.dtype) or max(m, n, k, count) > INT_MAX:
        return False
    library = Library(plan, options, batch, raises=False)
    is_walkable = is_directly_usable(out, plan.dtype) and _leading_dimension(out) and (count == 1 or _batch_step(out))
    if not is_walkable or out.overlaps(a) or out.overlaps(b):
        c = plan.packed(out, plan.dtype, private=True) if any(options["beta"]) else plan.scratch(out.shape, plan.dtype)
    if k == 0:  # Zeros of depth 1 give the same product, with no need to trust the library on empty ones.
        a, b, k = plan.scratch((m, 1), plan.dtype), plan.scratch((1, n), plan.dtype), 1
        plan.fill_zeros(a)
        plan.fill_zeros(b)

    a_flag, left, a_step = _gemm_operand(plan, a, batch)
    b_flag, right, b_step = _gemm_operand(plan, b, batch)
    head = b_flag, a_flag, n, m, k, library.scalar(*options["alpha"])
    tail = library.scalar(*options["beta"]), c, _leading_dimension(c)
    if count == 1:
        library.call("cublas.?gemm", *head, *right, *left, *tail)
    else:
        library.call("cublas.?gemm_strided_batched", *head, *right, b_step, *left, a_step, *tail, _batch_step(c), count)
    plan.copy(out, c)
    return True


PLANNERS: dict[str, Planner] = {"matmul": _plan_matmul}
