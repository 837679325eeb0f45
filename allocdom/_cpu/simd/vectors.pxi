# What every SIMD module starts with: the vector types, and moving and summing vectors.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport exp2l, fabs, ldexp, log
from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memmove, memset

from allocdom._core.dispatch.signature cimport *  # no-cython-lint
from allocdom._cpu.kernels cimport *  # no-cython-lint


# Cython takes the vector types for numbers, and the C compiler gives their operators meaning.
cdef extern from "vector.h" nogil:
    enum: WIDTH, REGISTERS, REAL_BITS, MANTISSA_BITS, MAX_EXPONENT, CONVERTS_HALVES
    const double INFINITY
    const double NAN
    ctypedef double real
    const real EPSILON
    const real ROUNDER
    ctypedef double vec
    ctypedef long long ivec
    real real_sqrt(real x)
    vec splat(real x)
    ivec splat_whole(long long x)
    vec lane_numbers()
    real lane_of(vec v, int lane)
    vec load(const real* p)
    void store(real* p, vec v)
    vec load_first(const real* p, int count)
    void store_first(real* p, vec v, int count)
    ivec bits_of(vec v)
    vec from_bits(ivec bits)
    vec swap_blocks(vec v, int span)
    vec even_blocks(vec a, vec b, int span)
    vec odd_blocks(vec a, vec b, int span)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec if_equal(vec a, vec b, vec yes, vec no)
    bint any_less(vec a, vec b)
    vec larger(vec a, vec b)
    vec smaller(vec a, vec b)
    vec magnitude_up_to(vec v, vec limit)
    vec unless_less(vec a, vec b, vec v)
    vec absolute(vec v)
    ivec shifted_left(ivec bits, int count)
    ivec shifted_right(ivec bits, int count)
    ivec load_shorts(const uint16_t* p)
    void store_shorts(uint16_t* p, ivec bits)
    vec load_halves(const uint16_t* p)
    void store_halves(uint16_t* p, vec v)
    vec picked(vec v, ivec picks)
    ivec truncated(vec v)
    vec vec_sqrt(vec v)
    void prefetch "__builtin_prefetch"(const void* address)

cdef extern from "vector.h" nogil:
    int* replace_pointer "__sync_val_compare_and_swap"(int** place, int* expected, int* replacement)
    void set_flag(bint* flag)

ctypedef Py_ssize_t index

cdef enum:
    BLOCK = 2048  # sums move into a double this often, so that their error does not grow with the row


cdef inline index padded(index count, index multiple) noexcept nogil:
    return (count + multiple - 1) // multiple * multiple


cdef inline index first_vector(index column) noexcept nogil:
    return column & ~<index>(WIDTH - 1)


cdef inline int lanes_in(index left) noexcept nogil:
    return <int>left if left < WIDTH else <int>WIDTH


cdef inline vec load_or(const real* source, index left, vec filler) noexcept nogil:
    return if_less(lane_numbers(), splat(<real>lanes_in(left)), load_first(source, lanes_in(left)), filler)


cdef inline real sum_lanes(vec v) noexcept nogil:
    cdef int level
    for level in range(4):
        if 8 >> level < WIDTH:
            v = v + swap_blocks(v, 8 >> level)
    return lane_of(v, 0)


cdef inline vec largest_lane(vec v) noexcept nogil:
    """In every lane."""
    cdef int level
    for level in range(4):
        if 8 >> level < WIDTH:
            v = larger(v, swap_blocks(v, 8 >> level))
    return v


cdef inline void exchange_blocks(vec* square, int size, int span) noexcept nogil:
    cdef int pair, i
    cdef vec upper, lower
    for pair in range(size // 2 if span < size else 0):
        i = pair + (pair & -span)
        upper, lower = square[i], square[i + span]
        square[i] = even_blocks(upper, lower, span)
        square[i + span] = odd_blocks(upper, lower, span)


cdef inline void transpose_square(vec* square, int size) noexcept nogil:
    """Transposes the first `size` lanes of `size` vectors. That is a power of two, and constant where inlined."""
    exchange_blocks(square, size, 1)
    exchange_blocks(square, size, 2)
    exchange_blocks(square, size, 4)
    exchange_blocks(square, size, 8)


cdef inline void load_transposed(
    vec* square, int size, const real* source, index stride, int rows, int columns
) noexcept nogil:
    """square[j] becomes column j of a block. Rows that are missing repeat the last one."""
    cdef int i
    for i in range(size):
        square[i] = load_first(source, columns)
        source += stride if i + 1 < rows else 0
    transpose_square(square, size)


cdef inline void store_square(real* target, index stride, vec* square, int rows, int columns) noexcept nogil:
    cdef int i
    for i in range(<int>WIDTH):
        if i < rows:
            store_first(target + i * stride, square[i], columns)


cdef inline vec nan_unless_finite(const real* line, index length, vec taint) noexcept nogil:
    """Adds zero for each finite number, and NaN for any other."""
    cdef vec zero = splat(0), second = zero, third = zero, fourth = zero
    cdef index i = 0
    while i + 4 * WIDTH <= length:
        taint += load(line + i) * zero
        second += load(line + i + WIDTH) * zero
        third += load(line + i + 2 * WIDTH) * zero
        fourth += load(line + i + 3 * WIDTH) * zero
        i += 4 * WIDTH
    while i < length:
        second += load_first(line + i, lanes_in(length - i)) * zero
        i += WIDTH
    return taint + (second + (third + fourth))


cdef inline vec power_of_two(vec exponent) noexcept nogil:
    """For whole exponents in the range of normal numbers."""
    return from_bits(shifted_left(bits_of(exponent + splat(ROUNDER + MAX_EXPONENT)), MANTISSA_BITS))


cdef inline vec unit_scale(vec size) noexcept nogil:
    """The power of two that takes a size to [1, 2), or as near to that as a normal number can."""
    size = smaller(larger(size, power_of_two(splat(1 - MAX_EXPONENT))), power_of_two(splat(MAX_EXPONENT - 1)))
    return from_bits(bits_of(power_of_two(splat(MAX_EXPONENT))) - (bits_of(size) & bits_of(splat(<real>INFINITY))))


cdef inline vec exponent_of(vec power) noexcept nogil:
    """Undoes `power_of_two`."""
    cdef ivec biased = shifted_right(bits_of(power), MANTISSA_BITS)
    return from_bits(biased | bits_of(splat(ROUNDER))) - splat(ROUNDER + MAX_EXPONENT)
