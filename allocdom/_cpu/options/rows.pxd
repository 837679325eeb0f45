# The functions of rows. Activations come first.
cdef enum:
    RELU, SILU, GELU, GELU_TANH, SOFTMAX, LAYER_NORM, RMS_NORM

cdef enum:
    AS_COMPUTED, FLOAT16, BFLOAT16

cdef enum:
    STRIP = 64

# Rows of `length` elements, `total` in all, so that the last may be short. Strides are in bytes.
cdef struct Rows:
    int function, storage
    char* source
    char* target
    char* weight
    char* bias
    Py_ssize_t source_stride, target_stride
    Py_ssize_t length, total
    Py_ssize_t columns  # above 1, a row's elements are this far apart, and each item is a STRIP of rows
    double epsilon

ctypedef void (*RowKernel)(void* rows, Py_ssize_t start, Py_ssize_t stop, void* workspace) noexcept nogil
