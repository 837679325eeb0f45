"""The QR kernel for large matrices."""

from libc.limits cimport INT_MAX
from libc.string cimport memcpy, memset

from allocdom._cpu.kernels cimport as_stored, by_columns_at, by_rows, element_bytes, flip, matrix_at, room_of
from allocdom._cpu.lapack.routines cimport Variants, declare, element_at, for_job, number_at, set_number_at
from allocdom._cpu.options.qr cimport FULL, ONLY_R, RAW, QrOptions, q_slot, r_slot

ctypedef void (*Geqrf)(int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*Larfg)(int*, void*, void*, int*, void*) noexcept nogil
ctypedef void (*RealGeqp3)(int*, int*, void*, int*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*ComplexGeqp3)(int*, int*, void*, int*, int*, void*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Ungqr)(int*, int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil

cdef Variants GEQRF, GEQP3, LARFG, UNGQR
declare(&GEQRF, "geqrf", "geqrf")
declare(&GEQP3, "geqp3", "geqp3")
declare(&LARFG, "larfg", "larfg")
declare(&UNGQR, "orgqr", "ungqr")

cdef enum:
    WIDEST_BLOCK = 64  # of reflections, that LAPACK may ask room for
    LONGEST_SUM = 4096  # BLAS adds longer columns up in parts, which loses fewer digits.
    # Found by measuring.
    NARROW = 32
    UNBLOCKED_BYTES = 768 << 10

# The parts of the room, as offsets in bytes. It starts with the matrix, which later becomes Q.
cdef struct Room:
    size_t taus, work, norms, order, end
    int work_length


cdef Room divide_room(Job* job, Stack* a) noexcept nogil:
    cdef Py_ssize_t size = element_bytes(job), steps = min(a.rows, a.columns)
    cdef Py_ssize_t columns = max(a.columns, a.rows) if (<QrOptions*>job.options).mode == FULL else a.columns
    cdef Room room
    room.work_length = min(max((columns + 1) * (min(steps, WIDEST_BLOCK) + 3), a.rows), INT_MAX)
    room.taus = a.rows * columns * size
    room.work = room.taus + steps * size
    room.norms = room.work + room.work_length * size
    room.order = room.norms + a.columns * size
    room.end = room.order + a.columns * sizeof(int)
    return room


cdef size_t qr_room(Job* job, Stack* stacks) noexcept nogil:
    return divide_room(job, stacks).end


cdef void zero_below_diagonal(Job* job, Stack r) noexcept nogil:
    cdef Stack stored = as_stored(&r, job.reals_per_element)
    cdef Py_ssize_t size = element_bytes(job), i
    cdef char* line
    for i in range(stored.rows):
        line = <char*>stored.data + (i * stored.row_stride << 2 + job.double_precision)
        if by_rows(&r, job.reals_per_element):
            memset(line, 0, min(i, stored.columns) * size)
        elif i + 1 < stored.columns:
            memset(line + (i + 1) * size, 0, (stored.columns - i - 1) * size)


cdef void factor_with_pivoting(Job* job, int m, int n, char* memory, Room* room, Stack order) noexcept nogil:
    cdef int* columns = <int*>memset(memory + room.order, 0, n * sizeof(int))
    cdef int info, j
    if job.reals_per_element == 1:
        (<RealGeqp3>for_job(job, &GEQP3))(
            &m, &n, memory, &m, columns, memory + room.taus, memory + room.work, &room.work_length, &info
        )
    else:
        (<ComplexGeqp3>for_job(job, &GEQP3))(
            &m, &n, memory, &m, columns, memory + room.taus, memory + room.work, &room.work_length,
            memory + room.norms, &info,
        )
    for j in range(n):
        (<int*>order.data)[j * order.row_stride] = columns[j] - 1


cdef inline bint suits_lapack(Job* job, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Where its blocks do not pay, it applies the reflections one by one as we do, but more slowly."""
    return job.kernels.panels_up_to == 0 or rows > LONGEST_SUM or (
        min(rows, columns) > NARROW and rows * columns * element_bytes(job) * job.reals_per_element > UNBLOCKED_BYTES
    )


cdef Stack take_reflection(Job* job, Stack* a, int j, char* work) noexcept nogil:
    """Copies reflection j's vector to the work, with its leading 1. Returns the corner of `a` that it acts on."""
    cdef Stack v = by_columns_at(job, work, a.rows - j, 1)
    memcpy(work, element_at(job, a, j, j), v.rows * element_bytes(job))
    set_number_at(job, &v, 0, 0, 1)
    return Stack(element_at(job, a, j, j), v.rows, a.columns - j, a.row_stride, a.column_stride, 0)


cdef void factor_unblocked(Job* job, Stack a, Stack taus, char* work, void* workspace) noexcept nogil:
    """As geqrf does."""
    cdef int one = 1, length, j
    cdef double complex tau
    cdef Stack rest
    for j in range(taus.rows):
        length = a.rows - j
        (<Larfg>for_job(job, &LARFG))(
            &length, element_at(job, &a, j, j), element_at(job, &a, j + 1, j), &one, element_at(job, &taus, j, 0)
        )
        rest, tau = take_reflection(job, &a, j, work), number_at(job, &taus, j, 0)
        rest.data, rest.columns = element_at(job, &rest, 0, 1), rest.columns - 1
        if tau != 0:
            job.kernels.reflect(job, work, tau.real, -tau.imag, &rest, workspace)


cdef void form_q_unblocked(Job* job, Stack q, Stack taus, char* work, void* workspace) noexcept nogil:
    """As ungqr does."""
    cdef double complex tau
    cdef Stack rest
    cdef int j
    for j in range(q.columns - 1, -1, -1):
        tau = number_at(job, &taus, j, 0) if j < taus.rows else 0
        if tau != 0:
            rest = take_reflection(job, &q, j, work)
        memset(element_at(job, &q, 0, j), 0, q.rows * element_bytes(job))
        set_number_at(job, &q, j, j, 1)
        if tau != 0:
            job.kernels.reflect(job, work, tau.real, tau.imag, &rest, workspace)


cdef void lapack_qr(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef QrOptions* options = <QrOptions*>job.options
    cdef Room room = divide_room(job, stacks)
    cdef char* memory = room_of(job, workspace)
    cdef int m = stacks[0].rows, n = stacks[0].columns, steps = min(m, n), q_columns, info
    cdef Stack a = by_columns_at(job, memory, m, n), top = a, taus = by_columns_at(job, memory + room.taus, steps, 1)
    cdef Stack order, q, r
    cdef Py_ssize_t i
    for i in range(count):
        job.kernels.copy_matrix(job, matrix_at(job, &stacks[0], i), a)
        if job.check_finite:
            job.kernels.scan(job, &a, 1, NULL)
        if job.saw_nonfinite:
            return
        if options.pivoting:
            order = stacks[job.signature.count - 1]
            order.data = <int*>order.data + i * order.step
            factor_with_pivoting(job, m, n, memory, &room, order)
        elif not suits_lapack(job, m, n):
            factor_unblocked(job, a, taus, memory + room.work, workspace)
        else:
            (<Geqrf>for_job(job, &GEQRF))(
                &m, &n, memory, &m, memory + room.taus, memory + room.work, &room.work_length, &info
            )
        r = matrix_at(job, &stacks[r_slot(options)], i)
        top.rows = r.rows
        job.kernels.copy_matrix(job, top, r)
        zero_below_diagonal(job, r)
        if options.mode == ONLY_R:
            continue
        q = matrix_at(job, &stacks[q_slot(options)], i)
        if options.mode == RAW:
            flip(&q)
            job.kernels.copy_matrix(job, taus, matrix_at(job, &stacks[3], i))
        elif not suits_lapack(job, m, q.columns):
            form_q_unblocked(job, by_columns_at(job, memory, m, q.columns), taus, memory + room.work, workspace)
        else:
            q_columns = q.columns
            (<Ungqr>for_job(job, &UNGQR))(
                &m, &q_columns, &steps, memory, &m, memory + room.taus, memory + room.work, &room.work_length, &info
            )
        job.kernels.copy_matrix(job, by_columns_at(job, memory, m, q.columns), q)
