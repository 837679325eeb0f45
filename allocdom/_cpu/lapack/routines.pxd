from allocdom._cpu.kernels cimport Job, Stack, as_stored

ctypedef const char* Flag
ctypedef void (*Syrk)(Flag, Flag, int*, int*, void*, void*, int*, void*, void*, int*) noexcept nogil
ctypedef void (*Trsm)(Flag, Flag, Flag, Flag, int*, int*, void*, void*, int*, void*, int*) noexcept nogil

# One routine of BLAS or LAPACK, for each of the four dtypes.
cdef struct Variants:
    void* by_type[4]

# A scalar of any of the four types.
cdef union Scalar:
    float single[2]
    double double_[2]


cdef int declare(Variants* variants, str real_name, str complex_name) except -1
cdef int load_lapack() except -1


cdef inline void* for_job(Job* job, Variants* variants) noexcept nogil:
    return variants.by_type[2 * (job.reals_per_element - 1) + job.double_precision]


cdef inline Scalar scalar(Job* job, double real, double imaginary) noexcept nogil:
    cdef Scalar value
    if job.double_precision:
        value.double_[0], value.double_[1] = real, imaginary
    else:
        value.single[0], value.single[1] = <float>real, <float>imaginary
    return value


cdef inline double real_at(Job* job, void* data, Py_ssize_t offset) noexcept nogil:
    return (<double*>data)[offset] if job.double_precision else (<float*>data)[offset]


cdef inline int leading(Job* job, Stack* stack) noexcept nogil:
    """BLAS's leading dimension."""
    return max(
        as_stored(stack, job.reals_per_element).row_stride // job.reals_per_element,
        as_stored(stack, job.reals_per_element).columns
    )


cdef inline void set_real_at(Job* job, void* data, Py_ssize_t offset, double value) noexcept nogil:
    if job.double_precision:
        (<double*>data)[offset] = value
    else:
        (<float*>data)[offset] = <float>value


cdef inline void* element_at(Job* job, Stack* stack, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return <char*>stack.data + (row * stack.row_stride + column * stack.column_stride) * (4 << job.double_precision)


cdef inline double complex number_at(Job* job, Stack* stack, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef void* element = element_at(job, stack, row, column)
    cdef double complex value
    value.real, value.imag = real_at(job, element, 0), real_at(job, element, 1) if job.reals_per_element == 2 else 0
    return value


cdef inline void set_number_at(
    Job* job, Stack* stack, Py_ssize_t row, Py_ssize_t column, double complex value
) noexcept nogil:
    cdef void* element = element_at(job, stack, row, column)
    set_real_at(job, element, 0, value.real)
    if job.reals_per_element == 2:
        set_real_at(job, element, 1, value.imag)
