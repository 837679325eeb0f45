from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.kernels cimport Job


cdef enum Method:
    TRIANGULAR
    FACTORED  # by Cholesky, already
    POSITIVE
    GENERAL
    PIVOTED   # by `lu_factor`, already

# What the caller vouches for. It decides which elements are read, and the method has to suit it.
cdef enum Structure:
    FULL, DIAGONAL, TRIDIAGONAL, TRIANGLE, SYMMETRIC, HERMITIAN

cdef enum:
    ILL_CONDITIONED = -1

cdef struct SolveOptions:
    CommonOptions common
    Method method
    Structure structure
    bint transposed, conjugate  # what is done to the matrix first
    bint lower                  # the triangle that is used after that
    bint unit_diagonal, inverts
    bint checks_condition


cdef inline SolveOptions* solving(Job* job) noexcept nogil:
    return <SolveOptions*>job.options


cdef inline double probe(Py_ssize_t i) noexcept nogil:
    """Numbers with no pattern, of sizes from 0.5 to 1. For a nearly singular matrix, their solution is large."""
    cdef unsigned int bits = (<unsigned int>i + 1) * 2654435761U
    bits = (bits ^ bits >> 15) * 2246822519U
    return (0.5 + (bits >> 8) / 33554432.0) * (1 if bits & 128 else -1)


cdef inline double probe_margin(Job* job) noexcept nogil:
    """The chance that two probes both fall short of the condition by this factor is about its inverse square."""
    return 1 << 20 if job.double_precision else 128
