import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import DTYPES, LAYOUTS, assert_close, random_array, unsanitized

import allocdom as ad
from allocdom import linalg


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_tile(variant, dtype):
    for m, n in itertools.product([*range(1, 16), 21], [*range(1, 18), 24, 31, 33, 40, 49, 64, 65, 81]):
        a, b = random_array((3, m, 5), dtype), random_array((3, 5, n), dtype, 1)
        assert_close(linalg.matmul(a, b), a @ b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [((), 3, 4, 5), ((), 30, 17, 19), ((), 90, 300, 70), ((), 1, 300, 40), ((), 40, 300, 1), ((), 1, 2000, 1),
     ((), 80, 1, 90), ((35,), 4, 3, 2), ((2, 9), 20, 20, 20), ((2,), 140, 150, 130)],
)  # fmt: skip
def test_any_strides_with_alpha_and_beta(variant, dtype, batch, m, k, n):
    a, b, c = (random_array((*batch, *shape), dtype, i) for i, shape in enumerate([(m, k), (k, n), (m, n)]))
    alpha = 2 - 1j if np.iscomplexobj(a) and m % 2 else -1.5
    layouts = list(LAYOUTS.values())
    for (i, first), (j, second) in itertools.product(enumerate(layouts), repeat=2):
        assert_close(linalg.matmul(first(a), second(b)), a @ b, 200)
        out = layouts[(i + 2 * j) % len(layouts)](c)
        assert linalg.matmul(first(a), second(b), out, alpha=alpha, beta=0.5) is out
        assert_close(out, alpha * (a @ b) + 0.5 * c, 200)
        assert out.base is None or np.isnan(out.base).sum() == out.base.size - out.size


@pytest.mark.parametrize("dtype", "fd")
def test_narrow_products_in_a_batch(variant, dtype):
    for m, k, n in itertools.product([1, 2, 3, 7, 8, 17], range(1, 10), range(1, 10)):
        a, b = random_array((33, m, k), dtype), random_array((33, k, n), dtype, 1)
        a[5, 0, 0] = np.inf  # It shares a vector with other rows, and must stay out of them.
        product = linalg.matmul(a, b)
        assert np.isinf(product).sum() == n
        product[5, 0] = a[5, 0] = 0
        assert_close(product, a @ b)
        assert_close(linalg.matmul(a, b[0]), a @ b[0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (33, 33, 33),
        (18, 100, 50),
        (16, 700, 17),
        (131, 257, 199),
        (300, 513, 65),
        (1001, 20, 35),
        (30_001, 7, 3),
        (500, 300, 2),
        (7, 9001, 5),
    ],
)
def test_products_in_panels(variant, dtype, m, k, n):
    a, b, c = (random_array(shape, dtype, i) for i, shape in enumerate([(m, k), (k, n), (m, n)]))
    for first, second, third in itertools.product("CF", repeat=3):
        left, right = a.copy(first), b.copy(second)
        assert_close(linalg.matmul(left, right, np.full_like(c, np.nan, order=third)), a @ b, 200)
        assert_close(linalg.matmul(left, right, c.copy(third), alpha=3, beta=-2), 3 * a @ b - 2 * c, 200)


@given(
    npst.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4), st.sampled_from("dFi")
)
def test_broadcasting_and_vectors_follow_numpy(shapes, dtype):
    a, b = ((4 * random_array(shape, seed=i)).round().astype(dtype) for i, shape in enumerate(shapes.input_shapes))
    np.testing.assert_array_equal(linalg.matmul(a, b), a @ b, strict=True)
    assert type(linalg.matmul(a, b)) is type(a @ b)
    np.testing.assert_array_equal((ad.Domain().array(a) @ b).numpy(), a @ b, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_vectors_and_gram_matrices(dtype):
    a, x = random_array((131, 300), dtype), random_array(900, dtype, 1)
    for left, right in [(a, a.T), (a.T, a), (a, x[::3]), (x[::-3], a.T), (x, x), (x[::2], x[1::2])]:
        assert_close(np.asarray(linalg.matmul(left, right)), np.asarray(left @ right), 500)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(("m", "k"), [(1025, 333), (65, 4096), (70, 4097), (50_001, 9)])
def test_a_matrix_times_a_vector_in_bands(dtype, m, k):
    a, x, y = random_array((m, k), dtype), random_array(2 * k, dtype, 1)[::2], random_array(2 * m, dtype, 2)
    assert_close(linalg.matmul(x, a.T), a @ x, 200)
    expected = y.copy()
    expected[::2] = 2 * a @ x - y[::2]
    linalg.matmul(a, x, y[::2], alpha=2, beta=-1)
    assert_close(y, expected, 200)


@pytest.mark.parametrize(("first", "second"), ["??", "bB", "ii", "ee", "fd", "if", "fD", "gg", "dF"])
def test_dtypes_promote_as_in_numpy(first, second):
    a, b = np.arange(6).reshape(2, 3).astype(first), np.arange(12).reshape(3, 4).astype(second)
    np.testing.assert_array_equal(linalg.matmul(a, b), a @ b, strict=True)


def test_bfloat16(dom):
    a = np.arange(4).reshape(2, 2).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal((dom.array(a) @ a).numpy(), a @ a, strict=True)


def test_factors_widen_the_dtype_as_little_as_they_can():
    ints, singles = np.eye(2, dtype=np.int32), np.eye(2, dtype=np.float32)
    for a, alpha in [(ints, 3), (ints, 0.5), (singles, 0.5), (singles, 2j)]:
        np.testing.assert_array_equal(linalg.matmul(a, a, alpha=alpha), alpha * a, strict=True)
    assert linalg.matmul(ints, ints, ints.copy(), alpha=2, beta=3).tolist() == [[5, 0], [0, 5]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "k"), [(2, 0), (2, 128), (100, 128), (1, 2000), (1, 0)])
def test_out_is_not_read_when_beta_is_zero(variant, dom, dtype, n, k):
    out = dom.full((n, n), np.nan, dtype)
    linalg.matmul(dom.ones((n, k), dtype), dom.ones((k, n), dtype), out, alpha=1.0, beta=0.0)
    assert (out.numpy() == k).all()
    linalg.matmul(dom.ones((n, k), dtype), dom.ones((k, n), dtype), out, beta=2)
    assert (out.numpy() == 3 * k).all()


@pytest.mark.parametrize("shape", [(3, 3), (20, 20), (100, 100), (50, 4, 4)])
def test_out_may_be_an_input(dom, shape):
    expected = random_array(shape)
    a = dom.array(expected)
    linalg.matmul(a, a, out=a)
    assert_close(a, expected @ expected)
    original = a
    a @= 2 * np.eye(shape[-1])
    assert a is original
    assert_close(a, 2 * expected @ expected)


@pytest.mark.parametrize("k", [2, 600])
@unsanitized
def test_a_row_stride_above_two_to_the_31(dom, k):
    stride = 2**31 + 16
    wide = dom.empty(stride + k, np.float32)
    a = wide.as_strided((2, k), (4 * stride, 4))
    values = random_array((2, k), np.float32)
    a[...] = values
    assert_close(a @ a.T, values @ values.T)
    a[:, :2] = [[4, 2], [2, 10]]
    assert linalg.cholesky(a[:, :2]).numpy().tolist() == [[2, 1], [0, 3]]


def test_bad_calls_write_nothing(dom):
    out = dom.zeros((3, 2, 2))
    for a, b in [((3, 2, 2), (4, 2, 2)), ((2, 3), (2, 2)), ((2, 2), (2, 2)), ((), (2, 2))]:
        with pytest.raises(ValueError, match="matmul"):
            linalg.matmul(np.ones(a), np.ones(b), out)
    with pytest.raises(ValueError, match="needs out"):
        linalg.matmul(out, out, beta=1)
    with pytest.raises(TypeError, match="numbers"):
        linalg.matmul(out, out, alpha="2")
    assert not out.numpy().any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_shape_of_dot_products(variant, dtype):
    for m, k, n in itertools.product([1, 2, 3, 4, 7, 9, 40, 150], [2, 3, 8, 19, 150, 2100], [1, 2, 3]):
        count = 37 if m * k < 200 else 2
        a, b = random_array((count, m, k), dtype), random_array((count, n, k), dtype, 1).mT
        assert_close(linalg.matmul(a, b), a @ b, 200)
        assert_close(linalg.matmul(b.mT, a.mT), b.mT @ a.mT, 200)
        out = LAYOUTS["inset"](a @ b)
        assert_close(linalg.matmul(a, b, out, alpha=3, beta=-1), 2 * a @ b, 200)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_matrix_times_its_transpose_is_exactly_symmetric(variant, dtype):
    for m, k in itertools.product([3, 5, 13, 17, 33, 50, 67, 131], [4, 40, 300]):
        a = random_array((3, m, k), dtype)
        for left in (a, a.mT.copy().mT, a[0]):
            product = linalg.matmul(left, left.mT)
            assert_close(product, left @ left.mT, 200)
            np.testing.assert_array_equal(product, product.mT)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "k", "n"), [(3, 3, 3), (3, 3, 1), (1, 7, 7), (6, 6, 1), (2, 70, 2), (17, 40, 17)])
def test_a_result_does_not_depend_on_its_place_in_the_batch(variant, dtype, m, k, n):
    a, b = random_array((m, k), dtype), random_array((k, n), dtype, 1)
    count = 2 * ((1 << 20) // a.nbytes) + 1  # The last slice has one matrix.
    left, right = (np.repeat(each[None], count, 0) for each in (a, b))
    swapped = left.astype(left.dtype.newbyteorder())  # It goes through scratch, in slices.
    for x, y in [(left, right), (a, right), (left, b), (left, right.mT.copy().mT), (swapped, b), (swapped, right)]:
        product = linalg.matmul(x, y)
        assert_close(product[0], a @ b)
        assert (product == product[0]).all()


def test_a_batch_too_large_for_the_caches():
    a, b = random_array((900, 29, 30)), random_array((900, 30, 31), seed=1)
    assert_close(linalg.matmul(a, b), a @ b)


@pytest.mark.parametrize("dtype", "fd")
def test_each_order_of_small_squares(variant, dtype):
    for n in range(1, 18):
        a, b = random_array((19, n, n), dtype), random_array((19, n, n), dtype, 1)
        product = linalg.matmul(a, b)
        assert_close(product, a @ b)
        np.testing.assert_array_equal(linalg.matmul(a[3], b[3]), product[3])
        np.testing.assert_array_equal(linalg.matmul(LAYOUTS["inset"](a), b), product)
        assert_close(linalg.matmul(a[0], b), a[0] @ b)
        assert_close(linalg.matmul(a, b[0]), a @ b[0])


@pytest.mark.parametrize("dtype", "fd")
def test_batches_in_fortran_order_of_every_small_size(variant, dtype):
    for count, m, k in itertools.product([15, 16, 17, 37], [1, 2, 3, 5], [1, 2, 3, 4, 7]):
        a, b = random_array((count, m, k), dtype), random_array((count, k, m), dtype, 1)
        assert_close(linalg.matmul(a.copy("F"), b.copy("F")), a @ b)


@pytest.mark.parametrize("dtype", "fdF")
@pytest.mark.parametrize("n", [75, 101])
def test_threads_change_no_bit_of_a_product(dtype, n):
    a, b = random_array((2, n, n), dtype), random_array((2, n, n), dtype, 1)
    if ad.simd_variant() in ("avx2", "avx512"):  # Elsewhere BLAS does the work.
        np.testing.assert_array_equal(linalg.matmul(a[0], b[0]), linalg.matmul(a, b)[0])
    assert_close(linalg.matmul(a[0], b[0]), a[0] @ b[0])
