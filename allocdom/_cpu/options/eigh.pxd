from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.kernels cimport Job, element_bytes


cdef enum Subset:
    ALL_VALUES
    BY_INDEX
    BY_VALUE         # The results have room for every value, and what is left over is NaN.
    BY_VALUE_TO_FIT  # The results are the caller's, and a matrix with more or fewer such values fails.

# Failures. A smaller code is the order of b's first leading minor that is not positive.
cdef enum:
    NOT_CONVERGED = 1 << 22
    WRONG_COUNT = NOT_CONVERGED + 1

# The operands are a, then b for the generalized problem, then the values, then the vectors if they are wanted.
cdef struct EighOptions:
    CommonOptions common
    bint lower
    int problem_type  # SciPy's `type`
    Subset subset
    Py_ssize_t first, last  # BY_INDEX: both included. Otherwise `first` is 0.
    double low, high        # by value: (low, high]


cdef inline EighOptions* eigh_options(Job* job) noexcept nogil:
    return <EighOptions*>job.options


cdef inline bint is_generalized(Job* job) noexcept nogil:
    return job.signature.inputs == 2


cdef inline bint wants_vectors(Job* job) noexcept nogil:
    return job.signature.count == job.signature.inputs + 2


cdef inline Py_ssize_t eigh_scratch(Job* job, Py_ssize_t n) noexcept nogil:
    """In vectors, for the lane kernel."""
    return (3 + 2 * job.reals_per_element + n * wants_vectors(job)) * n


cdef inline size_t tiled_eigh_room(Job* job, Py_ssize_t n) noexcept nogil:
    """In bytes."""
    cdef Py_ssize_t width = job.kernels.width, line = (n + width - 1) // width
    return ((n * (1 + wants_vectors(job)) + 2) * line + 5 * (n + width)) * width * element_bytes(job)
