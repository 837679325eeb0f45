"""Products of small square real matrices, compiled for each order. With every stride constant, no loop is left."""

include "../vectors.pxi"
include "tile.pxi"


cdef inline void multiply_panel(const real* a, const real* b, real* c, int n, int length) noexcept nogil:
    """`length` columns of the result, in tiles of nearly equal heights."""
    cdef Product p = Product(n, 1, n, 1, n, n, 0, 0, 0, 1, 0, WHOLE_RESULT, NULL)
    cdef Strip strip = Strip(a, b, c, 1, length, 1, False)
    cdef int vectors = (length + WIDTH - 1) // WIDTH, tallest = tallest_tile(vectors, 1)
    cdef int tiles = (n + tallest - 1) // tallest, height = n // tiles, _
    for _ in range(n % tiles):
        tile(&p, &strip, height + 1, vectors, length < WIDTH, 1)
        strip.a, strip.c = strip.a + (height + 1) * n, strip.c + (height + 1) * n
    for _ in range(tiles - n % tiles):
        tile(&p, &strip, height, vectors, length < WIDTH, 1)
        strip.a, strip.c = strip.a + height * n, strip.c + height * n


cdef inline bint multiply_of_order(Stack* stacks, index count, int n) noexcept nogil:
    """Returns False if two panels do not cover the matrix. `n` is a constant wherever this is inlined."""
    cdef int vectors = (n + WIDTH - 1) // WIDTH, first = min(n, first_panel(vectors, widest_tile()) * WIDTH)
    cdef const real* a = <real*>stacks[0].data
    cdef const real* b = <real*>stacks[1].data
    cdef real* c = <real*>stacks[2].data
    cdef index a_step = stacks[0].step, b_step = stacks[1].step, c_step = stacks[2].step, _
    if vectors > 2 * widest_tile():
        return False
    for _ in range(count):
        multiply_panel(a, b, c, n, first)
        if first < n:
            multiply_panel(a, b + first, c + first, n, n - first)
        a, b, c = a + a_step, b + b_step, c + c_step
    return True


cdef bint multiply_packed(Stack* stacks, index count, index n) noexcept nogil:
    if n == 2:
        return multiply_of_order(stacks, count, 2)
    if n == 3:
        return multiply_of_order(stacks, count, 3)
    if n == 4:
        return multiply_of_order(stacks, count, 4)
    if n == 5:
        return multiply_of_order(stacks, count, 5)
    if n == 6:
        return multiply_of_order(stacks, count, 6)
    if n == 7:
        return multiply_of_order(stacks, count, 7)
    if n == 8:
        return multiply_of_order(stacks, count, 8)
    if n == 9:
        return multiply_of_order(stacks, count, 9)
    if n == 10:
        return multiply_of_order(stacks, count, 10)
    if n == 11:
        return multiply_of_order(stacks, count, 11)
    if n == 12:
        return multiply_of_order(stacks, count, 12)
    if n == 13:
        return multiply_of_order(stacks, count, 13)
    if n == 14:
        return multiply_of_order(stacks, count, 14)
    if n == 15:
        return multiply_of_order(stacks, count, 15)
    if n == 16:
        return multiply_of_order(stacks, count, 16)
    return False


cdef void multiply_squares(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """stacks[2] = stacks[0] @ stacks[1]. It rounds as the general kernel does, which takes whatever is not packed."""
    cdef index n = stacks[0].rows
    cdef bint packed = True
    cdef int slot
    for slot in range(3):
        packed &= stacks[slot].row_stride == n and stacks[slot].column_stride == 1
    if not (packed and multiply_packed(stacks, count, n)):
        job.kernels.matmul(job, stacks, count, workspace)


entry = PyCapsule_New(<void*>multiply_squares, NULL, NULL)
