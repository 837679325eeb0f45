"""Chooses the kernel and the launch geometry for each routine.

The geometry never depends on the batch's size, so a matrix's result does not either.
"""

import math
from collections.abc import Mapping
from typing import Any

from allocdom._gpu.kernels.arrays import fill_with
from allocdom._gpu.kernels.launching import (
    C_TYPES,
    Outputs,
    are_supported,
    ceil_div,
    in_c_order,
    launch,
    power_of_two_from,
)
from allocdom._gpu.plan import Plan
from allocdom._gpu.region import Region

Options = Mapping[str, Any]

LIBRARY_FROM = 33  # the order from which a vendor's library takes over, where there is one
LARGEST_ORDER = 4096  # One group would need minutes for a larger matrix.
LARGEST_JACOBI_ORDER = 32
REGISTER_BYTES = 288  # One thread keeps a matrix up to this size in registers.
UNROLLED_UP_TO = 16
ROWS_PER_LANE = 1
GROUP_SIZE = 128
SHARED_BYTES = 24 << 10  # Several groups of this size fit on one multiprocessor.
SCRATCH_BYTES = 64 << 20
NOT_CONVERGED = 1 << 22  # the host's code, in _cpu/options/eigh.pxd


def _belongs_to_library(plan: Plan, *lengths: int) -> bool:
    return max(lengths) >= LIBRARY_FROM and plan.device.has_library_for(plan.name)


def _geometry(plan: Plan, team: int, elements: int, order: int) -> dict[str, int]:
    """For teams that each need room for so many elements."""
    # An odd multiple of the team's size keeps neighbouring teams out of each other's memory banks.
    stride = (ceil_div(elements, team) | 1) * team
    nbytes = stride * max(plan.dtype.itemsize, 4) + 16 * order + 16
    teams = power_of_two_from(min(GROUP_SIZE, plan.device.max_group_size) // team // 2 + 1)
    while teams > 1 and teams * nbytes > min(SHARED_BYTES * (1 + (teams * team <= 32)), plan.device.max_shared_bytes):
        teams //= 2
    return {
        "TEAM": team, "TEAMS": teams, "STRIDE": stride,
        "IN_SCRATCH": nbytes > min(2 * SHARED_BYTES, plan.device.max_shared_bytes),
        # OpenCL compilers for CPUs take very long over unrolled barriers.
        "UNROLLED": team == 1 or (order <= UNROLLED_UP_TO and plan.device.backend.name == "cuda"),
    }  # fmt: skip


def _factoring_geometry(plan: Plan, n: int, columns: int = 0) -> dict[str, int]:
    if n * n * plan.dtype.itemsize <= REGISTER_BYTES and columns <= 8:
        team, pitch, sides_pitch = 1, n, columns
    else:
        lanes = max(ceil_div(max(n, columns), ROWS_PER_LANE), 2)
        team, pitch, sides_pitch = min(power_of_two_from(lanes), 256, plan.device.max_group_size), n | 1, columns | 1
    geometry = _geometry(plan, team, n * (pitch + (sides_pitch if columns else 0)), n)
    return geometry | {"N": n, "K": columns, "PITCH": pitch, "SIDES_PITCH": sides_pitch}


def _launch_matrices(
    plan: Plan,
    kernel: str,
    options: Options,
    operands: dict[str, Region],
    defines: Mapping[str, Any],
    *,
    can_fail: bool = True,
    info: Region | None = None,
    strips: int = 1,
    size: int = 0,
) -> None:
    """The first operand is a batch of matrices with the full batch shape."""
    batch, checks = operands["a"].shape[:-2], bool(options.get("check_finite"))
    raises = can_fail and info is None
    report = plan.report(batch if raises else ()) if raises or checks else None
    if report is not None and raises:
        info = in_c_order(report.shifted(8)._replace(shape=batch))
    at_once = jobs = ceil_div(math.prod(batch), defines["TEAMS"]) * strips
    scratch = None
    if defines["IN_SCRATCH"]:
        at_once = max(min(jobs, SCRATCH_BYTES // (defines["STRIDE"] * plan.dtype.itemsize)), 1)
        scratch = plan.scratch((at_once, defines["STRIDE"]), plan.dtype)
    for first in range(0, jobs, at_once):
        launch(
            plan, kernel, plan.dtype, operands if info is None else {"info": info, **operands}, len(batch),
            groups=min(at_once, jobs - first), defines={**defines, "RAISES": raises}, sizes=(size, first, checks),
            report=report, scratch=scratch,
        )  # fmt: skip


def _for_batch(matrices: Region, batch: tuple[int, ...]) -> Region:
    return matrices.broadcast_to(batch + matrices.shape[-2:])


def _declines(plan: Plan, a: Region, *others: Region | None) -> bool:
    n = a.shape[-1]
    return _belongs_to_library(plan, n) or n > LARGEST_ORDER or not are_supported(a, *others)


def plan_cholesky(plan: Plan, options: Options, a: Region, out: Region, info: Region | None = None) -> bool:
    if _declines(plan, a, out):
        return False
    if info is not None and out.size == 0:
        return fill_with(plan, info, 0)
    outputs = Outputs(plan, [a], in_place=True)
    defines = _factoring_geometry(plan, a.shape[-1]) | {"LOWER": bool(options["lower"])}
    _launch_matrices(plan, "cholesky", options, {"a": a, "out": outputs.add(out)}, defines, info=info)
    return outputs.finish()


def _solving_defines(options: Options) -> dict[str, object]:
    method, structure, transposed = options["method"], options["structure"], options["transposition"] > 0
    lower = options["lower"] != transposed  # once it is transposed
    flipped = method in ("factored", "positive") and not lower
    defines: dict[str, object] = {
        "METHOD": method.upper(), "LOWER": lower or flipped, "UNIT_DIAGONAL": bool(options["unit_diagonal"]),
        "TRANSPOSED": flipped != transposed, "CONJUGATED": flipped != (options["transposition"] == 2),
    }  # fmt: skip
    if structure in ("diagonal", "tridiagonal"):
        defines["BAND"] = structure == "tridiagonal"
    elif structure in ("symmetric", "hermitian") and method == "general":
        defines |= {"MIRRORED": "c <= r" if options["lower"] else "r <= c", "HERMITIAN": structure == "hermitian"}
    return defines


def plan_solve(
    plan: Plan, options: Options, a: Region, b: Region | None, out: Region, info: Region | None = None
) -> bool:
    if _declines(plan, a, b, out):
        return False
    if info is not None and out.size == 0:
        return fill_with(plan, info, 0)
    if b is not None and b.ndim == 1:
        b, out = b.with_axis(0), out.with_axis(0)
    *_, n, columns = out.shape
    strip = min(columns, 32 if n <= 32 else 256)
    defines = _factoring_geometry(plan, n, strip) | _solving_defines(options) | {"TILED": strip < columns}
    outputs = Outputs(plan, [a, b], in_place=strip == columns)
    operands = {name: _for_batch(region, out.shape[:-2]) for name, region in (("a", a), ("b", b)) if region is not None}
    operands["out"] = outputs.add(out)
    _launch_matrices(
        plan, "solve", options, operands, defines, info=info, strips=ceil_div(columns, strip), size=columns
    )
    return outputs.finish()


def plan_inverse(plan: Plan, options: Options, a: Region, out: Region, info: Region | None = None) -> bool:
    return plan_solve(plan, options, a, None, out, info)


def plan_determinant(plan: Plan, options: Options, a: Region, out: Region, logarithm: Region | None = None) -> bool:
    """With a `logarithm`, `out` is the sign."""
    if _declines(plan, a, out, logarithm):
        return False
    if a.size == 0:
        return fill_with(plan, out, 1) and (logarithm is None or fill_with(plan, logarithm, 0))
    outputs = Outputs(plan, [a], in_place=False)
    operands = {"a": a, "out": outputs.add(out)} | ({} if logarithm is None else {"logarithm": outputs.add(logarithm)})
    real = "double" if C_TYPES[out.dtype.name] == "double" else "real"
    defines = {**_factoring_geometry(plan, a.shape[-1]), "RESULT_REAL": real}
    _launch_matrices(plan, "determinant", options, operands, defines, can_fail=False)
    return outputs.finish()


def plan_cho_logdet(plan: Plan, options: Options, a: Region, out: Region) -> bool:
    if not are_supported(a, out):
        return False
    outputs = Outputs(plan, [a], in_place=False)
    defines = _factoring_geometry(plan, 1) | {"FROM_FACTOR": 1}
    _launch_matrices(
        plan, "determinant", {}, {"a": a, "out": outputs.add(out)}, defines, can_fail=False, size=a.shape[-1]
    )
    return outputs.finish()


def plan_matmul(plan: Plan, options: Options, a: Region, b: Region, out: Region) -> bool:
    if not are_supported(a, b, out):
        return False
    if b.ndim == 1:
        b, out = b.with_axis(0), out.with_axis(0)
    if a.ndim == 1:
        a, out = a.with_axis(1), out.with_axis(1)
    batch, (rows, columns), depth = out.shape[:-2], out.shape[-2:], a.shape[-1]
    if plan.dtype.char in "fdFD" and _belongs_to_library(plan, rows, columns, depth):
        return False

    most = 64 if plan.dtype.itemsize <= 4 and plan.device.max_group_size >= 256 else 32
    m, n = min(rows, most), min(columns, most)
    k = depth if 0 < depth * (m + n) * max(plan.dtype.itemsize, 4) <= SHARED_BYTES and depth <= 32 else 16
    tiled, adds = (m, n, k) != (rows, columns, depth), any(options["beta"])
    row_lanes, column_lanes = ceil_div(m, 4), ceil_div(n, 4)
    defines = _geometry(plan, row_lanes * column_lanes, max(m * (k | 1) + k * n, m * n), k) | {
        "M": m, "N": n, "K": k, "PITCH": k | 1, "ROW_LANES": row_lanes, "COLUMN_LANES": column_lanes,
        "TILED": tiled, "ADDS": adds,
    }  # fmt: skip
    outputs = Outputs(plan, [a, b], in_place=not tiled)
    operands = {"a": _for_batch(a, batch), "b": _for_batch(b, batch), "out": outputs.add(out, adds)}
    groups = ceil_div(math.prod(batch), defines["TEAMS"]) * ceil_div(rows, m) * ceil_div(columns, n)
    launch(
        plan, "matmul", plan.dtype, operands, len(batch), groups=groups,
        defines=defines, sizes=(rows, columns, depth), scalars=(*options["alpha"], *options["beta"]),
    )  # fmt: skip
    return outputs.finish()


def _plan_jacobi(
    plan: Plan, options: Options, a: Region, results: dict[str, Region], columns: int, **choices: bool
) -> bool:
    """`columns` is how many left vectors the tall form of the matrix has."""
    n, m = sorted(a.shape[-2:])
    if _belongs_to_library(plan, n):
        return False
    pitch = (m + n if choices["IS_EIGH"] or choices["VECTORS"] else m) | 1
    defines = _geometry(plan, power_of_two_from(n // 2), columns * pitch, m) | choices
    if not 0 < n <= LARGEST_JACOBI_ORDER or defines["IN_SCRATCH"] or not are_supported(a, *results.values()):
        return False
    outputs = Outputs(plan, [a], in_place=True)
    results = {name: outputs.add(region) for name, region in results.items()}
    results["values"] = results["values"].with_axis(0)
    defines |= {"M": m, "N": n, "COLUMNS": columns, "PITCH": pitch, "UNROLLED": m <= UNROLLED_UP_TO}
    defines["NOT_CONVERGED"] = NOT_CONVERGED
    _launch_matrices(plan, "jacobi", options, {"a": a, **results}, defines)
    return outputs.finish()


def plan_eigh(plan: Plan, options: Options, a: Region, values: Region, vectors: Region | None = None) -> bool:
    results = {"values": values} | ({} if vectors is None else {"vectors": vectors})
    return _plan_jacobi(
        plan, options, a, results, a.shape[-1], IS_EIGH=True, VECTORS=vectors is not None, ADJOINT=not options["lower"]
    )


def fill_with_identities(plan: Plan, out: Region) -> bool:
    diagonals = out._replace(shape=out.shape[:-1], strides=(*out.strides[:-2], sum(out.strides[-2:])))
    return fill_with(plan, out, 0) and fill_with(plan, diagonals, 1)


def plan_svd(plan: Plan, options: Options, a: Region, *results: Region) -> bool:
    """The results are the singular values, or u, they and vh."""
    if a.size == 0:
        return all(fill_with_identities(plan, vectors) for vectors in results[::2] if vectors.size)
    named = dict(zip(("u", "values", "vh") if len(results) == 3 else ("values",), results, strict=True))
    columns = max(named["u"].shape[-1], named["vh"].shape[-2]) if "u" in named else min(a.shape[-2:])
    return _plan_jacobi(
        plan, options, a, named, columns, IS_EIGH=False, VECTORS="u" in named, ADJOINT=a.shape[-2] < a.shape[-1]
    )


def name_qr_results(options: Options, results: tuple[Region, ...]) -> dict[str, Region]:
    """They come in the order of the routine's signature, which differs with the mode."""
    names = {"r": "upper", "full": "upper unitary", "economic": "unitary upper", "raw": "reflectors upper scales"}
    return dict(zip(names[options["mode"]].split(), results, strict=True))


def plan_qr(plan: Plan, options: Options, a: Region, *results: Region) -> bool:
    if options["pivoting"] or not are_supported(a, *results):
        return False
    named, (m, n) = name_qr_results(options, results), a.shape[-2:]
    if a.size == 0:
        return fill_with_identities(plan, named["unitary"])  # Nothing else has elements.
    width = named["unitary"].shape[-1] if "unitary" in named else 0
    team = min(power_of_two_from(max(n, width) // 2), 32)
    defines = _geometry(plan, team, (n + width) * (m | 1), min(m, n))
    if defines["IN_SCRATCH"] or _belongs_to_library(plan, min(m, n)):
        return False
    outputs = Outputs(plan, [a], in_place=True)
    named = {name: outputs.add(region) for name, region in named.items()}
    if "scales" in named:
        named["scales"] = named["scales"].with_axis(0)
    defines |= {"M": m, "N": n, "WIDTH": width, "HEIGHT": named["upper"].shape[-2], "PITCH": m | 1}
    _launch_matrices(plan, "qr", options, {"a": a, **named}, defines, can_fail=False)
    return outputs.finish()
