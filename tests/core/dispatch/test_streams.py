import threading
import time

import numpy as np
import pytest
from support import S_LOWER, S

import allocdom as ad
from allocdom import linalg


def fail(*arrays):
    raise KeyError("planned")


def test_submit_passes_arrays_and_returns_a_future(dom):
    a, b = dom.full(3, 2.0), dom.zeros(3)
    with ad.Stream() as stream:
        future = stream.submit(lambda x, y, k: (np.multiply(x, k, out=y), x.flags.writeable), a, b, 4, write=[b])
        kept, input_was_writable = future.result()
        assert list(b) == [8, 8, 8]
    assert not (input_was_writable or kept.flags.writeable)


def test_busy_state_follows_the_real_thread(dom):
    buffer, go, stream = dom.zeros(3), threading.Event(), ad.Stream()
    stream.submit(lambda x: go.wait() and x.fill(1), buffer, write=[buffer])
    assert buffer.busy and stream.busy
    for wait in (lambda: buffer.wait(0.01), lambda: stream.synchronize(0.01), lambda: buffer.copy(wait=0.01)):
        with pytest.raises(ad.BusyError):
            wait()
    go.set()
    assert buffer.numpy().tolist() == [1, 1, 1]
    stream.synchronize()
    assert not (buffer.busy or stream.busy)


def test_a_manual_stream_runs_only_when_told(dom, manual):
    factor = linalg.cholesky(dom.array(S), lower=True, stream=manual)
    product = linalg.matmul(factor, factor.T, stream=manual)
    assert manual.step() and not np.any(factor.numpy() - S_LOWER) and product.busy
    assert (manual.complete(), manual.step()) == (1, False)
    np.testing.assert_allclose(product.numpy(), S)


def test_a_dropped_block_waits_for_its_stream(dom, manual):
    source, target = dom.full(100, 7.0), dom.zeros(100)
    address = source.address
    ad.copy(target, source, stream=manual)
    with pytest.raises(ad.BusyError):
        source.fill(0)
    del source
    assert (dom.pool().stats().pending, dom.stats().in_use) == (800, 1600)
    assert dom.zeros(100).address != address
    manual.complete()
    assert (dom.pool().stats().pending, dom.stats().in_use) == (0, 800)
    assert (target.numpy() == 7).all()


def test_free_waits_for_the_stream_too(dom, manual):
    buffer = dom.zeros(100)
    buffer.fill(1, stream=manual)
    buffer.free()
    assert dom.stats().in_use == 800
    manual.complete()
    assert dom.stats().in_use == 0


def test_streams_are_ordered_by_what_they_touch(dom):
    a, b = ad.Stream(), ad.Stream()
    shared, seen = dom.zeros(1), dom.zeros(20)
    for i in range(20):
        a.submit(lambda x, i: time.sleep(0.001) or x.fill(i), shared, i, write=[shared])
        ad.copy(seen[i : i + 1], shared, stream=b)
    b.synchronize()
    a.synchronize()
    assert seen.numpy().tolist() == list(range(20))


def test_a_manual_stream_does_not_overtake_another(dom, manual):
    later, buffer = ad.testing.ManualStream(), dom.zeros(2)
    buffer.fill(3, stream=manual)
    copy = buffer.to(stream=later)
    assert later.complete() == 0
    with pytest.raises(ad.BusyError, match="another manual stream"):
        later.synchronize()
    manual.complete()
    later.synchronize()
    assert list(copy) == [3, 3]


def test_use_keeps_buffers_busy_until_the_callers_work_ends(dom, manual):
    a, b, log = dom.zeros(2), dom.zeros(2), []
    with manual.use(read=[a], write=b):
        manual.submit(log.append, "work")
        manual.complete()
        assert a.busy and b.busy
    with a.read(), pytest.raises(ad.BusyError), b.read():
        pass
    assert (manual.complete(), log, a.busy, b.busy) == (1, ["work"], False, False)


def test_plain_arrays_on_a_stream(dom, manual):
    source, target = np.ones(3), dom.zeros(3)
    ad.copy(target, source, stream=manual)
    source[:] = 2
    manual.complete()
    assert list(target) == [1, 1, 1]
    for call in (
        lambda: ad.copy(source, target, stream=manual),
        lambda: linalg.cholesky(S, stream=manual),
        lambda: manual.submit(print, write=[source]),
        lambda: manual.submit("print"),
        lambda: target.fill(0, stream="manual"),
    ):
        with pytest.raises(TypeError):
            call()
    assert not manual.busy


def test_synchronize_raises_each_failure_once(dom):
    stream, buffer = ad.Stream(), dom.zeros(2)
    future = stream.submit(fail, buffer, write=[buffer])
    buffer.copy(stream=stream)
    stream.submit(int, "x")
    with pytest.raises(KeyError):
        stream.synchronize()
    with pytest.raises(ValueError):
        stream.synchronize()
    stream.synchronize()
    assert isinstance(future.exception(), KeyError)


def test_a_failure_marks_what_was_computed_from_it(dom, manual):
    factor = linalg.cholesky(dom.array(-S), stream=manual)
    product = linalg.matmul(factor, factor, stream=manual)
    manual.complete()
    for read in (product.numpy, lambda: factor[0, 0], lambda: np.asarray(factor), lambda: product @ product):
        with pytest.raises(ad.NotPositiveDefiniteError) as caught:
            read()
        assert caught.value.info == 1


def test_a_mark_lasts_until_those_bytes_are_overwritten(dom, manual):
    buffer = dom.zeros((3, 4))
    manual.submit(fail, write=[buffer[:, 1:]])
    with pytest.raises(KeyError):
        manual.synchronize()
    assert list(buffer[:, 0]) == [0, 0, 0]
    buffer[:, 1] = 1
    buffer[0, 2] = 2
    assert buffer[0, :3].numpy().tolist() == [0, 1, 2]
    with pytest.raises(KeyError):
        buffer[1].numpy()
    with buffer[:, 2].write():
        buffer[:, 3].fill(3, stream=manual)
    manual.complete()
    assert buffer.numpy()[0].tolist() == [0, 1, 2, 3]


def test_errors_with_unusual_constructors_are_raised_as_they_were(dom, manual):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def raise_odd():
        raise Odd(1, 2)

    buffer = dom.zeros(1)
    manual.submit(raise_odd, write=[buffer])
    with pytest.raises(Odd):
        manual.synchronize()
    with pytest.raises(Odd, match=r"^1 and 2$"):
        buffer.numpy()


def test_work_that_waits_for_its_own_stream_fails(dom):
    stream, buffer = ad.Stream(), dom.zeros(1)
    stream.submit(lambda: buffer.numpy(), write=[buffer])
    stream.submit(stream.synchronize)
    for _ in range(2):
        with pytest.raises(ad.BusyError):
            stream.synchronize()


def test_a_refused_submission_holds_nothing(dom, manual):
    free, mapped = dom.zeros(1), dom.zeros(1)
    with mapped.read(), pytest.raises(ad.MappedError):
        manual.submit(print, write=[free, mapped])
    assert not (free.busy or manual.busy)


def test_a_long_queue_on_one_buffer(dom, manual):
    buffer, one = dom.zeros(1), dom.ones(1)
    for _ in range(10_000):
        manual.submit(np.add, buffer, one, buffer, write=[buffer])
    assert (manual.complete(), buffer[0]) == (10_000, 10_000)


@pytest.mark.parametrize("order", "CF")
def test_thousands_of_failures_on_rows_of_one_buffer(dom, manual, order):
    buffer = dom.zeros((4000, 3), order=order)
    for row in buffer[::2]:
        manual.submit(fail, row, write=[row])
    assert manual.complete() == 2000 and not buffer[1::2].numpy().any()
    with pytest.raises(KeyError):
        buffer[3998].numpy()
    manual.forget_failures()


def test_a_chain_of_many_streams(dom):
    buffer, one, go = dom.zeros(1), dom.ones(1), threading.Event()
    ad.Stream().submit(go.wait, write=[buffer])
    for _ in range(800):
        ad.Stream().submit(np.add, buffer, one, buffer, write=[buffer])
    go.set()
    assert buffer.numpy()[0] == 800
