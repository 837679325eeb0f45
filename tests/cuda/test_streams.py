import sys
import types

import numpy as np
import pytest
from gpu import doubles, doubles_only, held, two_gpus, write_words

import allocdom as ad
from allocdom import cuda, linalg

SCALE = """
extern "C" __global__ void scale(float *out, const float *in, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = factor * in[i];
}
"""


@two_gpus
def test_streams_of_two_gpus_are_ordered(dom, stream):
    a = dom.zeros(4, "f", kind="device")
    a.fill(3, stream=stream)
    with cuda.Stream(1) as other:
        assert a.to(device=1, stream=other).numpy()[0] == 3
        with pytest.raises(ad.AccessError, match=r"GPU 0.*GPU 1"):
            linalg.matmul(a, a, stream=other)


def test_host_and_cuda_streams_are_ordered(dom, stream, manual):
    pinned = dom.zeros(4, kind="pinned")
    with ad.Stream() as worker:
        pinned.fill(1, stream=worker)
        device = pinned.to("device", stream=stream)
        pinned.fill(2, stream=worker)
    assert (device.numpy()[0], pinned[0]) == (1, 2)
    pinned.fill(3, stream=manual)
    with pytest.raises(ad.BusyError):
        pinned.to("device", stream=stream)
    manual.complete()


@doubles_only
def test_busy_state_comes_from_the_event(dom, stream):
    buffer = dom.empty(4, kind="pinned")
    with stream.use(write=[buffer]):
        doubles.step(stream)
        write_words(buffer.address, 0, 4, stream.handle)
        assert buffer.busy
    assert buffer.busy and stream.busy
    doubles.step(stream)
    assert not (buffer.busy or stream.busy)


@doubles_only
def test_an_error_from_a_query_is_not_done(dom, stream):
    buffer = dom.empty(4, kind="pinned")
    buffer.fill(0, stream=stream)
    with doubles.failing("cuEventQuery", persists=True):
        with pytest.raises(ad.CudaError, match=r"cuEventQuery.*999") as caught:
            buffer.numpy()
        assert (caught.value.call, caught.value.code) == ("cuEventQuery", 999)
        buffer.free()
        assert dom.pool("pinned").stats().pending == 32


@doubles_only
def test_a_capturing_stream_is_refused(dom, stream):
    buffer = dom.zeros(4, kind="device")
    with doubles.switched("capture", stream):
        for given in (stream, types.SimpleNamespace(ptr=stream.handle)):
            with pytest.raises(RuntimeError, match="capturing"):
                buffer.fill(1, stream=given)
    assert not buffer.busy


def test_other_libraries_streams(dom, stream):
    like_cuda_core = types.SimpleNamespace(__cuda_stream__=lambda: (0, stream.handle))
    like_torch = types.SimpleNamespace(cuda_stream=0, device_index=0)
    assert cuda.Stream.wrap(like_cuda_core) is cuda.Stream.wrap(types.SimpleNamespace(ptr=stream.handle)) is stream
    assert cuda.Stream.wrap(like_torch).handle == 1
    buffer = dom.zeros(2, kind="device")
    buffer.fill(5, stream=like_torch)
    assert buffer.to("host", stream=like_cuda_core).numpy()[1] == 5


def test_events(dom, stream):
    buffer, never = dom.zeros(4, "f", kind="device"), cuda.Event()
    assert never.query()
    with cuda.Stream() as other:
        with held(stream):
            start = cuda.Event(timing=True).record(stream)
            buffer.fill(1, stream=stream)
            end = cuda.Event(timing=True).record(stream)
            end.precede(other)
            after = cuda.Event().record(other)
            assert not (end.query() or after.query())
        after.synchronize()
    assert end.query() and start.elapsed_time(end) > 0
    with pytest.raises(ValueError, match="timing=True"):
        start.elapsed_time(after)


def test_a_users_kernel_is_guarded(dom, stream):
    kernel = cuda.Kernel(SCALE, "scale")
    source, target = dom.array(np.arange(100), "f", kind="device"), dom.zeros(100, "f", kind="pinned")

    def launch(*arguments, **declared):
        kernel(4, (32, 1), *arguments, stream=stream, **declared)

    launch(target, source, np.float32(3), np.int32(100), read=[source], write=[target])
    stream.synchronize()
    with held(stream):
        launch(target, source, np.float32(2), np.int32(100), read=[source], write=[target])
        with pytest.raises(ad.BusyError):
            target[0]
    np.testing.assert_array_equal(target.numpy(), 2 * np.arange(100))

    with pytest.raises(ValueError, match="list it"):
        launch(target, source, np.float32(2), np.int32(100), write=[target])
    with pytest.raises(TypeError, match="NumPy scalars"):
        launch(target, target, 2.0, 100, write=[target])
    with pytest.raises(TypeError, match=r"\[8, 8, 4, 4\]"):
        launch(target, target, np.float64(2), np.int32(100), write=[target])
    host = dom.zeros(100, "f")
    with pytest.raises(ad.AccessError, match="out of the reach"):
        launch(host, host, np.float32(2), np.int32(100), write=[host])


def test_a_kernel_may_ask_for_much_shared_memory(dom, stream):
    source = "__global__ void far(int *out) { extern __shared__ int room[]; room[24999] = 5; *out = room[24999]; }"
    out = dom.zeros(1, np.int32, kind="device")
    cuda.Kernel(source, "far")(1, 1, out, stream=stream, write=[out], shared_bytes=100_000)
    assert out.numpy()[0] == 5


@doubles_only
def test_brief_work_on_a_private_stream_records_few_events(dom):
    a, stream = dom.ones((4, 4), kind="device"), cuda.Stream()
    linalg.matmul(a, a, stream=stream)
    stream.synchronize()

    def queue():
        return [linalg.matmul(a, a, stream=stream).size for _ in range(320)]

    assert doubles.count_calls("cuEventRecord", queue) <= 21
    assert doubles.count_calls("cuCtxPush", queue) <= 350
    stream.synchronize()


def test_queueing_runs_no_python_code(dom, stream):
    a, kernel = dom.full((64, 8, 8), np.eye(8), kind="device"), cuda.Kernel(SCALE, "scale")
    out, factor, count = dom.empty_like(a, kind="device"), np.float32(1), np.int32(1)
    frames = []
    for is_warm in (False, True):
        stream.synchronize()
        sys.setprofile((lambda frame, event, _: event == "call" and frames.append(frame)) if is_warm else None)
        ad.copy(out, a, stream=stream)
        linalg.solve(linalg.cholesky(a, stream=stream), linalg.matmul(a, a, stream=stream), stream=stream)
        kernel(1, 1, out, a, factor, count, stream=stream, read=[a], write=[out])
        sys.setprofile(None)
    assert frames == []


def test_a_kernel_that_does_not_compile_shows_the_log(stream):
    with pytest.raises(ad.CudaError, match="misspelt"):
        cuda.Kernel(SCALE.replace("factor *", "misspelt *"), "scale")(1, 1, stream=stream)
