"""The QR kernel for large matrices."""

from libc.limits cimport INT_MAX
from libc.string cimport memset

from allocdom._cpu.kernels cimport as_stored, by_columns_at, by_rows, element_bytes, flip, matrix_at, room_of
from allocdom._cpu.lapack.routines cimport Variants, declare, for_job
from allocdom._cpu.options.qr cimport FULL, ONLY_R, RAW, QrOptions, q_slot, r_slot

ctypedef void (*Geqrf)(int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*RealGeqp3)(int*, int*, void*, int*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*ComplexGeqp3)(int*, int*, void*, int*, int*, void*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Ungqr)(int*, int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil

cdef Variants GEQRF, GEQP3, UNGQR
declare(&GEQRF, "geqrf", "geqrf")
declare(&GEQP3, "geqp3", "geqp3")
declare(&UNGQR, "orgqr", "ungqr")

cdef enum:
    WIDEST_BLOCK = 64  # of reflections, that LAPACK may ask room for

# The parts of the room, as offsets in bytes. It starts with the matrix, which later becomes Q.
cdef struct Room:
    size_t taus, work, norms, order, end
    int work_length


cdef Room divide_room(Job* job, Stack* a) noexcept nogil:
    cdef Py_ssize_t size = element_bytes(job), steps = min(a.rows, a.columns)
    cdef Py_ssize_t columns = max(a.columns, a.rows) if (<QrOptions*>job.options).mode == FULL else a.columns
    cdef Room room
    room.work_length = min((columns + 1) * (min(steps, WIDEST_BLOCK) + 3), INT_MAX)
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


cdef void lapack_qr(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef QrOptions* options = <QrOptions*>job.options
    cdef Room room = divide_room(job, stacks)
    cdef char* memory = room_of(job, workspace)
    cdef int m = stacks[0].rows, n = stacks[0].columns, steps = min(m, n), q_columns, info
    cdef Stack a = by_columns_at(job, memory, m, n), top = a, order, q, r, taus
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
            taus = by_columns_at(job, memory + room.taus, steps, 1)
            job.kernels.copy_matrix(job, taus, matrix_at(job, &stacks[3], i))
        else:
            q_columns = q.columns
            (<Ungqr>for_job(job, &UNGQR))(
                &m, &q_columns, &steps, memory, &m, memory + room.taus, memory + room.work, &room.work_length, &info
            )
        job.kernels.copy_matrix(job, by_columns_at(job, memory, m, q.columns), q)
