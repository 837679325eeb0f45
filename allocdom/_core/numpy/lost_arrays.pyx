"""Frees what a call had allocated when a domain's limit stopped it halfway.

The error's traceback holds most of that. But when one of SciPy's compiled LAPACK wrappers fails to allocate, it also
loses its references to the arrays that it had made, and to the operands that it was about to overwrite. Their memory
can be taken back because the routines of `scipy.linalg` keep no array: once their frames are gone, nothing reaches it.
"""

import contextlib

cimport cython
cimport numpy as cnp

from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.numpy.allocator cimport MOST_NOTED, LastCall, allocation_of_array, handler_of_array, take_back
from allocdom._core.numpy.containers cimport leaves_of
from allocdom._core.ownership.allocation cimport Allocation

cnp.import_array()


cdef list steps_of(object error):
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    return steps


cdef object failing_frame(LastCall* call, list steps):
    """The frame of SciPy's that made the last call to allocate, if the error came out of that call. Otherwise None."""
    for step in steps:
        frame = step.tb_frame
        if frame.f_code.co_name == "<module>":  # What an import makes may live on in other modules.
            break
        if <void*>frame == call.frame and step.tb_lasti == call.instruction:
            return frame if frame.f_globals.get("__name__", "").startswith("scipy.linalg.") else None
    return None


cdef list lost_allocations(Handler handler, object frame):
    """Addresses and ids: what the last call allocated, and the temporaries that its frame could have passed to it."""
    cdef LastCall* call = &handler.last_call
    cdef Allocation* allocation
    cdef list found = [(<size_t>call.addresses[i], call.ids[i]) for i in range(min(call.count, MOST_NOTED))]
    for value in leaves_of([each for each in frame.f_locals.values() if isinstance(each, (cnp.ndarray, tuple))]):
        while cnp.PyArray_CheckExact(value) and value.base is not None:
            value = value.base
        if cnp.PyArray_CheckExact(value) and handler_of_array(<cnp.ndarray>value) is handler:
            with cython.critical_section(bookkeeping_lock):
                allocation = allocation_of_array(value)
                if allocation:
                    found.append((<size_t>allocation.address, allocation.id))
    return found


cdef int release_arrays(Handler handler, object error, bint noted_calls) except -1:
    """`noted_calls` says that the function was a routine of SciPy's, and that it had no callback to give arrays to."""
    cdef list steps = steps_of(error)
    frame = failing_frame(&handler.last_call, steps) if noted_calls else None
    cdef list lost = [] if frame is None else lost_allocations(handler, frame)
    for step in steps:
        with contextlib.suppress(RuntimeError):  # It is still running.
            step.tb_frame.clear()
    for address, id in lost:
        take_back(handler, <void*><size_t>address, id)
    return 0
