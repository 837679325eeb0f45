"""A buffer as an everyday array: methods, operators, indexing and printing."""

import operator

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from same_as_numpy import check_same
from support import random_array

import allocdom as ad

ARRAYS = {
    "a": random_array((3, 4)),
    "c": random_array((2, 3, 3), np.complex64),
    "i": np.array([[2, 0, 1, 2], [1, 1, 3, 0], [3, 2, 2, 1]]),
    "v": np.array([3.0, -1.0, 2.0, 0.5]),
}
METHODS = """
    a.sum() | a.sum(0) | a.sum(axis=-1, keepdims=True) | i.sum(dtype='f4') | a.sum(0, None, v) | a.sum(0, out=v)
    a.sum(5) | a.sum((0, 1)) | a.sum(where=a > 0) | a.T.sum(1) | c.sum(1) | (a > 0).sum() | a[:0].sum(0) | a[:0].max()
    a.mean() | i.mean(1) | a.std(0, ddof=1) | c.var() | a.prod(1) | a.min() | a.max(0) | a.argmin() | a.argmax(1)
    (a > 0).all() | (a > 0).any(0) | a.cumsum() | a.cumprod(1) | a.round(1) | a.clip(0, 1) | a.clip(max=v) | a.trace()
    a.argsort() | v.argpartition(1) | a.sort(0) | v.partition(2) | a.put([0, 5], 7) | a.take([2, 0], 1) | v.take(i)
    i.nonzero() | a.repeat(2, 0) | v.compress(v > 0) | i.choose([0, 10, 20, 30]) | np.sort(v).searchsorted(1)
    a.dot(v) | a.dot(a.T) | v.dot(v) | c.dot(c[0]) | i.dot(i.T) | a.dot(2) | c.conj() | a.conj() | c.conjugate()
    c.real | c.imag | a.real | a.imag | c.real = 1; c | c.imag *= 2; c | a.imag = 1; a
    a.ravel() | a.T.ravel() | a.T.ravel('F') | a.T.ravel('K') | a.T.ravel('A') | a[:, 0].ravel() | a.flatten()
    c.transpose(1, 0, 2)[::-1].ravel('K') | a.flatten('F') | a.T.reshape(-1) | a.T.reshape(2, 6, copy=False)
    a.reshape((2, 6), copy=True) | a.T.reshape(6, 2, order='F') | a[None, :1].squeeze() | a[None].squeeze(0)
    a.diagonal(-1) | a.diagonal(9) | c.diagonal(-1, -1, 0) | a.diagonal(0, 1, 1) | v.diagonal() | c[:0].imag
    a[None, :1].squeeze((0, 1)) | a[None].squeeze((0, 0)) | a.swapaxes(0, 2) | a.argmax(axis=0, keepdims=True)
    a.squeeze(0) | c.swapaxes(0, 2) | a.diagonal() | c.diagonal(1, 1, 2) | a.view() | a.T.copy('K').strides
    a.astype(float, copy=False) | a.astype('f4', copy=False) | a.astype(int, casting='safe')
    a.astype('f', 'F').strides | a.item()
    a.tolist() | i[0, 0, ...].tolist() | a.T.tobytes() | a.item(5) | a.item(-1) | a.item(1, 2) | a.item((1, 2))
    a.flags.c_contiguous | a.T.flags['F_CONTIGUOUS'] | a.flags.writeable | 2 in i | 9 in i | len(a.flat)
    a.flat[5] | a.T.flat[1::3] | list(a.T.flat) | a.flat[::5] += 1; a | a.flat = 3; a
"""
INDEXING = """
    a[a > 0] | a[[2, 0]] | a[:, [1, 1]] | a[i[:, 0] - 1, i[:, 1]] | v[i] | a[np.array([True, False, True])] | a[[]]
    c[..., [0, 2], None, 1] | a[True] | a[range(2)] | a[np.ix_([0, 2], [1, 3])] | a[:, v > 0] | a[v.argmin()] + 0
    a[[3]] | a[v] | a[1.5] | a['x'] | a[v > 0] | a[[0, 1], [0, 1, 2]] | a[a.sum() > 0] | a[: i.max() - 1]
    a[a < 0] = 0; a | a[[0, 2]] = v; a | a[:, [0, 1]] = a[:, [1, 0]]; a | a[a > 0] *= 2; a | v[[1, 2, 3]] = v[:3]; v
    a[i > 1] = np.arange(6); a | a[[0, 3]] = 1; a | a[[0, 1]] = [1, 2]; a | i[[0]] = 2.7; i
    v[:2] = [a.sum(), a.max()]; v | a[0, 0] = a.sum(); a | np.arange(5)[i].tolist() | np.arange(4)[v > 0].tolist()
"""
NUMBERS = """
    round(a.sum()) | round(a.sum(), 2) | round(i.sum()) | round(a) | f'{a.sum():.3f} {i.max():3d} {i.max()}'
    '%d %.2f' % (i.sum(), a.sum()) | str(a.sum()) | str(c.sum()) | str(a) | f'{v}' | list(range(i.max()))
    range(a.max()) | max(a.sum(), a.max()) | i.max() in {3} | int(a.max()) | complex(c.sum()) | bool(a)
    x = y = a.sum(); y += 1; (x, y) | x = y = a.max() - 1; y *= 2; (x, y) | n = i.sum(); n /= 2; n
    x = np.sqrt(v @ v); x += v; x | x = a[0, 0, ...]; x += 1; a | divmod(a, 0.3) | divmod(7, i + 1)
    -a | +a | abs(c) | ~i | ~(a > 0) | ~a | a ** 2 | i ** 2 | c ** 2 | abs(a) ** 0.5 | 2 ** i | i ** -1
    c ** 0.5 | a ** -1 | i ** 0.5 | i == range(4) | i <= range(4) | [0] * i.max() | i.max() * 'ab' | [0] * a.max()
    (a * np.matrix(np.eye(4))).tolist() | bool(a[:0]) | bool(a[:1, :1]) | np.add(a, v, out=a) | np.negative(v, v)
"""


def split(table):
    return [code.strip() for line in table.strip().splitlines() for code in line.split(" | ")]


@pytest.mark.parametrize("code", split(METHODS) + split(INDEXING) + split(NUMBERS))
def test_results_are_numpys(code):
    check_same(code, ARRAYS, rtol=1e-6 if code.startswith("c") else 1e-14)


@pytest.mark.parametrize(
    "symbol", ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", ">="]
)
@pytest.mark.parametrize("form", ["i {} j", "i {} 2", "2 {} j", "np.arange(4) {} j", "a {} j", "(i > 1) {} (j > 1)"])
def test_operators(symbol, form):
    arrays = ARRAYS | {"j": ARRAYS["i"][0] + 1}
    with np.errstate(all="ignore"):
        check_same(form.format(symbol), arrays)
        if form[0] in "ia" and symbol not in ["<", "<=", "==", "!=", ">", ">="]:
            check_same(f"{form.format(symbol + '=')}; {form[0]}", arrays)


@given(st.data(), npst.array_shapes(max_dims=3, max_side=4))
def test_any_index_arrays(data, shape):
    array = random_array(shape)
    buffer = ad.Domain().array(array)
    index = data.draw(npst.integer_array_indices(shape) | npst.arrays(bool, shape[:1]).map(lambda mask: (mask,)))
    ours = tuple(buffer.domain.array(each) if data.draw(st.booleans()) else each for each in index)
    np.testing.assert_array_equal(buffer[ours].numpy(), array[index], strict=True)
    buffer[ours] = array[index] = 5
    np.testing.assert_array_equal(buffer.numpy(), array)


READS = [operator.methodcaller("sum"), operator.methodcaller("mean", 0), lambda x: x[[0]], lambda x: x.flat[0], abs]
WRITES = [operator.methodcaller("sort"), lambda x: x.__setitem__([0], 1), lambda x: x.flat.__setitem__(0, 1)]


@pytest.mark.parametrize("use", READS + WRITES)
def test_everything_passes_the_gate(dom, manual, use):
    buffer = dom.ones((4, 4))
    with buffer.write(), pytest.raises(ad.MappedError):
        use(buffer)
    buffer.fill(2, stream=manual)
    with pytest.raises(ad.BusyError):
        use(buffer)
    manual.complete()
    buffer.free()
    with pytest.raises(ad.FreedError):
        use(buffer)


@pytest.mark.parametrize("write", WRITES)
def test_writes_need_write_access(dom, write):
    buffer = dom.array([3.0, 2.0])
    with buffer.read(), pytest.raises(ad.MappedError):
        write(buffer)
    with pytest.raises(ValueError, match="read-only"):
        write(buffer.as_readonly())
    assert buffer.tolist() == [3, 2]


def test_an_index_is_an_operand(dom):
    with pytest.raises(ad.ForeignDomainError):
        dom.ones(3)[ad.Domain().array([0])]
    child = dom.child(limit=1000)
    assert dom.ones(3)[child.array([0, 0])].domain is child
    with pytest.raises(ad.OutOfMemoryError):
        dom.ones((3, 100))[child.array([0, 0])]


def test_operators_give_way_to_sparse_matrices(dom):
    product = dom.ones((2, 3)) @ scipy.sparse.eye_array(3, format="csr")
    assert product.tolist() == [[1, 1, 1]] * 2


def test_printing_shows_values_only_when_they_are_free_to_read(dom, manual):
    buffer = dom.array([[1, 2], [3, 4]], "i4")
    facts = "<Buffer int32 (2, 2), host, domain 'test'"
    assert repr(buffer) == facts + ":\n[[1 2]\n [3 4]]>"
    assert repr(buffer.as_readonly()[0]).endswith("'test', read-only: [1 2]>")
    with buffer[0].write():
        assert str(buffer) == repr(buffer) == facts + ", being written>" and str(buffer[1]) == "[3 4]"
    buffer.fill(5, stream=manual)
    assert f"{buffer}" == facts + ", being written>"
    manual.complete()
    assert str(buffer[0]) == "[5 5]"
    manual.submit(lambda array: 1 / 0, buffer, write=[buffer])
    manual.complete()
    assert str(buffer) == facts + ", its last write failed>"
    with pytest.raises(ZeroDivisionError):
        manual.synchronize()
    buffer.free()
    assert str(buffer) == facts + ", freed>" and dom.stats().refusals == 0
