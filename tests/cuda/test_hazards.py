"""What a real driver punishes: shared handles, hidden waits, ruined captures and other libraries' queued work."""

import gc
import threading
import time

import numpy as np
import pytest
from gpu import doubles, doubles_only, foreign_stream, held, two_gpus, write_words
from support import MiB, S, assert_close, positive_definite, run_script

import allocdom as ad
from allocdom import cuda, interop, linalg

LEGACY, PER_THREAD = 1, 2


def on_another_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(action()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("kind", ["device", "pinned"])
@pytest.mark.parametrize("consumer", ["legacy", "per thread", "ours", "blocking", "non-blocking"])
@pytest.mark.parametrize("dropped", [False, True])
def test_accesses_come_after_what_a_consumer_has_queued(dom, stream, kind, consumer, dropped):
    buffer = dom.zeros(4, np.uint32, kind=kind)

    def guarded():
        with buffer.read(wait=True) as x:
            return x.copy()

    readers = [buffer.numpy, lambda: on_another_thread(buffer.numpy), lambda: buffer.copy(stream=stream).numpy()]
    with cuda.Stream() as ours, foreign_stream(consumer == "blocking") as theirs:
        handle = {"legacy": LEGACY, "per thread": PER_THREAD, "ours": ours.handle}.get(consumer, theirs.handle)
        for value, read in enumerate(readers + [guarded] * (kind == "pinned"), 1):
            capsule = interop.as_cuda(buffer).__dlpack__(stream=handle)
            buffer.wait()
            write_words(buffer.address, value, 4, handle)
            if dropped:
                del capsule
            assert read().tolist() == [value] * 4


@pytest.mark.parametrize("blocking", [False, True])
def test_a_consumer_may_destroy_its_stream(dom, blocking):
    buffer = dom.zeros(4, np.uint32, kind="device")
    with foreign_stream(blocking) as theirs:
        capsule = buffer.__dlpack__(stream=theirs.handle)
        write_words(buffer.address, 7, 4, theirs.handle)
    assert buffer.numpy()[0] == 7
    del capsule


def test_two_streams_factor_at_once(dom, stream):
    a = positive_definite((3,), 70)
    on_gpu = dom.array(a, kind="device")
    with cuda.Stream() as other:
        results = [
            linalg.cholesky(linalg.matmul(on_gpu, on_gpu, stream=s), True, stream=s) for s in (stream, other) * 2
        ]
    for result in results:
        assert_close(result, np.linalg.cholesky(a @ a))


def test_scratch_does_not_grow_with_the_queue(stream):
    dom = ad.Domain(kind="device")
    a, b = dom.array(positive_definite((2,), 70)), dom.ones((2, 70, 1))
    for _ in range(100):
        linalg.solve(a, b, stream=stream)
    assert dom.stats().peak < 4 * a.nbytes
    stream.synchronize()
    assert dom.stats().in_use == a.nbytes + b.nbytes


@pytest.mark.parametrize("direction", ["from an array", "from a buffer", "to a buffer"])
def test_staging_does_not_grow_with_the_queue(dom, stream, direction):
    values = np.arange(MiB, dtype=float)
    device, host = dom.array(values, kind="device"), dom.array(values)
    pair = {"from an array": (device, values), "from a buffer": (device, host), "to a buffer": (host, device)}
    for _ in range(20):
        ad.copy(*pair[direction], stream=stream)
    assert dom.pool("pinned").stats().peak_in_use <= 20 * MiB
    assert (device.numpy() == values).all() and (host.numpy() == values).all()


@pytest.mark.parametrize("route", [["pinned", "pinned"], ["device", "host", "device"], ["host", "pinned", "host"]])
def test_queued_copies_stall_nobody(dom, stream, route):
    def relay(source, on):
        for kind in route[1:]:
            source = source.to(kind, stream=on)
        return source

    first, second = (dom.array(S, kind=route[0]) for _ in range(2))
    with cuda.Stream() as other:
        relay(first, other).wait()  # Loading a kernel waits for the device.
        with held(stream):
            result = relay(first, stream)
            assert_close(on_another_thread(relay(second, other).numpy), S)
            assert result.busy
    assert_close(result, S)


@doubles_only
@pytest.mark.parametrize("kind", ["device", "pinned", "managed"])
def test_allocation_never_waits_for_the_device(stream, kind):
    dom = ad.Domain(kind=kind)
    busy = dom.empty(4, kind="device")
    blocks = [dom.allocate(4 * MiB) for _ in range(20)]
    del blocks[::2]
    busy.fill(0, stream=stream)
    waits = doubles.waits
    blocks += [dom.allocate(8), dom.allocate(30 * MiB)]
    assert (doubles.waits, dom.pool().decay) == (waits, np.inf)


@doubles_only
def test_other_threads_go_on_while_a_trim_waits(stream):
    dom, results = ad.Domain(kind="device"), []
    kept = dom.empty(4)
    dom.allocate(64 * MiB)
    trimmer = threading.Thread(target=dom.trim)
    grower = threading.Thread(target=lambda: results.append(dom.allocate(64 * MiB)))
    with held(stream):
        waits = doubles.waits
        trimmer.start()
        while doubles.waits == waits:
            time.sleep(0.001)
        grower.start()
        small = dom.empty(4)
    trimmer.join()
    grower.join()
    results[0][-4:].fill(3)
    assert results[0][-1:].numpy()[0] == 3 and small.address != kept.address


@doubles_only
def test_a_granule_that_could_not_be_unmapped_serves_again():
    dom = ad.Domain(kind="device")
    kept = dom.allocate(64 * MiB), dom.allocate(64 * MiB)
    kept = kept[1]
    with doubles.failing("cuMemUnmap"):
        dom.trim()
    assert dom.zeros(8 * MiB)[:1].numpy()[0] == 0


@doubles_only
@pytest.mark.parametrize("export", ["dlpack", "unordered", "interface"])
def test_the_host_and_statistics_leave_a_capture_alone(dom, export):
    buffer = dom.zeros(4, kind="device")
    if export == "interface":
        assert buffer.__cuda_array_interface__
    else:
        buffer.__dlpack__(stream=LEGACY if export == "dlpack" else -1)
    del buffer
    with foreign_stream(blocking=True) as theirs, doubles.switched("capture", theirs):
        calls, host = doubles.calls, ad.Domain(limit=MiB)
        host.empty(1000)
        with pytest.raises(ad.OutOfMemoryError):
            host.empty(MiB)
        assert host.trim() and host.stats().in_use == 0 and doubles.calls == calls
        assert dom.stats().in_use == 32


@pytest.mark.parametrize("how", ["export", "adopt"])
def test_a_busy_buffer_delays_no_other(dom, stream, how):
    busy, unrelated = dom.zeros(4, kind="device"), dom.array(S, kind="device")
    with held(stream):
        busy.fill(1, stream=stream)
        assert busy.__cuda_array_interface__["stream"] if how == "export" else dom.adopt(interop.as_cuda(busy)).busy
        assert_close(unrelated, S)
        assert_close(dom.adopt(interop.as_cuda(unrelated)), S)


@two_gpus
@doubles_only
def test_a_peer_reaches_our_blocks(dom):
    buffer = dom.zeros(4, np.uint32, kind="device")
    with cuda.Stream(1) as peer:
        write_words(buffer.address, 7, 4, peer.handle, device=1)
    assert buffer.numpy()[0] == 7


@doubles_only
def test_a_ruined_context_keeps_its_memory_and_says_why(stream):
    dom = ad.Domain(kind="device")
    a = dom.array(S)
    product = linalg.matmul(a, a, stream=stream)
    with doubles.failing(code=700):
        for use in (product.numpy, stream.synchronize, lambda: linalg.cholesky(a, stream=stream), cuda.Stream):
            with pytest.raises(ad.CudaError, match="ILLEGAL_ADDRESS"):
                use()
        product.free()
        gc.collect()
        assert dom.pool().stats().pending >= S.nbytes


def test_late_finalizers_are_silent():
    program = """
        sys.path[:0] = ["tests", "tests/cuda"]
        import gpu
        from allocdom import cuda, linalg
        from allocdom._gpu.lending import Block, Lender
        dom, stream = ad.Domain(kind="device"), cuda.Stream()
        a = dom.array(np.eye(2))
        kept = [
            cuda.Event().record(stream), cuda.Stream(), cuda.pin(np.ones(9), domain=dom), a.__dlpack__(stream=1),
            a.__cuda_array_interface__, linalg.cholesky(a, stream=stream), a.to("host", stream=stream),
            Block(dom, 8, cuda.backend.device(0)), Lender(dom, stream).take(8),
        ]
        kept.append(kept)
        sys.kept = os.kept = np.kept = kept
        print("done")
    """
    assert run_script(program) == "done"
