"""All the eigenvalues and vectors of one Hermitian matrix of middling order, whose columns are packed into vectors.

Only the work of cubic cost is packed. The rest borrows the lanes' code, with the same number in every lane.
"""

from allocdom._cpu.options.eigh cimport NOT_CONVERGED, eigh_options, wants_vectors

include "../lanes/lanes.pxi"
include "../lanes/householder.pxi"
include "../lanes/ordering.pxi"
include "../lanes/rotations.pxi"
include "../lanes/eigh/tridiagonal_qr.pxi"


cdef inline index numbers_for(index elements) noexcept nogil:
    return <size_t>(elements + WIDTH - 1) // WIDTH


cdef inline real* place_of(number* packed, size_t i) noexcept nogil:
    """An imaginary part is WIDTH further on."""
    return <real*>(packed + i // WIDTH) + i % WIDTH


cdef inline number splat_at(number* unused, real* place, index to_imaginary) noexcept nogil:
    if number is vec:
        return splat(place[0])
    else:
        return cvec(splat(place[0]), splat(place[to_imaginary]))


cdef inline void store_at(real* place, index to_imaginary, number value) noexcept nogil:
    place[0] = lane_of(real_part(value), 0)
    if number is cvec:
        place[to_imaginary] = lane_of(value.im, 0)


cdef inline number element_of(number* packed, index i) noexcept nogil:
    return splat_at(packed, place_of(packed, i), WIDTH)


cdef inline void clear(number* packed, index length) noexcept nogil:
    memset(packed, 0, length * sizeof(number))


cdef inline void combine_some(
    number* target, number* a, index stride, number* v, index columns, int count
) noexcept nogil:
    cdef number sums[8]
    cdef index j
    cdef int k
    for k in range(count):
        set_real(&sums[k], splat(0))
    for j in range(columns):
        for k in range(count):
            sums[k] = plus_product(sums[k], a[j * stride + k], v[j], False)
    for k in range(count):
        target[k] = sums[k]


cdef void combine_columns(
    number* target, number* a, index stride, index length, number* v, index columns
) noexcept nogil:
    """target = a @ v. Only `v` is not packed."""
    while number is vec and length >= 8:
        combine_some(target, a, stride, v, columns, 8)
        target, a, length = target + 8, a + 8, length - 8
    while length >= 4:
        combine_some(target, a, stride, v, columns, 4)
        target, a, length = target + 4, a + 4, length - 4
    if length == 3:
        combine_some(target, a, stride, v, columns, 3)
    elif length == 2:
        combine_some(target, a, stride, v, columns, 2)
    elif length == 1:
        combine_some(target, a, stride, v, columns, 1)


cdef inline void reflect_both_sides(
    number* a, index stride, index n, number* v, number tau, number* work
) noexcept nogil:
    """a = H^H a H on the leading block of order n, as a - v w^H - w v^H."""
    cdef index length = numbers_for(n), i, j
    cdef number* packed_v = work
    cdef number* w = work + stride
    cdef number total, v_j, w_j
    clear(packed_v + length - 1, 1)
    for i in range(n):
        store_at(place_of(packed_v, i), WIDTH, v[i])
    combine_columns(w, a, stride, length, v, n)
    set_real(&total, splat(0))
    for i in range(length):
        total = plus_product(total, w[i], packed_v[i], True)
    cdef vec along_v = splat(sum_lanes(real_part(total))) * plus_square(splat(0), tau) * splat(-0.5)
    for i in range(length):
        w[i] = plus_product(scaled(packed_v[i], along_v), w[i], tau, False)
    for j in range(n):
        v_j, w_j = v[j], element_of(w, j)
        for i in range(length):
            a[j * stride + i] = less_product(less_product(a[j * stride + i], packed_v[i], w_j, True), w[i], v_j, True)


cdef inline void reflect_basis(number* q, index stride, index n, number* v, number tau, number* work) noexcept nogil:
    """q = q H on the first n columns."""
    cdef number factor
    cdef index i, j
    combine_columns(work, q, stride, stride, v, n)
    for j in range(n):
        factor = product(tau, conjugated(v[j], True))
        for i in range(stride):
            q[j * stride + i] = less_product(q[j * stride + i], work[i], factor, False)


cdef inline void tridiagonalize(number* a, index n, Tridiagonal* t, number* v, number* work) noexcept nogil:
    """From the last column to the first, so that what is left always begins at a whole vector."""
    cdef index stride = numbers_for(n), i, k
    cdef number* q = <number*>t.vectors
    cdef number tau
    if q:
        clear(q, n * stride)
        for i in range(n):
            place_of(q + i * stride, i)[0] = 1
    for k in range(n - 1, 0, -1):
        t.diagonal[k] = real_part(element_of(a + k * stride, k)) * working_size()
        for i in range(k):
            v[i] = element_of(a + k * stride, i)
        t.couplings[k - 1] = make_reflection(v + k - 1, -1, k, &tau) * working_size()
        set_real(&v[k - 1], splat(1))
        reflect_both_sides(a, stride, k, v, tau, work)
        if q:
            reflect_basis(q, stride, k, v, tau, work)
    t.diagonal[0] = real_part(element_of(a, 0)) * working_size()


cdef inline vec load_matrix(number* a, Stack source, bint lower) noexcept nogil:
    """Fills both triangles from one, with the largest element near to 1. Returns the factor, or NaN."""
    cdef index n = source.rows, stride = numbers_for(n), i, j
    cdef vec* parts = <vec*>a
    cdef vec largest = splat(0), taint = splat(0)
    cdef number element
    if not lower:
        flip(&source)
    clear(a, n * stride)
    for i in range(n):
        for j in range(i + 1):
            element = splat_at(a, <real*>source.data + i * source.row_stride + j * source.column_stride, 1)
            if i == j:
                set_real(&element, real_part(element))
            store_at(place_of(a + j * stride, i), WIDTH, conjugated(element, not lower))
            store_at(place_of(a + i * stride, j), WIDTH, conjugated(element, lower))
    for i in range(n * stride * (sizeof(number) // sizeof(vec))):
        largest, taint = larger(largest, absolute(parts[i])), taint + (parts[i] - parts[i])
    cdef vec scale = unit_scale(largest_lane(largest)) + splat(sum_lanes(taint))
    for i in range(n * stride):
        a[i] = scaled(a[i], scale)
    return scale


cdef inline int decompose(number* a, Job* job, Stack* stacks, index matrix) noexcept nogil:
    """`a` is the start of the room. Returns the failure code."""
    cdef index n = stacks[0].rows, stride = numbers_for(n), rank, i, j
    cdef number* work = a + n * stride
    cdef number* v = work + 2 * stride
    cdef vec* ranks = <vec*>(v + n)
    cdef Stack values = matrix_at(job, &stacks[1], matrix), vectors
    cdef Tridiagonal t
    t.diagonal, t.couplings, t.vectors = ranks + n, ranks + 2 * n, ranks + 3 * n if wants_vectors(job) else NULL
    t.unscale = splat(1) / load_matrix(a, matrix_at(job, &stacks[0], matrix), eigh_options(job).lower)
    tridiagonalize(a, n, &t, v, work)
    diagonalize(&t, 1, n, stride * (sizeof(number) // sizeof(vec)))
    rank_values(t.diagonal, n, False, ranks)  # A matrix that is not finite has nothing but NaN, which keeps its order.
    for j in range(n):
        rank = <index>lane_of(ranks[j], 0)
        store_at(<real*>values.data + rank * values.row_stride, 0, eigenvalue(&t, j))
        if t.vectors:
            for i in range(n):
                v[i] = scaled(element_of(<number*>t.vectors + j * stride, i), t.unscale - t.unscale + splat(1))
            fix_sign(v, 1, n)
            vectors = matrix_at(job, &stacks[2], matrix)
            for i in range(n):
                store_at(<real*>vectors.data + i * vectors.row_stride + rank * vectors.column_stride, 1, v[i])
    return NOT_CONVERGED if lane_of(t.bottom, 0) else 0


cdef void decompose_each(Job* job, Stack* stacks, index count, void* workspace) noexcept nogil:
    cdef vec* room = <vec*>padded(<index>room_of(job, workspace), sizeof(vec))
    cdef index i
    if job.check_finite:
        job.kernels.scan(job, stacks, count, NULL)
    for i in range(0 if job.saw_nonfinite else count):
        if job.reals_per_element == 1:
            report(job, stacks, i, decompose(room, job, stacks, i))
        else:
            report(job, stacks, i, decompose(<cvec*>room, job, stacks, i))


entry = PyCapsule_New(<void*>decompose_each, NULL, NULL)
