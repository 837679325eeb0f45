"""A well-conditioned call of every routine in `linalg`, for any dtype, order and batch."""

import numpy as np
import scipy.linalg


class Inputs:
    """Makes operands that are exact in their dtype. Integers are scaled up so that they keep their structure."""

    def __init__(self, dtype, n, batch=()):
        self.dtype, self.n, self.batch = np.dtype(dtype), n, batch
        self.rng = np.random.default_rng(n)

    def _noise(self, *shape):
        values = self.rng.standard_normal((2, *self.batch, *shape)) / np.sqrt(8 * max(*shape, 1))
        return values[0] + 1j * values[1] if self.dtype.kind == "c" else values[0]

    def _cast(self, values):
        if self.dtype.kind == "b":
            return np.abs(values) > 0.99
        if self.dtype.kind in "iu":
            values = np.round(10 * (np.abs(values) if self.dtype.kind == "u" else values))
        return values.astype(self.dtype)

    def _diagonal(self, rows, columns):
        return np.eye(rows, columns) * np.linspace(2, 4, columns)

    def matrix(self, rows=0, columns=0):
        """`rows` and `columns` are added to the order."""
        rows, columns = self.n + rows, self.n + columns
        return self._cast(self._noise(rows, columns) + self._diagonal(rows, columns))

    def positive(self):
        noise = self._noise(self.n, self.n)
        return self._cast((noise + noise.conj().mT) / 2 + self._diagonal(self.n, self.n))

    def columns(self, count=2, rows=0):
        return self._cast(self._noise(self.n + rows, count) + 1)

    def vector(self, more=0):
        return self._cast(self._noise(self.n + more) + (np.arange(self.n + more) == 0) * 4)

    def real_vector(self, more=0):
        return self.vector(more).real.copy()

    def band(self, rows):
        """The second row is the diagonal."""
        values = self._noise(rows, self.n)
        values[..., 1, :] = np.linspace(2, 4, self.n)
        return self._cast(values)

    def made_by(self, routine, *operands, **options):
        """SciPy's results as operands, one matrix at a time."""
        flat = [each.reshape(int(np.prod(self.batch)), *each.shape[len(self.batch) :]) for each in operands]
        if not len(flat[0]):
            one = Inputs(self.dtype, self.n)
            flat = [one.matrix(*(length - self.n for length in each.shape[1:]))[None] for each in flat]
        results = [routine(*each, **options) for each in zip(*flat, strict=True)]
        stacks = [np.stack(each)[: int(np.prod(self.batch))] for each in zip(*results, strict=True)]
        return tuple(each.reshape(self.batch + each.shape[1:]) for each in stacks)


def call(*args, **kwargs):
    return args, kwargs


def _square(x):
    return call(x.matrix())


def _tall(x):
    return call(x.matrix(2))


def _wide(x):
    return call(x.matrix(0, 2))


def _positive(x):
    return call(x.positive())


def _pair(x):
    return call(x.matrix(), x.matrix())


def _vector(x):
    return call(x.vector())


def _with(make, *more, **options):
    return lambda x: call(*make(x)[0], *more, **options)


def _system(x):
    return call(x.matrix(), x.columns())


def _positive_system(x):
    return call(x.positive(), x.columns())


def _riccati(x):
    return call(x.matrix(), x.matrix(), x.positive(), x.positive())


def _band(x):
    return call(x.band(2))


def _tridiagonal(x):
    return call(x.real_vector(), x.real_vector(-1))


def _qr(x):
    return x.made_by(scipy.linalg.qr, x.matrix(2))


_STRUCTURES = ["gen", "diagonal", "upper triangular", "lower triangular", "pos", "sym", "her"]
_SQUARE_ONLY = "coshm cosm expm expm_cond logm signm sinhm sinm sqrtm tanhm tanm det slogdet eigvals bandwidth"

# For each name, the functions that make its calls from an `Inputs`. The first is the plainest.
CALLS = {
    **{name: [_square] for name in _SQUARE_ONLY.split()},
    **{name: [_vector] for name in ("circulant", "companion", "fiedler", "fiedler_companion", "hankel", "toeplitz")},
    **{name: [_tall, _wide] for name in ("null_space", "orth", "svdvals")},
    **{name: [_square, _positive] for name in ("ishermitian", "issymmetric")},
    **{name: [_pair] for name in ("orthogonal_procrustes", "solve_continuous_lyapunov", "solve_lyapunov", "matmul")},
    **{name: [_pair] for name in ("solve_discrete_lyapunov", "khatri_rao", "block_diag", "qz", "ordqz")},
    **{name: [_riccati] for name in ("solve_continuous_are", "solve_discrete_are")},
    **{name: [_positive, _with(_positive, lower=True)] for name in ("cholesky", "cho_factor", "cholesky_ex")},
    "cdf2rdf": [lambda x: call(x.real_vector(), x.matrix().real.copy())],
    "cho_logdet": [lambda x: call((x.matrix(), False))],
    "cho_solve": [lambda x: call((x.matrix(), False), x.columns()), lambda x: call((x.matrix(), True), x.columns(1))],
    "cho_solve_banded": [lambda x: call((x.band(2), False), x.columns())],
    "cholesky_banded": [_band],
    "clarkson_woodruff_transform": [_with(_tall, 2, rng=0)],
    "convolution_matrix": [_with(_vector, 3), _with(_vector, 3, "same"), _with(_vector, 3, mode="valid")],
    "cossin": [lambda x: call(x.made_by(scipy.linalg.qr, x.matrix(2, 2))[0], 1, 1)],
    "diagsvd": [lambda x: call(x.vector(), x.n + 1, x.n)],
    "eig": [_square, _pair, _with(_square, left=True), _with(_square, right=False, homogeneous_eigvals=True)],
    "eig_banded": [_band, _with(_band, eigvals_only=True)],
    "eigh": [
        _positive,
        _with(_square, lower=False),
        _with(_positive, eigvals_only=True),
        lambda x: call(x.positive(), x.positive()),
        lambda x: call(x.positive(), subset_by_index=[0, x.n // 2]),
    ],
    "eigh_tridiagonal": [_tridiagonal, _with(_tridiagonal, True)],
    "eigvals_banded": [_band],
    "eigvalsh": [_positive, _square, lambda x: call(x.positive(), subset_by_index=[0, x.n // 2])],
    "eigvalsh_tridiagonal": [_tridiagonal],
    "expm_frechet": [_pair, _with(_pair, compute_expm=False)],
    "fractional_matrix_power": [_with(_square, 0.5), _with(_square, -2)],
    "funm": [_with(_positive, np.sqrt)],
    "hessenberg": [_square, _with(_square, True)],
    "inv": [_square, _positive, *(_with(_positive, assume_a=each) for each in _STRUCTURES)],
    "inv_ex": [_square],
    "ldl": [_positive],
    "leslie": [lambda x: call(x.vector(), x.vector(-1))],
    "lstsq": [lambda x: call(x.matrix(2), x.columns(rows=2)), lambda x: call(x.matrix(0, 2), x.columns()), _system],
    "lu": [_square, _tall, _with(_wide, True), _with(_tall, p_indices=True)],
    "lu_factor": [_square, _tall, _wide],
    "lu_solve": [
        lambda x: call(x.made_by(scipy.linalg.lu_factor, x.matrix()), x.columns()),
        lambda x: call(x.made_by(scipy.linalg.lu_factor, x.matrix()), x.columns(1), trans=2),
    ],
    "matmul_toeplitz": [lambda x: call((x.vector(), x.vector()), x.columns())],
    "matrix_balance": [_square, _with(_square, separate=True)],
    "norm": [
        _tall,
        _vector,
        _with(_tall, axis=-1),
        _with(_tall, 1, (-2, -1), True),
        _with(_tall, 2, axis=(-2, -1)),
        _with(_tall, 1, (-2, -1)),
        _with(_tall, np.inf, (-2, -1)),
        _with(_tall, np.inf, axis=-2),
        _with(_tall, keepdims=True),
    ],
    "pinv": [_tall, _wide, _with(_square, return_rank=True)],
    "pinvh": [_positive, _with(_positive, return_rank=True), _with(_square, 2.1, lower=False)],
    "polar": [_square, _tall, _with(_wide, "left")],
    "qr": [
        _square,
        _tall,
        _with(_tall, mode="economic"),
        _with(_wide, mode="r"),
        _with(_tall, mode="raw"),
        _with(_wide, pivoting=True),
    ],
    "qr_delete": [lambda x: call(*_qr(x), 0)],
    "qr_insert": [lambda x: call(*_qr(x), x.vector().astype(_qr(x)[0].dtype), 0)],
    "qr_multiply": [lambda x: call(x.matrix(2), x.columns(), "left"), lambda x: call(x.matrix(), x.columns().mT)],
    "qr_update": [lambda x: call(*_qr(x), *(each.astype(_qr(x)[0].dtype) for each in (x.columns(1, 2), x.columns(1))))],
    "rq": [_wide, _with(_wide, mode="economic"), _with(_tall, mode="r")],
    "rsf2csf": [lambda x: call(*x.made_by(scipy.linalg.schur, x.matrix()))],
    "schur": [_square, _with(_square, "complex")],
    "solve": [
        _system,
        _positive_system,
        lambda x: call(x.matrix(), Inputs(x.dtype, x.n).vector()),
        *(_with(_positive_system, assume_a=each) for each in [*_STRUCTURES, "tridiagonal", "banded"]),
    ],
    "solve_banded": [lambda x: call((1, 1), x.band(3), x.columns()), lambda x: call((2, 1), x.band(4), x.columns())],
    "solve_circulant": [lambda x: call(x.vector(), Inputs(x.dtype, x.n).vector())],
    "solve_ex": [_system],
    "solve_sylvester": [lambda x: call(x.matrix(), x.matrix(1, 1), x.matrix(0, 1))],
    "solve_toeplitz": [lambda x: call((x.vector(), x.vector()), x.columns())],
    "solve_triangular": [_system, _with(_system, "C", True), _with(_system, unit_diagonal=True)],
    "solveh_banded": [lambda x: call(x.band(2), x.columns())],
    "subspace_angles": [lambda x: call(x.columns(1, 2), x.columns(2, 2))],
    "svd": [_square, _tall, _with(_wide, False), _with(_tall, compute_uv=False), _with(_tall, lapack_driver="gesvd")],
}
