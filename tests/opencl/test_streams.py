"""Guards and ordering, on a runtime that is really asynchronous."""

import ctypes
import threading
import time

import numpy as np
import pytest
from support import LAYOUTS, MiB, assert_same, random_array

import allocdom as ad
from allocdom import opencl, ops

SOURCE = """
__kernel void spin(__global volatile int *flags, __global int *result) {
    flags[0] = 1;
    for (long turn = 0; !flags[1] && turn < 1L << 36; turn++) {}
    *result = 42;
}
__kernel void reverse(__global float *x, float factor, __local float *tile) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = factor * tile[get_local_size(0) - 1 - get_local_id(0)];
}
"""
SPIN, REVERSE = opencl.Kernel(SOURCE, "spin"), opencl.Kernel(SOURCE, "reverse")


def test_a_kernel_in_flight_makes_a_guard_raise(dom, stream):
    flags, result = dom.zeros(2, "i4", kind="pinned"), dom.zeros(1, "i4", kind="managed")
    with flags.write() as unguarded:
        address = unguarded.ctypes.data
    started, released = (ctypes.c_int.from_address(address + offset) for offset in (0, 4))
    SPIN(1, 1, flags, result, stream=stream, write=[flags, result])
    try:
        deadline = time.monotonic() + 60
        while not started.value:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        with pytest.raises(ad.BusyError, match=stream.name), result.read():
            pass
    finally:
        released.value = 1
    with result.read(wait=True) as x:
        assert x[0] == 42


def test_a_kernel_takes_groups_scalars_and_local_memory(dom, stream):
    x = dom.array(np.arange(8, dtype="f4"))
    inner = x[2:]
    REVERSE(2, 3, inner, np.float32(2), stream=stream, write=[inner], shared_bytes=12)
    assert x.numpy().tolist() == [0, 1, 8, 6, 4, 14, 12, 10]


def test_mistakes_in_a_launch_are_named(dom, stream):
    x, options = dom.zeros(8, "f4"), {"stream": stream, "shared_bytes": 4}
    with pytest.raises(TypeError, match="takes 3 arguments, not 2"):
        REVERSE(1, 1, x, write=[x], **options)
    with pytest.raises(TypeError, match="argument 0 of reverse must be a buffer"):
        REVERSE(1, 1, np.int64(8), np.float32(1), **options)
    with pytest.raises(ad.OpenCLError, match="INVALID_ARG_SIZE"):
        REVERSE(1, 1, x, np.float64(1), write=[x], **options)
    with pytest.raises(ad.OpenCLError, match=r"INVALID_WORK_(GROUP|ITEM)_SIZE"):
        REVERSE(1, 1 << 20, x, np.float32(1), write=[x], **options)
    with pytest.raises(ad.OpenCLError, match="undeclared identifier") as caught:
        opencl.Kernel("__kernel void broken() { missing = 1; }", "broken")(1, 1, stream=stream)
    assert (caught.value.call, caught.value.code) == ("clBuildProgram", -11)


def test_a_dropped_block_waits_for_its_queue(dom, stream, stop):
    release = stop(stream.queue)
    ops.add(dom.empty(MiB, "u1"), 1, stream=stream)
    assert dom.pool().stats().pending == 2 * MiB
    release()
    stream.synchronize()
    assert dom.stats().in_use == 0


def test_work_is_ordered_between_host_and_opencl_streams(dom, device, stream, stop):
    x, other = dom.ones(100, kind="managed"), opencl.Stream(device)
    release = stop(stream.queue)
    ops.add(x, 1, x, stream=stream)
    ops.multiply(x, 3, x, stream=other)
    with ad.Stream() as host:
        ops.subtract(x, 2, x, stream=host)
        assert x.busy
        threading.Timer(0.05, release).start()
        ops.multiply(x, x, x, stream=stream)
    assert_same(x, np.full(100, 16.0))


@pytest.mark.parametrize("same_context", [True, False])
def test_pyopencls_queues_are_streams(cl, dom, stream, stop, same_context):
    queue = cl.CommandQueue(stream.context if same_context else cl.Context(stream.context.devices))
    x = dom.ones(100, kind="managed")
    release = stop(queue)
    ops.add(x, 1, x, stream=queue)
    time.sleep(0.05)
    assert x.busy
    release()
    queue.finish()
    with x.read() as values:
        assert (values == 2).all()


def test_queues_that_cannot_be_streams(cl, dom, stream):
    unordered = cl.CommandQueue(stream.context, None, cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    with pytest.raises(ValueError, match="in order"):
        ops.relu(dom.ones(1), stream=unordered)
    with pytest.raises(TypeError, match="CommandQueue, not Context"):
        ops.relu(dom.ones(1), stream=stream.context)


def test_events_order_and_time(cl, device, stream, stop):
    other = opencl.Stream(device)
    start = opencl.Event(timing=True).record(stream)
    start.synchronize()
    release = stop(stream.queue)
    end = opencl.Event(timing=True).record(stream)
    end.precede(other)
    later = opencl.Event().record(other)
    time.sleep(0.02)
    assert not end.query() and not later.query()
    release()
    later.synchronize()
    assert end.query() and 20 <= start.elapsed_time(end) < 60_000
    with pytest.raises(ValueError, match="timing=True"):
        start.elapsed_time(later)
    with pytest.raises(ValueError, match="PROFILING_ENABLE"):
        start.record(cl.CommandQueue(stream.context))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_take_any_strides(dom, stream, layout):
    values = LAYOUTS[layout](random_array((3, 40, 50), "f4"))
    target = dom.zeros((3, 50, 80), "f4")
    ad.copy(target[..., ::-2].mT, values, stream=stream)
    assert_same(target[..., ::-2].mT, values)
    assert not target[..., ::2].numpy().any()


def test_a_large_queued_copy_does_not_wait(dom, stream, stop):
    values = ad.Domain("host").array(np.arange(3 * MiB, dtype="f4"))
    release = stop(stream.queue)
    back = values.to("device", device=stream.device, stream=stream).to("host", stream=stream)
    assert back.busy
    release()
    assert_same(back, values.numpy())
