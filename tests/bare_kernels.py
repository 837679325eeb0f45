"""Plans an operation on plain arrays with no back end, for tools that cannot run one: Oclgrind and NVRTC."""

import types

import numpy as np

from allocdom._gpu.device import Device
from allocdom._gpu.kernels import PLANNERS
from allocdom._gpu.plan import Plan
from allocdom._gpu.region import Region

FIRST_SLOT = 10
NO_WARNINGS = '#pragma clang diagnostic ignored "-Weverything"\n'  # Oclgrind ignores the back end's -w.


class Imagined(Device):
    compute_units, max_group_size, max_shared_bytes = 1, 1024, 32 << 10


class RecordedPlan(Plan):
    """`launches` has each launch's kernel, number of groups, group size and arguments."""

    def __init__(self, backend, name, dtype, options, arrays):
        device = Imagined(types.SimpleNamespace(name=backend, title=backend), 0)
        super().__init__(device, name, np.dtype(dtype), [PLANNERS])
        self.launches = []
        regions = [
            Region(slot, 0, array.shape, array.strides, array.dtype, "device", 0, 16, False)
            for slot, array in enumerate(arrays, FIRST_SLOT)
        ]
        self.run(name, options, *regions)

    def launch(self, kernel, groups, group_size, *arguments):
        self.launches.append((kernel, groups, group_size, arguments))


def run_on_plain_buffers(queue, plan, arrays):
    """Each operand gets a buffer of exactly its size, so that any access outside it is out of bounds.

    Returns the report.
    """
    import pyopencl as cl

    memory = {
        slot: np.lib.stride_tricks.as_strided(array[..., None][(0,) * array.ndim].view(np.uint8), [1 << 40], [1])
        for slot, array in enumerate(arrays, FIRST_SLOT)
    }
    report = np.zeros(plan.report_bytes, np.uint8)
    memory |= {slot: np.zeros(nbytes, np.uint8) for slot, nbytes in plan.arena_bytes.items()}
    for kernel, groups, group_size, arguments in plan.launches:
        values, written = [], []
        for argument in arguments:
            if isinstance(argument, Region):
                start, nbytes = argument.span
                if argument.slot in plan.arena_bytes:  # argmax indexes its scratch by itself.
                    nbytes = plan.arena_bytes[argument.slot] - start
                part = memory.get(argument.slot, report)[start : start + nbytes]
                argument = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=part)
                written.append((part, part.copy(), argument))
            values.append(argument)
        program = cl.Program(queue.context, NO_WARNINGS + kernel.source).build()
        cl.Kernel(program, kernel.name)(queue, (groups * group_size,), (group_size,), *values)
        for part, before, buffer in written:
            after = np.empty_like(before)
            cl.enqueue_copy(queue, after, buffer)
            np.copyto(part, after, where=after != before)  # The report and the codes in it are two arguments.
    return report.view(np.int32)
