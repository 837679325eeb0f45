import ctypes
import gc
import threading

import numpy as np
import pytest
from gpu import KINDS, doubles, doubles_only, held, managed, two_gpus
from support import MiB, run_python, run_script, unsanitized

import allocdom as ad
from allocdom import cuda, linalg

WITH_DOUBLES = "sys.path[:0] = ['tests/cuda']; from doubles import Doubles; doubles = Doubles()\n"


def test_the_host_cannot_map_device_memory(dom):
    buffer = dom.array(np.eye(2), kind="device")
    for use in (np.asarray, memoryview, linalg.cholesky, lambda b: b[0, 0], lambda b: b.read().__enter__()):
        with pytest.raises(ad.NotHostAccessibleError):
            use(buffer)


@doubles_only
@pytest.mark.parametrize("kind", KINDS)
def test_the_steady_state_makes_no_driver_call(kind):
    dom = ad.Domain(kind=kind)
    for _ in range(3):
        before = doubles.calls
        kept = [dom.allocate(size) for size in (100, 5000, MiB, 30 * MiB) * 2]
        del kept
    assert doubles.calls == before


def test_a_pinned_slab_is_near_the_size_asked_for(dom):
    kept = dom.allocate(64 * MiB + 1, kind="pinned")
    assert kept.nbytes <= dom.pool("pinned").stats().reserved <= 1.04 * kept.nbytes


def test_device_neighbours_merge(dom):
    dom.pool("device").reserve(64 * MiB)
    parts = [dom.allocate(8 * MiB, kind="device") for _ in range(8)]
    first = parts[0].address
    del parts
    assert dom.allocate(64 * MiB, kind="device").address == first


@doubles_only
@pytest.mark.parametrize(("kind", "device"), [("device", 0), ("device", 1), ("pinned", 0), ("managed", 0)])
def test_everything_goes_back_to_the_driver(kind, device):
    gc.collect()
    before = doubles.blocks
    dom = ad.Domain(kind=kind, device=device)
    kept = [dom.allocate(size) for size in (10, 5 * MiB, 50 * MiB)]
    del kept[1:]
    dom.trim()
    assert dom.pool().stats().reserved == 2 * MiB
    dropper = threading.Thread(target=[dom, kept].clear)
    del dom, kept
    dropper.start()
    dropper.join()
    assert doubles.blocks == before


@doubles_only
@pytest.mark.parametrize("device", [0, 1])
def test_cached_and_pending_memory_is_reclaimed_before_failing(device):
    first, second = (ad.Domain(kind="device", device=device) for _ in range(2))
    with cuda.Stream(device) as stream:
        first.allocate(600 * MiB)[:4].fill(0, stream=stream)
        kept = second.allocate(600 * MiB)
        with pytest.raises(ad.OutOfMemoryError, match="system refused"):
            first.allocate(kept.nbytes)
    assert first.pool().stats().reserved == 0


@doubles_only
def test_a_limit_waits_for_pending_blocks(stream):
    dom = ad.Domain(kind="device", limit=8000)
    for _ in range(3):
        dom.empty(1000).fill(0, stream=stream)
    assert dom.stats().total_allocations == 3


@doubles_only
def test_a_pending_block_serves_new_results_on_its_own_stream_only(stream):
    dom = ad.Domain(kind="device")
    a = dom.array(2 * np.eye(8))
    result, waits = a, doubles.waits
    for _ in range(20):
        result = linalg.matmul(a, result, stream=stream)
    assert (dom.stats().peak, doubles.waits) == (3 * a.nbytes, waits)
    with cuda.Stream() as other:
        linalg.matmul(a, a, stream=other)
        assert dom.stats().peak == 4 * a.nbytes
    np.testing.assert_array_equal(result.numpy(), 2**21 * np.eye(8))


def test_a_pending_block_serves_any_request_that_fits(stream):
    dom = ad.Domain(kind="device")
    large = dom.empty(1000, "f")
    address = large.address
    with held(stream):
        large.fill(9, stream=stream)
        del large
        parts = [dom.full(256, value, "f", stream=stream) for value in (1, 2)] + [dom.empty(3, stream=stream)]
        assert [part.address - address for part in parts] == [0, 1024, 2048] and parts[2].busy
        assert dom.empty(1000, "f", stream=stream).address >= address + 4000 and dom.stats().peak <= 8000
    assert [set(part.numpy()) for part in parts[:2]] == [{1}, {2}]
    stream.synchronize()
    assert dom.stats().in_use == dom.pool().stats().in_use == 2072


@doubles_only
def test_a_large_block_takes_few_driver_calls():
    dom = ad.Domain(kind="device")
    assert doubles.count_calls("cuMem", lambda: dom.allocate(512 * MiB)) < 60


@doubles_only
def test_managed_memory_is_refused_where_it_is_unsafe(dom):
    kept = dom.allocate(600 * MiB, kind="managed")
    with pytest.raises(ad.OutOfMemoryError):
        dom.allocate(kept.nbytes, kind="managed")
    with pytest.raises(ad.CudaUnavailableError, match="while kernels run"):
        dom.allocate(1, kind="managed", device=1)
    with pytest.raises(ad.CudaUnavailableError, match="no GPU 2"):
        dom.allocate(1, kind="device", device=2)


@managed
def test_hints(dom, stream):
    buffer = dom.ones(100, kind="managed")
    for hint, expected in [
        (lambda: buffer[10:].prefetch(stream=stream), [buffer.address + 80, 720, 0, 0]),
        (lambda: buffer.prefetch("host"), [buffer.address, 800, 0, -1]),
        (lambda: buffer.advise("Preferred_Location", 0), [buffer.address, 800, 3, 0]),
    ]:
        hint()
        assert not doubles or list(doubles.variable("last_hint", ctypes.c_int64 * 4)) == expected
    assert buffer.numpy().sum() == 100
    for bad in (lambda: buffer.advise("hurry"), dom.ones(1).prefetch, dom.ones(1, kind="pinned").prefetch):
        with pytest.raises(ValueError):
            bad()


def test_devices():
    cpu, gpu, *others = (each for each in ad.devices() if each.type != "opencl")
    assert cuda.is_available() and cuda.device_count() == 1 + len(others)
    assert (cpu.type, cpu.simd, gpu.type, gpu.index) == ("cpu", ad.simd_variant(), "cuda", 0)
    assert 0 < gpu.memory_free <= gpu.memory_total and 0 < cpu.memory_free <= cpu.memory_total
    if doubles:
        assert (gpu.name, gpu.compute_capability, gpu.memory_total) == ("Double 0", (9, 0), 1 << 30)
        assert others[0].kinds == ("pinned", "device")


@two_gpus
def test_children_and_copies_keep_their_device():
    buffer = ad.Domain(kind="device", device=1).child().ones(3)
    assert (buffer.device, buffer.copy().device, buffer.to("host").device, buffer.to(device=0).device) == (1, 1, 0, 0)


@doubles_only
def test_no_driver_means_no_cuda():
    assert run_script(
        """
        others = [each for each in ad.devices() if each.type != "opencl"]
        print(ad.cuda.is_available(), len(others), sorted(name for name in sys.modules if name == "scipy"))
        for make in (ad.cuda.Stream, lambda: ad.Domain().empty(1, kind="pinned"), lambda: ad.Domain(kind="device")):
            try:
                make()
            except ad.CudaUnavailableError:
                print("refused")
        """,
        CUDA_HOME="/usr/local/cuda",
        CUDA_VISIBLE_DEVICES="",
    ).split() == ["False", "1", "[]", *["refused"] * 3]


@doubles_only
def test_importing_does_not_touch_the_driver():
    assert run_script(WITH_DOUBLES + "import allocdom.cuda; print(doubles.calls)") == "0"


@doubles_only
def test_pools_that_are_alive_at_exit_go_quietly():
    program = """
domains = [ad.Domain(kind=kind) for kind in ("pinned", "managed", "device")]
kept = [dom.zeros(10) for dom in domains]
domains.append(ad.Domain(kind="pinned"))
domains[-1].zeros(10)
print(len(kept))
"""
    assert run_script(WITH_DOUBLES + program) == "3"


@doubles_only
def test_a_forked_child_never_calls_the_driver():
    output = run_script(
        WITH_DOUBLES
        + """
dom, stream = ad.Domain(kind="device"), ad.cuda.Stream()
dom.empty(10), dom.empty(10, kind="pinned")
kept = dom.empty(5)
kept.fill(0, stream=stream)
if os.fork() == 0:
    calls = doubles.calls
    del kept
    for make in (lambda: dom.empty(10), lambda: dom.empty(5), stream.synchronize):
        try:
            make()
        except ad.CudaUnavailableError:
            print("refused")
    print(dom.ones(2, kind="host")[0], ad.cuda.is_available(), dom.trim() >= 0, doubles.calls - calls, flush=True)
    os._exit(0)
os.wait()
"""
    )
    assert output.split() == [*["refused"] * 3, "1.0", "False", "True", "0"]


@doubles_only
@unsanitized
def test_the_doubles_fault_when_the_host_touches_device_memory():
    code = f"import sys, ctypes, allocdom as ad; {WITH_DOUBLES}"
    code += "b = ad.Domain(kind='device').empty(1); ctypes.string_at(b.address, 1)"
    assert run_python("-c", code, check=False).returncode == -11
