"""`Routine`: an operation on batches of matrices, whose shapes, dtypes and results all follow from a signature."""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF

from allocdom._core.array.dtypes cimport descr_of, dtype_id_of
from allocdom._core.array.layout cimport (
    Layout, as_tuple, broadcast_into, element_count, is_only_fortran, is_packed, may_share, tuple_items,
)
from allocdom._core.dispatch.call cimport (
    INLINE_OPERANDS, OWNED, READS, WRITES, Operand, add_operand, can_overwrite, hand_over, hand_over_or_number,
    make_room,
)
from allocdom._core.dispatch.gate cimport add_result, check_out
from allocdom._core.dispatch.signature cimport ABSENT_AXIS, SHORTER_SIDE, CommonOptions, Core, parse_signature

cnp.import_array()

cdef Py_ssize_t ones[2]
cdef Py_ssize_t zeros[2]
ones[:] = [1, 1]


cdef int lapack_dtype(int dtype_id) except -1:
    """The dtype that SciPy would compute in."""
    if is_lapack_dtype(dtype_id):
        return dtype_id
    cdef cnp.dtype descr = descr_of(dtype_id)
    if descr.kind == ord("c"):
        return cnp.NPY_CDOUBLE
    return cnp.NPY_FLOAT if descr.itemsize <= 2 else cnp.NPY_DOUBLE


cdef inline tuple shape_of(Layout* layout):
    return as_tuple(layout.shape, layout.ndim)


cdef str shapes_of_inputs(Routine routine, Call* call):
    cdef int i
    shapes = [shape_of(&call.operands[i].layout) for i in range(routine.signature.inputs)]
    return " and ".join(map(str, shapes))


cdef int refuse_shape(Routine routine, Call* call, int index) except -1:
    cdef Core* core = &routine.signature.cores[index]
    cdef Layout* layout = &call.operands[index].layout
    given = f"{routine.roles[index]} has shape {shape_of(layout)}"
    cdef bint is_square = layout.ndim >= 2 and layout.shape[layout.ndim - 1] == layout.shape[layout.ndim - 2]
    if core.rows == core.columns and not is_square:
        rule = "It must be at least two-dimensional" if layout.ndim < 2 else "Last 2 dimensions must be equal"
        raise ValueError(f"Expected a square matrix or batch of them in {routine.name}, but {given}. {rule}.")
    if routine.signature.inputs == 1:
        raise ValueError(f"Expected at least a 2-D array in {routine.name}, but {given}")
    raise ValueError(
        f"{routine.name}: the shapes {shapes_of_inputs(routine, call)} are incompatible with "
        f"{routine.text.partition(' ->')[0]}. {routine.shape_advice}".rstrip()
    )


cdef int supply_missing_axes(Routine routine, Call* call, int index, Shapes* shapes) except -1:
    """For an input with fewer axes than its core. As in SciPy, one number passes for a 1 x 1 square matrix."""
    cdef Core* core = &routine.signature.cores[index]
    cdef Layout* layout = &call.operands[index].layout
    if core.optional != ABSENT_AXIS and layout.ndim == 1:
        shapes.absent |= 1 << core.optional
    elif core.rows == core.columns and element_count(layout) == 1:
        layout[0] = Layout(layout.data, &ones[0], &zeros[0], 2, layout.itemsize)
    else:
        refuse_shape(routine, call, index)
    return 0


cdef inline bint bind_length(Shapes* shapes, int* known, int number, Py_ssize_t length) noexcept:
    if known[0] >> number & 1:
        return shapes.lengths[number] == length
    known[0] |= 1 << number
    shapes.lengths[number] = length
    return True


cdef inline int match_inputs(Routine routine, Call* call, Shapes* shapes) except -1:
    cdef int known = 0, absent = 1 << ABSENT_AXIS, lead, i
    cdef Py_ssize_t rows, columns
    cdef Layout* layout
    cdef Core* core
    shapes.absent, shapes.ndim = absent, 0
    shapes.lengths[<int>ABSENT_AXIS] = 1
    for i in range(routine.signature.inputs):
        core, layout = &routine.signature.cores[i], &call.operands[i].layout
        if layout.ndim < core.ndim:
            supply_missing_axes(routine, call, i, shapes)
            absent = shapes.absent
        lead, rows, columns = layout.ndim, 1, 1
        if not absent >> core.columns & 1:
            lead -= 1
            columns = layout.shape[lead]
        if not absent >> core.rows & 1:
            lead -= 1
            rows = layout.shape[lead]
        if not (bind_length(shapes, &known, core.rows, rows) and bind_length(shapes, &known, core.columns, columns)):
            refuse_shape(routine, call, i)
        if i == 0:
            shapes.lengths[<int>SHORTER_SIDE] = min(rows, columns)
        if lead:
            shapes.ndim = broadcast_into(shapes.batch, shapes.ndim, layout.shape, lead)
            if not 0 <= shapes.ndim <= MAX_DIMS - 2:
                raise ValueError(
                    f"{routine.name}: the batches of shapes {shapes_of_inputs(routine, call)} are incompatible: "
                    "their leading axes do not broadcast"
                )
    return routine.set_lengths(call, shapes.lengths) if routine.sets_lengths else 0


cdef int match_shapes(Routine routine, Call* call, Shapes* shapes) except -1:
    """Finds the batch's shape and every length in the signature, or raises ValueError."""
    return match_inputs(routine, call, shapes)


cdef bint is_reusable(Routine routine, Call* call, int index, object value) noexcept:
    """Whether an input may be overwritten. As in SciPy, that is mostly only where LAPACK could work in it."""
    cdef Operand* operand = &call.operands[index]
    cdef int i
    if operand.dtype_id != call.dtype_id or not can_overwrite(call, value):
        return False
    if routine.overwrites_any_layout:
        return operand.layout.ndim > 1
    for i in range(routine.signature.inputs):
        if call.operands[i].layout.ndim > routine.signature.cores[i].ndim:
            return False
        if i != index and index != routine.signature.twin and may_share(&call.operands[i].layout, &operand.layout):
            return False
    return operand.layout.ndim >= (1 if index else 2) and is_packed(&operand.layout, True)


cdef int add_outputs(Routine routine, Call* call, object out) except -1:
    cdef int wanted = routine.signature.count - routine.signature.inputs
    if not isinstance(out, (tuple, list)):
        out = (out,)
    if len(out) != wanted:
        raise ValueError(f"{routine.name} gives {wanted} results, but there are {len(out)} in out")
    for each in out:
        operand = add_operand(call, each, "out", WRITES)
        if not operand.mode & OWNED:  # Another thread could take it out of the caller's list.
            Py_INCREF(each)
            operand.mode |= OWNED
    return 0


cdef int overwrite_inputs(Routine routine, Call* call, tuple inputs) except -1:
    """The first output takes the place of its twin. Any other input that may be overwritten is room to work in."""
    cdef CommonOptions* options = <CommonOptions*>call.options
    cdef int last = routine.signature.inputs - 1, i
    for i in range(last + 1):
        if not (options.overwrite_first and i == 0 or options.overwrite_last and i == last):
            continue
        if not is_reusable(routine, call, i, inputs[i]):
            continue
        if i != routine.signature.twin:
            call.operands[i].mode |= WRITES
        elif call.count == last + 1:
            add_operand(call, inputs[i], routine.roles[i], WRITES)
    return 0


cdef class Routine(Operation):
    """signature.pyx explains the signature. Its options must begin with `CommonOptions`.

    `failure(name, info)` makes the error for a batch in which some matrix has a positive code.
    `shape_advice` ends the message about inputs whose shapes do not fit together.
    """

    def __init__(
        self, str name, str signature, size_t options_size=sizeof(CommonOptions), *, failure=None, shape_advice="",
        overwrites_any_layout=False,
    ):
        Operation.__init__(self, name, options_size)
        self.text = signature
        self.roles, self.length_numbers = parse_signature(signature, &self.signature)
        self.failure, self.shape_advice, self.overwrites_any_layout = failure, shape_advice, overwrites_any_layout
        of_inputs = signature.partition("->")[0].replace("?", "").replace("(", ",").replace(")", ",").split(",")
        self.sets_lengths = not self.length_numbers.keys() <= {"min", *of_inputs, ""}

    cdef int choose_dtype(self, Call* call) except -1:
        """The dtype to compute in: by default SciPy's choice."""
        cdef int chosen = lapack_dtype(call.operands[0].dtype_id), i
        for i in range(1, self.signature.inputs):
            if self.signature.cores[i].element == COMPUTED and call.operands[i].dtype_id != chosen:
                other = descr_of(lapack_dtype(call.operands[i].dtype_id))
                chosen = dtype_id_of(np.promote_types(descr_of(chosen), other))
        return chosen

    cdef int set_lengths(self, Call* call, Py_ssize_t* lengths) except -1:
        """Fills in the lengths that only outputs have. `length_numbers` says where each belongs."""
        raise NotImplementedError

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        cdef CommonOptions* options = <CommonOptions*>call.options
        cdef PyObject** roles = tuple_items(self.roles)
        if self.signature.count >= INLINE_OPERANDS:
            make_room(call, self.signature.count + 1)
        add_operand(call, a, <str>roles[0], READS)
        if self.signature.inputs > 1:
            add_operand(call, b, <str>roles[1], READS)
        if self.signature.inputs > 2:
            add_operand(call, c, <str>roles[2], READS)
        call.dtype_id = self.choose_dtype(call)
        if out is not None:
            if self.signature.count == call.count + 1 and type(out) is not tuple:
                add_operand(call, out, "out", WRITES)
            else:
                add_outputs(self, call, out)
        if options.overwrite_first or options.overwrite_last:
            overwrite_inputs(self, call, (a, b, c))
        return True

    cdef int add_results(self, Call* call) except -1:
        cdef Shapes shapes
        cdef Core* core
        cdef int twin = self.signature.twin, ndim, dtype_id, i
        match_inputs(self, call, &shapes)
        # The result for one matrix in Fortran order keeps that order.
        cdef bint fortran = twin >= 0 and shapes.ndim == 0 and is_only_fortran(&call.operands[twin].layout)
        for i in range(self.signature.inputs, self.signature.count + self.signature.returns_info):
            core, ndim = &self.signature.cores[i], shapes.ndim
            if not shapes.absent >> core.rows & 1:
                shapes.batch[ndim] = shapes.lengths[core.rows]
                ndim += 1
            if not shapes.absent >> core.columns & 1:
                shapes.batch[ndim] = shapes.lengths[core.columns]
                ndim += 1
            dtype_id = dtype_for(core.element, call.dtype_id)
            if i < call.count:
                check_out(call, &call.operands[i], dtype_id, shapes.batch, ndim)
            else:
                add_result(call, dtype_id, shapes.batch, ndim, fortran, None)
        return 0

    cdef object results(self, Call* call):
        cdef int first = self.signature.inputs, i
        if call.count == first + 1:
            return hand_over_or_number(&call.operands[first])
        return tuple([
            hand_over_or_number(&call.operands[i]) if i < self.signature.count else hand_over(&call.operands[i])
            for i in range(first, call.count)
        ])
