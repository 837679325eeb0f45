from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.kernels cimport Job, Stack, by_rows, flip


# The result is alpha * a @ b + beta * out. Each factor has a real and an imaginary part.
cdef struct MatmulOptions:
    CommonOptions common
    int factor_kind  # the widest that the caller gave: -1 for none, 0 for int, 1 for float, 2 for complex
    bint rounded     # an integer did not fit a double
    double alpha[2]
    double beta[2]


cdef inline MatmulOptions* factors_of(Job* job) noexcept nogil:
    return <MatmulOptions*>job.options


cdef inline Stack* with_result_by_rows(Job* job, Stack* stacks, Stack* spare) noexcept nogil:
    """The three stacks of the product, or in `spare` those of its transpose, whichever has its result by rows."""
    cdef int slot
    if by_rows(&stacks[2], job.reals_per_element):
        return stacks
    spare[0], spare[1], spare[2] = stacks[1], stacks[0], stacks[2]
    for slot in range(3):
        flip(&spare[slot])
    return spare
