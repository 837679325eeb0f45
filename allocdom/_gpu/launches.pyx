"""Finds the program for a call, and plans it the first time. A launch is a program with one call's addresses."""

import numpy as np

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.array.layout cimport as_tuple, element_count, is_packed, may_share, same_elements, same_shape
from allocdom._core.dispatch.call cimport FRESH, WRITES, Operand
from allocdom._core.dispatch.operation cimport Operation
from allocdom._core.dispatch.routine cimport Routine
from allocdom._core.ownership.allocation cimport borrowed_place
from allocdom._gpu.commands cimport FIRST_OPERAND_SLOT, SCRATCH_SLOT, STAGING_SLOT

from allocdom._gpu.commands import CopyStep
from allocdom._gpu.copies import plan_copy
from allocdom._gpu.plan import Plan
from allocdom._gpu.region import Region
from allocdom.errors import AccessError


cdef enum:
    MOST_PROGRAMS = 4096  # for a device; past that, the oldest are forgotten
    BRIEF_BYTES = 256 << 10

# In a key, each operand has one of these, and then its shape and strides.
cdef struct Traits:
    int slot
    short dtype_id, place
    unsigned char ndim, alignment, aliased, is_zero
    int unused

cdef dict SHARED_PLANNERS = {"copy": plan_copy}
cdef dict NO_OPTIONS = {}


@cython.final
cdef class Program:
    """A finished plan, in the form that compiled code reads."""


@cython.final
@cython.freelist(32)
cdef class Launch:
    def __cinit__(self):
        self.addresses = self.inline_addresses

    def __dealloc__(self):
        if self.addresses != self.inline_addresses:
            PyMem_Free(self.addresses)

    cdef int keep(self, object value) except -1:
        if self.kept is None:
            self.kept = []
        self.kept.append(value)
        return 0


cdef Launch launch_of_steps(tuple steps):
    """For steps whose arguments are all constants."""
    cdef Launch launch = Launch.__new__(Launch)
    launch.program = Program.__new__(Program)
    launch.program.steps = steps
    return launch


cdef bint is_zero(Layout* number) noexcept:
    cdef int i
    for i in range(number.itemsize):
        if number.data[i]:
            return False
    return True


cdef inline Traits traits_of(Placed* operands, int count, int index) noexcept:
    cdef Placed* own = &operands[index]
    cdef Placed* other
    cdef size_t bits = <size_t>own.layout.data | 16
    cdef Traits traits = Traits(FIRST_OPERAND_SLOT + index, own.dtype_id, -1, own.layout.ndim, 16, 0, 0, 0)
    cdef int i
    if own.place == NULL:
        traits.is_zero = is_zero(own.layout)
        return traits
    traits.place, traits.alignment = (<Place>own.place).index, bits & -bits
    # Outputs come last, so the inputs of a long list need not be compared in pairs.
    for i in range(count if own.fresh else 0 if own.written or count <= INLINE_SLOTS else count - 1, count):
        other = &operands[i]
        if i == index or other.fresh or not (own.written or other.written) or not may_share(own.layout, other.layout):
            continue
        if own.dtype_id == other.dtype_id and same_elements(own.layout, other.layout):
            traits.slot = min(traits.slot, FIRST_OPERAND_SLOT + i)
        else:
            traits.aliased = True
    return traits


cdef bytes describe_operands(Placed* operands, int count):
    cdef Py_ssize_t size = 0, axes_bytes
    cdef int i
    for i in range(count):
        size += sizeof(Traits) + 2 * operands[i].layout.ndim * sizeof(Py_ssize_t)
    cdef bytes description = PyBytes_FromStringAndSize(NULL, size)
    cdef char* end = PyBytes_AS_STRING(description)
    for i in range(count):
        (<Traits*>end)[0] = traits_of(operands, count, i)
        end += sizeof(Traits)
        axes_bytes = operands[i].layout.ndim * sizeof(Py_ssize_t)
        if axes_bytes:
            memcpy(end, operands[i].layout.shape, axes_bytes)
            memcpy(end + axes_bytes, operands[i].layout.strides, axes_bytes)
            end += 2 * axes_bytes
    return description


cdef object region_of(CommandQueue stream, Placed* operands, int count, int index):
    cdef Traits traits = traits_of(operands, count, index)
    cdef Layout* layout = operands[index].layout
    cdef Place place = <Place>operands[index].place if operands[index].place else stream.device_place
    if operands[index].place == NULL:
        kind = "number"
    elif is_reached(stream, place):
        kind = place.kind
    elif place.host_maps:
        kind = "pageable"
    elif place.address_space is stream.device_place.address_space:
        kind = "remote"
    else:
        raise AccessError(f"stream {stream.name!r} cannot reach the memory of device {place.device!r}: omit stream=")
    shape, strides = as_tuple(layout.shape, layout.ndim), as_tuple(layout.strides, layout.ndim)
    dtype = descr_of(traits.dtype_id)
    return Region(traits.slot, 0, shape, strides, dtype, kind, place.device, traits.alignment, traits.aliased != 0)


cdef Program make_program(
    CommandQueue stream, Operation operation, dict options, int dtype_id, Placed* operands, int count
):
    """`operation` is None for a copy."""
    cdef int i
    cdef bint is_routine = isinstance(operation, Routine)
    name = "copy" if operation is None else operation.name
    planners = SHARED_PLANNERS, *stream.gpu.backend.planners
    plan = Plan(stream.gpu, name, descr_of(dtype_id), planners, (<Routine>operation).failure if is_routine else None)
    regions = [region_of(stream, operands, count, i) for i in range(count)]
    if operation is None:
        plan.run(name, {"is_zero": operands[0].place == NULL and is_zero(operands[0].layout)}, *regions)
    elif any([regions[i].size for i in range(count) if operands[i].written]):
        largest = max([region.size for region in regions])
        for i, region in enumerate(regions):
            is_reread = region.kind == "pinned" and not operands[i].written and 2 * region.size <= largest
            if is_reread or region.kind == "pageable" or (region.kind == "number" and is_routine):
                regions[i] = plan.packed(region)
        plan.run(name, options, *regions)
    cdef Program program = Program.__new__(Program)
    program.plan, program.steps, program.report_bytes = plan, tuple(plan.steps), plan.report_bytes
    program.scratch_bytes, program.staging_bytes = plan.arena_bytes[SCRATCH_SLOT], plan.arena_bytes[STAGING_SLOT]
    return program


cdef Launch planned_launch(
    CommandQueue stream, Operation operation, dict options, int dtype_id, Placed* operands, int count, Owner domain
):
    cdef dict programs = stream.gpu.programs
    cdef Launch launch = Launch.__new__(Launch)
    cdef Py_ssize_t nbytes = 0
    cdef int i
    key = operation, dtype_id, describe_operands(operands, count), tuple(options.values()) if options else None
    launch.program, launch.domain = programs.get(key), domain
    if launch.program is None:
        programs[key] = launch.program = make_program(stream, operation, options, dtype_id, operands, count)
        if len(programs) > MOST_PROGRAMS:
            for old in list(programs)[:MOST_PROGRAMS // 4]:
                programs.pop(old, None)
    if FIRST_OPERAND_SLOT + count > INLINE_SLOTS:
        launch.addresses = <uint64_t*>PyMem_Malloc((FIRST_OPERAND_SLOT + count) * sizeof(uint64_t))
        if launch.addresses == NULL:
            raise MemoryError
        launch.addresses[0] = 0
    for i in range(count):
        launch.addresses[FIRST_OPERAND_SLOT + i] = <uint64_t>operands[i].layout.data
        nbytes += element_count(operands[i].layout) * operands[i].layout.itemsize
    launch.is_brief = nbytes <= BRIEF_BYTES and len(launch.program.steps) <= 1
    return launch


cdef object whole_slot(int operand):
    return Region(FIRST_OPERAND_SLOT + operand, 0, (), (), np.dtype("u1"), "device", 0, 1, False)


# It takes the number of bytes from a third slot, so that no size needs a plan of its own.
cdef Program CONTIGUOUS_COPY = launch_of_steps((CopyStep(whole_slot(1), whole_slot(0), whole_slot(2)),)).program


cdef bint is_contiguous_copy(CommandQueue stream, Placed* source, Placed* target) noexcept:
    cdef bint fortran = not is_packed(target.layout, False)
    return (
        source.place != NULL and source.dtype_id == target.dtype_id and element_count(target.layout) > 0
        and is_reached(stream, <Place>source.place) and is_reached(stream, <Place>target.place)
        and not ((<Place>source.place).host_maps and (<Place>target.place).host_maps)
        and same_shape(target.layout, source.layout.shape, source.layout.ndim)
        and is_packed(source.layout, fortran) and (not fortran or is_packed(target.layout, True))
        and (target.fresh or not may_share(source.layout, target.layout))
    )


cdef Launch launch_of_copy(CommandQueue stream, Placed* source_and_target, Owner domain):
    cdef Placed* target = &source_and_target[1]
    if not is_contiguous_copy(stream, source_and_target, target):
        return planned_launch(stream, None, NO_OPTIONS, target.dtype_id, source_and_target, 2, domain)
    cdef Launch launch = Launch.__new__(Launch)
    cdef uint64_t* addresses = launch.addresses + <int>FIRST_OPERAND_SLOT
    addresses[0], addresses[1] = <uint64_t>source_and_target.layout.data, <uint64_t>target.layout.data
    addresses[2] = element_count(target.layout) * target.layout.itemsize
    launch.program, launch.is_brief = CONTIGUOUS_COPY, 2 * addresses[2] <= BRIEF_BYTES
    return launch


cdef Launch launch_of_call(CommandQueue stream, Call* call):
    cdef Placed room[INLINE_SLOTS]
    cdef Placed* operands = &room[0]
    cdef Operation operation = <Operation>call.operation
    cdef Operand* operand
    cdef int i
    if call.count > INLINE_SLOTS:
        operands = <Placed*>PyMem_Malloc(call.count * sizeof(Placed))
    if operands == NULL:
        raise MemoryError
    for i in range(call.count):
        operand = &call.operands[i]
        operands[i] = Placed(&operand.layout, operand.dtype_id, NULL, operand.mode & WRITES, operand.mode & FRESH)
        if operand.allocation:
            operands[i].place = borrowed_place(operand.allocation)
    try:
        if operation.any_kind:
            return launch_of_copy(stream, operands, <Owner>call.domain)
        options = operation.describe_options(call)
        return planned_launch(stream, operation, options, call.dtype_id, operands, call.count, <Owner>call.domain)
    finally:
        if operands != room:
            PyMem_Free(operands)
