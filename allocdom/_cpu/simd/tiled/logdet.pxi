# Log-determinants from Cholesky factors.

cdef void log_determinants(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    """Twice the sum of the logarithms of the diagonal of stacks[0], as one real number in stacks[1]."""
    cdef index step = stacks[0].row_stride + stacks[0].column_stride, matrix, i
    cdef double total, product, value
    for matrix in range(count):
        total, product = 0, 1
        for i in range(stacks[0].rows):
            value = fabs((<real*>stacks[0].data)[matrix * stacks[0].step + i * step])
            # One logarithm serves for as many factors as stay far from overflow.
            if 1e-100 < value < 1e100 and 1e-100 < product < 1e100:
                product *= value
            else:
                total, product = total + log(product), value
        (<real*>stacks[1].data)[matrix * stacks[1].step] = <real>(2 * (total + log(product)))
