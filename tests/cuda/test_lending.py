import ctypes
import textwrap

import pytest
from doubles import cupy_stand_in
from gpu import doubles, doubles_only, real_only, write_words
from support import MiB, run_python

import allocdom as ad
from allocdom import cuda
from allocdom._gpu.lending import Block, Lender
from allocdom.cuda._driver import driver
from allocdom.interop import _torch_entry
from allocdom.interop._cupy_allocator import CupyAllocator


@doubles_only
def test_the_c_functions_that_pytorch_calls(stream, monkeypatch):
    library, dom = ctypes.CDLL(_torch_entry.__file__), ad.Domain(limit=3 * MiB)
    tail = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *tail)(("allocdom_torch_alloc", library))
    free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *tail)(("allocdom_torch_free", library))
    monkeypatch.setattr(_torch_entry.routing, "target", (dom, None), raising=False)

    address = allocate(2 * MiB, 0, stream.handle)
    assert dom.stats().by_kind["device"] == 2 * MiB and allocate(2 * MiB, 0, stream.handle) is None
    with stream.context:
        driver.cuMemsetD32Async(address, 0, 4, stream.handle)
    free(address, 2 * MiB, 0, stream.handle)
    assert dom.stats().in_use == 2 * MiB
    free(allocate(2 * MiB, 1, None), 2 * MiB, 1, None)


@doubles_only
def test_a_dropped_block_is_reused_on_its_stream_and_nowhere_else(dom, stream):
    lender = Lender(dom, stream)
    first = lender.take(1000).ptr
    write_words(first, 0, 4, stream.handle)
    calls = doubles.calls
    assert {lender.take(1000).ptr for _ in range(20)} == {first} and doubles.calls == calls
    with cuda.Stream() as other:
        assert Lender(dom, other).take(1000).ptr != first != Block(dom, 1000, cuda.backend.device(0)).ptr


@doubles_only
def test_a_large_dropped_block_serves_smaller_ones_and_no_limit_is_in_the_way(stream):
    dom = ad.Domain(limit=9 * MiB)
    lender = Lender(dom, stream)
    first, waits = lender.take(8 * MiB).ptr, doubles.waits
    write_words(first, 0, 4, stream.handle)
    halves = [lender.take(4 * MiB) for _ in range(2)]
    assert [half.ptr - first for half in halves] == [0, 4 * MiB] and doubles.waits == waits
    del halves
    assert dom.allocate(9 * MiB).nbytes == 9 * MiB


@doubles_only
@pytest.mark.parametrize("handle", [0, 2])
def test_the_function_that_cupy_calls(dom, handle):
    allocate = CupyAllocator(dom, cupy_stand_in(handle))
    memory = [allocate(1000)[0] for _ in range(2)]
    assert [block[1::2] for block in memory] == [(1000, 0)] * 2 and memory[0][0] != memory[1][0]
    assert dom.stats().by_kind["device"] == 2000


def run_with_library(program):
    """Unlike `run_script`, it lets the library warn."""
    result = run_python("-c", "import numpy as np, allocdom as ad\n" + textwrap.dedent(program))
    assert "Traceback" not in result.stderr
    print(result.stderr)
    return result.stdout.strip()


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
    assert run_with_library(program + "print(dom.stats().by_kind['device'] >= 4000)") == "True"


@real_only
def test_pytorch_gives_up_its_cache_before_the_limit_refuses():
    pytest.importorskip("torch")
    program = """
        import torch
        from allocdom.interop.torch import DomainPool
        dom = ad.Domain(limit="4GiB")
        with DomainPool(dom).use():
            for gibibytes in (1, 2, 3, 4, 3):
                torch.empty(gibibytes << 30, dtype=torch.uint8, device="cuda")
            try:
                torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                print(int(torch.ones(3, device="cuda").sum()))
    """
    assert run_with_library(program) == "3"
