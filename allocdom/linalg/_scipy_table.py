"""What we know of each routine in `scipy.linalg`: its operands, its results, and the faults that it must be spared.

Any routine here is trusted to write to no input unless it is told to overwrite, and to keep no array once it returns.
"""

import dataclasses
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from allocdom._core.base.typing import Array
from allocdom._core.numpy.result_shapes import Planned, UnknownShape, reduced


def lapack_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which SciPy hands such an array to LAPACK."""
    return np.dtype("F" if dtype.char == "F" else "D" if dtype.kind == "c" else "f" if dtype.char in "?bBhHef" else "d")


@dataclasses.dataclass
class Problem:
    """One call, as a rule for its results sees it. Axes are letters, and k is the lesser of m and n."""

    options: SimpleNamespace  # all the arguments, by name
    batch: tuple[int, ...]
    lengths: dict[str, int]
    dtype: np.dtype[Any]  # to compute in

    def of(self, dtype: Any, axes: str = "", *more: int) -> Planned:
        lengths = {"k": min(self.lengths.get("m", 0), self.lengths.get("n", 0)), **self.lengths}
        shape = [lengths[axis] for axis in axes if axis != "r"] + [*more]
        columns = [lengths["r?"]] if "r" in axes and "r?" in lengths else []
        return Planned((*self.batch, *shape, *columns), dtype)

    def same(self, axes: str = "", *more: int) -> Planned:
        return self.of(self.dtype, axes, *more)

    def real(self, axes: str = "", *more: int) -> Planned:
        return self.of(np.finfo(self.dtype).dtype, axes, *more)

    def complex(self, axes: str = "", *more: int) -> Planned:
        return self.of(np.result_type(self.dtype, np.complex64), axes, *more)

    def double(self, axes: str = "") -> Planned:
        return self.of(np.result_type(self.dtype, np.float64), axes)


type Rule = Callable[[Problem], Any]


@dataclasses.dataclass(frozen=True)
class Routine:
    # For each array parameter, its last axes. The axes before them are a batch. "r" is absent from a vector, and a
    # comma separates the arrays of a pair.
    operands: Mapping[str, str] = dataclasses.field(default_factory=dict)
    results: Rule | None = None
    # Whether the results' shapes and dtypes hold for all values, so that a stream can rely on them.
    predictable: bool = True
    # Applied to each operand of a call that has anything but plain floats, or that is told to overwrite.
    repair: Callable[[Array], Array] | None = None
    repairs_all: bool = True  # or only the square matrices


def _as_floats(array: Array) -> Array:
    """For routines that multiply or negate before they convert, so that integers wrap around."""
    return array.astype(lapack_dtype(array.dtype)) if array.dtype.kind in "iu" else array


def _as_doubles(array: Array) -> Array:
    return array.astype(float) if array.dtype.kind in "iu" else array


def _by_rows(array: Array) -> Array:
    """For routines that give wrong results, or crash, when they work in place on a matrix in Fortran order."""
    return np.asanyarray(array, order="C")


def _as_matrix(array: Array) -> Array:
    """`sqrtm` gives the exponential of a bare number."""
    return array.reshape(1, 1) if array.size == 1 and array.ndim < 2 else array


def _own_pivots(array: Array) -> Array:
    """`lu_solve` renumbers the pivots in place for a while."""
    return array.copy() if array.dtype.kind in "iu" else array


def _one_or_all(*results: Any) -> Any:
    present = tuple(result for result in results if result)
    return present[0] if len(present) == 1 else present


def _eig(x: Problem) -> Any:
    values = x.complex("", 2, x.lengths["n"]) if x.options.homogeneous_eigvals else x.complex("n")
    return _one_or_all(values, *(x.same("nn") for side in ("left", "right") if getattr(x.options, side, False)))


def _eigh(x: Problem) -> Any:
    """Also for its relatives, whose options are a subset of its own or go by other names."""
    options, n = vars(x.options), x.lengths["n"]
    if options.get("subset_by_value") is not None or options.get("select", "a") != "a":
        raise UnknownShape
    first, last = (0, n - 1) if options.get("subset_by_index") is None else map(int, options["subset_by_index"])
    if options.get("subset_by_index") is not None and not 0 <= first <= last < n:
        raise ValueError(
            f"Requested eigenvalue indices are not valid. Valid range is [0, {n - 1}], but got {first, last}"
        )
    count = last - first + 1
    return _one_or_all(x.real("", count), not options.get("eigvals_only", True) and x.same("n", count))


def _lstsq(x: Problem) -> Any:
    is_gelsy = x.options.lapack_driver == "gelsy"
    residues = x.same("r") if x.lengths["m"] > x.lengths["n"] and not is_gelsy else x.same("", 0)
    return x.same("nr"), residues, x.of(np.int64), None if is_gelsy else x.real("k")


def _lu(x: Problem) -> Any:
    if x.options.permute_l:
        return x.same("mk"), x.same("kn")
    is_empty = 0 in (*x.batch, *x.lengths.values())  # SciPy has other dtypes and shapes for these two cases.
    is_number = not is_empty and set(x.lengths.values()) == {1}
    rows = 0 if 0 in x.lengths.values() else x.lengths["m"]
    if x.options.p_indices:
        return x.of(int if is_number else np.int32, "", rows), x.same("mk"), x.same("kn")
    return x.same("mm") if is_number else x.real("", rows, rows), x.same("mk"), x.same("kn")


def _norm(x: Problem) -> Any:
    options = x.options
    a, is_whole = options.a, options.axis is None and not options.keepdims
    # BLAS and LAPACK give a Python float.
    by_blas = options.ord in (None, 2) and a.ndim == 1
    by_lapack = options.ord in (1, np.inf) and a.ndim == 2
    if is_whole and by_lapack and a.dtype.char in "fF":
        raise UnknownShape  # Whether LAPACK is used depends on the strides.
    is_double = a.dtype.kind not in "fc" or (is_whole and by_blas and a.size and a.dtype.char in "fF")
    return Planned(reduced(a.shape, options.axis, options.keepdims), float if is_double else np.finfo(a.dtype).dtype)


def _qr(x: Problem) -> Any:
    pivots = [x.of(np.int32, "n")] if x.options.pivoting else []
    factors: dict[str, list[Any]] = {
        "r": [x.same("mn")],
        "raw": [(x.same("mn"), x.same("k")), x.same("kn")],
        "economic": [x.same("mk"), x.same("kn")],
    }
    return *factors.get(x.options.mode, [x.same("mm"), x.same("mn")]), *pivots


def _qr_multiply(x: Problem) -> Any:
    c = x.options.c.shape[-2:]
    rows, k = x.lengths["m"], min(x.lengths["m"], x.lengths["n"])
    product = x.same("", rows, *c[1:]) if x.options.mode == "left" else x.same("", *c[:-1], k)
    return product, x.same("kn"), *([x.of(np.int32, "n")] if x.options.pivoting else [])


def _rq(x: Problem) -> Any:
    return {"r": x.same("mn"), "economic": (x.same("mk"), x.same("kn"))}.get(
        x.options.mode, (x.same("mn"), x.same("nn"))
    )


def _schur(count: int) -> Rule:
    def rule(x: Problem) -> Any:
        factor = x.complex("nn") if x.options.output in ("complex", "c") else x.same("nn")
        return (factor,) * count + ((x.of(int),) if x.options.sort is not None and count == 2 else ())

    return rule


def _ordqz(x: Problem) -> Any:
    factor, *_ = _schur(4)(x)
    return factor, factor, x.complex("n"), x.of(factor.dtype, "n"), factor, factor


def _svd(x: Problem) -> Any:
    if not x.options.compute_uv:
        return x.real("k")
    u, vh = ("mm", "nn") if x.options.full_matrices else ("mk", "kn")
    return x.same(u), x.real("k"), x.same(vh)


def _cossin(x: Problem) -> Any:
    if x.options.separate or not (x.options.compute_u and x.options.compute_vh):
        raise UnknownShape
    return x.same("nn"), x.real("nn"), x.same("nn")


def _toeplitz(x: Problem) -> Any:
    c, r = x.options.c, x.options.c if x.options.r is None else x.options.r
    return x.of(np.result_type(c.dtype, r.dtype), "m", r.shape[-1])


def _matrix_balance(x: Problem) -> Any:
    # In a batch, SciPy stacks each matrix's scales and permutation.
    separate = x.of(float, "", 2, x.lengths["n"]) if x.batch else (x.of(float, "n"), x.of(int, "n"))
    return x.same("nn"), separate if x.options.separate else x.of(float, "nn")


def _pseudoinverse(axes: str) -> Rule:
    return lambda x: _one_or_all(x.same(axes), x.options.return_rank and x.of(int))


def _square(x: Problem) -> Any:
    return x.same("nn")


def _solution(x: Problem) -> Any:
    return x.same("nr")


def _is_true(x: Problem) -> Any:
    return x.of(bool)


_FUNCTION = Routine({"A": "nn"}, _square)
# The result of real input may be complex.
_ROOT = Routine({"A": "nn"}, _square, predictable=False)
_LYAPUNOV = Routine({"a": "nn", "q": "nn"}, _square)
_RICCATI = Routine(
    {"a": "nn", "b": "nm", "q": "nn", "r": "mm", "e": "nn", "s": "nm"}, lambda x: x.double("nn"), repair=_as_doubles
)

ROUTINES: dict[str, Routine] = {
    "bandwidth": Routine({"a": "mn"}, lambda x: (x.of(np.int64), x.of(np.int64))),
    "cdf2rdf": Routine({"w": "n", "v": "nn"}),
    "cho_factor": Routine({"a": "nn"}),
    "cho_solve": Routine({"c_and_lower": "nn,", "b": "nr"}, _solution),
    "cho_solve_banded": Routine({"cb_and_lower": "bn,", "b": "nr"}, _solution),
    "cholesky": Routine({"a": "nn"}, _square),
    "cholesky_banded": Routine({"ab": "bn"}, lambda x: x.same("bn")),
    "companion": Routine({"a": "n"}, repair=_as_doubles),
    "coshm": dataclasses.replace(_FUNCTION, repair=_as_doubles),
    "cosm": _FUNCTION,
    "cossin": Routine({"X": "nn"}, _cossin, predictable=False),
    "det": Routine({"a": "nn"}, lambda x: x.double()),
    "diagsvd": Routine({"s": "n"}, lambda x: x.of(x.options.s.dtype, "", x.options.M, x.options.N)),
    "eig": Routine({"a": "nn", "b": "nn"}, _eig, predictable=False),
    "eig_banded": Routine({"a_band": "bn"}, _eigh),
    "eigh": Routine({"a": "nn", "b": "nn"}, _eigh),
    "eigh_tridiagonal": Routine({"d": "n", "e": "e"}, _eigh),
    "eigvals": Routine({"a": "nn", "b": "nn"}, _eig),
    "eigvals_banded": Routine({"a_band": "bn"}, _eigh),
    "eigvalsh": Routine({"a": "nn", "b": "nn"}, _eigh),
    "eigvalsh_tridiagonal": Routine({"d": "n", "e": "e"}, _eigh),
    "expm": dataclasses.replace(_FUNCTION, repair=_as_doubles),
    "expm_cond": Routine({"A": "nn"}, lambda x: x.of(float)),
    "expm_frechet": Routine(
        {"A": "nn", "E": "nn"}, lambda x: (x.double("nn"),) * 2 if x.options.compute_expm else x.double("nn")
    ),
    "fractional_matrix_power": dataclasses.replace(
        _ROOT, results=lambda x: x.double("nn") if x.options.t % 1 else x.same("nn")
    ),
    "funm": _ROOT,
    "hessenberg": Routine({"a": "nn"}, lambda x: (x.same("nn"),) * 2 if x.options.calc_q else x.same("nn")),
    "inv": Routine({"a": "nn"}, _square, repair=_by_rows),
    "ishermitian": Routine({"a": "nn"}, _is_true),
    "issymmetric": Routine({"a": "nn"}, _is_true),
    "khatri_rao": Routine(
        {"a": "mn", "b": "pn"},
        lambda x: x.of(
            np.result_type(x.options.a.dtype, x.options.b.dtype), "", x.lengths["m"] * x.lengths["p"], x.lengths["n"]
        ),
    ),
    "ldl": Routine({"A": "nn"}, lambda x: (x.same("nn"), x.same("nn"), x.of(int, "n")), predictable=False),
    "leslie": Routine({"f": "n", "s": "e"}, lambda x: x.of(np.result_type(x.options.f.dtype, x.options.s.dtype), "nn")),
    "logm": Routine({"A": "nn"}, lambda x: x.double("nn"), predictable=False),
    "lstsq": Routine({"a": "mn", "b": "mr"}, _lstsq),
    "lu": Routine({"a": "mn"}, _lu, repair=_by_rows),
    "lu_factor": Routine({"a": "mn"}, lambda x: (x.same("mn"), x.of(np.int32, "k"))),
    "lu_solve": Routine({"lu_and_piv": "nn,n", "b": "nr"}, _solution, repair=_own_pivots),
    "matmul_toeplitz": Routine({"c_or_cr": "m,n", "x": "nr"}, lambda x: x.double("mr"), predictable=False),
    "matrix_balance": Routine({"A": "nn"}, _matrix_balance),
    "norm": Routine({"a": ""}, _norm),
    "null_space": Routine({"A": "mn"}, lambda x: x.same("n", max(x.lengths["n"] - x.lengths["m"], 0)), False),
    "ordqz": Routine({"A": "nn", "B": "nn"}, _ordqz, predictable=False),
    "orth": Routine({"A": "mn"}, lambda x: x.same("mk"), predictable=False),
    "orthogonal_procrustes": Routine({"A": "mn", "B": "mn"}, lambda x: (x.same("nn"), x.real()), repair=_as_floats),
    "pinv": Routine({"a": "mn"}, _pseudoinverse("nm")),
    "pinvh": Routine({"a": "nn"}, _pseudoinverse("nn")),
    "polar": Routine({"a": "mn"}, lambda x: (x.same("mn"), x.same("nn" if x.options.side == "right" else "mm"))),
    "qr": Routine({"a": "mn"}, _qr),
    "qr_delete": Routine({"Q": "mp", "R": "pn"}),
    "qr_insert": Routine({"Q": "mp", "R": "pn"}),
    "qr_multiply": Routine({"a": "mn", "c": "pr"}, _qr_multiply, predictable=False),
    "qr_update": Routine({"Q": "mp", "R": "pn", "u": "mr", "v": "nr"}, lambda x: (x.same("mp"), x.same("pn"))),
    "qz": Routine({"A": "nn", "B": "nn"}, _schur(4)),
    "rq": Routine({"a": "mn"}, _rq),
    "rsf2csf": Routine({"T": "nn", "Z": "nn"}, lambda x: (x.complex("nn"),) * 2),
    "schur": Routine({"a": "nn"}, _schur(2)),
    "signm": _ROOT,
    "sinhm": dataclasses.replace(_FUNCTION, repair=_as_doubles),
    "sinm": _FUNCTION,
    "slogdet": Routine({"a": "nn"}, lambda x: np.linalg._linalg.SlogdetResult(x.same(), x.real())),
    "solve": Routine({"a": "nn", "b": "nr"}, _solution, repair=_by_rows, repairs_all=False),
    "solve_banded": Routine({"ab": "bn", "b": "nr"}, _solution),
    "solve_continuous_are": _RICCATI,
    "solve_continuous_lyapunov": _LYAPUNOV,
    "solve_discrete_are": _RICCATI,
    "solve_discrete_lyapunov": dataclasses.replace(_LYAPUNOV, results=lambda x: x.double("nn"), repair=_as_doubles),
    "solve_lyapunov": _LYAPUNOV,
    "solve_sylvester": Routine({"a": "mm", "b": "nn", "q": "mn"}, lambda x: x.same("mn")),
    "solve_toeplitz": Routine({"c_or_cr": "n,n", "b": "nr"}, lambda x: x.double("nr")),
    "solve_triangular": Routine({"a": "nn", "b": "nr"}, _solution),
    "solveh_banded": Routine({"ab": "bn", "b": "nr"}, _solution),
    "sqrtm": dataclasses.replace(_ROOT, repair=_as_matrix),
    "subspace_angles": Routine({"A": "pm", "B": "pn"}, lambda x: x.real("k"), predictable=False),
    "svd": Routine({"a": "mn"}, _svd),
    "svdvals": Routine({"a": "mn"}, lambda x: x.real("k")),
    "tanhm": dataclasses.replace(_FUNCTION, repair=_as_doubles),
    "tanm": _FUNCTION,
    "toeplitz": Routine({"c": "m", "r": "n"}, _toeplitz),
}
# These only need their arrays in native byte order.
ROUTINES |= dict.fromkeys(
    [
        "block_diag",
        "circulant",
        "clarkson_woodruff_transform",
        "convolution_matrix",
        "dft",
        "fiedler",
        "fiedler_companion",
        "find_best_blas_type",
        "get_blas_funcs",
        "get_lapack_funcs",
        "hadamard",
        "hankel",
        "helmert",
        "hilbert",
        "invhilbert",
        "invpascal",
        "pascal",
        "solve_circulant",
    ],
    Routine(),
)
