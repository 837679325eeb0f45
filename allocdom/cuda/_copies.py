"""The copies that the driver has a call for, beside contiguous ones."""

from typing import Any

from allocdom._gpu.commands import CopyStep
from allocdom._gpu.copies import byte_axes
from allocdom._gpu.plan import Plan, Planner
from allocdom._gpu.region import Region
from allocdom.cuda import _constants as cu
from allocdom.cuda._driver import context_of, driver
from allocdom.cuda._stream import DriverStep, PitchedCopyStep

_MAX_PITCH = 2**31 - 1


def _plan_pitched_copy(plan: Plan, options: dict[str, Any], source: Region, target: Region) -> bool:
    """Within a device, the driver may refuse any pitch that it did not choose. So this only crosses the bus."""
    ((height, pitches), *others), width = byte_axes(target, source)
    crosses_bus = (target.kind == "pinned") != (source.kind == "pinned")
    if others or not crosses_bus or not all(width <= pitch <= _MAX_PITCH for pitch in pitches):
        return False
    description = cu.CUDA_MEMCPY2D(
        srcMemoryType=cu.CU_MEMORYTYPE_UNIFIED, dstMemoryType=cu.CU_MEMORYTYPE_UNIFIED,
        dstPitch=pitches[0], srcPitch=pitches[1], WidthInBytes=width, Height=height,
    )  # fmt: skip
    plan.steps.append(PitchedCopyStep(target, source, bytes(description)))
    return True


def _plan_peer_copy(plan: Plan, options: dict[str, Any], source: Region, target: Region) -> bool:
    if {target.kind, source.kind} <= {"device", "remote"}:
        to, of = context_of(target.device).handle, context_of(source.device).handle
        plan.steps.append(DriverStep(driver.cuMemcpyPeerAsync, target, to, source, of, options["nbytes"]))
    else:
        plan.steps.append(CopyStep(target, source, options["nbytes"]))
    return True


PLANNERS: dict[str, Planner] = {"pitched_copy": _plan_pitched_copy, "peer_copy": _plan_peer_copy}
