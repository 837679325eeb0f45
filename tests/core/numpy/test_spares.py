"""A small array that reuses a freed one's allocation is like any other."""

import weakref

import numpy as np
import pytest

import allocdom as ad


def test_statistics_count_spares_as_freed(dom):
    with dom.numpy_allocator():
        address = np.empty(100, np.uint8).ctypes.data
        assert (dom.stats().in_use, dom.pool().stats().in_use, dom.live()) == (0, 0, [])
        dom.pool().check()
        kept = np.empty(120, np.uint8)
    stats = dom.stats()
    assert kept.ctypes.data == address
    assert (stats.in_use, stats.peak, stats.live_allocations, stats.total_allocations) == (120, 120, 1, 2)
    assert dom.pool().stats().in_use == 120
    del kept
    dom.trim()
    assert dom.pool().stats().reserved == 0


def test_each_reuse_is_a_new_allocation_and_zeros_are_zero(dom):
    ids = set()
    with dom.numpy_allocator():
        for _ in range(5):
            array = np.zeros(50, np.uint8)
            assert not array.any()
            array.fill(7)
            ids.add(dom.adopt(array).allocation_id)
            del array
    assert len(ids) == 5


def test_a_spare_does_not_pass_the_limit():
    dom = ad.Domain(limit=200)
    with dom.numpy_allocator():
        np.empty(128, np.uint8)
        with dom.charge(100), pytest.raises(MemoryError):
            np.empty(128, np.uint8)


def test_an_array_that_a_buffer_still_uses_is_not_reused(dom):
    with dom.numpy_allocator():
        buf = dom.adopt(np.full(50, 7, np.uint8))
        others = [np.zeros(50, np.uint8) for _ in range(100)]
    assert (buf.numpy() == 7).all() and not np.any(others)


def test_spares_do_not_keep_a_domain_alive():
    dom = ad.Domain()
    with dom.numpy_allocator():
        [np.empty(n, np.uint8) for n in range(1, 1100)]
    reference = weakref.ref(dom)
    del dom
    assert reference() is None
