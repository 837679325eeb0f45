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

# Each is a C expression of `x` and any `y`, by the name of NumPy's ufunc.
ANY_NUMBERS = {
    "add": "plus(x, y)", "subtract": "minus(x, y)", "multiply": "times(x, y)", "divide": "quotient(x, y)",
    "negative": "make_number(-RE(x), -IM(x))", "positive": "x", "conjugate": "conjugate(x)", "square": "times(x, x)",
}  # fmt: skip
REAL_NUMBERS = {
    "maximum": "x > y || x != x ? x : y", "minimum": "x < y || x != x ? x : y",
    "absolute": "x > 0 ? x : x == 0 ? 0 : -x", "sqrt": "sqrt(x)", "exp": "exp(x)", "log": "log(x)", "tanh": "tanh(x)",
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


def plan_ufunc(plan: Plan, options: Options, *operands: Region) -> bool:
    *inputs, out = operands
    expression = ANY_NUMBERS.get(plan.name)
    if expression is None and all(region.dtype.kind != "c" for region in operands):
        expression = REAL_NUMBERS[plan.name]
    return expression is not None and _map_elements(plan, expression, plan.dtype, out, *inputs)


def plan_activation(plan: Plan, options: Options, x: Region, out: Region) -> bool:
    return _map_elements(plan, ACTIVATIONS[plan.name + "_tanh" * options["approximate"]], plan.dtype, out, x)


def _plan_rows(plan: Plan, dtype: DType, operands: dict[str, Region], first_axis: int, epsilon: float = 0) -> bool:
    """Rows run from `first_axis`. The operands have one shape."""
    x, group_size = operands["a"], _group_size(plan)
    if not are_supported(*operands.values()):
        return False
    count, length = math.prod(x.shape[:first_axis]), math.prod(x.shape[first_axis:])
    team = min(power_of_two_from(ceil_div(length, 8)), group_size)
    steps = [(abs(stride), axis) for axis, stride in enumerate(x.strides) if x.shape[axis] > 1]
    if count >= 4096 and min(steps)[1] < first_axis:
        team = 1  # Neighbours in memory belong to neighbouring rows.
    items = power_of_two_from(ceil_div(length, team))
    defines = {"TEAM": team, "TEAMS": group_size // team, "ITEMS": items if items <= 32 else 0, plan.name.upper(): 1}
    launch(
        plan, "rows", dtype, operands, first_axis, groups=ceil_div(count, group_size // team), defines=defines,
        sizes=[length], scalars=[epsilon],
    )  # fmt: skip
    return True


def _with_last(region: Region, axis: int) -> Region:
    order = [other for other in range(region.ndim) if other != axis] + [axis]
    return region._replace(shape=tuple(region.shape[i] for i in order), strides=tuple(region.strides[i] for i in order))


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
    """`out` lacks the axis, or all of them if that is None."""
    if x.dtype.kind == "c":
        return False
    outputs = Outputs(plan, [x], in_place=False)
    x, out = x if options["axis"] is None else _with_last(x, options["axis"]), outputs.add(out)
    spread = out._replace(shape=x.shape, strides=out.strides + (0,) * (x.ndim - out.ndim))
    return _plan_rows(plan, x.dtype, {"a": x, "out": spread}, out.ndim) and outputs.finish()
