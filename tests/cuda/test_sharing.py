import types

import numpy as np
import pytest
from gpu import doubles, doubles_only, held, managed, real_only

import allocdom as ad
from allocdom import cuda, interop
from allocdom.cuda._driver import context_of, driver


class Foreign:
    """Device memory that is not ours, behind the CUDA array interface."""

    def __init__(self, stream=None):
        with context_of(0):
            self.address = driver.cuMemAlloc(16)
        self.__cuda_array_interface__ = {
            "version": 3, "shape": (2, 2), "typestr": "<i4", "data": (self.address, False), "stream": stream,
        }  # fmt: skip

    def __del__(self):
        context_of(0).destroy(driver.cuMemFree, self.address)


def test_adopted_device_memory_is_ordered_after_its_producer(dom, stream):
    foreign = Foreign(stream.handle)
    with held(stream), stream.context:
        driver.cuMemsetD32Async(foreign.address, 7, 4, stream.handle)
        buffer = dom.adopt(foreign)
        assert (buffer.kind, buffer.address, buffer.busy) == ("device", foreign.address, True)
    assert buffer.numpy().tolist() == [[7, 7], [7, 7]]


def test_adopt_pointer_checks_the_kind(dom):
    foreign, host = Foreign(), np.zeros(4)
    dom.adopt_pointer(foreign.address, 16, kind="device", owner=foreign).fill(1)
    with pytest.raises(ValueError, match="is device memory"):
        dom.adopt_pointer(foreign.address, 16, kind="pinned", owner=foreign)
    with pytest.raises(ValueError, match="knows no memory"):
        dom.adopt_pointer(host.ctypes.data, 16, kind="device", owner=host)


def test_pinning_existing_memory(dom, stream):
    array = np.zeros(100_000, "f")
    pinned = cuda.pin(array, domain=dom)
    ad.copy(pinned, dom.ones(array.shape, "f", kind="device"), stream=stream)
    stream.synchronize()
    assert (pinned.kind, pinned.address, array.min()) == ("pinned", array.ctypes.data, 1)
    pinned.free()
    assert cuda.pin(array, domain=dom).kind == "pinned"
    with pytest.raises(ValueError, match="host buffer"):
        cuda.pin(dom.zeros(10).export(write=True), domain=dom)


def test_the_array_interface(dom, stream):
    buffer = dom.zeros((2, 3), "f", kind="device")
    idle = buffer.T.__cuda_array_interface__
    assert idle == {
        "version": 3, "shape": (3, 2), "strides": (4, 12), "typestr": "<f4", "data": (buffer.address, False),
        "stream": idle["stream"],
    }  # fmt: skip
    with held(stream):
        buffer.fill(1, stream=stream)
        interface = buffer.__cuda_array_interface__
        after = cuda.Event().record(interface["stream"])
        assert not after.query()
    again = ad.Domain().adopt(types.SimpleNamespace(__cuda_array_interface__=interface))
    assert (again.allocation_id, again.numpy()[0, 0]) == (buffer.allocation_id, 1)
    assert not hasattr(dom.zeros(1), "__cuda_array_interface__")


@doubles_only
def test_an_export_is_ordered_on_the_consumer_and_outlasts_its_work(dom, stream):
    buffer, seen = dom.empty(4, "f", kind="device"), dom.zeros(4, "f", kind="pinned")
    buffer.fill(2, stream=stream)
    with cuda.Stream() as consumer:
        capsule = buffer.__dlpack__(stream=consumer.handle, max_version=(1, 0))
        doubles.step(stream)
        doubles.step(consumer)
        with consumer.context:
            driver.cuMemcpyAsync(seen.address, buffer.address, 16, consumer.handle)
        del capsule, buffer
        assert dom.stats().by_kind["device"] == 16
    assert (dom.stats().by_kind["device"], seen[0]) == (0, 2)


def test_dlpack_round_trips_and_copies(dom):
    buffer = dom.array([[1, 2], [3, 4]], kind="device")
    assert buffer.__dlpack_device__() == (2, 0)
    again = ad.Domain().adopt(interop.as_cuda(buffer.T))
    assert (again.allocation_id, again.numpy().tolist()) == (buffer.allocation_id, [[1, 3], [2, 4]])
    assert np.from_dlpack(buffer, device="cpu").tolist() == [[1, 2], [3, 4]]
    with pytest.raises(BufferError, match="another device"):
        np.from_dlpack(buffer, device="cpu", copy=False)
    with pytest.raises(ValueError, match="not a stream"):
        buffer.__dlpack__(stream=0)


@managed
def test_pinned_and_managed_memory_can_pass_for_plain_memory(dom):
    pinned, unified = dom.ones(2, kind="pinned"), dom.ones(2, kind="managed")
    assert (pinned.__dlpack_device__(), unified.__dlpack_device__()) == ((1, 0), (13, 0))
    for buffer in (pinned, unified):
        assert interop.as_cpu(buffer).__dlpack_device__() == (1, 0)
        assert (
            np.from_dlpack(interop.as_cpu(buffer)).ctypes.data == np.from_dlpack(buffer).ctypes.data == buffer.address
        )
        assert dom.adopt(interop.as_cuda(buffer)).numpy().tolist() == [1, 1]


@real_only
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_real_libraries(dom, name):
    library = pytest.importorskip(name)
    theirs = library.cuda.Stream()
    buffer = dom.empty(1000, kind="device")
    buffer.fill(2, stream=theirs)
    doubled = library.from_dlpack(buffer) * 2
    assert dom.adopt(doubled).numpy().tolist() == [4] * 1000
