import array
import ctypes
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


@pytest.mark.parametrize("route", [lambda b: b, memoryview, lambda b: b.export()[1:], through_a_raw_pointer])
def test_our_own_memory_keeps_its_owner_and_state(dom, route):
    buffer = dom.zeros(4)
    source = route(buffer)
    if route is through_a_raw_pointer:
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
