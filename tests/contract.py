"""What every source of memory and every kind of stream must do. A back end's tests subclass these.

`SourceContract` needs the fixture `place`: the keywords of a Domain that allocates there.
`StreamContract` needs `new_stream`, which makes one; `place`, for memory that both it and the host reach; and `hold`,
which takes a stream and gives a `with` block in which nothing queued there runs.
"""

import threading

import numpy as np
import pytest
from support import S_LOWER, MiB, S, assert_close

import allocdom as ad
from allocdom import linalg


class SourceContract:
    def test_blocks_are_aligned_and_keep_their_own_bytes(self, place):
        dom, rng = ad.Domain(**place), np.random.default_rng(0)
        live = {}
        for value in range(1, 80):
            alignment = 1 << int(rng.integers(6, 14))
            live[value] = dom.allocate(int(2 ** rng.uniform(0, 22)), alignment=alignment)
            assert live[value].address % alignment == 0 and live[value].kind == place["kind"]
            live[value].fill(value)
            if rng.random() < 0.5:
                del live[rng.choice(list(live))]
        assert all((buffer.numpy() == value).all() for value, buffer in live.items())
        assert dom.stats().in_use == dom.pool().stats().in_use == sum(buffer.nbytes for buffer in live.values())

    @pytest.mark.parametrize("size", [0, 1, 1001, 3 * MiB])
    def test_zeros_are_zero_in_a_used_block(self, place, size):
        dom = ad.Domain(**place)
        dom.full(size, 7, np.uint8)
        assert dom.zeros(size, np.uint8).numpy().tobytes() == bytes(size)

    def test_the_largest_alignment(self, place):
        assert ad.Domain(**place).allocate(10, alignment=2 * MiB).address % (2 * MiB) == 0

    def test_a_refusal_leaves_everything_as_it_was(self, place):
        dom = ad.Domain(**place, limit={place["kind"]: MiB})
        kept, before = dom.allocate(1000), dom.pool().stats()
        with pytest.raises(ad.OutOfMemoryError, match=place["kind"]):
            dom.allocate(MiB)
        assert (dom.stats().in_use, dom.pool().stats()) == (kept.nbytes, before)

    def test_trimming_gives_back_all_that_is_idle(self, place):
        dom = ad.Domain(**place)
        kept = [dom.allocate(size) for size in (10, 5 * MiB, 20 * MiB)]
        assert dom.pool().stats().reserved >= 25 * MiB
        kept.clear()
        dom.trim()
        assert dom.pool().stats().reserved == 0

    def test_threads_share_a_pool(self, place):
        dom, wrong = ad.Domain(**place), []

        def churn(value):
            for size in (100, 3 * MiB, 5000, 7 * MiB) * 3:
                ends = dom.allocate(size)[:: size - 1]
                ends.fill(value)
                dom.trim()
                wrong.extend(set(ends.numpy()) - {value})

        threads = [threading.Thread(target=churn, args=(value,)) for value in (1, 2, 3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (wrong, dom.stats().in_use, dom.stats().total_allocations) == ([], 0, 36)


class StreamContract:
    def test_work_runs_in_order(self, new_stream, place):
        dom, stream = ad.Domain(**place), new_stream()
        product = a = dom.array(S)
        for _ in range(3):
            product = linalg.matmul(product, a, stream=stream)
        a.fill(0, stream=stream)
        stream.synchronize()
        assert_close(product, np.linalg.matrix_power(S, 4))
        assert not (stream.busy or a.busy or a.numpy().any())

    def test_the_access_table(self, new_stream, place, hold):
        dom, stream = ad.Domain(**place), new_stream()
        source, target = dom.ones(4, "f"), dom.zeros(4, "f")
        with hold(stream):
            ad.copy(target, source, stream=stream)
            assert source[0] == 1 and source.busy and stream.busy
            for refused in (source.write(), target.read(), target.write(), target.read(wait=0.01)):
                with pytest.raises(ad.BusyError, match=stream.name), refused:
                    pass
        stream.synchronize()
        with source.read(), target.write():
            for buffer in (source, target):
                with pytest.raises(ad.MappedError):
                    buffer.fill(2, stream=stream)
        assert target.numpy().tolist() == [1] * 4

    def test_disjoint_views_are_independent(self, new_stream, place, hold):
        buffer, stream = ad.Domain(**place).zeros((2, 4), "f"), new_stream()
        with hold(stream):
            buffer[0].fill(1, stream=stream)
            buffer[1] = 2
        stream.synchronize()
        assert buffer.numpy().tolist() == [[1] * 4, [2] * 4]

    def test_two_streams_are_ordered_without_stopping_the_caller(self, new_stream, place, hold):
        dom, first, second = ad.Domain(**place), new_stream(), new_stream()
        a, b = dom.zeros(4, "f"), dom.zeros(4, "f")
        with hold(first):
            a.fill(3, stream=first)
            ad.copy(b, a, stream=second)
            assert b.busy
        first.synchronize()
        second.synchronize()
        assert b.numpy().tolist() == [3] * 4

    def test_a_dropped_block_waits_for_the_stream(self, new_stream, place, hold):
        dom, stream = ad.Domain(**place), new_stream()
        buffer = dom.empty(1000, "f")
        address = buffer.address
        with hold(stream):
            buffer.fill(0, stream=stream)
            del buffer
            assert dom.pool().stats().pending == 4000 and dom.empty(1000, "f").address != address
        stream.synchronize()
        assert dom.stats().in_use == dom.pool().stats().pending == 0

    def test_a_plain_array_is_copied_at_once(self, new_stream, place, hold):
        target, stream, plain = ad.Domain(**place).empty(4), new_stream(), np.arange(4.0)
        with hold(stream):
            ad.copy(target, plain, stream=stream)
            plain[:] = 0
        stream.synchronize()
        assert target.numpy().tolist() == [0, 1, 2, 3]

    def test_use_holds_buffers_until_the_stream_has_passed_it(self, new_stream, place, hold):
        buffer, stream = ad.Domain(**place).zeros(4), new_stream()
        with hold(stream):
            with stream.use(write=[buffer]):
                assert buffer.busy
            assert buffer.busy
        stream.synchronize()
        assert not buffer.busy

    def test_a_failure_is_raised_once_and_marks_what_depends_on_it(self, new_stream, place):
        dom, stream = ad.Domain(**place), new_stream()
        factor = linalg.cholesky(dom.array(-S), True, stream=stream)
        square = linalg.matmul(factor, factor, stream=stream)
        for observe in (stream.synchronize, factor.numpy, square.numpy):
            with pytest.raises(ad.NotPositiveDefiniteError):
                observe()
        linalg.cholesky(dom.array(S), True, out=factor, stream=stream)
        stream.synchronize()
        assert_close(factor, S_LOWER)
