# What an algorithm across a batch starts with. One matrix is in each lane, so that it reads like its scalar form.

include "../vectors.pxi"

cdef struct cvec:
    vec re
    vec im

ctypedef fused number:
    vec
    cvec

# One operand of a group. Strides count its elements: `number`s, or `vec`s if it is real or of integers.
# A `:double` result is one `number`, and then a `vec` with the power of two that it is to be multiplied by.
cdef struct Lanes:
    void* data
    index rows, columns
    index row, column

# Up to WIDTH problems. The algorithm may overwrite the inputs, and must fill the outputs.
cdef struct Group:
    vec info      # as for `report`; it starts as 0
    vec* scratch  # as many vectors as the plan asked for
    Lanes operands[MAX_OPERANDS]
    Stack* stacks  # with `first` and `count`, where the matrices are stored
    index first
    int count

# A module's entry has the form `void algorithm(Job* job, Group* groups, int count)`.
ctypedef void (*Algorithm)(Job* job, Group* groups, int count) noexcept nogil


cdef inline Lanes transposed(Lanes a) noexcept nogil:
    return Lanes(a.data, a.columns, a.rows, a.column, a.row)


cdef inline Lanes of_order(Lanes square, index order) noexcept nogil:
    """Tells the compiler an order that is a constant, or does nothing for 0. Loops cost much at the lowest orders."""
    return Lanes(square.data, order, order, square.row, square.column) if order else square


cdef inline index span_of(Lanes a) noexcept nogil:
    """Elements from the first to the last. Any padding between an input's lines holds zeros."""
    return (a.rows - 1) * a.row + (a.columns - 1) * a.column + 1


cdef inline number less_product(number total, number a, number b, bint conjugate_b) noexcept nogil:
    """total - a * b."""
    if number is vec:
        return total - a * b
    else:
        if conjugate_b:
            b.im = -b.im
        return cvec(total.re - a.re * b.re + a.im * b.im, total.im - a.re * b.im - a.im * b.re)


cdef inline number scaled(number a, vec factor) noexcept nogil:
    if number is vec:
        return a * factor
    else:
        return cvec(a.re * factor, a.im * factor)


cdef inline vec real_part(number a) noexcept nogil:
    if number is vec:
        return a
    else:
        return a.re


cdef inline void set_real(number* target, vec value) noexcept nogil:
    if number is vec:
        target[0] = value
    else:
        target[0] = cvec(value, splat(0))


cdef inline vec magnitude(number a) noexcept nogil:
    if number is vec:
        return absolute(a)
    else:
        return absolute(a.re) + absolute(a.im)


cdef inline number conjugated(number a, bint conjugate) noexcept nogil:
    if number is cvec:
        if conjugate:
            a.im = -a.im
    return a


cdef inline vec largest_part(number a) noexcept nogil:
    """Unlike `magnitude`, this cannot overflow."""
    if number is vec:
        return absolute(a)
    else:
        return larger(absolute(a.re), absolute(a.im))


cdef inline number product(number a, number b) noexcept nogil:
    if number is vec:
        return a * b
    else:
        return cvec(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


cdef inline number divided(number a, number b) noexcept nogil:
    cdef vec scale
    if number is vec:
        return a / b
    else:
        scale = unit_scale(largest_part(b))  # so that the squares stay in range
        b = scaled(b, scale)
        return product(scaled(a, scale), scaled(conjugated(b, True), splat(1) / (b.re * b.re + b.im * b.im)))


cdef inline void prefetch_part(
    Group* group, int slot, int ahead, int groups, int reals, index part, index part_count
) noexcept nogil:
    """Asks for one part of some packed groups, `ahead` of this one, so that memory works while the arithmetic does."""
    cdef Stack* stack = &group.stacks[slot]
    cdef index size = stack.rows * stack.columns * reals, length = groups * WIDTH * size // part_count, i = 0
    cdef real* start = <real*>stack.data + (group.first + ahead * WIDTH) * size + part * length
    while i < length and stack.step == size:
        prefetch(start + i)
        i += 512 // REAL_BITS
