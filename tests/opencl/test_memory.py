import gc

import numpy as np
import pytest
from support import MiB, assert_same, run_python, run_script

import allocdom as ad
from allocdom import opencl


@pytest.mark.parametrize("kind", ["device", "managed", "pinned"])
def test_each_kind_is_pooled_and_aligned(dom, device, kind):
    x = dom.full((3, 5), 7, "i2", kind=kind, alignment=4096)
    assert (x.kind, x.device, x.address % 4096) == (kind, device, 0)
    assert_same(x, np.full((3, 5), 7, "i2"))
    del x
    dom.trim()
    assert dom.pool(kind).stats().reserved == 0


def test_the_host_maps_only_fine_grained_memory(dom):
    with pytest.raises(ad.NotHostAccessibleError), dom.zeros(1).read():
        pass
    assert ad.linalg.det(dom.array(2 * np.eye(2), kind="managed")) == 4


def test_the_drivers_refusal_is_out_of_memory(dom, stream):
    with pytest.raises(ad.OutOfMemoryError):
        dom.allocate(stream.queue.device.max_mem_alloc_size + MiB)


def test_pyopencls_arrays_draw_on_a_domain(cl, device, stream):
    import pyopencl.array

    dom = ad.Domain(limit=MiB, kind="device", device=device)
    allocator = opencl.allocator(dom, stream.queue)
    x = pyopencl.array.to_device(stream.queue, np.arange(1000, dtype="f4"), allocator)
    doubled = x + x
    assert doubled.get()[999] == 1998 and dom.stats().in_use == 8000
    with pytest.raises(ad.OutOfMemoryError):
        pyopencl.array.empty(stream.queue, MiB, "f4", allocator=allocator)
    del x, doubled
    gc.collect()
    dom.trim()
    assert dom.stats().in_use == 0
    with pytest.raises(ValueError, match="our context"):
        opencl.allocator(dom, cl.CommandQueue(cl.Context(stream.context.devices)))


def test_devices_lists_it(device, stream):
    (listed,) = [each for each in ad.devices() if f"{each.type}:{each.index}" == device]
    assert (listed.name, listed.kinds) == (stream.queue.device.name.strip(), ("pinned", "managed", "device"))
    assert listed.name in run_python("-m", "allocdom", "info").stdout
    with pytest.raises(ad.OpenCLUnavailableError, match="no OpenCL device 99"):
        opencl.Stream(99)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("sys.modules['pyopencl'] = None", "install allocdom[opencl]"),
        ("os.environ['OCL_ICD_VENDORS'] = os.devnull", "no OpenCL driver"),
        ("ad.opencl.Stream(); os.fork() and os._exit(os.wait()[1])", "forked"),
    ],
)
def test_without_a_driver_the_rest_works(setup, message):
    output = run_script(f"""
        {setup}
        assert not ad.opencl.is_available() and "opencl" not in [each.type for each in ad.devices()]
        assert ad.linalg.det(ad.Domain().ones((1, 1))) == 1
        try:
            ad.Domain().empty(1, kind="device", device="opencl:0")
        except ad.OpenCLUnavailableError as error:
            print(error)
    """)
    assert message in output


def test_exit_is_quiet_with_work_queued(device):
    code = f"""
        stream, x = ad.opencl.Stream({device!r}), ad.Domain().ones(1 << 21)
        results = [x.to("device", device={device!r}, stream=stream).to("host", stream=stream) for _ in range(5)]
    """
    assert run_script(code) == ""
