"""LU factorization and determinants, one matrix at a time."""

from libc.math cimport M_LN2, fabs, frexp, hypot, isfinite, ldexp, log

from allocdom._cpu.kernels cimport beats_lapack, by_columns_at, by_rows, flip, matrix_at, report, room_of
from allocdom._cpu.lapack.routines cimport Variants, declare, for_job, number_at, set_number_at, set_real_at

ctypedef void (*Getrf)(int*, int*, void*, int*, int*, int*) noexcept nogil

cdef Variants GETRF
declare(&GETRF, "getrf", "getrf")


cdef void factor_general(Job* job, Stack* a, int* pivots, void* workspace) noexcept nogil:
    """As getrf does, in a matrix that is stored by columns."""
    cdef int m = a.rows, n = a.columns, ld = max(a.column_stride // job.reals_per_element, m), info
    if m == n and beats_lapack(job, n):
        job.kernels.factor_lu(job, a, pivots, workspace)
    else:
        (<Getrf>for_job(job, &GETRF))(&m, &n, a.data, &ld, pivots, &info)


cdef inline bint is_refused(Job* job, Stack a) noexcept nogil:
    if job.check_finite:
        job.kernels.scan(job, &a, 1, NULL)
    return job.saw_nonfinite


cdef void lapack_lu_factor(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    """The room holds the pivots, and a matrix if the result is stored by rows."""
    cdef Py_ssize_t steps = stacks[2].rows, i, j
    cdef int* pivots = <int*>room_of(job, workspace)
    cdef Stack lu, factors
    cdef int info
    for i in range(count):
        factors = lu = matrix_at(job, &stacks[1], i)
        if by_rows(&lu, job.reals_per_element):
            factors = by_columns_at(job, <char*>pivots + pivot_bytes(steps), lu.rows, lu.columns)
        job.kernels.copy_matrix(job, matrix_at(job, &stacks[0], i), factors)
        if is_refused(job, factors):
            return
        factor_general(job, &factors, pivots, workspace)
        job.kernels.copy_matrix(job, factors, lu)
        info = 0
        for j in range(steps - 1, -1, -1):
            (<int*>stacks[2].data)[i * stacks[2].step + j * stacks[2].row_stride] = pivots[j] - 1
            info = -1 - j if number_at(job, &factors, j, j) == 0 else info
        report(job, stacks, i, info)


cdef inline double complex normalized(double complex value, int* exponent) noexcept nogil:
    """Moves a power of two into the exponent, so that no product leaves the range."""
    cdef double size = max(fabs(value.real), fabs(value.imag))
    cdef int power = 0
    if not 1e-100 < size < 1e100 and isfinite(size):
        frexp(size, &power)
        value.real, value.imag = ldexp(value.real, -power), ldexp(value.imag, -power)
        exponent[0] += power
    return value


cdef void store_determinant(
    Job* job, Stack* stacks, Py_ssize_t matrix, double complex value, int exponent
) noexcept nogil:
    cdef double size = hypot(value.real, value.imag)
    cdef double* target = <double*>stacks[1].data + matrix * stacks[1].step
    cdef Stack sign
    if job.signature.count == 2:
        target[0] = ldexp(value.real, exponent) if size else 0
        if job.reals_per_element == 2:
            target[1] = ldexp(value.imag, exponent) if size else 0
        return
    set_real_at(job, stacks[2].data, matrix * stacks[2].step, log(size) + exponent * M_LN2)
    sign = matrix_at(job, &stacks[1], matrix)
    value.real, value.imag = value.real / size if size else 0, value.imag / size if size else 0
    set_number_at(job, &sign, 0, 0, value)


cdef void lapack_det(Job* job, Stack* stacks, Py_ssize_t count, void* workspace) noexcept nogil:
    """The room holds the pivots, and a matrix unless the input may be overwritten."""
    cdef Py_ssize_t n = stacks[0].rows, i, j
    cdef int* pivots = <int*>room_of(job, workspace)
    cdef double complex total, pivot
    cdef Stack a, factors
    cdef int exponent
    for i in range(count):
        a = matrix_at(job, &stacks[0], i)
        if by_rows(&a, job.reals_per_element):  # The transpose has the same determinant.
            flip(&a)
        factors = a if job.overwrites_first else by_columns_at(job, <char*>pivots + pivot_bytes(n), n, n)
        job.kernels.copy_matrix(job, a, factors)
        if is_refused(job, factors):
            return
        factor_general(job, &factors, pivots, workspace)
        total, exponent = 1, 0
        for j in range(n):
            pivot = normalized(number_at(job, &factors, j, j), &exponent)
            if job.reals_per_element == 1:
                total.real = total.real * pivot.real
            else:
                total *= pivot
            total = normalized(total if pivots[j] == j + 1 else -total, &exponent)
        store_determinant(job, stacks, i, total, exponent)
