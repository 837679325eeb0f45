from allocdom._core.dispatch.signature cimport CommonOptions


# The outputs of each mode. The one that may take the input's place comes first.
cdef enum QrMode:
    ONLY_R    # r
    FULL      # r, q
    ECONOMIC  # q, r
    RAW       # the transpose of LAPACK's packed reflections, r, tau
    # NumPy's two steps, which only the lanes take:
    PACKED    # the packed reflections, tau
    UNPACKED  # q, from those two as inputs

cdef struct QrOptions:
    CommonOptions common
    QrMode mode
    bint pivoting  # adds a last output, the order of the columns


cdef inline int r_slot(QrOptions* options) noexcept nogil:
    return 1 if options.mode <= FULL else 2


cdef inline int q_slot(QrOptions* options) noexcept nogil:
    return 3 - r_slot(options)
