from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.kernels cimport Job, Stack, flip


cdef enum:
    SHARED_FROM = 80_000  # multiplications of vectors, from which threads share one product

# The result is alpha * a @ b + beta * out. Each factor has a real and an imaginary part.
cdef struct MatmulOptions:
    CommonOptions common
    int factor_kind  # the widest that the caller gave: -1 for none, 0 for int, 1 for float, 2 for complex
    bint rounded     # an integer did not fit a double
    double alpha[2]
    double beta[2]


cdef inline MatmulOptions* factors_of(Job* job) noexcept nogil:
    return <MatmulOptions*>job.options


cdef inline bint is_symmetric(Job* job, Stack* stacks) noexcept nogil:
    """Whether the result is a multiple of a @ a.T."""
    cdef Stack* a = &stacks[0]
    cdef Stack* b = &stacks[1]
    return (
        a.data == b.data and a.step == b.step and a.rows == b.columns and a.row_stride == b.column_stride
        and a.column_stride == b.row_stride and factors_of(job).beta[0] == factors_of(job).beta[1] == 0
    )


cdef inline void arrange_product(Stack* arranged, Stack* stacks, bint transposed) noexcept nogil:
    """Copies the three stacks of a product, or makes those of its transpose."""
    cdef int slot
    arranged[0], arranged[1], arranged[2] = stacks[transposed], stacks[1 - transposed], stacks[2]
    for slot in range(3 if transposed else 0):
        flip(&arranged[slot])
