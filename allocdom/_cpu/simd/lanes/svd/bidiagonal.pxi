# Reduction to bidiagonal form by Householder reflections, from the left and the right in turn.
#
# A matrix with at least as many rows as columns becomes Q @ B @ G^T, where Q and G are unitary and B is real.
# A wide matrix is read as its transpose. The form is symmetric, so Q and G then simply trade places.

include "common.pxi"
include "bidiagonal_qr.pxi"

cdef enum:
    FIRST_CACHE_BYTES = 32 << 10

cdef struct Reduction:
    Lanes a         # B on its two diagonals, Q's reflections below them, and G's to their right
    void* taus[2]   # of each side
    Scale scale
    Bidiagonal b    # a copy of B to iterate on


cdef inline vec* begin_reduction(Reduction* reduction, Group* group, int reals) noexcept nogil:
    """Returns the scratch that is left."""
    cdef index n = shorter_side(group)
    reduction.a = transposed(group.operands[0]) if is_wide(group) else group.operands[0]
    reduction.taus[<int>LEFT], reduction.taus[<int>RIGHT] = group.scratch, group.scratch + n * reals
    reduction.b.steps = <Step*>(group.scratch + 2 * n * reals)
    reduction.b.vectors[<int>LEFT] = reduction.b.vectors[<int>RIGHT] = NULL
    return <vec*>(reduction.b.steps + n)


cdef inline vec* want_vectors(Reduction* reduction, vec* scratch) noexcept nogil:
    """Sets aside room for B's singular vectors. Returns the scratch that is left."""
    cdef index size = reduction.a.columns * reduction.a.columns
    reduction.b.vectors[<int>LEFT], reduction.b.vectors[<int>RIGHT] = scratch, scratch + size
    return scratch + 2 * size


cdef inline Lanes reflections_of(number* unused, Lanes a, int side) noexcept nogil:
    """Column j has the vector of reflection j, from the diagonal down."""
    return a if side == LEFT else Lanes(<number*>a.data + a.column, a.columns - 1, a.rows, a.column, a.row)


cdef inline Scale normalize(vec* elements, index count) noexcept nogil:
    cdef Scale scale = Scale(unit_scale(largest_element(elements, 1, count)), HEADROOM)
    cdef index i
    for i in range(count):
        elements[i] = scale_up(elements[i], scale)
    return scale


cdef inline void clear_column(number* unused, Reduction* reductions, int count, int side, index j) noexcept nogil:
    """Every group finds its reflection before any applies it, so that their square roots and divisions overlap."""
    cdef Lanes a = reflections_of(unused, reductions.a, side)
    cdef index offset = j * (a.row + a.column) + (<number*>a.data - <number*>reductions.a.data)
    cdef number* corner
    cdef int g
    for g in range(count):
        corner = <number*>reductions[g].a.data + offset
        make_reflection(corner, a.row, a.rows - j, <number*>reductions[g].taus[side] + j)
    for g in range(count if j + 1 < a.columns and (number is cvec or j + 1 < a.rows) else 0):
        corner = <number*>reductions[g].a.data + offset
        reflect_columns(
            corner, a.row, <number*>reductions[g].taus[side] + j, True,
            corner + a.column, a.row, a.column, a.rows - j, a.columns - j - 1,
        )


cdef inline void copy_bidiagonal(number* unused, Reduction* reduction) noexcept nogil:
    cdef Lanes a = reduction.a
    cdef number* corner = <number*>a.data
    cdef index j
    for j in range(a.columns):
        reduction.b.steps[j].d = real_part(corner[0])
        reduction.b.steps[j].e = real_part(corner[a.column]) if j + 1 < a.columns else splat(0)
        corner += a.row + a.column


cdef void reduce_together(number* unused, Reduction* reductions, int count, index n) noexcept nogil:
    cdef index length = span_of(reductions.a) * (sizeof(number) // sizeof(vec)), j
    cdef int g
    for g in range(count):
        reductions[g].scale = normalize(<vec*>reductions[g].a.data, length)
    for j in range(n):
        clear_column(unused, reductions, count, LEFT, j)
        if j + 1 < n:
            clear_column(unused, reductions, count, RIGHT, j)


cdef void bidiagonalize(number* unused, Reduction* reductions, Group* groups, int count) noexcept nogil:
    """A matrix that is not finite fails here."""
    cdef index n = shorter_side(groups), j
    cdef vec taint
    cdef int g
    if count * span_of(groups.operands[0]) * sizeof(number) <= FIRST_CACHE_BYTES:
        reduce_together(unused, reductions, count, n)
    else:
        for g in range(count):
            reduce_together(unused, reductions + g, 1, n)
    for g in range(count):
        copy_bidiagonal(unused, &reductions[g])
        taint = splat(0)
        for j in range(n):
            taint += reductions[g].b.steps[j].d + reductions[g].b.steps[j].e
        groups[g].info = failed_unless_finite(taint)
        reductions[g].b.info = &groups[g].info


cdef void apply_reflections(number* unused, Reduction* reduction, int side, bint adjoint, Lanes c) noexcept nogil:
    """Multiplies c from the left by Q or G, or by its adjoint."""
    cdef Lanes v = reflections_of(unused, reduction.a, side)
    cdef index skipped = side == RIGHT, step, j
    # The reflection of one real number does nothing.
    cdef index count = min(reduction.a.columns, v.rows - (number is vec))
    for step in range(count):
        j = step if adjoint else count - 1 - step
        reflect_columns(
            <number*>v.data + j * (v.row + v.column), v.row, <number*>reduction.taus[side] + j, adjoint,
            <number*>c.data + (j + skipped) * c.row, c.row, c.column, v.rows - j, c.columns,
        )


cdef inline void rank_singular_values(Reduction* reduction, vec* values, vec* ranks, vec* result) noexcept nogil:
    """`result` gets them in order, at the scale of the input. `values` and `ranks` are room for n each."""
    cdef index n = reduction.a.columns, j
    for j in range(n):
        values[j] = reduction.b.steps[j].d
    rank_values(values, n, True, ranks)
    for j in range(n):
        pick_some(values, 1, ranks, n, splat(<real>j), result + j, 1, 1)
        result[j] = scale_back(result[j], reduction.scale)
