"""Any function of arrays, through the gate."""

import functools

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_Call
from cpython.ref cimport Py_INCREF

from allocdom._core.array.dtypes cimport UNSTORABLE, array_dtype_id
from allocdom._core.base.forks cimport allow_forks, hold_off_forks
from allocdom._core.budgets.budget cimport Owner
from allocdom._core.dispatch.call cimport READS, WRITES, Call, Operand, add_operand, make_room, operands_may_share
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.numpy.allocator cimport Handler, enter_handler, leave_handler
from allocdom._core.numpy.containers cimport Slot, is_atom, leaves_of, map_leaves, map_values, slot_for
from allocdom._core.numpy.lost_arrays cimport release_arrays
from allocdom._core.numpy.results cimport add_planned_results, as_buffers, store_results, without_views
from allocdom._core.ownership.leases cimport leased_array, new_lease
from allocdom._core.ownership.view cimport View, is_buffer

from allocdom._core.base.loading import load
from allocdom._core.numpy.known_functions import is_callback, is_numpys, parameters_of, ufunc_of
from allocdom._core.numpy.result_shapes import UnknownShape, rule_for
from allocdom.errors import OutOfMemoryError

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type subtype, void* descr, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data, int flags,
        PyObject* parent
    )

cdef list NO_OUTPUTS = []
cdef Py_ssize_t MOST_RESULTS = 8
cdef tuple ROLES = tuple([f"argument {number}" for number in range(1, 9)])


@cython.final
@cython.freelist(4)
cdef class Invocation:
    """One call of the function. The call's first operands are its inputs, and the rest its outputs."""

    cdef Guarded guarded
    cdef tuple args  # Here and in `kwargs`, a slot stands for each input.
    cdef dict kwargs
    cdef list inputs  # until they are the call's operands
    cdef tuple given  # the caller's own `args` and `kwargs`, until the results are planned
    cdef Py_ssize_t input_count
    cdef bint is_queued, has_callback, copies, passes_out, keeps_result, writes_first
    cdef Call* call  # while it runs
    cdef list views  # that the function got, if its results could alias them
    cdef object result


cdef object take_input(object leaf, object state):
    cdef Invocation invocation = <Invocation>state
    if is_buffer(leaf):
        return slot_for(leaf, invocation.inputs)
    if cnp.PyArray_Check(leaf):
        if not invocation.is_queued:
            return leaf
        # The caller may change a plain array as soon as the call returns. The stream copies its operands.
        is_storable = cnp.PyArray_CheckExact(leaf) and array_dtype_id(<cnp.ndarray>leaf) != UNSTORABLE
        return slot_for(leaf, invocation.inputs) if is_storable else leaf.copy("K")
    if not is_atom(leaf) and callable(leaf) and is_callback(leaf):
        invocation.has_callback = True
    return leaf


cdef object snapshot(object value):
    """Lists are a known function's data, which the caller may change while the call waits on a stream."""
    return type(value)([snapshot(item) for item in value]) if type(value) in (list, tuple) else value


cdef cnp.ndarray array_of(Operand* operand):
    if operand.allocation == NULL:
        return <cnp.ndarray>operand.source
    return leased_array(new_lease(<View>operand.source), operand.mode & WRITES)


cdef cnp.ndarray read_only_view(cnp.ndarray array):
    """Its base is no array, so it cannot be made writable, and views of it refer to it rather than to `array`."""
    descr = array.descr
    Py_INCREF(descr)
    cdef cnp.ndarray view = PyArray_NewFromDescr(
        np.ndarray, <void*>descr, array.ndim, array.shape, array.strides, array.data, 0, NULL
    )
    cnp.set_array_base(view, (array,))
    return view


cdef object give_input(object leaf, object state):
    cdef Invocation invocation = <Invocation>state
    cdef Guarded guarded = invocation.guarded
    cdef Operand* operand
    if type(leaf) is Slot:
        operand = &invocation.call.operands[(<Slot>leaf).index]
        view = array_of(operand)
        if operand.mode & WRITES:
            return view
        if invocation.copies:
            return cnp.PyArray_NewCopy(view, cnp.NPY_KEEPORDER)
        if guarded.wants_writable:
            cnp.PyArray_ENABLEFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    elif guarded.trusted_with_arrays or not cnp.PyArray_Check(leaf):
        return leaf
    elif invocation.copies or not cnp.PyArray_CheckExact(leaf):  # A subclass may hold further arrays, such as a mask.
        return leaf.copy("K")
    else:
        view = read_only_view(leaf)
    if invocation.views is not None:
        invocation.views.append(view)
    return view


cdef object call_function(Invocation invocation, Call* call):
    cdef Guarded guarded = invocation.guarded
    cdef Py_ssize_t i
    invocation.call = call
    args = map_leaves(invocation.args, give_input, invocation)
    kwargs = map_values(invocation.kwargs, give_input, invocation) if invocation.kwargs else invocation.kwargs
    if invocation.passes_out:
        outputs = [array_of(&call.operands[i]) for i in range(invocation.input_count, call.count)]
        kwargs = {**kwargs, "out": outputs[0] if len(outputs) == 1 else tuple(outputs)}
    # A callback might wait for the thread that forks.
    return guarded.apply(args, kwargs) if invocation.has_callback else apply_between_forks(guarded, args, kwargs)


cdef inline object apply_between_forks(Guarded guarded, tuple args, dict kwargs):
    if not guarded.may_use_blas:
        return guarded.apply(args, kwargs)
    hold_off_forks()
    try:
        return guarded.apply(args, kwargs)
    finally:
        allow_forks()


cdef object call_in_domain(Invocation invocation, Call* call):
    """NumPy allocates from the acting domain, so temporaries count against its limit and results need no copy."""
    cdef Handler handler = enter_handler(<Owner>call.domain)
    cdef bint notes_calls = invocation.guarded.loses_arrays and not invocation.has_callback
    handler.notes_calls = notes_calls
    try:
        return call_function(invocation, call)
    except Exception as error:
        # NumPy raises a MemoryError of its own. SciPy's wrappers may turn that into yet another error.
        refusal, handler.refusal = handler.refusal, None
        if not (isinstance(refusal, OutOfMemoryError) and (notes_calls or isinstance(error, MemoryError))):
            raise
        release_arrays(handler, error, notes_calls)
        raise refusal.with_traceback(error.__traceback__) from None
    finally:
        leave_handler(handler)


cdef bint holds_only_arrays(object values, int depth) except -1:
    """Whether the gate has nothing to do for these arguments."""
    for value in values:
        if not (
            cnp.PyArray_Check(value) or is_atom(value)
            or type(value) is tuple and depth and holds_only_arrays(value, depth - 1)
        ):
            return False
    return True


cdef bint output_overlaps_input(Call* call, Py_ssize_t input_count) noexcept:
    cdef Py_ssize_t i, j
    for i in range(input_count):
        for j in range(input_count, call.count):
            if operands_may_share(&call.operands[i], &call.operands[j]):
                return True
    return False


cdef class Guarded(Operation):
    """A function that takes buffers where the original takes arrays, and `out`, `domain`, `stream` and `wait`."""

    def __init__(self, function, *, bint copy=True, bint writes_first=False):
        if not callable(function):
            raise TypeError(f"guarded takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        ufunc = ufunc_of(function)
        positional, names = parameters_of(function) if ufunc is None else ((), ["out"])
        self.function = function
        Operation.__init__(self, str(getattr(function, "__name__", type(function).__name__)), host_only=True)
        self.shape_rule = rule_for(function)
        self.overwrite_names = tuple([name for name in names if name.startswith("overwrite_")])
        self.overwrite_positions = tuple(
            [positional.index(name) for name in self.overwrite_names if name in positional]
        )
        self.is_known, self.is_vouched_for = is_numpys(function), not copy
        self.wants_writable = self.is_known and self.name in ("argmax", "argmin")
        self.takes_out = "out" in names
        self.names_from_out = tuple(positional[positional.index("out"):]) if "out" in positional else ()
        self.out_position = len(positional) - len(self.names_from_out) if self.names_from_out and self.is_known else -1
        self.writes_first = writes_first or ufunc is not None and self.name == "at"
        self.may_use_blas = self.is_known and (ufunc is None or ufunc.signature is not None)
        self.trusted_with_arrays = ufunc is not None

    def __call__(self, *args, **kwargs):
        if not kwargs:
            return self.call(args, kwargs, None, None, None, False)
        out, domain, stream = kwargs.pop("out", None), kwargs.pop("domain", None), kwargs.pop("stream", None)
        return self.call(args, kwargs, out, domain, stream, kwargs.pop("wait", False))

    def __reduce__(self):
        return functools.partial(guarded, copy=not self.is_vouched_for), (self.function,)

    def __repr__(self):
        return f"guarded({self.function!r}{', copy=False' if self.is_vouched_for else ''})"

    cdef object apply(self, tuple args, dict kwargs):
        """Calls the function on arrays."""
        return PyObject_Call(self.function, args, kwargs)

    cdef bint is_told_to_overwrite(self, tuple args, dict kwargs) except -1:
        cdef Py_ssize_t position
        for position in self.overwrite_positions:
            if position < len(args) and args[position]:
                return True
        if kwargs:
            for name in self.overwrite_names:
                if kwargs.get(name):
                    return True
        return False

    cdef object call(self, tuple args, dict kwargs, out, domain, stream, wait):
        if (
            self.trusted_with_arrays and out is None and domain is None and stream is None
            and holds_only_arrays(args, 1) and (not kwargs or holds_only_arrays(kwargs.values(), 1))
        ):
            return apply_between_forks(self, args, kwargs)
        if 0 <= self.out_position < len(args) and args[self.out_position] is not None and out is None:
            names = self.names_from_out[:len(args) - self.out_position]
            kwargs = dict(zip(names, args[self.out_position:], strict=True), **kwargs)
            args, out = args[:self.out_position], kwargs.pop("out")

        cdef list inputs = []
        cdef Invocation invocation = Invocation.__new__(Invocation)
        invocation.guarded, invocation.inputs, invocation.is_queued = self, inputs, stream is not None
        invocation.writes_first = self.writes_first and args and (is_buffer(args[0]) or cnp.PyArray_Check(args[0]))
        if invocation.writes_first:
            invocation.args = (slot_for(args[0], inputs), *map_leaves(args[1:], take_input, invocation))
        else:
            invocation.args = map_leaves(args, take_input, invocation)
        invocation.kwargs = map_values(kwargs, take_input, invocation) if kwargs else kwargs
        invocation.inputs, invocation.input_count, invocation.result = None, len(inputs), out
        invocation.passes_out = self.takes_out and out is not None
        invocation.keeps_result = out is None and stream is None
        invocation.copies = (
            self.is_known and self.is_told_to_overwrite(args, kwargs)
            or not self.is_vouched_for and (invocation.has_callback or not self.is_known)
        )
        if invocation.keeps_result and not self.trusted_with_arrays:
            invocation.views = []
        if invocation.is_queued:
            invocation.given = (args, kwargs)
        outputs = NO_OUTPUTS if out is None else leaves_of(out)
        return perform(self, invocation, inputs, None, NULL, outputs, domain, stream, wait)

    cdef bint add_operands(self, Call* call, payload, inputs, unused, outputs) except -1:
        cdef Invocation invocation = <Invocation>payload
        cdef Py_ssize_t i
        call.payload = <PyObject*>invocation
        make_room(call, len(<list>inputs) + len(<list>outputs) + (MOST_RESULTS if invocation.is_queued else 0))
        for i in range(invocation.input_count):
            role = ROLES[i] if i < len(ROLES) else "an argument"
            add_operand(call, (<list>inputs)[i], role, READS | WRITES if i == 0 and invocation.writes_first else READS)
        for output in <list>outputs:
            add_operand(call, output, "out", READS | WRITES if "where" in invocation.kwargs else WRITES)
        return True

    cdef int add_results(self, Call* call) except -1:
        """Only a queued call has its results allocated here. Any other gets them from the function."""
        cdef Invocation invocation = <Invocation>call.payload
        if call.count > invocation.input_count and ufunc_of(self.function) is None:  # Ufuncs deal with overlap.
            invocation.copies |= output_overlaps_input(call, invocation.input_count)
        if invocation.is_queued:
            prepare_for_stream(call, invocation)
        return 0

    cdef int run(self, Call* call) except -1:
        cdef Invocation invocation = <Invocation>call.payload
        cdef list holder = [call_in_domain(invocation, call) if call.domain else call_function(invocation, call)]
        if invocation.keeps_result:
            result = as_buffers(call, holder) if call.domain else holder[0]
            holder[0] = None
            invocation.result = without_views(result, invocation.views, self.name) if invocation.views else result
        elif not invocation.passes_out:
            store_results(call, invocation.input_count, holder[0])
        return 0

    cdef object results(self, Call* call):
        cdef Invocation invocation = <Invocation>call.payload
        result, invocation.result = invocation.result, None  # Queued work must not keep the caller's buffers alive.
        return result


cdef int prepare_for_stream(Call* call, Invocation invocation) except -1:
    """Unless the caller gave `out`, this makes new buffers for the results."""
    cdef Guarded guarded = invocation.guarded
    (args, kwargs), invocation.given = invocation.given, None
    if guarded.is_known:
        invocation.args = snapshot(invocation.args)
        invocation.kwargs = {key: snapshot(value) for key, value in invocation.kwargs.items()}
    if invocation.result is not None or call.domain == NULL:
        return 0
    try:
        if guarded.shape_rule is None:
            raise UnknownShape
        planned = guarded.shape_rule(*args, **kwargs)
        if len(leaves_of(planned)) > MOST_RESULTS:
            raise UnknownShape
    except UnknownShape:
        raise TypeError(
            f"the shape or dtype of {guarded.name}'s result is not known in advance: with stream=, pass out="
        ) from None
    invocation.passes_out = isinstance(guarded.function, np.ufunc)
    invocation.result = add_planned_results(call, planned)
    return 0


def guarded(fn, *, copy=True):
    """Makes a function of arrays take and return buffers, through the gate. It never changes an input.

    NumPy's functions and those of `scipy.linalg` get read-only views of their array arguments. Any other callable gets
    copies. Arrays among the results become buffers of the acting domain, inside containers of the same types, and no
    result aliases an input.

    Parameters
    ----------
    fn : callable
        The result calls it with the same arguments, and also takes `out`, `domain`, `stream` and `wait`.
    copy : bool
        False vouches that `fn` writes to no input, so that it can get read-only views.

    Raises
    ------
    TypeError
        If `fn` is not callable.

    Examples
    --------
    >>> ad.guarded(np.cumsum)(buf).numpy()
    array([ 4.,  6.,  8., 11.])
    """
    if str(getattr(fn, "__module__", "")).startswith("scipy.linalg."):
        routine = load("allocdom.linalg._scipy").routine_for(fn, copy)
        if routine is not None:
            return routine
    return Guarded(fn, copy=copy)
