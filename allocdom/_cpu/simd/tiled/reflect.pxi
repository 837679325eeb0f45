# One Householder reflection, applied to a matrix that is stored by columns. Threads share the columns.

cdef struct Reflection:
    const real* v
    real re, im  # tau
    Stack* matrix
    int reals


cdef inline void add_overlaps(
    vec* sums, const real* v, real* c, index stride, int lanes, int count, int reals
) noexcept nogil:
    """The lanes of sums[k] add up to the real part of v^H c[k], and those of sums[count + k] to the imaginary part."""
    cdef vec line = load_first(v, lanes), column
    cdef int k
    for k in range(count):
        column = load_first(c + k * stride, lanes)
        sums[k] += line * column
        if reals == 2:
            sums[count + k] += times_i(line) * column


cdef inline void subtract_multiples(
    real* re, real* im, const real* v, real* c, index stride, int lanes, int count, int reals
) noexcept nogil:
    cdef vec line = load_first(v, lanes)
    cdef int k
    for k in range(count):
        store_first(c + k * stride, less_multiple(load_first(c + k * stride, lanes), line, re[k], im[k], reals), lanes)


cdef inline void reflect_some(Reflection* h, real* c, int count, int reals) noexcept nogil:
    """The last two are constants wherever this is inlined, so the sums live in registers."""
    cdef index length = h.matrix.rows * reals, stride = h.matrix.column_stride, whole = first_vector(length), i
    cdef const real* v = h.v
    cdef vec sums[8]
    cdef real re[8]
    cdef real im[8]
    cdef int k
    for k in range(count * reals):
        sums[k] = splat(0)
    for i in range(whole // WIDTH):
        add_overlaps(sums, v + i * WIDTH, c + i * WIDTH, stride, WIDTH, count, reals)
    if whole < length:
        add_overlaps(sums, v + whole, c + whole, stride, length - whole, count, reals)
    for k in range(count):
        re[k], im[k] = sum_lanes(sums[k]), sum_lanes(sums[count + k]) if reals == 2 else 0
        re[k], im[k] = h.re * re[k] - h.im * im[k], h.re * im[k] + h.im * re[k]
    for i in range(whole // WIDTH):
        subtract_multiples(re, im, v + i * WIDTH, c + i * WIDTH, stride, WIDTH, count, reals)
    if whole < length:
        subtract_multiples(re, im, v + whole, c + whole, stride, length - whole, count, reals)


cdef inline void reflect_range(Reflection* h, index start, index stop, int most, int reals) noexcept nogil:
    while start + most <= stop:
        reflect_some(h, <real*>h.matrix.data + start * h.matrix.column_stride, most, reals)
        start += most
    while start < stop:
        reflect_some(h, <real*>h.matrix.data + start * h.matrix.column_stride, 1, reals)
        start += 1


cdef void reflect_columns(void* context, index start, index stop, void* workspace) noexcept nogil:
    if (<Reflection*>context).reals == 1:
        reflect_range(<Reflection*>context, start, stop, 6, 1)
    else:
        reflect_range(<Reflection*>context, start, stop, 3, 2)


cdef void reflect(Job* job, void* v, double re, double im, Stack* matrix, void* workspace) noexcept nogil:
    cdef Reflection h = Reflection(<real*>v, <real>re, <real>im, matrix, job.reals_per_element)
    spread(reflect_columns, &h, matrix.columns, 5 + 1.0 * matrix.rows * h.reals * h.reals / WIDTH, 6, workspace)
