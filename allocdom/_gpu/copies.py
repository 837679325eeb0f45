"""Plans copies: as few commands as the strides and the kinds allow."""

from typing import Any

import numpy as np

from allocdom._gpu.commands import CopyStep, FillStep, HostCopyStep
from allocdom._gpu.plan import Plan
from allocdom._gpu.region import Region, chunk_slices, memory_order, merged_axes
from allocdom.errors import AccessError

CHUNK_BYTES = 4 << 20  # of the pinned memory through which pageable memory travels


def byte_axes(target: Region, source: Region) -> tuple[list[tuple[int, tuple[int, ...]]], int]:
    """The axes that are left once the run of bytes that is contiguous in both is taken off, and that run."""
    axes, run = merged_axes(target, source), target.dtype.itemsize
    if axes and axes[-1][1] == (run, run):
        run *= axes.pop()[0]
    return axes, run


def _fill(plan: Plan, target: Region, number: Region, is_zero: bool) -> bool:
    """Declines unless the stream's own fill command can do it."""
    dense = target.transposed(memory_order(target.strides))
    if not (dense.packed and dense.alignment >= 4 and dense.nbytes % 4 == 0 and (is_zero or number.nbytes == 4)):
        return False
    plan.steps.append(FillStep(dense, bytes(4) if is_zero else number, dense.nbytes // 4))
    return True


def _copy_on_host(plan: Plan, target: Region, source: Region) -> None:
    axes, run = byte_axes(target, source.broadcast_to(target.shape))
    lengths_and_strides = [number for length, strides in axes for number in (length, *strides)]
    plan.steps.append(HostCopyStep(target, source, run, len(axes), *lengths_and_strides))


def _copy_through_pinned(plan: Plan, target: Region, source: Region) -> None:
    """The driver would make the caller wait if it were given pageable memory."""
    uploads = source.kind == "pageable"
    order = memory_order((target if uploads else source).strides)  # so that the device's chunks are contiguous
    target, source = target.transposed(order), source.transposed(order)
    dtype = source.dtype if uploads else target.dtype
    fits = uploads and source.without_repeats().nbytes <= CHUNK_BYTES
    for slices in [()] if fits else chunk_slices(target.shape, CHUNK_BYTES // dtype.itemsize):
        with plan.temporary_scratch():
            chunk = source.part(slices).without_repeats()
            staged = plan.scratch(chunk.shape, dtype, "pinned")
            plan.copy(staged, chunk)
            plan.copy(target.part(slices), staged)


def _copy_remote(plan: Plan, target: Region, source: Region) -> None:
    """A kernel may be unable to touch another device's memory, so only whole ranges travel."""
    axes, run = byte_axes(target, source)
    if target.dtype == source.dtype and not axes and source.kind != "number":
        plan.run("peer_copy", {"nbytes": run}, source, target)
    elif source.kind == "remote":
        low, nbytes = source.span
        local = plan.scratch(nbytes, np.uint8)
        plan.run("peer_copy", {"nbytes": nbytes}, source._replace(offset=low), local)
        arrived = local._replace(shape=source.shape, strides=source.strides, dtype=source.dtype)
        plan.copy(target, arrived.shifted(source.offset - low))
    elif target.packed:
        plan.copy(target, plan.packed(source, target.dtype, private=True))
    else:
        raise AccessError(f"a strided copy to GPU {target.device} needs a stream on that GPU")


def _copy_nearby(plan: Plan, target: Region, source: Region) -> None:
    if target.dtype == source.dtype and source.kind != "number":
        axes, run = byte_axes(target, source)
        if not axes:
            plan.steps.append(CopyStep(target, source, run))
            return
        if plan.attempt("pitched_copy", {}, source, target):
            return
    if not plan.attempt("strided_copy", {}, source, target):
        raise TypeError(
            f"a {plan.device.backend.title} stream cannot convert {source.dtype} to {target.dtype}: "
            "call astype() without stream= first"
        )


def plan_copy(plan: Plan, options: dict[str, Any], source: Region, target: Region) -> bool:
    if target.size == 0 or target == source:
        return True
    if target.overlaps(source):
        source = plan.packed(source, private=True)
    kinds = {target.kind, source.kind}
    local_number = source.kind == "number" and target.kind not in ("pageable", "remote")
    if local_number and _fill(plan, target, source, options.get("is_zero", False)):
        return True
    source = source.broadcast_to(target.shape)
    if kinds <= {"pageable", "pinned"} and target.dtype == source.dtype:
        _copy_on_host(plan, target, source)  # The driver would make the caller wait for this too.
    elif "pageable" in kinds:
        _copy_through_pinned(plan, target, source)
    elif "remote" in kinds:
        _copy_remote(plan, target, source)
    else:
        _copy_nearby(plan, target, source)
    return True
