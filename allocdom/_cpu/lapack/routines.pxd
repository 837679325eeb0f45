from allocdom._cpu.kernels cimport Job, Stack, as_stored

ctypedef const char* Flag
ctypedef void (*Gemm)(Flag, Flag, int*, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*) noexcept nogil
ctypedef void (*Gemv)(Flag, int*, int*, void*, void*, int*, void*, int*, void*, void*, int*) noexcept nogil
ctypedef void (*Syrk)(Flag, Flag, int*, int*, void*, void*, int*, void*, void*, int*) noexcept nogil
ctypedef void (*Trsm)(Flag, Flag, Flag, Flag, int*, int*, void*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Trsv)(Flag, Flag, Flag, int*, void*, int*, void*, int*) noexcept nogil
ctypedef void (*Getrf)(int*, int*, void*, int*, int*, int*) noexcept nogil
ctypedef void (*Getrs)(Flag, int*, int*, void*, int*, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Getri)(int*, void*, int*, int*, void*, int*, int*) noexcept nogil
ctypedef void (*Estimator)(Flag, int*, void*, int*, void*, void*, void*, void*, int*) noexcept nogil

cdef struct Routines:
    Gemm gemm
    Gemv gemv
    Syrk syrk
    Syrk herk
    Trsm trsm
    Trsv trsv
    Getrf getrf
    Getrs getrs
    Getri getri
    Estimator gecon
    Estimator pocon
    void* dot  # From here on, the result has the routine's precision.
    void* lange
    void* lanhe

# A scalar of any of the four types.
cdef union Scalar:
    float single[2]
    double double_[2]


cdef int load_lapack() except -1
cdef Routines* routines_for(Job* job) noexcept nogil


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
