import array
import ctypes
import functools
import gc
import pickle
import time
import weakref

import numpy as np
import pytest

import allocdom as ad


def test_adopted_memory_is_shared_kept_alive_and_not_charged(dom):
    source = np.arange(12.0).reshape(3, 4)[::-1, 1::2]
    reference, buffer = weakref.ref(source), dom.adopt(source)
    buffer[0, 0] = -1
    assert (source[0, 0], buffer.strides, buffer.domain) == (-1, source.strides, dom)
    assert (dom.stats().in_use, dom.stats().live_allocations) == (0, 1)
    del source
    assert reference() is not None
    buffer.free()
    assert reference() is None


def test_the_buffer_protocol_gives_dtype_and_writability(dom):
    assert dom.adopt(array.array("f", [1, 2])).dtype == np.float32
    assert dom.adopt(b"").shape == (0,)
    frozen = dom.adopt(b"abc")
    assert frozen.readonly and frozen[1:].readonly
    for write in (lambda: frozen.fill(0), lambda: frozen.write().__enter__(), lambda: frozen.export(write=True)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    growable = bytearray(4)
    buffer = dom.adopt(growable)
    with pytest.raises(BufferError):
        growable.extend(bytes(buffer.size))


@pytest.mark.parametrize("dtype", "?bBhHiIlLqQefdgFDG")
def test_every_format_and_stride_of_the_buffer_protocol(dom, dtype):
    values = np.arange(24).reshape(4, 6).astype(dtype)
    for source in (values, values[::-2, 1::3].T, values[1, 2, ...]):
        buffer = dom.adopt(memoryview(source))
        assert (buffer.address, buffer.strides) == (source.ctypes.data, source.strides)
        np.testing.assert_array_equal(buffer.numpy(), source, strict=True)


def test_formats_that_name_a_byte_order(dom):
    assert dom.adopt((ctypes.c_double * 2)(1, 2)).numpy().tolist() == [1, 2]
    with pytest.raises(TypeError, match="byte order"):
        dom.adopt(memoryview(np.zeros(2, ">f8")))


@pytest.mark.parametrize("debug", [False, "pages"])
def test_each_of_many_exports_leads_back_to_its_allocation(debug):
    dom = ad.Domain(debug=debug)
    buffers = [dom.zeros(4) for _ in range(200)]
    arrays = [np.from_dlpack(buffer) for buffer in buffers]
    del buffers[::3], arrays[::3]
    assert [dom.adopt(each[1:]).allocation_id for each in arrays] == [buffer.allocation_id for buffer in buffers]
    assert dom.stats().live_allocations == len(buffers)


def through_a_raw_pointer(buffer):
    return (ctypes.c_char * 8).from_address(buffer.address + 8)


@pytest.mark.parametrize("way", [lambda b: b, memoryview, lambda b: b.export()[1:], through_a_raw_pointer])
def test_our_own_memory_keeps_its_owner_and_state(dom, way):
    buffer = dom.zeros(4)
    source = way(buffer)
    if way is through_a_raw_pointer:
        source = memoryview(source).cast("B")
    adopted = ad.Domain().adopt(source)
    assert (adopted.domain, adopted.allocation_id) == (dom, buffer.allocation_id)
    with buffer.write(), pytest.raises(ad.MappedError), adopted.read():
        pass


def test_memory_adopted_twice_has_one_state(dom):
    source = np.zeros(8)
    whole, part = dom.adopt(source), dom.adopt(source[2:])
    with whole.write(), pytest.raises(ad.MappedError), part.read():
        pass
    whole.free()
    assert dom.adopt(source)[0] == 0


def test_adopt_pointer(dom):
    source = np.arange(4, dtype=np.uint8)
    assert list(dom.adopt_pointer(source.ctypes.data + 1, 2, kind="host", owner=source)) == [1, 2]
    with pytest.raises(ValueError, match="address"):
        dom.adopt_pointer(0, 4, kind="host", owner=None)


@pytest.mark.parametrize(
    ("error", "source"),
    [
        (TypeError, [1, 2]),
        (TypeError, np.zeros(2, object)),
        (TypeError, np.zeros(2, ">f8")),
        (ValueError, np.zeros(17, np.uint8)[1:].view("f8")),
    ],
)
def test_what_cannot_be_adopted(dom, error, source):
    with pytest.raises(error):
        dom.adopt(source)


class Tensor:
    """Offers its memory through DLPack alone."""

    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


ROUTES = {
    "array": lambda dom, part: dom.adopt(part),
    "memoryview": lambda dom, part: dom.adopt(memoryview(part)),
    "dlpack": lambda dom, part: dom.adopt(Tensor(part)),
    "pointer": lambda dom, part: dom.adopt_pointer(part.ctypes.data, part.nbytes, kind="host", owner=[part]).view("f8"),
}
# The first and the last of each have element 50.
PIECES = {
    "part, whole": [(0, 60), (0, 100)],
    "whole, part": [(0, 100), (40, 60)],
    "twice": [(0, 100), (0, 100)],
    "partly": [(0, 60), (40, 100)],
    "bridge": [(45, 55), (70, 100), (20, 80)],
}


def fail(*arrays):
    raise KeyError("planned")


@pytest.fixture(params=ROUTES.values(), ids=ROUTES)
def route(request):
    return request.param


@pytest.fixture(params=PIECES.values(), ids=PIECES)
def pieces(request):
    return request.param


def is_refused(error, use):
    with pytest.raises(error):
        use()
    return True


def test_a_byte_has_one_access_state(dom, manual, route, pieces):
    source = np.zeros(100)
    first, *_, last = [route(dom, source[start:stop])[50 - start :] for start, stop in pieces]
    for one, other in ((first, last), (last, first)):
        with one[:1].write():
            for use in ("other.read().__enter__()", "other + 1", "other[0]", "other.fill(1)", "other.export()"):
                assert is_refused(ad.MappedError, lambda: eval(use, {"other": other}))  # noqa: B023
            other[1:].fill(2)
        with one.read(), other.read():
            pass
        exported = one.export()
        assert is_refused(ad.MappedError, functools.partial(other.fill, 1, stream=manual))
        del exported
        one[:1].fill(3, stream=manual)
        assert other.busy and not other[1:].busy and is_refused(ad.BusyError, other.copy)
        later = ad.testing.ManualStream()
        copy = other.copy(stream=later)
        assert (later.complete(), manual.complete(), later.complete(), copy[0], other.busy) == (0, 1, 1, 3, False)


def test_a_later_adoption_sees_what_is_under_way(dom, route, pieces):
    source, stream = np.zeros(100), ad.Stream()
    *earlier, (start, stop) = pieces
    buffers = [route(dom, source[slice(*piece)]) for piece in earlier]
    for buffer in buffers:
        stream.submit(lambda x: time.sleep(0.005) or x.fill(1), buffer, write=[buffer])
        buffer.free()
    assert np.array_equal(route(dom, source[start:stop]).numpy(), source[start:stop]) and source[50] == 1
    stream.synchronize()


def test_failed_writes_mark_the_bytes_in_every_adoption(dom, manual, route):
    source = np.zeros(100)
    left, middle = route(dom, source[:30]), route(dom, source[20:60])
    manual.submit(fail, write=[middle])
    assert is_refused(KeyError, manual.synchronize)
    right = route(dom, source[50:])
    assert (left[19], right[10]) == (0, 0)
    assert is_refused(KeyError, lambda: left[20]) and is_refused(KeyError, right.numpy)
    left.fill(1)
    right.fill(1, stream=manual)
    manual.complete()
    assert (middle[9], middle[30]) == (1, 1) and is_refused(KeyError, middle.numpy)
    middle[10:30] = 1
    assert route(dom, source).numpy().all()


def test_an_argument_is_writable_inside_another_adoption(dom, manual):
    source = np.zeros(10)
    part, whole = dom.adopt(source[:5]), dom.adopt(source)
    manual.submit(np.copyto, part, 1, write=[whole])
    del part
    manual.synchronize()
    assert source.sum() == 5


def test_queued_work_keeps_each_adoption_alive(dom, manual):
    source, owner = np.zeros(8, "u1"), set()
    reference = weakref.ref(owner)
    dom.adopt_pointer(source.ctypes.data, 4, kind="host", owner=owner).fill(1, stream=manual)
    dom.adopt(source).fill(2, stream=manual)
    del owner
    gc.collect()
    assert reference() is not None
    assert manual.complete() == 2 and reference() is None


def test_a_second_adoption_keeps_its_own_source_and_the_first_domain(dom):
    source = np.zeros(8, "u1")
    reference, first = weakref.ref(source), dom.adopt_pointer(source.ctypes.data, 8, kind="host", owner=None)
    second = ad.Domain().adopt(source)
    del source
    assert reference() is not None and second.domain is first.domain
    first.free()
    second.free()
    assert reference() is None


def test_memory_that_is_only_partly_ours_is_refused(dom):
    buffer = dom.allocate(64)
    with pytest.raises(ValueError, match="partly inside allocation"):
        dom.adopt_pointer(buffer.address + 32, 64, kind="host", owner=buffer)


class Block:
    def __init__(self):
        self.raw = np.zeros(8, "u1")

    def __buffer__(self, flags):
        return memoryview(self.raw)


def by_pointer(dom, owner):
    return dom.adopt_pointer(owner.raw.ctypes.data, 8, kind="host", owner=owner)


OWNERS = {
    "pointer": (Block, by_pointer),
    "buffer protocol": (Block, ad.Domain.adopt),
    "bytearray": (lambda: type("Bytes", (bytearray,), {})(8), ad.Domain.adopt),
    "ndarray": (lambda: type("Array", (np.ndarray,), {})(8, "u1"), ad.Domain.adopt),
    "ctypes": (lambda: type("Doubles", (ctypes.c_double * 8,), {})(), ad.Domain.adopt),
}
USES = {
    "nothing": lambda buffer, stream: None,
    "view": lambda buffer, stream: buffer[1:],
    "export": lambda buffer, stream: buffer.export(),
    "memoryview": lambda buffer, stream: memoryview(buffer),
    "dlpack": lambda buffer, stream: np.from_dlpack(buffer),
    "guard": lambda buffer, stream: buffer.read().__enter__(),
    "queued": lambda buffer, stream: buffer.fill(1, stream=stream),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("make", "adopt"), OWNERS.values(), ids=OWNERS)
def test_a_cycle_through_the_owner_is_collected_once_nothing_uses_the_memory(dom, manual, make, adopt, use):
    owner = make()
    owner.buffers = [adopt(dom, owner), adopt(dom, owner)]
    owner.views = [owner.buffers[0].reshape(2, 2, 2, 1, 1).T, owner.buffers[1][0, ...]]
    reference, user = weakref.ref(owner), USES[use](owner.buffers[0], manual)
    del owner
    gc.collect()
    assert (reference() is None) == (use == "nothing")
    del user
    manual.complete()
    gc.collect()
    assert reference() is None and dom.stats().live_allocations == 0


def test_a_collectable_buffer_is_a_buffer(dom):
    owner = Block()
    buffer, reference = by_pointer(dom, owner), weakref.ref(owner)
    buffer += 2
    assert isinstance(buffer, ad.Buffer) and list(pickle.loads(pickle.dumps(buffer * buffer))) == [4] * 8
    assert type(dom.adopt(np.zeros(1))) is type(dom.adopt(bytearray(1))) is ad.Buffer
    assert not gc.is_tracked(dom.zeros(1))
    for call in (type(buffer), lambda: type("Mine", (ad.Buffer,), {})):
        assert is_refused(TypeError, call)
    del owner
    buffer.free()
    assert reference() is None and is_refused(ad.FreedError, buffer.numpy)
