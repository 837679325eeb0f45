"""The least-squares kernel for large problems, and for pivoted QR. Its operands are a, b, x, residues, rank and s."""

from libc.limits cimport INT_MAX
from libc.math cimport NAN
from libc.stdint cimport int64_t
from libc.string cimport memset

from allocdom._cpu.kernels cimport by_columns_at, element_bytes, matrix_at, report, room_of
from allocdom._cpu.lapack.routines cimport Scalar, Variants, declare, for_job, real_at, scalar, set_number_at
from allocdom._cpu.lapack.svd cimport copy_finite, store_values, take
from allocdom._cpu.options.svd cimport DIVIDE_AND_CONQUER, PIVOTED_QR, relative_cutoff, svd_options

# The drivers differ in how many arrays they take for their work. `P` is any pointer.
ctypedef void* P
ctypedef void (*WithOneArray)(P, P, P, P, P, P, P, P, P, P, P, P, int*) noexcept nogil
ctypedef void (*WithTwoArrays)(P, P, P, P, P, P, P, P, P, P, P, P, P, int*) noexcept nogil
ctypedef void (*WithThreeArrays)(P, P, P, P, P, P, P, P, P, P, P, P, P, P, int*) noexcept nogil

cdef Variants[3] DRIVERS  # by `SvdDriver`
declare(&DRIVERS[0], "gelsd", "gelsd")
declare(&DRIVERS[1], "gelss", "gelss")
declare(&DRIVERS[2], "gelsy", "gelsy")

cdef enum:
    WIDEST_BLOCK = 64  # of reflections, that LAPACK may ask room for
    LEAF = 25          # the order at which gelsd stops dividing

cdef struct Room:
    int m, n, columns, longer, work_length
    Stack a, b
    char* s  # or the pivots
    char* work
    char* real_work
    char* integer_work
    size_t end


cdef Room divide_room(Job* job, Stack* stacks, char* memory) noexcept nogil:
    """The lengths cover what LAPACK documents for all three drivers, and its blocks as well."""
    cdef Py_ssize_t m = stacks[0].rows, n = stacks[0].columns, columns = max(stacks[1].columns, 1)
    cdef Py_ssize_t shorter = min(m, n), longer = max(m, n), size = element_bytes(job), levels = 1
    while LEAF << levels < 2 * shorter:
        levels += 1
    cdef Py_ssize_t tree = shorter * (12 + 2 * LEAF + 8 * levels) + (LEAF + 1) * (LEAF + 1) + n * (columns + 1)
    cdef Py_ssize_t blocks = (3 * shorter + columns + WIDEST_BLOCK + 1) * min(shorter, WIDEST_BLOCK)
    cdef Room room
    room.m, room.n, room.columns, room.longer, room.end = m, n, columns, longer, <size_t>memory
    room.work_length = min(tree + blocks + 3 * n + longer + (m * m if m < n else 0), INT_MAX)
    room.a = by_columns_at(job, stacks[0].data if job.overwrites_first else take(&room.end, m * n * size), m, n)
    room.b = by_columns_at(job, take(&room.end, longer * columns * size), longer, stacks[1].columns)
    room.s = take(&room.end, n * size)
    room.work = take(&room.end, room.work_length * size)
    room.real_work = take(&room.end, (tree + (3 * LEAF + 2) * columns) * size // 2 * (job.reals_per_element - 1))
    room.integer_work = take(&room.end, (3 * levels + 11) * shorter * sizeof(int))
    return room


cdef size_t lstsq_room(Job* job, Stack* stacks) noexcept nogil:
    return divide_room(job, stacks, NULL).end


cdef int solve(Job* job, Room* r, int* rank) noexcept nogil:
    cdef int driver = svd_options(job).driver, info
    cdef bint is_complex = job.reals_per_element == 2
    cdef void* routine = for_job(job, &DRIVERS[driver])
    cdef Scalar cutoff = scalar(job, relative_cutoff(job, r.longer), 0)
    if driver == PIVOTED_QR:
        memset(r.s, 0, r.n * sizeof(int))  # Every column is free to move.
    if r.b.columns == 0:  # LAPACK would not find the rank, so it gets one column of zeros.
        memset(r.b.data, 0, r.longer * element_bytes(job))
    if driver == DIVIDE_AND_CONQUER and is_complex:
        (<WithThreeArrays>routine)(
            &r.m, &r.n, &r.columns, r.a.data, &r.m, r.b.data, &r.longer, r.s, &cutoff, rank,
            r.work, &r.work_length, r.real_work, r.integer_work, &info,
        )
    elif driver == DIVIDE_AND_CONQUER or is_complex:
        (<WithTwoArrays>routine)(
            &r.m, &r.n, &r.columns, r.a.data, &r.m, r.b.data, &r.longer, r.s, &cutoff, rank,
            r.work, &r.work_length, r.real_work if is_complex else r.integer_work, &info,
        )
    else:
        (<WithOneArray>routine)(
            &r.m, &r.n, &r.columns, r.a.data, &r.m, r.b.data, &r.longer, r.s, &cutoff, rank,
            r.work, &r.work_length, &info,
        )
    return info != 0


cdef void trim_work(Job* job, Room* room) noexcept nogil:
    """To what LAPACK asks for. Given more, it forms blocks of reflections, which do not pay for a few columns of b."""
    cdef int available = room.work_length, rank
    room.work_length = -1
    solve(job, room, &rank)
    room.work_length = <int>min(available, 1.001 * real_at(job, room.work, 0))  # A float may have been rounded down.


cdef void store_residues(Job* job, Room* room, bint full_rank, Stack target) noexcept nogil:
    """LAPACK leaves the part of b that cannot be fitted below the solution."""
    cdef Py_ssize_t reals = job.reals_per_element, column, i
    cdef double total, part
    for column in range(target.rows):
        total = 0 if full_rank else NAN
        for i in range(room.n * reals, room.m * reals):
            part = real_at(job, room.b.data, column * room.b.column_stride + i)
            total += part * part
        set_number_at(job, &target, column, 0, total)


cdef void lapack_lstsq(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef Room room = divide_room(job, stacks, room_of(job, workspace))
    cdef Stack b = room.b, x = room.b
    cdef Py_ssize_t i
    cdef int rank
    b.rows, x.rows = room.m, room.n
    trim_work(job, &room)
    for i in range(count):
        if b.columns:
            copy_finite(job, matrix_at(job, &stacks[1], i), b)
        if not copy_finite(job, matrix_at(job, &stacks[0], i), room.a) or job.saw_nonfinite or solve(job, &room, &rank):
            report(job, stacks, i, 1)
            continue
        if b.columns:
            job.kernels.copy_matrix(job, x, matrix_at(job, &stacks[2], i))
        store_residues(job, &room, rank == room.n, matrix_at(job, &stacks[3], i))
        (<int64_t*>stacks[4].data)[i * stacks[4].step] = rank
        if svd_options(job).driver != PIVOTED_QR:
            store_values(job, room.s, matrix_at(job, &stacks[5], i))
