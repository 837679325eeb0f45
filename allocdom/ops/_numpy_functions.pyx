"""The ordinary calls of NumPy's commonest functions and methods, made of our own operations.

Each gives NotImplemented for any other call, and NumPy's own function is then called through the gate.
"""

import numpy as np

cimport numpy as cnp

from allocdom._core.array.layout cimport Layout, element_count
from allocdom._core.numpy.results cimport marked_as_scalar
from allocdom._core.ownership.admission cimport acting_for
from allocdom._core.ownership.view cimport View, check_not_freed, is_buffer, layout_of
from allocdom.ops._reductions cimport Reduction

from allocdom.linalg import matmul
from allocdom.ops import _argmax, _joining

cnp.import_array()

cdef str REALS = "?bBhHiIlLqQfd"
cdef Reduction SUM = Reduction("sum", np.add, "lLqQfdFD")
cdef Reduction MAX = Reduction("max", np.maximum, REALS), MIN = Reduction("min", np.minimum, REALS)
cdef Reduction ANY = Reduction("any", np.logical_or, "?"), ALL = Reduction("all", np.logical_and, "?")


cdef inline bint is_plain_call(a, tuple more, dict options) except -1:
    """Whether it has a buffer, and no further argument that makes a difference."""
    if options:
        for name, value in options.items():
            if value is not None or name not in ("dtype", "out"):
                return False
    return is_buffer(a) and not more


cdef inline bint has_reals(a) noexcept:
    return is_buffer(a) and (<View>a).dtype_id in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)


cdef inline Py_ssize_t size_of(View view) noexcept:
    cdef Layout layout = layout_of(view)
    return element_count(&layout)


cdef object reducer(Reduction reduction):
    def reduce(a, axis=None, *more, keepdims=False, **options):
        return reduction.apply(a, axis, keepdims) if is_plain_call(a, more, options) else NotImplemented

    return reduce


cdef object sum_over(View a, axis, bint keepdims, lost):
    """The sum, divided by the number of its terms less `lost`."""
    total = SUM.apply(a, axis, keepdims) if size_of(a) else NotImplemented
    if total is NotImplemented:
        return total
    divisor = size_of(a) // size_of(total) - lost
    if not 0 < divisor <= 1 << 24:  # Larger counts are not exact in float32.
        return NotImplemented
    total /= divisor
    return total


def mean(a, axis=None, *more, keepdims=False, **options):
    return sum_over(a, axis, keepdims, 0) if is_plain_call(a, more, options) and has_reals(a) else NotImplemented


def var(a, axis=None, *more, ddof=0, keepdims=False, **options):
    is_plain = is_plain_call(a, more, options) and has_reals(a) and type(ddof) is int
    centre = sum_over(a, axis, True, 0) if is_plain else NotImplemented
    if centre is NotImplemented:
        return centre
    squares = a - centre
    squares *= squares
    return sum_over(squares, axis, keepdims, ddof)


def std(*args, **kwargs):
    variance = var(*args, **kwargs)
    return variance if variance is NotImplemented else np.sqrt(variance)


def norm(x, ord=None, axis=None, keepdims=False):
    if not has_reals(x) or not (ord is None or type(axis) is int and type(ord) is int and ord == 2):
        return NotImplemented
    if axis is None and not keepdims:
        flat = x if (<View>x).dimensions == 1 else x.ravel("A")
        return np.sqrt(flat @ flat)
    total = SUM.apply(x * x, axis, keepdims) if type(axis) is int else NotImplemented
    return total if total is NotImplemented else np.sqrt(total)


cdef inline bint is_vector_or_matrix(a) except -1:
    if is_buffer(a):
        return cnp.NPY_FLOAT <= (<View>a).dtype_id <= cnp.NPY_CDOUBLE and (<View>a).dimensions in (1, 2)
    return cnp.PyArray_CheckExact(a) and a.dtype.char in "fdFD" and a.ndim in (1, 2)


def dot(a, b=None, out=None):
    if out is not None or not (is_vector_or_matrix(a) and is_vector_or_matrix(b)):
        return NotImplemented
    return marked_as_scalar(matmul(a, b))


def argmax(a, axis=None, out=None, **options):
    return marked_as_scalar(_argmax.argmax(a, axis, **options)) if out is None else NotImplemented


cdef bint are_buffers(arrays) except -1:
    if type(arrays) is not list and type(arrays) is not tuple:
        return False
    for each in arrays:
        if not is_buffer(each):
            return False
    return True


def concatenate(arrays, *args, **kwargs):
    return _joining.concatenate(arrays, *args, **kwargs) if are_buffers(arrays) else NotImplemented


def stack(arrays, axis=0, *more, **options):
    if more or options or type(axis) is not int or not are_buffers(arrays):
        return NotImplemented
    shape = arrays[0].shape
    if not -len(shape) - 1 <= axis <= len(shape) or any([each.shape != shape for each in arrays]):
        return NotImplemented
    index = (slice(None),) * (axis + len(shape) + 1 if axis < 0 else axis) + (None,)
    return _joining.concatenate([each[index] for each in arrays], axis)


cdef object creator(str method):
    def create(a, dtype=None, *more, **options):
        if more or options or not is_buffer(a) or dtype is not None and np.dtype(dtype).kind not in "biufc":
            return NotImplemented
        check_not_freed(<View>a, None)
        domain, kind = <object>acting_for((<View>a).allocation.domain), a.kind
        return getattr(domain, method)(a, dtype, kind="host" if kind == "shared" else kind, device=a.device)

    return create


ROUTINES = {
    "all": reducer(ALL),
    "any": reducer(ANY),
    "argmax": argmax,
    "concatenate": concatenate,
    "dot": dot,
    "matmul": matmul,
    "max": reducer(MAX),
    "mean": mean,
    "min": reducer(MIN),
    "norm": norm,
    "stack": stack,
    "std": std,
    "sum": reducer(SUM),
    "var": var,
}
ROUTINES |= {name: creator(name) for name in ("empty_like", "ones_like", "zeros_like")}
ROUTINES |= {"amax": ROUTINES["max"], "amin": ROUTINES["min"]}
