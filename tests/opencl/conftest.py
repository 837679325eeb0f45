import os

import pytest
from support import needs

import allocdom as ad
from allocdom import opencl
from allocdom._core.memory.pool import collect_pending_work


@pytest.fixture(scope="session")
def device():
    """The first usable one, unless ALLOCDOM_TEST_OPENCL names another."""
    needs("An OpenCL driver", opencl.is_available())
    usable = next(each for each in ad.devices() if each.type == "opencl" and each.kinds)
    return os.environ.get("ALLOCDOM_TEST_OPENCL", f"opencl:{usable.index}")


@pytest.fixture(autouse=True)
def no_pending_memory(device):
    yield
    collect_pending_work()


@pytest.fixture
def dom(device):
    return ad.Domain("test", kind="device", device=device)


@pytest.fixture
def stream(device):
    with opencl.Stream(device) as stream:
        yield stream


@pytest.fixture
def cl(device):
    import pyopencl

    return pyopencl


@pytest.fixture
def stop(cl):
    """Stops a pyopencl queue until the function that this returns is called."""
    gates = []

    def open_gates():
        while gates:
            gates.pop().set_status(cl.command_execution_status.COMPLETE)

    def stop(queue):
        gates.append(cl.UserEvent(queue.context))
        cl.enqueue_barrier(queue, gates[-1:])
        return open_gates

    yield stop
    open_gates()
