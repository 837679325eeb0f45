"""The kernel for the eigenvalues and vectors of large Hermitian matrices."""

from libc.limits cimport INT_MAX
from libc.math cimport NAN
from libc.string cimport memset

from allocdom._cpu.kernels cimport by_columns_at, element_bytes, matrix_at, report, room_of
from allocdom._cpu.lapack.routines cimport Flag, Scalar, Trsm, Variants, declare, for_job, real_at, scalar, set_real_at
from allocdom._cpu.lapack.signs cimport fix_sign
from allocdom._cpu.options.eigh cimport (
    ALL_VALUES, BY_INDEX, BY_VALUE, BY_VALUE_TO_FIT, NOT_CONVERGED, WRONG_COUNT, EighOptions, eigh_options,
    is_generalized, wants_vectors,
)

ctypedef void (*Potrf)(Flag, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Hegst)(int*, Flag, int*, void*, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Syevd)(Flag, Flag, int*, void*, int*, void*, void*, int*, int*, int*, int*) noexcept nogil
ctypedef void (*Heevd)(Flag, Flag, int*, void*, int*, void*, void*, int*, void*, int*, int*, int*, int*) noexcept nogil
ctypedef void (*Syevr)(
    Flag, Flag, Flag, int*, void*, int*, void*, void*, int*, int*, void*, int*, void*, void*, int*, int*,
    void*, int*, int*, int*, int*,
) noexcept nogil
ctypedef void (*Heevr)(
    Flag, Flag, Flag, int*, void*, int*, void*, void*, int*, int*, void*, int*, void*, void*, int*, int*,
    void*, int*, void*, int*, int*, int*, int*,
) noexcept nogil

cdef Variants POTRF, HEGST, HEEVD, HEEVR, TRSM, TRMM
declare(&POTRF, "potrf", "potrf")
declare(&HEGST, "sygst", "hegst")
declare(&HEEVD, "syevd", "heevd")
declare(&HEEVR, "syevr", "heevr")
declare(&TRSM, "trsm", "trsm")
declare(&TRMM, "trmm", "trmm")

cdef enum:
    WIDEST_BLOCK = 64  # of reflections, that LAPACK may ask room for

# Packed matrices in LAPACK's order, and its work arrays.
cdef struct Room:
    char* a
    char* b
    char* vectors
    char* values
    char* work
    char* real_work
    int* integer_work
    int* support
    int work_length, real_work_length, integer_work_length
    size_t size


cdef inline bint divides_and_conquers(Job* job, Py_ssize_t n) noexcept nogil:
    """That is the faster driver, but it takes no subsets, and the length of its work array has to fit an int."""
    return eigh_options(job).subset == ALL_VALUES and 3 * n * n < INT_MAX


cdef inline char* take(Room* room, char* start, size_t size) noexcept nogil:
    room.size += (size + 63) // 64 * 64
    return <char*>(<size_t>start + room.size - (size + 63) // 64 * 64)


cdef Room divide_room(Job* job, Py_ssize_t n, char* start) noexcept nogil:
    cdef EighOptions* options = eigh_options(job)
    cdef Py_ssize_t size = element_bytes(job), real_size = size // job.reals_per_element
    cdef bint in_place = divides_and_conquers(job, n), is_complex = job.reals_per_element == 2
    cdef Py_ssize_t square = n * n if in_place and wants_vectors(job) else 0
    cdef Py_ssize_t columns = options.last - options.first + 1 if options.subset == BY_INDEX else n
    cdef Room room
    room.size = 0
    room.work_length = (2 - is_complex) * square + (n + WIDEST_BLOCK + 1) * WIDEST_BLOCK + 26 * n
    room.real_work_length, room.integer_work_length = (2 * square + 24 * n) * is_complex, 10 * n
    room.a = take(&room, start, n * n * size)
    room.b = take(&room, start, n * n * size * is_generalized(job))
    room.vectors = room.a if in_place else take(&room, start, n * columns * size * wants_vectors(job))
    room.values = take(&room, start, n * real_size)
    room.work = take(&room, start, room.work_length * size)
    room.real_work = take(&room, start, room.real_work_length * real_size)
    room.integer_work = <int*>take(&room, start, room.integer_work_length * sizeof(int))
    room.support = <int*>take(&room, start, 2 * n * sizeof(int))
    return room


cdef size_t eigh_room(Job* job, Py_ssize_t n) noexcept nogil:
    return divide_room(job, n, NULL).size


cdef bint load_triangle(Job* job, Stack source, char* target) noexcept nogil:
    """Copies the matrix into LAPACK's order, and zeroes the triangle that is not used. Returns whether it is finite."""
    cdef Stack copy = by_columns_at(job, target, source.rows, source.rows)
    cdef Job trial = job[0]
    job.kernels.copy_matrix(job, source, copy)
    job.kernels.copy_triangle(job, copy, copy, eigh_options(job).lower)
    if job.check_finite:
        return not job.saw_nonfinite
    trial.saw_nonfinite = False
    job.kernels.scan(&trial, &copy, 1, NULL)
    return not trial.saw_nonfinite


cdef int solve_standard(Job* job, Room* room, int n, int* found) noexcept nogil:
    """Returns LAPACK's info."""
    cdef EighOptions* options = eigh_options(job)
    cdef Flag results = "V" if wants_vectors(job) else "N", triangle = "L" if options.lower else "U"
    cdef Flag subset = "A" if options.subset == ALL_VALUES else "I" if options.subset == BY_INDEX else "V"
    cdef Scalar low = scalar(job, options.low, 0), high = scalar(job, options.high, 0), tolerance = scalar(job, 0, 0)
    cdef int first = options.first + 1, last = options.last + 1, info = 0
    found[0] = n
    if divides_and_conquers(job, n) and job.reals_per_element == 1:
        (<Syevd>for_job(job, &HEEVD))(
            results, triangle, &n, room.a, &n, room.values, room.work, &room.work_length,
            room.integer_work, &room.integer_work_length, &info,
        )
    elif divides_and_conquers(job, n):
        (<Heevd>for_job(job, &HEEVD))(
            results, triangle, &n, room.a, &n, room.values, room.work, &room.work_length,
            room.real_work, &room.real_work_length, room.integer_work, &room.integer_work_length, &info,
        )
    elif options.subset >= BY_VALUE and real_at(job, &low, 0) == real_at(job, &high, 0):
        found[0] = 0  # The bounds met in single precision, and LAPACK would refuse them.
    elif job.reals_per_element == 1:
        (<Syevr>for_job(job, &HEEVR))(
            results, subset, triangle, &n, room.a, &n, &low, &high, &first, &last, &tolerance, found, room.values,
            room.vectors, &n, room.support, room.work, &room.work_length,
            room.integer_work, &room.integer_work_length, &info,
        )
    else:
        (<Heevr>for_job(job, &HEEVR))(
            results, subset, triangle, &n, room.a, &n, &low, &high, &first, &last, &tolerance, found, room.values,
            room.vectors, &n, room.support, room.work, &room.work_length,
            room.real_work, &room.real_work_length, room.integer_work, &room.integer_work_length, &info,
        )
    return info


cdef int solve(Job* job, Room* room, int n, int* found) noexcept nogil:
    """Returns the matrix's failure code. The generalized problem goes by way of a standard one, as in LAPACK's hegv."""
    cdef EighOptions* options = eigh_options(job)
    cdef Flag triangle = "L" if options.lower else "U"
    cdef Scalar one = scalar(job, 1, 0)
    cdef bint multiplies = options.problem_type == 3
    cdef int info = 0
    if is_generalized(job):
        (<Potrf>for_job(job, &POTRF))(triangle, &n, room.b, &n, &info)
        if info:
            return info
        (<Hegst>for_job(job, &HEGST))(&options.problem_type, triangle, &n, room.a, &n, room.b, &n, &info)
    if solve_standard(job, room, n, found):
        return NOT_CONVERGED
    if is_generalized(job) and wants_vectors(job):
        (<Trsm>for_job(job, &TRMM if multiplies else &TRSM))(
            "L", triangle, "N" if options.lower == multiplies else "C", "N", &n, found, &one, room.b, &n,
            room.vectors, &n,
        )
    return 0


cdef void store_results(Job* job, Room* room, Stack* outputs, Py_ssize_t matrix, int n, int found) noexcept nogil:
    """Places past those that were found get NaN."""
    cdef Stack values = matrix_at(job, &outputs[0], matrix)
    cdef Py_ssize_t column_bytes = n * element_bytes(job), i
    for i in range(values.rows):
        set_real_at(job, values.data, i * values.row_stride, real_at(job, room.values, i) if i < found else NAN)
    if wants_vectors(job):
        for i in range(found):
            fix_sign(job, room.vectors + i * column_bytes, job.reals_per_element, n)
        memset(room.vectors + found * column_bytes, 0xFF, (values.rows - found) * column_bytes)  # which is a NaN
        vectors = by_columns_at(job, room.vectors, n, values.rows)
        job.kernels.copy_matrix(job, vectors, matrix_at(job, &outputs[1], matrix))


cdef void lapack_eigh(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    cdef Stack* outputs = stacks + job.signature.inputs
    cdef int n = stacks[0].rows, found, code
    cdef Room room = divide_room(job, n, room_of(job, workspace))
    cdef bint finite
    cdef Py_ssize_t i
    for i in range(count):
        finite = load_triangle(job, matrix_at(job, &stacks[0], i), room.a)
        if is_generalized(job):
            finite &= load_triangle(job, matrix_at(job, &stacks[1], i), room.b)
        if job.saw_nonfinite:
            return
        found = 0
        code = solve(job, &room, n, &found) if finite else 0
        if code == 0 and eigh_options(job).subset == BY_VALUE_TO_FIT and found != outputs.rows:
            code = WRONG_COUNT
        if code == 0:
            store_results(job, &room, outputs, i, n, found)
        report(job, stacks, i, code)
