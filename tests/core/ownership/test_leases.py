import contextlib
import ctypes
import io
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import allocdom as ad


@contextlib.contextmanager
def held(buffer, how, stream):
    if how.startswith("host"):
        with buffer.write() if how == "host write" else buffer.read():
            yield
    elif how.startswith("export"):
        array = buffer.export(write=how == "export write")
        yield
        del array
    else:
        stream.submit(lambda: None, **{how.split()[1]: [buffer]})
        yield


M, B = ad.MappedError, ad.BusyError
HOLDERS = ["host read", "host write", "stream read", "stream write", "export read", "export write"]
TABLE = {
    "host read": [None, M, None, B, None, None],
    "host write": [M, M, B, B, None, None],
    "stream read": [None, M, None, None, None, M],
    "stream write": [M, M, None, None, M, M],
    "export read": [None, M, None, B, None, None],
    "export write": [M, M, B, B, None, None],
}


@pytest.mark.parametrize("wanted", TABLE)
@pytest.mark.parametrize("holder", HOLDERS)
def test_the_access_table(dom, manual, wanted, holder):
    buffer, error = dom.zeros(4), TABLE[wanted][HOLDERS.index(holder)]
    expectation = pytest.raises(error) if error else contextlib.nullcontext()
    with held(buffer, holder, manual), expectation, held(buffer[1:], wanted, manual):
        pass
    manual.complete()
    assert dom.stats().refusals == (error is not None)
    with buffer.write():
        pass


boxes = st.tuples(
    *[st.tuples(st.integers(0, n), st.integers(0, n)).map(lambda e: slice(*sorted(e))) for n in (3, 4, 5)]
)


@given(boxes, boxes, st.sampled_from("CF"))
def test_blocks_conflict_exactly_when_they_share_an_element(first, second, order):
    buffer, array = ad.Domain().zeros((3, 4, 5), order=order), np.zeros((3, 4, 5))
    expectation = pytest.raises(M) if np.shares_memory(array[first], array[second]) else contextlib.nullcontext()
    with buffer[first].write(), expectation, buffer[second].T.write():
        pass


strided = st.tuples(st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), max_size=3), st.integers(108, 140))


@given(strided, strided)
def test_any_views_that_share_a_byte_conflict(first, second):
    raw = ad.Domain().zeros(256, np.uint8)
    a, b = (raw.as_strided([n for n, _ in axes], [s for _, s in axes], at) for axes, at in (first, second))
    a.fill(1)
    if b.numpy().any():
        with a.write(), pytest.raises(M), b.read():
            pass


def test_elements_obey_guards(dom):
    buffer = dom.zeros((3, 3))
    with buffer[:, 0].write():
        buffer[1, 1] = buffer[2, 2] + 1
        with pytest.raises(M, match="writing by a guard on this thread"):
            buffer[1, 0]
        with pytest.raises(M):
            buffer[1, 0] = 1


def test_a_guard_ends_with_its_block(dom, manual):
    buffer = dom.zeros(3)
    with buffer.write() as x:
        assert type(x) is np.ndarray and x.ctypes.data == buffer.address
        x[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 2
    with pytest.raises(ValueError):
        x.flags.writeable = True
    buffer.fill(5, stream=manual)
    manual.complete()
    assert x[0] == 5
    with pytest.raises(KeyError), buffer.read() as y:
        assert not y.flags.writeable
        raise KeyError
    with contextlib.ExitStack() as stack:
        stack.enter_context(buffer.write())[:] = 6
    assert buffer[2] == 6


def test_one_guard_cannot_be_open_twice(dom):
    guard = dom.zeros(3).read()
    with guard, pytest.raises(RuntimeError, match="already open"), guard:
        pass


def test_free(dom):
    buffer = dom.zeros(4)
    view = buffer[1:]
    with view.read(), pytest.raises(M):
        buffer.free()
    buffer.free()
    buffer.free()
    assert (dom.stats().in_use, view.freed, view.shape) == (0, True, (3,))
    for use in (
        view.numpy,
        view.copy,
        view.wait,
        view.export,
        lambda: view[0],
        lambda: view.T,
        lambda: np.asarray(view),
    ):
        with pytest.raises(ad.FreedError):
            use()


def read_guard_array(buffer):
    with buffer.read() as x:
        return x[:]


@pytest.mark.parametrize("lease", [read_guard_array, np.asarray, memoryview, ad.Buffer.export, np.frombuffer])
def test_a_lease_keeps_freed_memory(dom, lease):
    buffer = dom.full(8, 3.0)
    kept = lease(buffer)
    buffer.free()
    del buffer
    others = [dom.zeros(8) for _ in range(10)]
    assert list(kept) == [3] * 8
    del others, kept
    assert dom.stats().in_use == 0


def test_a_consumer_that_releases_its_export_early_is_still_safe(dom):
    buffer = dom.full(8, 3.0)
    x = np.ndarray(8, "f8", buffer=buffer)
    buffer.free()
    others = [dom.zeros(8) for _ in range(10)]
    assert x[0] == 3 and len(others) == 10


def test_the_buffer_protocol(dom):
    buffer = dom.array(np.arange(6, dtype=np.int16).reshape(2, 3))
    view = memoryview(buffer.T)
    assert (view.readonly, view.format, view.tolist()) == (True, "h", [[0, 3], [1, 4], [2, 5]])
    assert not np.asarray(buffer).flags.writeable and np.array(buffer).flags.writeable
    assert memoryview(buffer[0, 1, ...]).tolist() == 1
    assert io.BytesIO(bytes(12)).readinto(buffer) == 12
    assert not buffer.numpy().any()
    with pytest.raises(BufferError, match="contiguous"):
        io.BytesIO().write(buffer.T)
    with pytest.raises(TypeError):
        io.BytesIO(bytes(12)).readinto(buffer.as_readonly())
    with pytest.raises(TypeError):
        ctypes.c_char.from_buffer(buffer.as_readonly())


def test_asarray_of_a_busy_buffer_raises(dom, manual):
    buffer = dom.zeros(3)
    buffer.fill(1, stream=manual)
    with pytest.raises(B, match="'manual'"):
        np.asarray(buffer)
    manual.complete()


def test_waiting_for_another_threads_guard(dom):
    buffer, entered, go = dom.zeros(1), threading.Event(), threading.Event()

    def hold():
        with buffer.write() as x:
            entered.set()
            go.wait()
            time.sleep(0.02)
            x[0] = 1

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    with pytest.raises(M, match="another thread"), buffer.read(wait=0.01):
        pass
    go.set()
    with buffer.read(wait=True) as x:
        assert x[0] == 1
    thread.join()


def test_waits_that_could_never_end_raise_at_once(dom, manual):
    buffer = dom.zeros(1)
    with buffer.write(), pytest.raises(M), buffer.read(wait=True):
        pass
    with manual.use(write=[buffer]), pytest.raises(B):
        buffer.wait()
    manual.complete()
    with memoryview(buffer), pytest.raises(M, match="export"):
        buffer.fill(1, stream=manual, wait=True)


@pytest.mark.parametrize(("error", "wait"), [(ValueError, -1), (ValueError, np.nan), (TypeError, "yes")])
def test_bad_waits(dom, error, wait):
    with pytest.raises(error, match="wait"), dom.zeros(1).read(wait=wait):
        pass


@given(st.lists(st.tuples(boxes, st.booleans()), max_size=12), st.sampled_from("CF"))
def test_many_guards_at_once_agree_with_a_mask(requests, order):
    buffer = ad.Domain().zeros((3, 4, 5), order=order)
    read, written = np.zeros((2, 3, 4, 5), bool)
    with contextlib.ExitStack() as stack:
        for box, writes in requests:
            if written[box].any() or (writes and read[box].any()):
                with pytest.raises(M):
                    stack.enter_context(buffer[box].write() if writes else buffer[box].read())
            else:
                stack.enter_context(buffer[box].write() if writes else buffer[box].read())
                (written if writes else read)[box] = True


def test_a_guard_on_each_of_many_columns(dom):
    buffer = dom.zeros((3, 2000))
    with contextlib.ExitStack() as stack:
        for column in buffer.T[::2]:
            stack.enter_context(column.write())
        assert buffer[:, 1999].numpy().sum() == buffer[2, 77] == 0
        for view in (buffer[1, 1998:], buffer[1:, 3:5], buffer.reshape(-1)[1999:2001], buffer.reshape(6, -1)[1:, 4]):
            with pytest.raises(M):
                view.numpy()


@pytest.mark.parametrize(("kind", "count"), [("host", 32_000), ("shared", 4000)])
def test_a_guard_on_each_of_many_blocks_that_span_each_other(dom, kind, count):
    buffer = dom.zeros((3, 3, count), kind=kind)
    with contextlib.ExitStack() as stack:
        for i in range(count):
            stack.enter_context(buffer[:2, :2, i].write())[...] = 1
        with pytest.raises(M):
            buffer[1, 1, count // 2]
    assert buffer.numpy().sum() == 4 * count
