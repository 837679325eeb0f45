import ctypes
import textwrap

import pytest
from gpu import doubles, doubles_only, real_only
from support import MiB, run_script

import allocdom as ad
from allocdom import cuda
from allocdom.cuda._driver import driver
from allocdom.cuda._lending import Block, block_on
from allocdom.interop import _torch_entry


@doubles_only
def test_the_c_functions_that_pytorch_calls(stream, monkeypatch):
    library, dom = ctypes.CDLL(_torch_entry.__file__), ad.Domain(limit=3 * MiB)
    tail = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *tail)(("allocdom_torch_alloc", library))
    free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *tail)(("allocdom_torch_free", library))
    monkeypatch.setattr(_torch_entry.routing, "domain", dom, raising=False)

    address = allocate(2 * MiB, 0, stream.handle)
    assert dom.stats().by_kind["device"] == 2 * MiB and allocate(2 * MiB, 0, stream.handle) is None
    with stream.context:
        driver.cuMemsetD32Async(address, 0, 4, stream.handle)
    free(address, 2 * MiB, 0, stream.handle)
    dom.trim()
    assert dom.stats().in_use == 2 * MiB
    free(allocate(2 * MiB, 1, None), 2 * MiB, 1, None)


@doubles_only
def test_a_dropped_block_is_reused_on_its_stream_and_nowhere_else(dom, stream):
    first = block_on(dom, 1000, 0, stream).ptr
    with cuda.Stream() as other:
        assert block_on(dom, 1000, 0, other).ptr != first != Block(dom, 1000, 0).ptr
        waits = doubles.waits
        assert {block_on(dom, 1000, 0, stream).ptr for _ in range(20)} == {first} and doubles.waits == waits


REAL_PROGRAMS = {
    "cupy": """
        import cupy
        from allocdom.interop.cupy import allocate_from
        with allocate_from(dom):
            kept = cupy.asarray(np.ones(1000)) * 2
            pinned = cupy.cuda.alloc_pinned_memory(100)
        assert float(kept.sum()) == 2000 and dom.stats().by_kind["pinned"] >= 100
    """,
    "torch": """
        import torch
        from allocdom.interop.torch import DomainPool
        pool = DomainPool(dom)
        with pool.use():
            kept = torch.ones(1000, device="cuda") * 2
        assert float(kept.sum()) == 2000
    """,
    "numba": """
        from numba import cuda
        from allocdom.interop.numba import allocate_from
        allocate_from(dom)
        kept = cuda.to_device(np.full(1000, 2.0))
        assert kept.copy_to_host().sum() == 2000
    """,
}


@real_only
@pytest.mark.parametrize("library", REAL_PROGRAMS)
def test_the_libraries_allocate_from_a_domain(library):
    pytest.importorskip(library)
    program = f"dom = ad.Domain(limit='1GiB'){textwrap.dedent(REAL_PROGRAMS[library])}"
    assert run_script(program + "print(dom.stats().by_kind['device'] >= 4000)") == "True"
