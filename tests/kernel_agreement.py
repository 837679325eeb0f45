"""Our GPU kernels give what the host gives. A back end subclasses these, with the fixtures `dom` and `stream`.

Each order, dtype and layout is a kernel to compile, so only the long tests take them all.
"""

import ctypes
import itertools
import warnings

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from support import LAYOUTS, LONG, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg, ops

DTYPES = ["f4", "f8", "c8", "c16"]
COUNT = 131  # more than a group holds, and no multiple of it


def sizes(*chosen, up_to=32):
    orders = [n for n in (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 80) if n <= up_to]
    return pytest.mark.parametrize(("n", "dtype"), list(itertools.product(orders, DTYPES)) if LONG else chosen)


def uploaded(dom, value):
    """With the same strides."""
    if isinstance(value, tuple):
        return tuple(uploaded(dom, item) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if value.size == 0:
        return dom.empty(value.shape, value.dtype)
    low, high = byte_bounds(value)
    elements = dom.array(np.frombuffer(ctypes.string_at(low, high - low), value.dtype))
    return elements.as_strided(value.shape, value.strides, value.ctypes.data - low)


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def pivoted(n, dtype, batch=(COUNT,)):
    """Well conditioned, but in need of row swaps."""
    a = positive_definite(batch, n, dtype) + random_array((*batch, n, n), dtype, 1) / (4 * n)
    return np.ascontiguousarray(np.random.default_rng(n).permutation(a, axis=-2))


def awkward(rows, columns, dtype):
    """Zero, repeated values, rank one, graded columns, and both ends of the range."""
    a, limits = random_array((COUNT, rows, columns), dtype), np.finfo(dtype)
    a[0], a[1], a[2] = 0, np.eye(rows, columns), 1
    a[3] *= np.logspace(0, -12, columns)
    a[4] *= limits.max / (16 * rows * columns)
    a[5] *= limits.tiny / limits.eps
    a[6] = np.eye(rows, columns)[::-1]
    return a


def assert_rebuilds(a, left, values, right):
    scale = np.abs(a).max((-2, -1), keepdims=True).astype(float) + np.finfo(float).tiny
    tolerance, count = 10 * np.finfo(a.dtype).eps * max(a.shape[-2:]), values.shape[-1]
    rebuilt = left[..., :count] * (values[..., None, :] / scale) @ right[..., :count, :]
    np.testing.assert_allclose(rebuilt, a / scale, rtol=0, atol=tolerance)
    for gram in (left.conj().mT @ left, right @ right.conj().mT):
        np.testing.assert_allclose(gram - np.eye(gram.shape[-1]), 0, atol=tolerance)


class OnDevice:
    @pytest.fixture
    def run(self, dom, stream):
        def run(function, *args, **options):
            results = as_tuple(function(*uploaded(dom, args), **options, stream=stream))
            stream.synchronize()
            assert all(each.kind == "device" for each in results)
            return tuple(each.numpy() for each in results)

        return run

    @pytest.fixture
    def agree(self, run):
        def agree(function, *args, slack=100, **options):
            with warnings.catch_warnings(action="ignore"):
                expected = as_tuple(function(*args, **options))
            for found, right in zip(run(function, *args, **options), map(np.asarray, expected), strict=True):
                if right.dtype.kind in "biu":
                    np.testing.assert_array_equal(found, right, strict=True)
                    continue
                finite = np.isfinite(right)
                np.testing.assert_array_equal(found[~finite].real, right[~finite].real)
                assert_close(np.where(finite, found, 0), np.where(finite, right, 0), slack)

        return agree


class LinearAlgebra(OnDevice):
    @sizes((3, "f4"), (9, "c16"), (80, "f8"), up_to=80)
    def test_cholesky(self, agree, n, dtype):
        a = positive_definite([COUNT if n <= 32 else 2], n, dtype)
        agree(linalg.cholesky, np.tril(a) if n % 2 == 0 else np.triu(a), lower=n % 2 == 0)

    @sizes((4, "f8"), (11, "c8"), (80, "f4"), up_to=80)
    def test_solve(self, agree, n, dtype):
        batch = (COUNT if n <= 32 else 2,)
        agree(linalg.solve, pivoted(n, dtype, batch), random_array((*batch, n, 2), dtype))

    @pytest.mark.parametrize("size", [2e38, 1e-39])
    def test_complex_pivots_at_the_ends_of_the_range(self, run, size):
        a = np.diag(np.full(2, size * (1 + 1j), "c8"))
        assert_close(run(linalg.solve, a, a.real[0] + a.real[1])[0], np.full(2, 0.5 - 0.5j, "c8"))

    @sizes((3, "c16"), (12, "f4"))
    def test_inv(self, agree, n, dtype):
        agree(linalg.inv, pivoted(n, dtype))

    @sizes((4, "f4"), (10, "c16"))
    def test_determinants(self, agree, n, dtype):
        a = pivoted(n, dtype)
        a[1, 0] = 0
        agree(linalg.det, a, slack=100 * np.finfo(dtype).eps / np.finfo(float).eps)  # Its result is double.
        agree(linalg.slogdet, a)

    @sizes((6, "f8"), (13, "c8"), (80, "f4"), up_to=80)
    def test_matmul(self, agree, n, dtype):
        count = COUNT if n <= 32 else 2
        agree(linalg.matmul, random_array((count, n, n + 1), dtype), random_array((count, n + 1, n), dtype, 1))

    @pytest.mark.parametrize("lower", [False, True])
    def test_solving_with_a_factor(self, agree, lower):
        n = 7 if lower else 3
        a, b = positive_definite([5], n, "c16"), random_array((n, 40 if lower else 1), "c16")
        agree(linalg.cho_solve, (linalg.cholesky(a, lower), lower), b)
        agree(linalg.solve, np.tril(a) if lower else np.triu(a), b, assume_a="pos", lower=lower)

    @pytest.mark.parametrize("assume_a", ["tridiagonal", "her", *["diagonal", "sym", "upper triangular"] * LONG])
    def test_structures(self, agree, assume_a):
        agree(linalg.inv, random_array((5, 3, 3), "c16") + 5 * np.eye(3), assume_a=assume_a)

    def test_cho_logdet(self, agree):
        agree(linalg.cho_logdet, (linalg.cholesky(1e30 * positive_definite([COUNT], 20, "f4")), False))

    @pytest.mark.parametrize(("trans", "lower", "unit"), [("N", False, False), ("T", True, True), ("C", False, False)])
    def test_solve_triangular(self, agree, trans, lower, unit):
        a, b = positive_definite([5], 4, "c8"), random_array(4, "c8")
        agree(linalg.solve_triangular, a, b, trans=trans, lower=lower, unit_diagonal=unit)

    @pytest.mark.parametrize("layout", LAYOUTS if LONG else ["F", "rows reversed"])
    def test_any_strides(self, agree, layout):
        a, b = pivoted(3, "f8", (5, 7)), random_array((7, 3, 2), "f4")
        agree(linalg.solve, LAYOUTS[layout](a), LAYOUTS[layout](b))

    def test_products_with_vectors_integers_and_factors(self, dom, stream, agree):
        a = random_array((5, 3, 4))
        agree(linalg.matmul, a, random_array(4))
        agree(linalg.matmul, np.arange(3), np.arange(24).reshape(2, 3, 4))
        agree(linalg.matmul, np.ones((1, 256), bool), np.ones((256, 1), bool))
        total = dom.ones((5, 3, 3))
        linalg.matmul(dom.array(a), dom.array(a).mT, total, alpha=-2, beta=3, stream=stream)
        assert_close(total, 3 - 2 * a @ a.mT)

    def test_out_may_overlap_an_input(self, dom, stream):
        a = positive_definite([COUNT + 1], 3, "f4")
        both = dom.array(a)
        linalg.cholesky(both[:-1], out=both[1:], stream=stream)
        assert_close(both[1:], linalg.cholesky(a[:-1]))

    def test_empty_batches_and_matrices(self, agree):
        agree(linalg.inv, np.ones((0, 3, 3)))
        agree(linalg.det, np.ones((2, 0, 0)))
        agree(linalg.svd, np.ones((2, 3, 0)))
        agree(linalg.qr, np.ones((2, 3, 0)))
        agree(linalg.cholesky_ex, np.ones((2, 0, 0)))
        agree(linalg.matmul, np.ones((2, 0)), np.ones((0, 3)))

    @pytest.mark.parametrize(("name", "n", "dtype"), [("cholesky", 3, "f4"), ("inv", 12, "f4")])
    def test_failures_are_the_hosts(self, run, agree, name, n, dtype):
        function, a = getattr(linalg, name), positive_definite([COUNT], n, dtype)
        a[[2, COUNT - 1], 1], a[[2, COUNT - 1], :, 1] = 0, 0
        with pytest.raises(np.linalg.LinAlgError) as expected:
            function(a)
        with pytest.raises(expected.type) as found:
            run(function, a)
        assert (str(found.value), found.value.info.tolist()) == (str(expected.value), expected.value.info.tolist())
        agree(getattr(linalg, f"{name}_ex"), a)
        a[5, -1, 0] = np.inf
        with pytest.raises(ValueError, match="infs or NaNs"):
            run(function, a)

    @pytest.mark.parametrize("name", ["eigh", "svd"])
    def test_an_unchecked_nan_does_not_converge(self, run, name):
        a = positive_definite([COUNT], 3, "f4" if name == "eigh" else "f8")
        a[2, 1, 0] = np.nan
        with pytest.raises(np.linalg.LinAlgError, match="did not converge: matrix 2 of"):
            run(getattr(linalg, name), a, check_finite=False)

    def test_a_result_does_not_depend_on_its_neighbours(self, run):
        a = awkward(3, 3, "f8")
        for whole, shifted in zip(run(linalg.svd, a), run(linalg.svd, a[2:]), strict=True):
            np.testing.assert_array_equal(whole[2:], shifted)

    @sizes((3, "f4"), (8, "c16"), up_to=17)
    def test_eigh(self, run, agree, n, dtype):
        a = awkward(n, n, dtype)
        a = a + a.conj().mT
        values, vectors = run(linalg.eigh, np.tril(a))
        assert_rebuilds(a, vectors, values, vectors.conj().mT)
        assert (np.diff(values) >= 0).all()
        agree(linalg.eigh, np.tril(a[10:14]), slack=3000)  # The signs are the host's too.

    @sizes((3, "f8"), (6, "c8"), up_to=17)
    @pytest.mark.parametrize(("more_rows", "more_columns"), [(0, 0), (2, 0), (0, 3)] if LONG else [(0, 0)])
    def test_svd(self, run, agree, n, dtype, more_rows, more_columns):
        a = awkward(n + more_rows, n + more_columns, dtype)
        u, values, vh = run(linalg.svd, a)
        assert_rebuilds(a, u, values, vh)
        assert (np.diff(values) <= 0).all()
        agree(linalg.svd, a[10:14], full_matrices=more_rows == more_columns, slack=3000)

    def test_svd_of_oblong_matrices(self, run, agree):
        tall = awkward(5, 2, "f4")
        assert_rebuilds(tall, *run(linalg.svd, tall))
        agree(linalg.svd, random_array((4, 3, 5), "c16"), full_matrices=False, slack=1000)

    @sizes((3, "f4"), (9, "c16"), up_to=17)
    def test_qr(self, run, agree, n, dtype):
        a = awkward(n + 2, n, dtype)
        q, r = run(linalg.qr, a)
        scale = np.abs(a).max((-2, -1), keepdims=True).astype(float) + np.finfo(float).tiny
        assert_close((q @ (r / scale)).astype(dtype), (a / scale).astype(dtype))
        assert_close(q @ q.conj().mT, np.broadcast_to(np.eye(n + 2, dtype=dtype), q.shape))
        agree(linalg.qr, a[10:14])  # The signs are the host's too.

    def test_the_other_modes_of_qr(self, dom, stream, agree):
        a = random_array((5, 3, 6), "c8")
        agree(linalg.qr, a.mT, mode="economic")
        agree(linalg.qr, a, mode="r")
        (found, expected) = (linalg.qr(dom.array(a), mode="raw", stream=stream), linalg.qr(a, mode="raw"))
        for ours, right in zip((*found[0], found[1]), (*expected[0], expected[1]), strict=True):
            assert_close(ours.numpy(), right)

    def test_values_alone(self, agree):
        agree(linalg.svdvals, random_array((5, 4, 6), "f4"))
        agree(linalg.eigvalsh, random_array((5, 5, 5)), lower=False)


class Operations(OnDevice):
    SPECIAL = np.array([0, -0.0, 1, -1, 1e-30, -30, 100, -100, 1e30, -1e30, np.inf, -np.inf, np.nan], "f4")

    def test_arithmetic_broadcasts_and_promotes(self, agree):
        a, b = random_array((33, 1, 5), "f4"), random_array((7, 1), "c16")
        agree(ops.add, a, b)
        agree(ops.subtract, 2.5, a[::-2])
        agree(ops.multiply, np.arange(100, dtype="i1"), np.int8(7))
        agree(ops.divide, np.arange(5), np.arange(5)[:, None])
        agree(ops.divide, b * 1e200, np.append(b[2:] * 1e200, [0, np.inf]))
        agree(ops.relu, np.arange(-3, 3))

    def test_out_may_overlap_and_have_another_dtype(self, dom, stream):
        x, half = dom.array(np.arange(5000.0)), dom.empty(3, "f2")
        ops.add(x[:-1], x[1:], x[1:], stream=stream)
        np.testing.assert_array_equal(x.numpy()[1:], 2 * np.arange(4999.0) + 1)
        near_ties = np.array([1 + 2**-11 + 2**-40, -1 - 3 * 2**-11 + 2**-40, 1e300])
        ops.multiply(dom.array(near_ties), 1, half, stream=stream)
        assert half.numpy().tolist() == [1 + 2**-10, -1 - 2**-10, np.inf]

    @pytest.mark.parametrize("name", ["relu", "silu", "gelu", "gelu tanh"])
    def test_activations(self, run, name):
        function, *form = getattr(ops, name.split()[0]), *name.split()[1:]
        x = np.concatenate([self.SPECIAL, 3 * random_array(2000, "f4")])
        np.testing.assert_allclose(run(function, x, *form)[0], function(x, *form), 2e-5, 1e-12, strict=True)

    @pytest.mark.parametrize("name", ["float16", "bfloat16"])
    def test_half_precision_is_storage(self, run, name):
        dtype = np.float16 if name == "float16" else pytest.importorskip("ml_dtypes").bfloat16
        x = random_array((9, 50)).astype(dtype)
        np.testing.assert_array_equal(run(ops.multiply, x, x[0])[0], x * x[0], strict=True)
        (found,) = run(ops.softmax, x)
        assert found.dtype == dtype
        np.testing.assert_allclose(found.astype("f4"), ops.softmax(x.astype("f4")), 2**-8, 2**-24)

    @pytest.mark.parametrize(("shape", "axis"), [((COUNT, 37), -1), ((2, 10_000), 1), ((5, 4100), 0)])
    def test_softmax(self, agree, shape, axis):
        x = 10 * random_array(shape, "f4")
        x[0, 0], x[1] = -np.inf, -np.inf
        agree(ops.softmax, x, axis)

    def test_norms(self, run, agree):
        x, weight = random_array((7, 3, 50), "f4"), random_array((3, 50), "f4", 1)
        agree(ops.rms_norm, x, weight[0])
        x[1:4] = x[1] + 1000, x[2] * 1e30, x[3] * 1e-30
        exact = ops.layer_norm(x.astype("f8"), weight, weight[::-1], eps=0)
        assert_close(run(ops.layer_norm, x, weight, weight[::-1], eps=0)[0], exact.astype("f4"))

    @pytest.mark.parametrize("axis", [None, 1])
    def test_argmax(self, agree, axis):
        x = np.round(random_array((6, 300, 2)))
        x[3, [100, 200]] = np.nan
        agree(ops.argmax, x, axis=axis)
        agree(ops.argmax, x, axis=axis, keepdims=True)

    def test_argmax_of_long_rows(self, agree):
        x = np.zeros((2, 100_001), "i2")
        x[0, [99_000, 1500]], x[1, -1] = 1, 1
        agree(ops.argmax, x, axis=1)

    def test_joining_and_splitting(self, agree):
        x = random_array((4, 6), "f4")
        agree(ops.concatenate, (x, x[:, ::2].astype("f8")), axis=1)
        agree(ops.concatenate, (x.T, x[0], x[:0]), axis=None)
        agree(ops.split, x, [1, 1, 4], axis=1)

    def test_a_missing_routine_names_itself_and_the_back_end(self, dom, stream):
        with pytest.raises(NotImplementedError, match=r"(CUDA|OpenCL) has no expm"):
            linalg.expm(dom.ones((2, 2)), stream=stream)
        with pytest.raises(ad.NotHostAccessibleError):
            ops.relu(dom.ones(2))
