"""The kernel for singular values and vectors, polar decompositions and pseudoinverses of large matrices.

LAPACK works in a copy, unless it may overwrite the input. A wide matrix is copied as its transpose, which LAPACK
factors faster, and the results are transposed back.
"""

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t

from allocdom._cpu.kernels cimport by_columns_at, element_bytes, flip, matrix_at, report, room_of
from allocdom._cpu.lapack.routines cimport Flag, Scalar, Variants, declare, element_at, for_job, real_at, scalar
from allocdom._cpu.lapack.signs cimport fix_sign
from allocdom._cpu.options.svd cimport (
    LEFT_POLAR, PSEUDOINVERSE, QR_ITERATION, RIGHT_POLAR, VALUES, VECTORS, relative_cutoff, svd_options,
)

ctypedef void* P  # any array
ctypedef void (*RealGesdd)(Flag, int*, int*, P, int*, P, P, int*, P, int*, P, int*, P, int*) noexcept nogil
ctypedef void (*ComplexGesdd)(Flag, int*, int*, P, int*, P, P, int*, P, int*, P, int*, P, P, int*) noexcept nogil
ctypedef void (*RealGesvd)(Flag, Flag, int*, int*, P, int*, P, P, int*, P, int*, P, int*, int*) noexcept nogil
ctypedef void (*ComplexGesvd)(Flag, Flag, int*, int*, P, int*, P, P, int*, P, int*, P, int*, P, int*) noexcept nogil
ctypedef void (*Gemm)(Flag, Flag, int*, int*, int*, P, P, int*, P, int*, P, P, int*) noexcept nogil
ctypedef void (*Scal)(int*, P, P, int*) noexcept nogil

cdef Variants GESDD, GESVD, GEMM, SCAL
declare(&GESDD, "gesdd", "gesdd")
declare(&GESVD, "gesvd", "gesvd")
declare(&GEMM, "gemm", "gemm")
declare(&SCAL, "scal", "scal")

cdef enum:
    WIDEST_BLOCK = 64  # of reflections, that LAPACK may ask room for

# The matrix that LAPACK gets, and the parts of the room. The polar decomposition's second factor takes `work`.
cdef struct Room:
    int m, n, shorter, work_length
    bint transposed
    Flag wanted
    Stack a, u, vh
    char* s
    char* work
    char* real_work
    char* integer_work
    size_t end


cdef Room divide_room(Job* job, Stack* stacks, char* memory) noexcept nogil:
    """The lengths cover what LAPACK documents for both drivers, and its blocks as well."""
    cdef Py_ssize_t m = stacks[0].rows, n = stacks[0].columns, shorter = min(m, n), longer = max(m, n)
    cdef Py_ssize_t size = element_bytes(job), reals = job.reals_per_element, product = 0
    cdef int task = svd_options(job).task
    cdef Py_ssize_t vectors = 0 if task == VALUES else shorter
    if task == VECTORS:
        vectors = max(stacks[1].columns, stacks[3].rows)
    elif task == RIGHT_POLAR or task == LEFT_POLAR:
        product = stacks[2].rows * stacks[2].rows
    cdef Py_ssize_t square = shorter * min(shorter, vectors)
    cdef Py_ssize_t blocks = (3 * shorter + vectors + WIDEST_BLOCK + 1) * min(shorter, WIDEST_BLOCK)
    cdef Room room
    room.transposed = m < n and not job.overwrites_first
    if room.transposed:
        m, n = n, m
    room.m, room.n, room.shorter, room.end = m, n, shorter, <size_t>memory
    room.wanted = "N" if vectors == 0 else "S" if vectors == shorter else "A"
    room.work_length = min(4 // reals * square + longer + 10 * shorter + blocks, INT_MAX)
    room.a = by_columns_at(job, stacks[0].data if job.overwrites_first else take(&room.end, m * n * size), m, n)
    room.u = by_columns_at(job, take(&room.end, m * min(m, vectors) * size), m, min(m, vectors))
    room.vh = by_columns_at(job, take(&room.end, min(n, vectors) * n * size), min(n, vectors), n)
    room.s = take(&room.end, shorter * size)
    room.work = take(&room.end, max(room.work_length, product) * size)
    room.real_work = take(&room.end, (6 * square + 7 * shorter) * size // 2 * (reals - 1))
    room.integer_work = take(&room.end, 8 * shorter * sizeof(int))
    return room


cdef size_t svd_room(Job* job, Stack* stacks) noexcept nogil:
    return divide_room(job, stacks, NULL).end


cdef bint copy_finite(Job* job, Stack source, Stack target) noexcept nogil:
    """Returns whether the matrix is finite. Even unchecked, LAPACK gets no other, as it might never finish."""
    cdef Job alone = job[0]
    alone.saw_nonfinite = False
    job.kernels.copy_matrix(&alone, source, target)
    job.kernels.scan(&alone, &target, 1, NULL)
    if alone.saw_nonfinite and job.check_finite:
        job.saw_nonfinite = True
    return not alone.saw_nonfinite


cdef void store_values(Job* job, void* values, Stack target) noexcept nogil:
    cdef Job real_job = job[0]
    real_job.reals_per_element = 1
    job.kernels.copy_matrix(&real_job, by_columns_at(&real_job, values, target.rows, 1), target)


cdef int factor(Job* job, Room* r) noexcept nogil:
    cdef int ldvh = max(r.vh.rows, 1), info
    if svd_options(job).driver == QR_ITERATION and job.reals_per_element == 1:
        (<RealGesvd>for_job(job, &GESVD))(
            r.wanted, r.wanted, &r.m, &r.n, r.a.data, &r.m, r.s, r.u.data, &r.m, r.vh.data, &ldvh,
            r.work, &r.work_length, &info,
        )
    elif svd_options(job).driver == QR_ITERATION:
        (<ComplexGesvd>for_job(job, &GESVD))(
            r.wanted, r.wanted, &r.m, &r.n, r.a.data, &r.m, r.s, r.u.data, &r.m, r.vh.data, &ldvh,
            r.work, &r.work_length, r.real_work, &info,
        )
    elif job.reals_per_element == 1:
        (<RealGesdd>for_job(job, &GESDD))(
            r.wanted, &r.m, &r.n, r.a.data, &r.m, r.s, r.u.data, &r.m, r.vh.data, &ldvh,
            r.work, &r.work_length, r.integer_work, &info,
        )
    else:
        (<ComplexGesdd>for_job(job, &GESDD))(
            r.wanted, &r.m, &r.n, r.a.data, &r.m, r.s, r.u.data, &r.m, r.vh.data, &ldvh,
            r.work, &r.work_length, r.real_work, r.integer_work, &info,
        )
    return info != 0


cdef inline Stack flipped_if(bint flips, Stack stack) noexcept nogil:
    if flips:
        flip(&stack)
    return stack


cdef void scale_column(Job* job, Stack stack, Py_ssize_t j, double real, double imaginary) noexcept nogil:
    cdef Scalar by = scalar(job, real, imaginary)
    cdef int length = stack.rows, stride = stack.row_stride // job.reals_per_element
    if real != 1 or imaginary != 0:
        (<Scal>for_job(job, &SCAL))(&length, &by, element_at(job, &stack, 0, j), &stride)


cdef void multiply(Job* job, Flag a_flag, Stack a, Flag b_flag, Stack b, int depth, Stack c) noexcept nogil:
    cdef Scalar one = scalar(job, 1, 0), zero = scalar(job, 0, 0)
    cdef int m = c.rows, n = c.columns, lda = a.rows, ldb = b.rows
    (<Gemm>for_job(job, &GEMM))(a_flag, b_flag, &m, &n, &depth, &one, a.data, &lda, b.data, &ldb, &zero, c.data, &m)


cdef void finish_svd(Job* job, Room* room, Stack u_target, Stack vh_target) noexcept nogil:
    cdef Stack u = flipped_if(True, room.vh) if room.transposed else room.u
    cdef Stack v = room.u if room.transposed else flipped_if(True, room.vh)
    cdef double complex turn
    cdef Py_ssize_t j
    for j in range(u.columns):
        turn = fix_sign(job, element_at(job, &u, 0, j), u.row_stride, u.rows)
        if j < room.shorter:
            scale_column(job, v, j, turn.real, -turn.imag)
    job.kernels.copy_matrix(job, u, u_target)
    job.kernels.copy_matrix(job, flipped_if(True, v), vh_target)


cdef void finish_polar(Job* job, Room* room, Stack unitary, Stack positive) noexcept nogil:
    cdef bint from_u = (svd_options(job).task == LEFT_POLAR) != room.transposed
    cdef Stack vectors = room.u if from_u else room.vh
    cdef Stack weighted = by_columns_at(job, room.a.data, vectors.rows, vectors.columns)
    cdef Stack product = by_columns_at(job, room.work, positive.rows, positive.rows)
    cdef Py_ssize_t j
    multiply(job, "N", room.u, "N", room.vh, room.n, room.a)
    job.kernels.copy_matrix(job, flipped_if(room.transposed, room.a), unitary)
    job.kernels.copy_matrix(job, vectors, weighted)
    for j in range(room.n):
        scale_column(job, flipped_if(not from_u, weighted), j, real_at(job, room.s, j), 0)
    multiply(job, "N" if from_u else "C", weighted, "C" if from_u else "N", vectors, room.n, product)
    job.kernels.copy_matrix(job, flipped_if(room.transposed, product), positive)


cdef int finish_pseudoinverse(Job* job, Room* room, Stack target) noexcept nogil:
    """Returns the rank."""
    cdef double cutoff = svd_options(job).atol + relative_cutoff(job, room.m) * real_at(job, room.s, 0)
    cdef Stack inverse = by_columns_at(job, room.a.data, room.n, room.m)
    cdef int rank = 0
    while rank < room.n and real_at(job, room.s, rank) > cutoff:
        scale_column(job, room.u, rank, 1 / real_at(job, room.s, rank), 0)
        rank += 1
    multiply(job, "C", room.vh, "C", room.u, rank, inverse)
    job.kernels.copy_matrix(job, flipped_if(room.transposed, inverse), target)
    return rank


cdef void lapack_svd(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef Room room = divide_room(job, stacks, room_of(job, workspace))
    cdef int task = svd_options(job).task, rank
    cdef Py_ssize_t i
    for i in range(count):
        given = flipped_if(room.transposed, matrix_at(job, &stacks[0], i))
        if not copy_finite(job, given, room.a) or factor(job, &room):
            report(job, stacks, i, 1)
        elif task == RIGHT_POLAR or task == LEFT_POLAR:
            finish_polar(job, &room, matrix_at(job, &stacks[1], i), matrix_at(job, &stacks[2], i))
        elif task == PSEUDOINVERSE:
            rank = finish_pseudoinverse(job, &room, matrix_at(job, &stacks[1], i))
            if job.signature.count == 3:
                (<int64_t*>stacks[2].data)[i * stacks[2].step] = rank
        elif task == VALUES:
            store_values(job, room.s, matrix_at(job, &stacks[1], i))
        else:
            store_values(job, room.s, matrix_at(job, &stacks[2], i))
            finish_svd(job, &room, matrix_at(job, &stacks[1], i), matrix_at(job, &stacks[3], i))
