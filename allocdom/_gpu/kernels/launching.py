"""Specializes a kernel's source for its operands, and adds the launch to a plan. operands.h is the other half."""

import functools
import math
import struct
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np

from allocdom._gpu.plan import KernelSource, Plan
from allocdom._gpu.region import Region, merged_axes

DType = np.dtype[Any]
Axis = tuple[int, tuple[int, ...]]  # a length, and each operand's stride

# The C type of one part of an element.
C_TYPES = {
    "bool": "unsigned char", "int8": "signed char", "int16": "short", "int32": "int", "int64": "int64",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned", "uint64": "uint64",
    "float16": "unsigned short", "bfloat16": "unsigned short", "float32": "float", "float64": "double",
    "complex64": "float", "complex128": "double",
}  # fmt: skip
HALVES = ("float16", "bfloat16")
_COMPUTED_IN = {"float16": "float32", "bfloat16": "float32", "bool": "uint32"}  # These are only for storage.
_FLOAT_LIMITS: dict[str, dict[str, object]] = {
    "float": {"EPSILON": "1.1920928955078125e-7f", "SQUARABLE": f"{2.0**60}f"},
    "double": {"EPSILON": 2.0**-52, "SQUARABLE": 2.0**500},
}
_MATRIX_HEADERS = {
    "cholesky": ("matrices.h", "factor.h"), "solve": ("matrices.h", "factor.h"),
    "determinant": ("matrices.h", "factor.h"), "matmul": ("matrices.h",), "jacobi": ("matrices.h",),
    "qr": ("matrices.h",), "transpose": ("matrices.h",),
}  # fmt: skip


@functools.cache
def read_source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def are_supported(*regions: Region | None) -> bool:
    return all(region is None or region.dtype.name in C_TYPES for region in regions)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two_from(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def in_c_order(region: Region) -> Region:
    steps = [math.prod(region.shape[axis + 1 :]) for axis in range(region.ndim)]
    return region._replace(strides=tuple(step * region.dtype.itemsize for step in steps))


def _axes_of(region: Region, axes: slice) -> Region:
    return region._replace(shape=region.shape[axes], strides=region.strides[axes])


def _merge(regions: Sequence[Region], axes: slice, keeps_order: bool = False) -> list[Axis]:
    """Never empty. Unless the order must be kept, the last region decides which axis is the fastest."""
    parts = [_axes_of(region, axes) for region in regions]
    merged = merged_axes(in_c_order(parts[-1]) if keeps_order else parts[-1], *parts)
    return [(length, tuple(strides[1:])) for length, strides in merged] or [(1, (0,) * len(parts))]


def _stored(dtype: DType, computed: DType) -> str:
    """The C expression that converts `value` for storing."""
    if dtype.name in HALVES:  # ml_dtypes rounds to float32 first, and NumPy does not.
        return "to_float16(rounded_to_odd(value))" if dtype.name == "float16" else "to_bfloat16((float)(value))"
    if dtype.kind == "b":
        return "(value) != 0"
    if dtype.kind in "iu" and computed.kind in "fc":  # A GPU's own conversion saturates, where the host's wraps.
        return f"({C_TYPES[dtype.name]})((value) < 0 ? (uint64)(int64)(value) : (uint64)(value))"
    return f"({C_TYPES[dtype.name]})(value)"


def _accessors(name: str, region: Region, computed: DType) -> dict[str, object]:
    dtype, parts = region.dtype, 2 if region.dtype.kind == "c" else 1
    part = f"((GLOBAL {C_TYPES[dtype.name]} *)({name} + (offset)))[part]"
    loaded = f"{name}.parts[part]" if region.kind == "number" else part
    return {
        f"{name}_parts": parts,
        f"{name}_itemsize": dtype.itemsize,
        f"{name}_load(offset, part)": f"from_{dtype.name}({loaded})" if dtype.name in HALVES else loaded,
        f"{name}_store(offset, part, value)": f"{part} = {_stored(dtype, computed)}",
    }


def _pack_arguments(count: int, sizes: Sequence[int], axes: list[Axis], scalars: bytes) -> bytes:
    """`Arguments` of operands.h."""
    lengths = [length for length, _ in axes]
    strides = [stride for row in zip(*(strides for _, strides in axes), strict=True) for stride in row]
    shifts = [31 + (length - 1).bit_length() for length in lengths]
    multipliers = [((1 << shift) // length + 1) % 2**32 for shift, length in zip(shifts, lengths, strict=True)]
    wide, narrow = [count, *[*sizes, 0, 0, 0][:3], *lengths, *strides], multipliers + shifts
    return struct.pack(f"{len(wide)}q{len(narrow)}I{len(scalars)}s0q", *wide, *narrow, scalars)


def launch(
    plan: Plan,
    kernel: str,
    dtype: DType,
    operands: Mapping[str, Region],
    batch_ndim: int,
    *,
    groups: int,
    defines: Mapping[str, object],
    sizes: Sequence[int] = (),
    scalars: Sequence[float] = (),
    report: Region | None = None,
    scratch: Region | None = None,
) -> None:
    """The operands' first `batch_ndim` axes have one shape. The rest, their core, are a matrix, a row or nothing.

    `dtype` is the one to compute in. `defines` has the kernel's constants, and at least TEAM and TEAMS.
    """
    dtype = np.dtype(_COMPUTED_IN.get(dtype.name, dtype))
    regions, real = list(operands.values()), C_TYPES[dtype.name]
    if not plan.device.has_float64 and "double" in {real, *(C_TYPES[region.dtype.name] for region in regions)}:
        raise NotImplementedError(f"{plan.name} needs double precision here, which this device lacks")

    batch, core = _merge(regions, slice(batch_ndim)), slice(batch_ndim, None)
    if kernel in _MATRIX_HEADERS:
        cores = [(1, tuple((*region.strides[core], 0, 0)[axis] for region in regions)) for axis in (0, 1)]
    else:
        cores = _merge(regions, core, keeps_order=True)
    count = math.prod(length for length, _ in batch)
    group_size = math.prod(int(str(defines[name])) for name in ("TEAM", "TEAMS"))
    macros: dict[str, object] = {
        "TILED": False, **defines, **_FLOAT_LIMITS.get(real, {}), "GROUP_SIZE": group_size, "REAL": real,
        "IS_COMPLEX": dtype.kind == "c", "IS_FLOAT": dtype.kind in "fc", "OPERANDS": len(regions),
        "BATCH_AXES": len(batch), "CORE_AXES": len(cores),
        "INDEX": "unsigned" if max(count, math.prod(length for length, _ in cores)) < 2**31 else "int64",
    }  # fmt: skip
    parameters, types = [], []
    for slot, (name, region) in enumerate(operands.items()):
        item = _axes_of(region, core)
        follows = count == 1 or (len(batch) == 1 and batch[0][1][slot] == item.nbytes)
        macros |= _accessors(name, region, dtype) | {f"{name}_slot": slot, f"{name}_core_packed": item.packed}
        macros[f"{name}_packed"] = item.packed and follows and not defines.get("TILED")
        if region.kind == "number":
            types.append(f"typedef struct {{ {C_TYPES[region.dtype.name]} parts[{name}_parts]; }} {name}_value;\n")
        parameters.append(f"{name}_value {name}" if region.kind == "number" else f"GLOBAL char *{name}")
    macros["PARAMETERS"] = ", ".join([*parameters, "GLOBAL int *report, GLOBAL char *scratch, Arguments arguments"])

    lines = [f"#define {name} {int(value) if isinstance(value, bool) else value}\n" for name, value in macros.items()]
    files = "numbers.h", "operands.h", *_MATRIX_HEADERS.get(kernel, ()), f"{kernel}.cl"
    source = "".join([*lines, read_source("portable.h"), *types, *map(read_source, files)])
    reals = np.array([*scalars, 0, 0, 0, 0][:4]).astype(np.zeros(0, dtype).real.dtype).tobytes()
    arguments = _pack_arguments(count, sizes, batch + cores, reals)
    plan.launch(KernelSource(source, kernel), groups, group_size, *regions, report, scratch, arguments)


class Outputs:
    """Sends an output through scratch if the kernel could overwrite an input before it has read it.

    `in_place` says that each job reads its part of the inputs before it writes that part of the output.
    """

    def __init__(self, plan: Plan, inputs: Sequence[Region | None], in_place: bool) -> None:
        self.plan, self.in_place = plan, in_place
        self.inputs = [region for region in inputs if region is not None and region.kind != "number"]
        self.staged: list[tuple[Region, Region]] = []

    def add(self, out: Region, is_read: bool = False) -> Region:
        if all((self.in_place and out == region) or not out.overlaps(region) for region in self.inputs):
            return out
        stand_in = self.plan.scratch(out.shape, out.dtype)
        if is_read:
            self.plan.copy(stand_in, out)
        self.staged.append((out, stand_in))
        return stand_in

    def finish(self) -> bool:
        for out, stand_in in self.staged:
            self.plan.copy(out, stand_in)
        return True
