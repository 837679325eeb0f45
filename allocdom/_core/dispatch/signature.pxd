cdef enum:
    MAX_OPERANDS = 8  # of a routine, with one more for its `info`
    MAX_LENGTHS = 8

# Lengths are numbered. These two have the same number in every signature.
cdef enum:
    ABSENT_AXIS = 0  # the columns of a vector, or both axes of a number
    SHORTER_SIDE = 1  # of the first input

# What an operand's elements are, given the dtype that the routine computes in.
cdef enum ElementType:
    COMPUTED, REAL, DOUBLE, INT32, INT64

# An operand's last axes. Those before them are the batch.
cdef struct Core:
    int ndim
    int rows, columns  # the numbers of their lengths
    int optional       # the number of the length that a one-dimensional operand lacks, or ABSENT_AXIS
    ElementType element

cdef struct Signature:
    int inputs, count  # `count` takes in the outputs, but not `info`
    bint returns_info
    int twin  # the last input with the same core as the first output, or -1
    Core cores[MAX_OPERANDS]

# Every routine's options begin with these.
cdef struct CommonOptions:
    bint check_finite
    bint overwrite_first, overwrite_last  # of the inputs


cdef tuple parse_signature(str text, Signature* signature)


cdef inline int reals_in(Core* core, int reals_per_element) noexcept nogil:
    return reals_per_element if core.element == COMPUTED or core.element == DOUBLE else 1
