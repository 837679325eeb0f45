"""Any NumPy or SciPy function, through the gate."""

import functools
import inspect

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_Call
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from allocdom._core.array.dtypes cimport UNSTORABLE, array_dtype_id, dtype_id_of
from allocdom._core.array.layout cimport Dims, Layout, parse_shape, tuple_items
from allocdom._core.base.system cimport is_uniquely_referenced
from allocdom._core.dispatch.call cimport (
    READS, WRITES, Call, Operand, add_operand, begin, configure, end, make_room, result_place,
)
from allocdom._core.dispatch.gate cimport add_result, admit, result_or_out, run
from allocdom._core.memory.places cimport Place, host_place
from allocdom._core.numpy.allocator cimport borrow_handler, claim_array, install, raise_refusal, retire_handler
from allocdom._core.ownership.allocation cimport ledger_of
from allocdom._core.ownership.budget cimport Owner, count_mapping
from allocdom._core.ownership.host_copy cimport copy_elements
from allocdom._core.ownership.leases cimport leased_array, new_lease
from allocdom._core.ownership.view cimport View, is_buffer, layout_of, layout_of_array, new_buffer, steal_view

from allocdom._core.numpy import overwriting
from allocdom._core.numpy.rehearsal import Rehearsal

cnp.import_array()

cdef int DEEPEST_NESTING = 32
cdef object HOLE = object()  # where an operand was, in arguments that wait on a stream
cdef object ARGMAX = np.argmax
cdef list NO_OUTPUTS = []
cdef Py_ssize_t MOST_RESULTS = 8
cdef tuple ROLES = tuple([f"argument {number}" for number in range(1, 9)])


cdef inline bint is_operand(object value, bint arrays_too) noexcept:
    return is_buffer(value) or value is HOLE or (arrays_too and cnp.PyArray_Check(value))


cdef int collect(object values, list operands, bint arrays_too, int depth) except -1:
    if depth > DEEPEST_NESTING:
        raise ValueError(f"arguments may nest at most {DEEPEST_NESTING} deep")
    for value in values:
        if is_operand(value, arrays_too):
            operands.append(value)
        elif isinstance(value, (tuple, list)):
            collect(value, operands, arrays_too, depth + 1)
    return 0


cdef object like(object container, list items):
    if type(container) is tuple:
        return tuple(items)
    return (
        container._make(items) if hasattr(container, "_make") else items
        if isinstance(container, list) else tuple(items)
    )


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Invocation:
    """The first `inputs` operands of a call stand for those in the arguments. The rest are outputs."""

    cdef Guarded guarded
    cdef tuple args
    cdef dict kwargs
    cdef Py_ssize_t inputs
    cdef bint passes_out, keeps_result
    cdef object result
    # While it is being filled.
    cdef Call* call
    cdef list stand_ins
    cdef Py_ssize_t filled

    cdef int fill(self, Call* call, list stand_ins) except -1:
        """Puts arrays over the call's operands in the arguments, or else stand-ins for buffers and arrays alike."""
        self.call, self.stand_ins, self.filled = call, stand_ins, 0
        self.args = self.replace(self.args)
        if self.filled < self.inputs:
            self.kwargs = {key: self.replace(value) for key, value in self.kwargs.items()}
        return 0

    cdef object replace(self, object value):
        cdef Py_ssize_t before = self.filled, i
        cdef object items
        if before == self.inputs:
            return value
        if is_operand(value, self.call == NULL):
            self.filled += 1
            return input_array(self.guarded, &self.call.operands[before]) if self.call else self.stand_ins[before]
        if type(value) is tuple:  # the usual case, with no list in between
            items = PyTuple_New(len(<tuple>value))
            for i in range(len(<tuple>value)):
                item = self.replace((<tuple>value)[i])
                Py_INCREF(item)
                PyTuple_SET_ITEM(items, i, item)
            return items
        if isinstance(value, (tuple, list)):
            items = [self.replace(item) for item in value]
            return value if self.filled == before else like(value, items)
        return value


cdef cnp.ndarray array_of(Operand* operand):
    if operand.allocation == NULL:
        return <cnp.ndarray>operand.source
    return leased_array(new_lease(<View>operand.source), operand.mode & WRITES)


cdef cnp.ndarray input_array(Guarded guarded, Operand* operand):
    array = array_of(operand)
    if guarded.function is ARGMAX and operand.allocation:  # It copies whatever is read-only, and never writes.
        cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    # SciPy's wrappers shift pivots to LAPACK's numbering in place, and back.
    if not operand.mode & WRITES and (
        guarded.copies_inputs or (guarded.copies_pivots and operand.dtype_id == cnp.NPY_INT)
    ):
        array = array.copy("K")
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef list leaves(object result):
    return [leaf for item in result for leaf in leaves(item)] if isinstance(result, (tuple, list)) else [result]


cdef int store_results(Call* call, Py_ssize_t first, object result) except -1:
    cdef Layout layout
    cdef cnp.ndarray array
    cdef Operand* target
    values = [value for value in leaves(result) if value is not None]
    if len(values) != call.count - first:
        raise ValueError(f"{<str>call.name} gives {len(values)} results, but there are {call.count - first} in out")
    values = [np.asarray(value) for value in values]
    for writing in (False, True):  # Nothing is written unless all fit.
        for i, array in enumerate(values):
            layout, target = layout_of_array(array), &call.operands[first + <Py_ssize_t>i]
            result_or_out(call, target, dtype_id_of(array.dtype), layout.shape, layout.ndim, False)
            if writing:
                copy_elements(&target.layout, target.dtype_id, &layout, array_dtype_id(array))
    return 0


cdef int invoke(Call* call) except -1:
    """Calls the function with NumPy allocating from the acting domain, so that its results need no copy."""
    cdef Invocation invocation = <Invocation>call.payload
    cdef Py_ssize_t i
    capsule = borrow_handler(<Owner>call.domain) if call.domain else None
    previous = None if capsule is None else install(capsule)
    try:
        invocation.fill(call, None)
        if invocation.passes_out:
            outputs = [array_of(&call.operands[i]) for i in range(invocation.inputs, call.count)]
            invocation.kwargs["out"] = outputs[0] if len(outputs) == 1 else tuple(outputs)
        result = PyObject_Call(invocation.guarded.function, invocation.args, invocation.kwargs)
    except MemoryError:
        if capsule is not None:
            raise_refusal(capsule)
        raise
    finally:
        if capsule is not None:
            install(previous)
        invocation.args = invocation.kwargs = capsule = None
        if not invocation.keeps_result:
            retire_handler()
    if invocation.keeps_result:
        invocation.result = result
    elif not invocation.passes_out:
        store_results(call, invocation.inputs, result)
    return 0


cdef object as_buffers(PyObject* borrowed, Owner domain, Place place, bint unique):
    """The result with its arrays as buffers. `unique` says that only its one holder can reach it."""
    cdef View buffer = None
    cdef Layout source, target
    cdef Py_ssize_t i
    unique = unique and is_uniquely_referenced(borrowed)
    if isinstance(<object>borrowed, (tuple, list)):
        return like(<object>borrowed, [
            as_buffers(tuple_items(<object>borrowed)[i], domain, place, unique) for i in range(len(<object>borrowed))
        ])
    if unique and place is host_place and cnp.PyArray_CheckExact(<object>borrowed):
        buffer = claim_array(<cnp.ndarray>borrowed, domain)
    if buffer is None:
        value = <object>borrowed
        if not (cnp.PyArray_CheckExact(value) or isinstance(value, cnp.generic)):
            return value
        array = <cnp.ndarray>cnp.PyArray_FROM_O(value)
        if array_dtype_id(array) == UNSTORABLE:
            return value
        source = layout_of_array(array)
        fortran = cnp.PyArray_ISFORTRAN(array)
        buffer = steal_view(new_buffer(
            domain, place, array_dtype_id(array), source.shape, source.ndim, fortran, domain.default_alignment, False
        ))
        target = layout_of(buffer)
        copy_elements(&target, buffer.dtype_id, &source, buffer.dtype_id)
    count_mapping(ledger_of(buffer.allocation), False, True)
    return buffer


cdef object plan_results(Call* call, object rehearsal, object result):
    """Buffers for results like those of the rehearsal."""
    cdef Dims dims
    if isinstance(result, (tuple, list)):
        return like(result, [plan_results(call, rehearsal, item) for item in result])
    if result is None:
        return None
    result = np.asarray(result)
    cdef int ndim = parse_shape(rehearsal.real_shape(result), dims.shape)
    return <object>add_result(call, dtype_id_of(result.dtype), dims.shape, ndim, False, None).source


cdef bint has_out_parameter(object function):
    try:
        return (
            isinstance(getattr(function, "__self__", function), np.ufunc)
            or "out" in inspect.signature(function).parameters
        )
    except (TypeError, ValueError):
        return False


@cython.final
cdef class Guarded:
    """A function that takes buffers where the original takes arrays, and `out`, `domain`, `stream` and `wait`."""

    def __init__(self, function, *, bint rehearsed=False):
        if not callable(function):
            raise TypeError(f"guarded takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = str(getattr(function, "__name__", type(function).__name__))
        self.takes_out = has_out_parameter(function)
        self.flag_positions = overwriting.flag_positions(function)
        self.copies_inputs = overwriting.may_overwrite(function)
        self.copies_pivots = self.name == "lu_solve"
        self.rehearsed = rehearsed or isinstance(function, np.ufunc)
        self.writes_first = self.name == "at" and isinstance(getattr(function, "__self__", None), np.ufunc)

    def __call__(self, *args, **kwargs):
        if not kwargs:
            return self.call(args, kwargs, None, None, None, False)
        out, domain, stream = kwargs.pop("out", None), kwargs.pop("domain", None), kwargs.pop("stream", None)
        return self.call(args, kwargs, out, domain, stream, kwargs.pop("wait", False))

    def __reduce__(self):
        return guarded, (self.function,)

    def __repr__(self):
        return f"guarded({self.function!r})"

    cdef object call(self, tuple args, dict kwargs, out, domain, stream, wait):
        cdef Call call
        cdef Invocation invocation
        cdef list inputs = [], outputs = NO_OUTPUTS if out is None else leaves(out)
        cdef bint queued = stream is not None
        cdef Py_ssize_t i
        collect(args, inputs, queued, 0)
        if kwargs:
            collect(kwargs.values(), inputs, queued, 0)
        if not (inputs or outputs or queued) and domain is None:
            return self.function(*args, **kwargs)

        invocation = Invocation.__new__(Invocation)
        invocation.guarded, invocation.inputs = self, len(inputs)
        invocation.args, invocation.kwargs = args, kwargs
        invocation.passes_out, invocation.keeps_result = self.takes_out and out is not None, out is None and not queued
        if inputs:
            for i in self.flag_positions:
                if i < len(args):
                    invocation.args = invocation.args[:i] + (False,) + invocation.args[i + 1:]
            for key in kwargs:
                if key.startswith("overwrite_"):
                    kwargs[key] = False

        begin(&call, self.name)
        try:
            configure(&call, domain, stream, wait)
            call.host_only, call.payload = True, <PyObject*>invocation
            make_room(&call, len(inputs) + len(outputs) + (MOST_RESULTS if queued else 0))
            for i in range(len(inputs)):
                role = ROLES[i] if i < len(ROLES) else "an argument"
                add_operand(
                    &call, inputs[i], role, READS | WRITES if self.writes_first and inputs[i] is args[0] else READS
                )
            for output in outputs:
                add_operand(&call, output, "out", READS | WRITES if "where" in kwargs else WRITES)
            admit(&call)
            if queued:
                out = prepare_for_stream(&call, invocation, inputs, out)
            run(&call, invoke, NULL)
            if not invocation.keeps_result:
                return out
            return as_buffers(<PyObject*>invocation.result, <Owner>call.domain, <Place>result_place(&call), True)
        finally:
            invocation = None
            end(&call)
            retire_handler()


cdef object prepare_for_stream(Call* call, Invocation invocation, list inputs, object out):
    """Returns what the caller gets: `out`, or new buffers for the results."""
    cdef Guarded guarded = invocation.guarded
    if out is None and call.domain:
        if not guarded.rehearsed:
            raise TypeError(f"the shape of {guarded.name}'s result is not known in advance: with stream=, pass out=")
        rehearsal = Rehearsal(inputs)
        invocation.fill(NULL, list(rehearsal.stand_ins))
        out = plan_results(call, rehearsal, rehearsal.perform(guarded.function, invocation.args, invocation.kwargs))
        invocation.passes_out = isinstance(guarded.function, np.ufunc)
    invocation.fill(NULL, [HOLE] * len(inputs))
    return out


def guarded(fn):
    """Makes a NumPy or SciPy function take and return buffers, through the gate.

    Buffers among the arguments, also inside tuples and lists, reach it as read-only arrays. The arrays that it
    returns become buffers of the acting domain. It is never allowed to overwrite a buffer.

    >>> ad.guarded(np.cumsum)(buf).numpy()
    array([ 4.,  6.,  8., 11.])
    """
    return Guarded(fn)
