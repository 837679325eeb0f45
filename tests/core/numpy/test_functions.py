"""NumPy's functions on buffers."""

import collections
import io

import numpy as np
import pytest
from numpy.testing.overrides import get_overridable_numpy_array_functions
from same_as_numpy import check_same
from support import random_array

import allocdom as ad
from allocdom._core.numpy import functions

ARRAYS = {"a": random_array((4, 4)), "c": random_array((2, 2, 4), complex), "i": np.array([2, 0, 1, 2])}
CALLS = """
    sum(a) | mean(a, axis=0) | median(a, overwrite_input=False) | std(a=a) | cov(a) | percentile(a, [10, 50]) | diff(a)
    concatenate([a, a], 1) | concatenate((a, [i])) | concatenate([i, i], None) | stack([a, a]) | block([[a, a]])
    stack([a, a], -1) | stack((i, i), axis=1) | stack([a, a], 3) | stack([a, i]) | stack([a.sum(), a.max()]) | amax(a)
    sum(a, initial=None) | max(a, initial=9) | var(a, correction=1) | std(a, 0, None, None, 1) | sum(i, dtype=None)
    where(a > 0, a, 0) | where(i) | nonzero(i) | unique(i, return_counts=True) | unique_all(i) | histogram(a) | sort(a)
    einsum('ij,kj->ik', a, a) | einsum('ij->j', a, out=a[0]) | dot(a, a) | dot(a, a, a) | outer(i, i) | kron(a, a)
    ones_like(a.T, 'i2') | zeros_like(a, shape=2) | empty_like(c).shape | ones_like(a.T).strides
    tril(a) | diag(i) | zeros_like(a) | full_like(i, 3) | copy(a) | pad(a, 1) | tile(i, 2) | roll(a, 1) | argmax(a, 0)
    clip(a, 0, 1, a) | cumsum(a, 0, None, a) | round(a, 1, out=a) | count_nonzero(i) | bincount(i) | interp(0.5, i, i)
    fft.fft(a) | apply_along_axis(np.sum, 0, a) | meshgrid(i, i) | take_along_axis(a, np.argsort(a), 1) | isclose(a, 0)
    transpose(a) | transpose(a=c, axes=(1, 0, 2)) | moveaxis(c, 0, 2) | swapaxes(a, 0, 5) | expand_dims(a, (0, 2))
    squeeze(a[:1]) | flip(c, 1) | flip(a[0, 0, ...]) | rot90(a) | diagonal(a) | linalg.diagonal(c) | unstack(c)
    split(a, 2) | split(a, i[2:]) | split(a, 3) | array_split(i, 6) | hsplit(a, [1]) | matrix_transpose(c)
    broadcast_to(i, (2, 4)) | broadcast_arrays(a, a) | atleast_2d(i) | atleast_3d(a, i) | real(c) | imag(c) | imag(a)
    lib.stride_tricks.sliding_window_view(a, (2, 2)) | reshape(a, -1) | reshape(a, (2, 8), 'F') | reshape(a.T, shape=16)
    ravel(a) | ravel(a.T) | astype(a, 'f4') | astype(a, float, copy=False) | nan_to_num(a) | nan_to_num(a, copy=False)
    copyto(a, i) | copyto(dst=a, src=0, where=a > 0) | copyto(a[1:], a[:-1]) | fill_diagonal(a, i) | put(a, i, 9)
    putmask(a, a > 0, 1) | place(a, a > 0, [1, 2]) | put_along_axis(a, i[:, None], 0, 1) | add.at(a, i, 1)
    shape(a) | ndim(c) | size(a, 0) | result_type(a, c) | iscomplexobj(c) | can_cast(i, float) | shares_memory(a, a[1])
    allclose(a, a) | array_equal(a, a.T) | array2string(a) | zeros(3, like=a) | ones((2, 2), int, like=a)
    unstack(i) | size(a, i.min()) | common_type(a, i) | isrealobj(a) | may_share_memory(a, [1]) | result_type(i, 1.0)
    arange(3, like=a) | array([1, 2], like=a) | eye(2, like=a) | full(2, 7, like=a)
"""


@pytest.mark.parametrize("call", [call.strip() for line in CALLS.strip().splitlines() for call in line.split(" | ")])
def test_results_are_numpys(call):
    check_same(f"np.{call}", ARRAYS, rtol=1e-14)


def test_the_tables_name_only_functions_that_exist():
    tables = [table for name, table in vars(functions).items() if name.isupper() and isinstance(table, frozenset)]
    assert set().union(*tables) - {each.__name__ for each in get_overridable_numpy_array_functions()} == set()


@pytest.mark.parametrize("function", [np.concatenate, np.hstack, lambda pair: np.outer(*pair)])
def test_results_are_charged_to_the_acting_domain(dom, function):
    request = dom.child(limit=4000)
    pair = [dom.ones(10), request.ones(10)]
    result = function(pair)
    assert result.domain is request and request.stats().in_use == 80 + result.nbytes
    with pytest.raises(ad.OutOfMemoryError):
        function([dom.ones(1000), pair[1]])
    with pytest.raises(ad.ForeignDomainError):
        function([ad.Domain().ones(10), pair[1]])
    assert request.stats().in_use == 80 + result.nbytes


def test_a_reservation_is_charged_for_work_on_its_ancestors_buffers(dom):
    shared = dom.array(np.eye(3))
    with dom.reservation("1MiB") as request:
        results = [shared.sum(), shared[[0]], shared.T.ravel(), np.zeros_like(shared), np.zeros(3, like=shared)]
        results += [np.tril(shared), np.linalg.inv(shared), shared.__array_namespace__().ones(3)]
        shared[shared == 0] = 2
    assert {result.domain for result in results} == {request} and shared[0, 1] == 2


def test_views_and_facts_need_no_access(dom):
    buffer = dom.ones((2, 3))
    with buffer.write():
        assert np.moveaxis(buffer, 0, 1).allocation_id == buffer.allocation_id and np.shape(buffer) == (2, 3)
        for read in np.mean, lambda x: np.allclose(x, 1):
            with pytest.raises(ad.MappedError):
                read(buffer)
    assert np.flip(buffer.as_readonly()).readonly
    buffer.free()
    with pytest.raises(ad.FreedError):
        np.flip(buffer)


def test_an_error_keeps_no_array_over_the_buffer(dom):
    with pytest.raises(ValueError) as caught:
        np.split(dom.ones(4), 3)
    assert not any(isinstance(value, np.ndarray) for entry in caught.traceback for value in entry.locals.values())


def test_plain_arrays_can_be_written_and_compared(dom):
    buffer, array = dom.array([1.0, 2.0]), np.zeros(2)
    np.copyto(array, buffer)
    assert np.array_equal(array, buffer) and np.allclose(buffer, ad.Domain().array(array))
    assert np.cumsum(buffer, out=array) is array and array.tolist() == [1, 3]
    np.save(file := io.BytesIO(), buffer)
    assert np.load(io.BytesIO(file.getvalue())).tolist() == [1, 2]


def test_buffers_in_unknown_containers_are_read_as_arrays(dom):
    assert np.concatenate(collections.deque([dom.ones(1), dom.zeros(1)])).tolist() == [1, 0]


def test_another_librarys_array_gets_its_turn(dom):
    class Other:
        def __array_function__(self, function, types, args, kwargs):
            return "theirs"

    assert np.concatenate([dom.ones(1), Other()]) == "theirs"
