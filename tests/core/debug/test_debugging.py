import asyncio
import contextlib
import ctypes
import inspect

import numpy as np
import pytest
import scipy.linalg
from support import DTYPES, MiB, S, run_python, run_script, unsanitized

import allocdom as ad
from allocdom import linalg


@pytest.fixture
def dom():
    return ad.Domain("debugged", debug=True)


def here(offset=0):
    return f"test_debugging.py:{inspect.currentframe().f_back.f_lineno + offset}"


@pytest.mark.parametrize("dtype", [*DTYPES, np.float16])
def test_fresh_memory_is_nan(dom, dtype):
    assert np.isnan(dom.empty(5, dtype).numpy()).all()
    assert not dom.child().zeros(5, dtype).numpy().any()


def test_debugging_changes_no_statistic_and_no_alignment(dom):
    plain = ad.Domain()
    for each in (dom, plain):
        linalg.cholesky(each.array(S, alignment=4096))
        assert each.allocate(100, alignment=4096).address % 4096 == 0
    assert dom.stats() == plain.stats() and dom.pool().stats()[:2] == plain.pool().stats()[:2]
    dom.trim()
    assert dom.pool().stats().reserved == 0


@pytest.mark.parametrize(("offset", "side"), [(-1, "before"), (10, "after")])
def test_an_overrun_damages_a_canary(dom, offset, side):
    buffer, line = dom.allocate(10), here()
    dom.check()
    ctypes.memset(buffer.address + offset, 0, 1)
    with pytest.raises(ad.CorruptionError, match=f"canary {side}.*{line}"):
        dom.check()
    ctypes.memset(buffer.address + offset, 0, 1)
    with pytest.warns(ad.CorruptionWarning, match=line):
        del buffer
    with pytest.raises(ad.CorruptionError):
        dom.check()


def test_a_freed_block_is_poisoned_held_back_and_watched(dom):
    address, line = dom.zeros(4).address, here()
    assert np.isnan(ctypes.c_double.from_address(address).value)
    assert address not in [dom.empty(4).address for _ in range(100)]
    ctypes.memset(address, 0, 1)
    with pytest.raises(ad.CorruptionError, match=f"{line}.*after it was freed"):
        dom.check()


def test_delayed_blocks_are_bounded(dom):
    for _ in range(300):
        dom.allocate(MiB)
    assert dom.pool().stats().peak_reserved < 80 * MiB


@pytest.mark.parametrize("touch", ["b.address + 64", "b.address - 4096 - b.address % 4096", "freed"])
@unsanitized
def test_guard_pages_fault_at_once(touch):
    code = "import ctypes, allocdom as ad; d = ad.Domain(debug='pages'); b = d.zeros(8); freed = d.zeros(8).address\n"
    result = run_python("-c", code + f"print(b[7], flush=True); ctypes.memset({touch}, 0, 1)", check=False)
    assert (result.stdout, result.returncode) == ("0.0\n", -11)


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[1:], memoryview])
def test_an_array_kept_past_its_guard_and_then_overwritten_or_raced(dom, manual, keep):
    buffer = dom.zeros(4)
    with buffer.read() as x:
        kept, line = keep(x), here(-1)
    for overwrite in (lambda: buffer.fill(1), lambda: buffer.fill(1, stream=manual), lambda: buffer.__setitem__(3, 1)):
        with pytest.raises(ad.MappedError, match=f"kept past its guard at .*{line}"):
            overwrite()
    buffer.copy(stream=manual)
    manual.complete()
    del kept, x
    buffer.fill(1)


def test_a_variable_that_is_read_later_counts_as_kept(dom):
    buffer = dom.zeros(4)
    with buffer[:2].read() as x:
        pass
    buffer[2:].fill(1)
    with pytest.raises(ad.MappedError, match="kept past"):
        buffer.fill(1)
    assert x[0] == 0


def test_results_collected_from_a_ring_are_caught(dom):
    ring, results = dom.zeros((2, 3)), []
    with pytest.raises(ad.MappedError, match="kept past"):
        for i in range(3):
            ring[i % 2].fill(i)
            with ring[i % 2].read() as x:
                results.append(x)


def test_loops_that_only_rebind_need_no_del(dom, manual):
    slot, total = dom.zeros(3), 0
    for i in range(3):
        with slot.write() as x:
            x[:] = i
        ad.ops.add(slot, slot, slot, stream=manual)
        manual.complete()
        with slot.read() as y:
            total += y.sum()
    assert total == 18


def test_a_write_through_a_read_mapping(dom):
    buffer = dom.array(S, order="F")
    with pytest.raises(ad.CorruptionError, match=f"guard at .*{here()} had it mapped for reading"), buffer.read() as x:
        scipy.linalg.lapack.dpotrf(x, overwrite_a=True)
    del x
    exported = np.asarray(buffer[0])
    buffer[0, 0] = 5  # Host work may change what an export shows.
    del exported
    dom.check()
    exported = np.asarray(buffer)
    ctypes.memset(exported.ctypes.data, 1, 1)
    with pytest.warns(ad.CorruptionWarning, match="an export"):
        del exported
    with pytest.raises(ad.CorruptionError):
        dom.check()


def test_queued_work_that_writes_what_it_declared_to_read(dom, manual):
    manual.submit(lambda x: ctypes.memset(x.ctypes.data, 1, 1), dom.zeros(1))
    with pytest.raises(ad.CorruptionError, match="write="):
        manual.synchronize()


def test_refusals_name_the_line_that_holds_the_buffer(dom, manual):
    buffer = dom.zeros(1)
    with buffer.write(), pytest.raises(ad.MappedError, match=here()):
        buffer.copy()
    buffer.fill(1, stream=manual)
    with pytest.raises(ad.BusyError, match=here(-1)):
        buffer.copy()
    manual.complete()


def test_the_environment_turns_it_on_for_every_domain():
    code = "print(ad.Domain().debug, ad.default_domain().child().debug)"
    assert [run_script(code, ALLOCDOM_DEBUG=value) for value in ("1", "Pages", "0")] == [
        "True True",
        "pages pages",
        "False False",
    ]
    with pytest.raises(ValueError, match="'pages'"):
        ad.Domain(debug="lots")


def sum_by_generator(buffer):
    with buffer.read() as x:
        total = sum(x[i, 0] for i in range(2))
    buffer.fill(total)


def sum_by_rows(buffer):
    with buffer.read() as x:
        for i, row in enumerate(x):
            total = i + row.sum()
    buffer.fill(total)


def enter_through_a_stack(buffer):
    with contextlib.ExitStack() as stack:
        x = stack.enter_context(buffer.read())
        total = x.sum()
    buffer.fill(total)


def fail_inside_the_guard(buffer):
    def fail():
        with buffer.read() as x:
            raise KeyError(x.sum())

    try:
        fail()
    except KeyError:
        buffer.fill(1)


def run_as_notebook_cells(buffer):
    names = {"buffer": buffer}
    exec("with buffer.read() as x: total = x.sum()", names)
    exec("buffer.fill(total)", names)


def await_the_guard(buffer):
    async def read_then_fill():
        for _ in range(2):
            async with buffer.read() as x:
                total = x.sum()
            buffer.fill(total)

    asyncio.run(read_then_fill())


@pytest.mark.parametrize(
    "program",
    [
        sum_by_generator,
        sum_by_rows,
        enter_through_a_stack,
        fail_inside_the_guard,
        run_as_notebook_cells,
        await_the_guard,
    ],
)
def test_a_correct_program_raises_no_alarm(dom, program):
    buffer = dom.full((2, 2), 7.0)
    program(buffer)
    assert buffer[0, 0] != 7


def test_an_array_that_a_function_returned_is_kept(dom):
    def peek(buffer):
        with buffer.read() as x:
            return x

    buffer = dom.zeros(1)
    kept = peek(buffer)
    with pytest.raises(ad.MappedError, match="kept past"):
        buffer.fill(1)
    assert kept[0] == 0
