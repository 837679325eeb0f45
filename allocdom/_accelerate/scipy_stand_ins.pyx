"""Puts our routines in `scipy.linalg`, now or when it is first imported.

A stand-in takes only plain calls on plain arrays. If ours raises, warns or overflows, SciPy's routine gets the call, so
that errors, warnings and NaN stay SciPy's.
"""

import functools
import importlib.util
import pkgutil
import sys

import numpy as np

cimport cython
cimport numpy as cnp

from allocdom._core.dispatch.routine cimport is_lapack_dtype

import allocdom.linalg as linalg
from allocdom._core.base.loading import load
from allocdom.linalg._failures import raises_warnings
from allocdom.linalg._near_singular import any_tiny_pivot

cnp.import_array()

cdef extern from "<fenv.h>" nogil:
    enum: FE_OVERFLOW
    int feclearexcept(int flags)
    int fetestexcept(int flags)

# For each routine: the leading parameters, the keywords besides those, and the largest order at which ours is faster.
# No `overwrite_*` is listed, since SciPy could not start again from an input that we have overwritten.
cdef dict ROUTINES = {
    "cholesky": ("a lower", "check_finite", 512),
    "cho_factor": ("a lower", "check_finite", 512),
    "cho_solve": ("c_and_lower b", "check_finite", 512),
    "solve_triangular": ("a b trans lower unit_diagonal", "check_finite", 512),
    "solve": ("a b lower", "check_finite assume_a transposed", 256),
    "inv": ("a", "check_finite assume_a lower", 256),
    "det": ("a", "check_finite", 256),
    "lu_factor": ("a", "check_finite", 256),
    "lu_solve": ("lu_and_piv b trans", "check_finite", 256),
    "qr": ("a", "check_finite mode", 64),
    "lstsq": ("a b cond", "check_finite", 64),
    "eigh": ("a b", "check_finite lower eigvals_only type subset_by_index", 32),
    "eigvalsh": ("a b", "check_finite lower type subset_by_index", 32),
    "svd": ("a full_matrices compute_uv", "check_finite", 32),
    "svdvals": ("a", "check_finite", 32),
    "pinv": ("a", "check_finite atol rtol return_rank", 32),
    "polar": ("a side", "", 32),
    "expm": ("A", "", 32),
}
# SciPy's `inv` leaves the input in the triangle that other structures do not use.
cdef frozenset STRUCTURES = frozenset([None, "gen", "general", "pos", "sym", "her"])
cdef tuple REFUSALS = (ValueError, TypeError, NotImplementedError, np.linalg.LinAlgError, Warning)

cdef bint active = False
cdef dict stand_ins = {}


cdef inline bint is_pair(object value) except -1:
    return type(value) in (tuple, list) and len(value) == 2


cdef bint is_plain(object value, int dtype_id) except -1:
    """An option, or an array that SciPy would not convert."""
    if value is None or type(value) in (bool, int, float, str):
        return True
    if is_pair(value):  # of indices, or factors with their pivots or flags
        return is_plain(value[0], dtype_id) and (is_plain(value[1], cnp.NPY_INT) or is_plain(value[1], cnp.NPY_BOOL))
    if not cnp.PyArray_CheckExact(value):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>value
    return cnp.PyArray_TYPE(array) == dtype_id and cnp.PyArray_ISNOTSWAPPED(array) and cnp.PyArray_SIZE(array) > 0


def as_listed(first, second):
    if type(second) is bool:  # cho_factor's flag, which SciPy gives as an array with one for each matrix
        second = np.full(first.shape[:first.ndim - 2], second)
    return [first, second] if max(first.ndim, second.ndim) > 2 else (first, second)


def with_array_residues(x, residues, rank, s):
    return x, np.asarray(residues), rank, s


# What gives a tuple of ours the types that SciPy's results have. For a batch, some come in a list.
cdef dict CONVERSIONS = dict.fromkeys(["cho_factor", "eigh", "lu_factor", "polar"], as_listed)
CONVERSIONS["lstsq"] = with_array_residues


cdef bint is_borderline(tuple args, dict kwargs, object result) except -1:
    """Whether SciPy might have found the matrix not to be positive definite."""
    return any_tiny_pivot(args[0] if args else kwargs["a"], result[0] if type(result) is tuple else result)


@cython.final
cdef class StandIn:
    cdef dict __dict__
    cdef object __weakref__
    cdef object ours, conversion
    cdef readonly object original
    cdef str first_parameter
    cdef frozenset keywords
    cdef Py_ssize_t positional, largest_order
    cdef bint takes_factors, is_cholesky
    cdef readonly long long served, passed_on

    def __init__(self, str name, original):
        leading, keywords, self.largest_order = ROUTINES[name]
        self.ours, self.original = getattr(linalg, name), original
        self.positional, self.keywords = len(leading.split()), frozenset(f"{leading} {keywords}".split())
        self.first_parameter = leading.split()[0]
        self.takes_factors, self.conversion = name in ("cho_solve", "lu_solve"), CONVERSIONS.get(name)
        self.is_cholesky = name in ("cholesky", "cho_factor")
        functools.update_wrapper(self, original)

    cdef bint takes(self, tuple args, dict kwargs) except -1:
        first = args[0] if args else kwargs.get(self.first_parameter)
        if self.takes_factors and is_pair(first):
            first = first[0]
        if len(args) > self.positional or not cnp.PyArray_CheckExact(first):
            return False
        cdef cnp.ndarray a = <cnp.ndarray>first
        cdef int dtype_id = cnp.PyArray_TYPE(a), ndim = a.ndim
        if ndim < 2 or not is_lapack_dtype(dtype_id):
            return False
        if not 1 < min(a.shape[ndim - 2], a.shape[ndim - 1]) <= self.largest_order:
            return False
        for value in args:
            if not is_plain(value, dtype_id):
                return False
        for name, value in kwargs.items():
            if not (name in self.keywords or value is False and name.startswith("overwrite_")):
                return False
            if not is_plain(value, dtype_id) or name == "assume_a" and value not in STRUCTURES:
                return False
        return True

    def __call__(self, *args, **kwargs):
        if active and self.takes(args, kwargs):
            token = raises_warnings.set(True)
            if fetestexcept(FE_OVERFLOW):
                feclearexcept(FE_OVERFLOW)
            try:
                result = self.ours(*args, **({**kwargs, "check_finite": True} if "check_finite" in kwargs else kwargs))
                if not (fetestexcept(FE_OVERFLOW) or self.is_cholesky and is_borderline(args, kwargs, result)):
                    self.served += 1
                    return self.conversion(*result) if self.conversion and type(result) is tuple else result
            except REFUSALS:
                pass
            finally:
                raises_warnings.reset(token)
        self.passed_on += active
        return self.original(*args, **kwargs)

    def __reduce__(self):
        return pkgutil.resolve_name, (f"scipy.linalg:{self.__name__}",)

    def __repr__(self):
        return f"<accelerated {self.original!r}>"


cdef int patch(module) except -1:
    for name in ROUTINES.keys() & set(linalg.__all__):
        original = getattr(module, name)
        if not isinstance(original, StandIn):
            if name not in stand_ins or stand_ins[name].original is not original:
                stand_ins[name] = StandIn(name, original)
            setattr(module, name, stand_ins[name])
    return 0


class PatchOnImport:
    """A finder that has `scipy.linalg` loaded as usual, and patches it before the importer sees it."""

    def __init__(self):
        self.searching = False

    def find_spec(self, name, path=None, target=None):
        if name != "scipy.linalg" or self.searching:
            return None
        self.searching = True  # The import lock keeps other threads out.
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None:
            spec.loader.exec_module = functools.partial(self.execute, spec.loader.exec_module)
        return spec

    def execute(self, exec_module, module):
        exec_module(module)
        if active:
            patch(module)


cdef object finder = PatchOnImport()


def install():
    global active
    active = True
    if "scipy.linalg" in sys.modules:
        patch(load("scipy.linalg"))
    else:
        sys.meta_path.insert(0, finder)


def uninstall():
    """Stand-ins that a module has imported by name stay there, and pass every call on."""
    global active
    active = False
    if finder in sys.meta_path:
        sys.meta_path.remove(finder)
    for name, stand_in in stand_ins.items():
        if getattr(sys.modules.get("scipy.linalg"), name, None) is stand_in:
            setattr(sys.modules["scipy.linalg"], name, stand_in.original)


def counts():
    """For each routine: its name, the calls served and the calls passed on."""
    return [(f"scipy.linalg.{name}", each.served, each.passed_on) for name, each in stand_ins.items()]
