"""The matrix exponential of one matrix at a time, whose rows are padded with zeros to whole vectors."""

from allocdom._cpu.options.expm cimport ExpmOptions

include "../vectors.pxi"

cdef enum:
    PROBLEMS = 1

cdef struct Shape:
    index n, stride
    int reals
    Job* job  # this thread's own, with its own options
    void* workspace

include "../exponential.pxi"


cdef inline vec get_real(vec* row, index j) noexcept nogil:
    return splat((<real*>row)[j])


cdef inline void put_real(vec* row, index j, vec value) noexcept nogil:
    (<real*>row)[j] = lane_of(value, 0)


cdef inline vec row_total(vec partial_sums) noexcept nogil:
    return splat(sum_lanes(partial_sums))


cdef inline Stack stack_at(Shape shape, vec* data) noexcept nogil:
    return Stack(data, shape.n, shape.n, shape.stride * WIDTH, shape.reals, 0)


cdef void multiply(Shape shape, vec* c, vec* a, vec* b, bint add) noexcept nogil:
    """c = a @ b, or c += a @ b."""
    cdef ExpmOptions* options = <ExpmOptions*>shape.job.options
    cdef Stack stacks[3]
    stacks[0], stacks[1], stacks[2] = stack_at(shape, a), stack_at(shape, b), stack_at(shape, c)
    stacks[1].columns = stacks[2].columns = shape.stride * WIDTH // shape.reals  # Whole vectors need no masks.
    options.products.beta[0] = add
    options.multiply(shape.job, stacks, 1, shape.workspace)


cdef void exponentials(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef ExpmOptions options = (<ExpmOptions*>job.options)[0]
    cdef Job own = job[0]
    cdef index n = stacks[0].rows, matrix, i
    cdef int reals = job.reals_per_element
    cdef Shape shape = Shape(n, (n * reals + WIDTH - 1) // WIDTH, reals, &own, workspace)
    cdef vec* a = <vec*>padded(<index>room_of(job, workspace), sizeof(vec))
    own.options = &options
    options.products.alpha[0], options.products.alpha[1], options.products.beta[1] = 1, 0, 0
    for matrix in range(count):
        for i in range(n):
            a[(i + 1) * shape.stride - 1] = splat(0)
        job.kernels.copy_matrix(job, matrix_at(job, &stacks[0], matrix), stack_at(shape, a))
        result = stack_at(shape, exponentiate(shape, a, a + n * shape.stride))
        job.kernels.copy_matrix(job, result, matrix_at(job, &stacks[1], matrix))


entry = PyCapsule_New(<void*>exponentials, NULL, NULL)
