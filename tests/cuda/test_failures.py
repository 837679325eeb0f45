"""Every driver and library call of every operation fails in turn."""

import gc
import itertools
import re

import numpy as np
import pytest
from allocdom._gpu.blocking_copy import staging_domain
from gpu import doubles, doubles_only
from support import MiB, S

import allocdom as ad
from allocdom import cuda, linalg
from allocdom._core.memory.pool import collect_pending_work

pytestmark = doubles_only

OPERATIONS = {
    "allocate": lambda dom, a, stream: [dom.allocate(5 * MiB, kind=kind) for kind in ("device", "pinned", "managed")],
    "slabs": lambda dom, a, stream: dom.allocate(5 * MiB, device=1),
    "upload": lambda dom, a, stream: dom.array(np.ones((2, 3))),
    "download": lambda dom, a, stream: a[:, 0].numpy(),
    "queued download": lambda dom, a, stream: a.to("host", stream=stream),
    "peer": lambda dom, a, stream: a.T.to(device=1),
    "fill": lambda dom, a, stream: a[:, 0].fill(1.5, stream=stream),
    "cholesky": lambda dom, a, stream: linalg.cholesky(a[0], stream=stream),
    "batched cholesky": lambda dom, a, stream: linalg.cholesky_ex(a, stream=stream),
    "library": lambda dom, a, stream: linalg.inv(np.eye(70), domain=dom, stream=stream),
    "matmul": lambda dom, a, stream: [linalg.matmul(a, a, stream=stream).shape for _ in range(3)],
    "pin": lambda dom, a, stream: cuda.pin(np.ones(1000), domain=dom),
    "dlpack": lambda dom, a, stream: a.__dlpack__(stream=stream.handle),
    "new stream": lambda dom, a, stream: cuda.Event().record(cuda.Stream()),
}


def letters_of(name):
    """The bindings say cublas.dtrsm for cublasDtrsm_v2."""
    return re.sub(r"_v2|[._]", "", name).lower()


def settle(stream):
    stream.synchronize()
    gc.collect(1)
    collect_pending_work()
    staging_domain.trim()


@pytest.mark.parametrize("persists", [False, True])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_failure_names_its_call_and_leaks_nothing(stream, name, persists):
    dom = ad.Domain(kind="device")
    a = dom.array([S, S])
    OPERATIONS[name](dom, a, stream)  # Compiles the kernels.
    gc.collect()
    settle(stream)
    dom.trim()
    blocks = doubles.blocks
    for nth in itertools.count(1):
        a[...] = S
        with doubles.failing(nth=nth, persists=persists) as failed:
            try:
                OPERATIONS[name](dom, a, stream)
            except ad.CudaError as error:
                assert error.call in str(error)
                assert persists or letters_of(error.call) == letters_of(failed.value.decode())
        settle(stream)
        dom.trim()
        assert (dom.stats().in_use, a.busy, doubles.blocks) == (a.nbytes, False, blocks), failed.value
        assert doubles.take_violations() == "", failed.value
        if not failed.value:
            break
    assert nth > 2


@pytest.mark.parametrize("call", ["cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemAddressReserve"])
def test_running_out_halfway_through_a_mapping(call):
    gc.collect()
    dom, blocks = ad.Domain(kind="device"), doubles.blocks
    with doubles.failing(call, nth=2 if call in ("cuMemCreate", "cuMemMap") else 1, code=2, persists=True):  # noqa: SIM117
        with pytest.raises(ad.OutOfMemoryError):
            dom.allocate(8 * MiB)
    assert doubles.blocks <= blocks and dom.pool().stats().reserved == 0
