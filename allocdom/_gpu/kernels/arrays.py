"""Plans copies, arithmetic, activations and the functions of rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from allocdom._gpu.kernels.launching import DType, Outputs, are_supported, ceil_div, launch, power_of_two_from
from allocdom._gpu.plan import Plan
from allocdom._gpu.region import Region, merged_axes

Options = Mapping[str, Any]

GROUP_SIZE = 256
TILE = 32
KEPT_ITEMS = 32  # of a row, in each thread's registers
PIECE_LENGTH = 1 << 15  # Several groups search a row that is longer.

# Each is a C expression of `x` and any `y`.
ARITHMETIC = {
    "add": "plus(x, y)", "subtract": "minus(x, y)", "multiply": "times(x, y)", "divide": "quotient(x, y)",
    "maximum": "GREATER(x, y)",  # It serves the relu of integers.
}  # fmt: skip
ACTIVATIONS = {
    "relu": "x <= 0 ? 0 : x",
    "silu": "gated(x, sigmoid(x))",
    "gelu": "gated(x, erfc(x * (real)-0.7071067811865476) / 2)",
    "gelu_tanh": "gated(x, sigmoid(x * ((real)1.5957691216057308 + x * x * (real)0.07135481627260025)))",
}


def _group_size(plan: Plan) -> int:
    return min(GROUP_SIZE, plan.device.max_group_size)


def _map_elements(plan: Plan, expression: str, dtype: DType, out: Region, *inputs: Region) -> bool:
    if not are_supported(out, *inputs):
        return False
    outputs = Outputs(plan, inputs, in_place=True)
    operands = {name: region.broadcast_to(out.shape) for name, region in zip("ab", inputs, strict=False)}
    items = 4 if out.dtype.itemsize >= 4 else 8
    launch(
        plan, "elementwise", dtype, operands | {"out": outputs.add(out)}, out.ndim,
        groups=ceil_div(out.size, items * _group_size(plan)),
        defines={"TEAM": 1, "TEAMS": _group_size(plan), "ITEMS": items, "EXPRESSION": f"({expression})"},
    )  # fmt: skip
    return outputs.finish()


def fill_with(plan: Plan, out: Region, value: int) -> bool:
    return _map_elements(plan, f"make_number({value}, 0)", out.dtype, out)


def _as_words(source: Region, target: Region) -> tuple[Region, Region]:
    """The same bytes as the widest integers that the addresses allow, so that one kernel serves every dtype."""
    itemsize = source.dtype.itemsize
    if source.kind == "number":  # It is passed by value, in one or two parts.
        dtype = np.dtype({16: "c16"}.get(itemsize, f"u{itemsize}" if itemsize <= 8 else source.dtype))
        fits = math.gcd(target.alignment, *target.strides) >= dtype.alignment
        return (source._replace(dtype=dtype), target._replace(dtype=dtype)) if fits else (source, target)
    axes = merged_axes(target, source)
    run = axes.pop()[0] * itemsize if axes and axes[-1][1] == (itemsize, itemsize) else itemsize
    word = math.gcd(8, run, source.alignment, target.alignment, *(step for _, steps in axes for step in steps))
    shape, dtype = (*(length for length, _ in axes), run // word), np.dtype(f"u{word}")
    target, source = (
        region._replace(shape=shape, strides=(*(steps[i] for _, steps in axes), word), dtype=dtype)
        for i, region in enumerate((target, source))
    )
    return source, target


def _transpose(plan: Plan, source: Region, target: Region) -> bool:
    """Declines unless the two run along different long axes."""
    axes = merged_axes(target, source)
    moving = [axis for axis in axes if axis[1][1]]
    along_source = min(moving, key=lambda axis: abs(axis[1][1]), default=None)
    if along_source is None or along_source == axes[-1] or min(along_source[0], axes[-1][0]) < TILE // 2:
        return False
    axes.append(axes.pop(axes.index(along_source)))
    shape = tuple(length for length, _ in axes)
    target, source = (
        region._replace(shape=shape, strides=tuple(steps[i] for _, steps in axes))
        for i, region in enumerate((target, source))
    )
    launch(
        plan, "transpose", source.dtype, {"a": source, "out": target.mT}, len(shape) - 2,
        groups=math.prod(shape[:-2]) * ceil_div(shape[-2], TILE) * ceil_div(shape[-1], TILE),
        defines={"TEAM": _group_size(plan), "TEAMS": 1, "N": TILE, "TILED": True}, sizes=shape[-2:],
    )  # fmt: skip
    return True


def plan_strided_copy(plan: Plan, options: Options, source: Region, target: Region) -> bool:
    if source.dtype == target.dtype:
        source, target = _as_words(source, target)
    if not are_supported(source, target):
        return False
    if source.dtype.kind == "c" and target.dtype.kind == "b":
        return _map_elements(plan, "make_number(!equals(x, ZERO), 0)", source.dtype, target, source)
    return _transpose(plan, source, target) or _map_elements(plan, "x", source.dtype, target, source)


def plan_arithmetic(plan: Plan, options: Options, a: Region, b: Region, out: Region) -> bool:
    return _map_elements(plan, ARITHMETIC[plan.name], plan.dtype, out, a, b)


def plan_activation(plan: Plan, options: Options, x: Region, out: Region) -> bool:
    return _map_elements(plan, ACTIVATIONS[plan.name + "_tanh" * options["approximate"]], plan.dtype, out, x)


def _plan_rows(
    plan: Plan, dtype: DType, operands: dict[str, Region], first_axis: int, epsilon: float = 0, pieces: int = 0
) -> bool:
    """Rows run from `first_axis`. The operands have one shape. rows.cl explains `pieces`."""
    x = operands["a"]
    if not are_supported(*operands.values()):
        return False
    count, length = math.prod(x.shape[:first_axis]), math.prod(x.shape[first_axis:])
    group_size = min(GROUP_SIZE * (4 if length > KEPT_ITEMS * GROUP_SIZE else 1), plan.device.max_group_size)
    team = min(power_of_two_from(ceil_div(length, 8)), group_size)
    steps = [(abs(stride), axis) for axis, stride in enumerate(x.strides) if stride and x.shape[axis] > 1]
    if count >= 4096 and steps and min(steps)[1] < first_axis:
        team, group_size = 1, _group_size(plan)  # Neighbours in memory belong to neighbouring rows.
    items = power_of_two_from(ceil_div(length, team))
    defines = {
        "TEAM": team, "TEAMS": group_size // team, "IN_PIECES": pieces > 0, plan.name.upper(): 1,
        "ITEMS": items if items <= KEPT_ITEMS and group_size <= GROUP_SIZE else 0,
    }  # fmt: skip
    launch(
        plan, "rows", dtype, operands, first_axis, groups=ceil_div(count, group_size // team), defines=defines,
        sizes=[length, pieces], scalars=[epsilon],
    )  # fmt: skip
    return True


def _with_last(region: Region, axis: int) -> Region:
    return region.transposed([*(other for other in range(region.ndim) if other != axis), axis])


def plan_softmax(plan: Plan, options: Options, x: Region, out: Region) -> bool:
    if x.ndim == 0:
        x, out = x.with_axis(0), out.with_axis(0)
    outputs, axis = Outputs(plan, [x], in_place=True), options["axis"]
    operands = {"a": _with_last(x, axis), "out": _with_last(outputs.add(out), axis)}
    return _plan_rows(plan, plan.dtype, operands, x.ndim - 1) and outputs.finish()


def plan_norm(plan: Plan, options: Options, x: Region, *others: Region) -> bool:
    *parameters, out = others
    outputs = Outputs(plan, [x, *parameters], in_place=True)
    names = [name for name in ("weight", "bias") if options[f"has_{name}"]]
    operands = {name: region.broadcast_to(x.shape) for name, region in zip(names, parameters, strict=True)}
    operands |= {"a": x, "out": outputs.add(out)}
    return _plan_rows(plan, plan.dtype, operands, options["axis"], options["epsilon"]) and outputs.finish()


def plan_argmax(plan: Plan, options: Options, x: Region, out: Region) -> bool:
    if x.dtype.kind == "c":
        return False
    outputs, axis = Outputs(plan, [x], in_place=False), options["axis"]
    out = outputs.add(out)
    if axis is not None:
        x, out = _with_last(x, axis), _with_last(out, axis) if out.ndim == x.ndim else out
    first_axis = 0 if axis is None else x.ndim - 1
    batch, row = x.shape[:first_axis], x.shape[first_axis:]

    def along_rows(region: Region, ndim: int) -> Region:
        return region._replace(shape=region.shape[:ndim] + row, strides=region.strides[:ndim] + (0,) * len(row))

    operands = {"a": x, "out": along_rows(out, first_axis)}
    pieces = min(math.prod(row) // PIECE_LENGTH, 1024 // math.prod(batch))
    if pieces < 2:
        return _plan_rows(plan, x.dtype, operands, first_axis) and outputs.finish()
    winners = plan.scratch((*batch, pieces), np.int64)
    repeated = x.with_axis(len(row)).broadcast_to((*batch, pieces, *row))
    _plan_rows(plan, x.dtype, {"a": repeated, "out": along_rows(winners, first_axis + 1)}, first_axis + 1, 0, pieces)
    operands = {"candidates": along_rows(winners, first_axis), **operands}
    return _plan_rows(plan, x.dtype, operands, first_axis, 0, pieces) and outputs.finish()


def _section(whole: Region, axis: int | None, start: int, shape: tuple[int, ...]) -> Region:
    """The elements that a part of this shape takes. With no axis, the whole is flat."""
    if axis is not None:
        return whole._replace(shape=shape).shifted(start * whole.strides[axis])
    strides = tuple(whole.strides[0] * math.prod(shape[inner + 1 :]) for inner in range(len(shape)))
    return whole._replace(shape=shape, strides=strides).shifted(start * whole.strides[0])


def plan_concatenate(plan: Plan, options: Options, *operands: Region) -> bool:
    *parts, out = operands
    outputs, axis, start = Outputs(plan, parts, in_place=False), options["axis"], 0
    whole = outputs.add(out)
    for part in parts:
        plan.copy(_section(whole, axis, start, part.shape), part)
        start += part.size if axis is None else part.shape[axis]
    return outputs.finish()


def plan_split(plan: Plan, options: Options, whole: Region, *parts: Region) -> bool:
    if any(part.overlaps(whole) for part in parts):
        whole = plan.packed(whole, private=True)
    for part, (start, _) in zip(parts, options["bounds"], strict=True):
        plan.copy(part, _section(whole, options["axis"], start, part.shape))
    return True
