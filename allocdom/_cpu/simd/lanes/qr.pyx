"""QR by Householder reflections across a batch."""

from allocdom._cpu.options.qr cimport ONLY_R, PACKED, RAW, UNPACKED, QrOptions, q_slot, r_slot

include "lanes.pxi"
include "householder.pxi"


cdef vec safe_norm(number* x, index stride, index length) noexcept nogil:
    cdef vec squares = sum_of_squares(x, stride, length), margin = square_range_margin(squares, squares)
    cdef vec scale, scaled_squares = splat(0)
    cdef index i
    if not any_less(margin, splat(0)):
        return vec_sqrt(squares)
    scale = unit_scale(largest_element(x, stride, length))
    for i in range(length):
        scaled_squares = plus_square(scaled_squares, scaled(x[i * stride], scale))
    return if_less(margin, splat(0), vec_sqrt(scaled_squares) / scale, vec_sqrt(squares))


cdef inline void swap_where_chosen(vec* a, vec* b, vec distance) noexcept nogil:
    """In the lanes where `distance` is 0."""
    a[0], b[0] = if_less(distance, splat(0.5), b[0], a[0]), if_less(distance, splat(0.5), a[0], b[0])


cdef void bring_largest_column(number* a, Lanes* form, vec* order, index j) noexcept nogil:
    """Swaps column j with the first of those whose norm from row j on is largest."""
    cdef index row = form.row, column = form.column, i, c
    cdef vec best = splat(0), chosen = splat(<real>j), norm, distance
    cdef size_t part
    for c in range(j, form.columns):
        norm = safe_norm(a + j * row + c * column, row, form.rows - j)
        chosen, best = if_less(best, norm, splat(<real>c), chosen), larger(best, norm)
    for c in range(j + 1, form.columns):
        distance = absolute(chosen - splat(<real>c))
        if any_less(distance, splat(0.5)):
            swap_where_chosen(&order[j], &order[c], distance)
            for i in range(form.rows):
                for part in range(sizeof(number) // sizeof(vec)):
                    swap_where_chosen(
                        <vec*>&a[i * row + j * column] + part, <vec*>&a[i * row + c * column] + part, distance
                    )


cdef inline void copy_lanes(number* target, Lanes form, number* a, Lanes a_form, bint upper_only) noexcept nogil:
    cdef index i, j, start
    for i in range(form.rows):
        start = min(i, form.columns) if upper_only else 0
        for j in range(start):
            set_real(&target[i * form.row + j * form.column], splat(0))
        for j in range(start, form.columns):
            target[i * form.row + j * form.column] = a[i * a_form.row + j * a_form.column]


cdef inline void triangularize(number* unused, Job* job, Group* groups, int count) noexcept nogil:
    """LAPACK's geqrf or geqp3. The factors tau go to the scratch."""
    cdef bint pivoting = (<QrOptions*>job.options).pivoting
    cdef Lanes form = groups.operands[0]
    cdef index steps = min(form.rows, form.columns), j
    cdef number* corner
    cdef int order = job.signature.count - 1, g
    for g in range(count if pivoting else 0):
        for j in range(form.columns):
            (<vec*>groups[g].operands[order].data)[j] = splat(<real>j)
    for j in range(steps):
        prefetch_part(groups, 0, count, count, sizeof(number) // sizeof(vec), j, steps)
        for g in range(count):
            corner = <number*>groups[g].operands[0].data
            if pivoting and j + 1 < form.columns:
                bring_largest_column(corner, &form, <vec*>groups[g].operands[order].data, j)
            corner += j * (form.row + form.column)
            make_reflection(corner, form.row, form.rows - j, <number*>groups[g].scratch + j)
        for g in range(count if j + 1 < form.columns else 0):
            corner = <number*>groups[g].operands[0].data + j * (form.row + form.column)
            reflect_columns(
                corner, form.row, <number*>groups[g].scratch + j, True, corner + form.column, form.row, form.column,
                form.rows - j, form.columns - j - 1,
            )


cdef inline void fill_results(number* a, number* taus, QrOptions* options, Lanes* operands) noexcept nogil:
    cdef Lanes form = operands[0], r = operands[r_slot(options)], q = operands[q_slot(options)]
    cdef index steps = min(form.rows, form.columns), j
    if options.mode == PACKED:
        copy_lanes(<number*>operands[1].data, operands[1], a, form, False)
    else:
        copy_lanes(<number*>r.data, r, a, form, True)
    if options.mode == RAW:
        copy_lanes(<number*>q.data, transposed(q), a, form, False)
    if options.mode == RAW or options.mode == PACKED:
        for j in range(steps):
            (<number*>operands[3 if options.mode == RAW else 2].data)[j] = taus[j]
    elif options.mode != ONLY_R:
        multiply_reflections(<number*>q.data, q, a, form, taus, steps)


cdef inline void factor(number* unused, Job* job, Group* groups, int count) noexcept nogil:
    cdef QrOptions* options = <QrOptions*>job.options
    cdef Lanes* operands
    cdef number* a
    cdef int g
    if options.mode != UNPACKED:
        triangularize(unused, job, groups, count)
    for g in range(count):
        operands, a = groups[g].operands, <number*>groups[g].operands[0].data
        if options.mode == UNPACKED:
            multiply_reflections(
                <number*>operands[2].data, operands[2], a, operands[0], <number*>operands[1].data, operands[1].rows
            )
        else:
            fill_results(a, <number*>groups[g].scratch, options, operands)


cdef void algorithm(Job* job, Group* groups, int count) noexcept nogil:
    if job.reals_per_element == 1:
        factor(<vec*>NULL, job, groups, count)
    else:
        factor(<cvec*>NULL, job, groups, count)


entry = PyCapsule_New(<void*>algorithm, NULL, NULL)
