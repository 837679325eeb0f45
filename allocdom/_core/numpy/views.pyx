"""NumPy's functions that look only at an array's layout. They need no access, so they work on every kind of buffer.

Such a function gets an outline: an ndarray with the buffer's address, shape and strides, which nothing may read.
"""

cimport numpy as cnp
from cpython.object cimport PyObject_Call

from allocdom._core.array.dtypes cimport array_dtype_id, dtype_table
from allocdom._core.array.layout cimport Layout, check_inside, element_count
from allocdom._core.numpy.containers cimport map_leaves, map_values
from allocdom._core.ownership.view cimport (
    COUNTED, READONLY, array_over, check_not_freed, is_buffer, layout_of, layout_of_array, view_of,
)

cnp.import_array()


cdef object outline(object leaf):
    if not is_buffer(leaf):
        return leaf
    cdef View view = <View>leaf
    cdef Layout layout = layout_of(view)
    check_not_freed(view, None)
    return array_over(&layout, view.dtype_id, not view.flags & READONLY, None)


cdef object call_unseen(object function, tuple args, dict kwargs):
    try:
        return PyObject_Call(function, args, kwargs)
    except BaseException as error:
        # Debuggers print the variables of the frames that an error left, which would read the outlines.
        error.__context__ = error.__cause__ = None
        failure = error.with_traceback(None)
    raise failure


cdef object call_on_outlines(object function, tuple args, dict kwargs):
    """For a function that compares the layouts of its first two arguments."""
    return call_unseen(function, (outline(args[0]), outline(args[1]), *args[2:]), kwargs)


cdef object as_view(object array, object source):
    cdef View view = <View>source
    cdef Layout layout = layout_of_array(<cnp.ndarray?>array)
    cdef int dtype_id = array_dtype_id(<cnp.ndarray>array)
    cdef bint writable = cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array) and not view.flags & READONLY
    if element_count(&layout) == 0:
        layout.data = view.data
    else:
        check_inside(&layout, view.allocation.address, view.allocation.nbytes, dtype_table[dtype_id].alignment)
    return view_of(view.allocation, &layout, dtype_id, COUNTED if writable else COUNTED | READONLY)


cdef object values_of(object leaf, object unused):
    """Another buffer, such as the places to split at, would make NumPy hand the outline back to us."""
    return leaf.export() if is_buffer(leaf) else leaf


cdef object rearranged(object function, View view, tuple args, dict kwargs):
    """`function(view, *args, **kwargs)`, for a function that returns one or more views of its first argument."""
    args = (outline(view), *map_leaves(args, values_of, None))
    return map_leaves(call_unseen(function, args, map_values(kwargs, values_of, None)), as_view, view)
