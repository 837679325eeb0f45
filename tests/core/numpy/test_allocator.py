import asyncio
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import MiB, resident_bytes, unsanitized

import allocdom as ad


def test_arrays_are_pooled_aligned_counted_and_limited():
    dom = ad.Domain(limit="1MiB", alignment=256)
    with dom.numpy_allocator():
        kept = np.arange(1000.0) * 2
        assert (dom.stats().in_use, kept.ctypes.data % 256) == (8000, 0)
        with pytest.raises(MemoryError):
            np.empty(MiB)
    assert np.ones(MiB).size and dom.stats().in_use == 8000
    kept.resize(2000, refcheck=False)
    assert (dom.stats().in_use, kept[999], kept[1999], kept.ctypes.data % 256) == (16000, 1998, 0, 0)
    del kept
    assert dom.stats().live_allocations == 0


def test_blocks_nest_and_arrays_outlive_their_domain(dom):
    with dom.numpy_allocator():
        with ad.Domain().numpy_allocator():
            inner = np.full(100, 7)
        outer = np.full(10, 7)
    gc.collect()
    assert (inner.sum(), dom.stats().in_use) == (700, outer.nbytes)


def test_each_asyncio_task_keeps_its_own_domain(dom):
    async def request(size):
        with dom.child().numpy_allocator() as child:
            await asyncio.sleep(0)
            kept = np.empty(size, np.uint8)
            await asyncio.sleep(0)
            return child.stats().in_use - kept.nbytes

    async def serve():
        return await asyncio.gather(*map(request, (100, 200, 300)))

    assert asyncio.run(serve()) == [0, 0, 0]


def test_worker_threads(dom):
    def in_use_with_an_array(**pool_options):
        with ThreadPoolExecutor(1, **pool_options) as threads:
            return threads.submit(lambda: (np.empty(10), dom.stats().in_use)[1]).result()

    with dom.numpy_allocator(threads=True):
        assert in_use_with_an_array() == 80
    assert in_use_with_an_array() == 0
    assert in_use_with_an_array(initializer=dom.numpy_allocator().install) == 80


def domains_charged(domains):
    """The names of those that a new array counts against."""
    before = [each.stats().in_use for each in domains]
    array = np.empty(10)
    return "".join(
        each.name for each, old in zip(domains, before, strict=True) if each.stats().in_use == old + array.nbytes
    )


def on_a_new_thread(function, *args):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, *args).result()


@pytest.mark.parametrize("order", list(itertools.permutations("abc")), ids="".join)
def test_blocks_end_in_any_order(order):
    domains = [ad.Domain(name) for name in "abc"]
    blocks = {each.name: each.numpy_allocator(threads=True) for each in domains}
    for block in blocks.values():
        block.__enter__()
    with ThreadPoolExecutor(1) as lasting, ad.Stream() as stream:
        for name in (None, *order):
            if name:
                blocks.pop(name).__exit__(None, None, None)
            newest = max(blocks, default="")
            assert domains_charged(domains) == newest
            assert on_a_new_thread(domains_charged, domains) == newest
            assert lasting.submit(domains_charged, domains).result() == newest
            assert stream.submit(domains_charged, domains).result() == newest


def test_a_streams_thread_is_covered_even_if_it_started_earlier(dom):
    with ad.Stream() as stream:
        assert stream.submit(domains_charged, [dom]).result() == ""
        with dom.numpy_allocator(threads=True):
            assert stream.submit(domains_charged, [dom]).result() == "test"
        assert stream.submit(domains_charged, [dom]).result() == ""


def test_a_block_may_end_on_another_thread(dom):
    block = dom.numpy_allocator(threads=True)
    block.__enter__()
    on_a_new_thread(block.__exit__, None, None, None)
    assert domains_charged([dom]) == on_a_new_thread(domains_charged, [dom]) == ""


def test_wrong_sizes_and_calls_without_the_gil(dom):
    def parse(count):
        with dom.numpy_allocator():
            assert np.fromstring("", sep=" ").size == 0
            assert np.fromiter(iter(range(count)), int).tolist() == list(range(count))
            return np.fromstring("1 " * count, sep=" ").sum()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(parse, [20_000] * 8)) == [20_000] * 8
    assert dom.stats().in_use == 0


@unsanitized
def test_zeros_are_zero_and_lazy(dom):
    with dom.numpy_allocator():
        np.ones(1000)
        assert not np.zeros(1000).any()
        before = resident_bytes()
        huge = np.zeros(500 * MiB, np.uint8)
        assert resident_bytes() - before < 10 * MiB and huge[-1] == 0


def test_many_live_arrays_dropped_in_any_order(dom):
    with dom.numpy_allocator():
        arrays = [np.full(1 + i % 9, i) for i in range(20_000)]
    for i in np.random.default_rng(0).permutation(len(arrays)).tolist():
        assert arrays[i][-1] == i
        arrays[i] = None
    assert dom.stats().in_use == 0


@unsanitized
def test_a_child_for_each_request_leaks_nothing(dom):
    def serve(requests):
        for _ in range(requests):
            with dom.child().numpy_allocator():
                np.empty(50)
        return resident_bytes()

    before = serve(1000)
    assert serve(200_000) - before < 2 * MiB


def test_adopting_such_an_array_finds_its_allocation(dom):
    with dom.numpy_allocator():
        array = np.arange(10.0)
    for _ in range(2):
        buffer = ad.Domain().adopt(array[2:])
        assert (buffer.domain, buffer[0], dom.stats().live_allocations) == (dom, 2, 1)
        del buffer
    assert array[9] == 9
