# What the methods for singular values start with.

include "../lanes.pxi"
include "../householder.pxi"
include "../rotations.pxi"
include "../ordering.pxi"


cdef inline bint is_wide(Group* group) noexcept nogil:
    return group.operands[0].rows < group.operands[0].columns


cdef inline index shorter_side(Group* group) noexcept nogil:
    return min(group.operands[0].rows, group.operands[0].columns)


cdef inline void set_identity(number* unused, Lanes c) noexcept nogil:
    cdef index i
    for i in range(span_of(c)):
        set_real(<number*>c.data + i, splat(0))
    for i in range(min(c.rows, c.columns)):
        set_real(<number*>c.data + i * (c.row + c.column), splat(1))


cdef inline vec failed_unless_finite(vec value) noexcept nogil:
    """A group's `info`."""
    return if_less(absolute(value), splat(<real>INFINITY), splat(0), splat(1))


# A matrix is multiplied by the `unit_scale` of its largest element, and then by 2 ** headroom. So its squares have
# as much room as possible before they underflow. The product of the two factors may itself be out of range.
cdef struct Scale:
    vec unit
    int headroom


cdef inline vec scale_up(vec value, Scale scale) noexcept nogil:
    return value * scale.unit * power_of_two(splat(scale.headroom))


cdef inline number scale_back(number value, Scale scale) noexcept nogil:
    return scaled(scaled(value, power_of_two(splat(-scale.headroom))), power_of_two(-exponent_of(scale.unit)))
