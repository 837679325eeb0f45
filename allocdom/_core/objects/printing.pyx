"""A buffer as text. It shows its values if it is free to read; printing never waits, and is never refused."""

import numpy as np

cimport cython

from allocdom._core.array.layout cimport Layout
from allocdom._core.base.system cimport bookkeeping_lock
from allocdom._core.dispatch.queue cimport is_busy
from allocdom._core.memory.places cimport DEVICE_ONLY
from allocdom._core.ownership.access cimport conflicts_of, failure_in
from allocdom._core.ownership.allocation cimport HAS_FAILED_WRITES, HOST_READ
from allocdom._core.ownership.holds cimport find_hold
from allocdom._core.ownership.view cimport layout_of

from allocdom.errors import AllocdomError


cdef str obstacle(View view):
    """Why the values cannot be shown, or None. Asking first keeps refusals out of the statistics."""
    cdef Layout layout = layout_of(view)
    if view.freed:
        return "freed"
    if view.allocation.flags & DEVICE_ONLY:
        return ""  # Its kind says so.
    is_busy(view)  # This notices work that has finished.
    with cython.critical_section(bookkeeping_lock):
        if find_hold(view.allocation, &layout, conflicts_of(HOST_READ), NULL, NULL):
            return "being written"
    if view.allocation.flags & HAS_FAILED_WRITES and failure_in(view, &layout) is not None:
        return "its last write failed"
    return None


cdef tuple values_or_obstacle(View view, object to_text):
    reason = obstacle(view)
    if reason is not None:
        return None, reason
    try:
        with view.read() as values:
            return to_text(values), None
    except AllocdomError:  # Another thread or process was quicker.
        return None, "in use"


cdef str buffer_repr(View view):
    values, reason = values_or_obstacle(view, np.array2string)
    facts = [f"Buffer {view.dtype} {view.shape}", view.kind, f"domain {view.domain.name!r}"]
    facts += [fact for fact in ("read-only" if view.readonly else "", reason) if fact]
    if values is None:
        return f"<{', '.join(facts)}>"
    separator = "\n" if "\n" in values else " "
    return f"<{', '.join(facts)}:{separator}{values}>"


cdef str buffer_str(View view):
    values, _ = values_or_obstacle(view, str)
    return buffer_repr(view) if values is None else values


cdef str buffer_format(View view, str specification):
    return format(view.item(), specification) if specification else buffer_str(view)
