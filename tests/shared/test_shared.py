import contextlib
import os
import pickle
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
from support import ROOT, MiB, run_python, run_script

import allocdom as ad


def memory_files(process=Path("/proc/self")):
    """How many the process has open, and how many mapped."""
    links = []
    for path in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(path))
    return sum("memfd:allocdom" in link for link in links), (process / "maps").read_text().count("memfd:allocdom")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize(
    "scenario",
    [
        *("by_handle", "guards_hold", "killed_holder", "killed_parent_of_a_fork", "counting"),
        *("retiring_workers", "dead_sender", "many_views", "too_many_allocations"),
    ],
)
def test_between_processes(method, scenario):
    result = run_python("-W", "ignore::DeprecationWarning", ROOT / "tests/shared/scenarios.py", method, scenario)
    assert (result.stdout, result.stderr) == ("done\n", "")


def brokers_of(process_id):
    """The /proc folders of the brokers that this process started."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "cmdline").read_bytes().endswith(b"_broker.py\0%d\0" % process_id):
                found.append(folder)
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_the_broker_holds_one_descriptor_until_the_last_view_is_received(dom):
    sent = [ForkingPickler.dumps(row) for row in dom.ones((50, 2), kind="shared")]
    (broker,) = brokers_of(os.getpid())
    assert eventually(lambda: memory_files(broker) == (1, 0)) and dom.stats().in_use == 0
    assert sum(pickle.loads(message)[0] for message in sent) == 50
    assert eventually(lambda: memory_files(broker) == (0, 0))
    with pytest.raises(FileNotFoundError, match="received before"):
        pickle.loads(sent[0]).numpy()


def test_the_broker_ends_with_the_program_though_a_buffer_was_never_received():
    process_id = run_script("""
        from multiprocessing.reduction import ForkingPickler
        buffer = ad.Domain().ones(1, kind="shared")
        ForkingPickler.dumps(buffer)
        print(os.getpid())
    """)
    assert eventually(lambda: not brokers_of(int(process_id)))


def test_each_allocation_has_its_own_file_and_leaves_nothing(dom):
    before = memory_files()
    buffers = [
        dom.zeros(10, kind="shared"),
        dom.allocate(MiB, kind="shared", alignment=2 * MiB),
        dom.empty(0, kind="shared"),
    ]
    assert memory_files() == (before[0] + 3, before[1] + 3)
    assert (dom.stats().by_kind["shared"], buffers[1].address % (2 * MiB)) == (MiB + 80, 0)
    buffers[0].fill(1)
    del buffers
    assert memory_files() == before and dom.pool("shared").stats().reserved == 0
    assert not dom.empty(10, kind="shared").numpy().any()
    with pytest.raises(ValueError, match="never cached"):
        dom.pool("shared").reserve(MiB)


def test_holds_of_one_process_do_not_exclude_each_other(dom, manual):
    buffer = dom.zeros((4, 4), kind="shared")
    with buffer[:, 0].write(), buffer[:, 1].read(), buffer[:, 1:].read():
        buffer[0, 2]
    for value in (1, 2):
        buffer.fill(value, stream=manual)
    manual.complete()
    assert (buffer @ buffer)[0, 0] == 16 and buffer[3, 3] == 2


def test_running_out_is_an_error_at_allocation(dom):
    with pytest.raises(ad.OutOfMemoryError):
        dom.allocate(2 * ad.devices()[0].memory_total, kind="shared")
    assert run_script("""
        import resource
        dom = ad.Domain(kind="shared")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
        for attempt in (lambda: dom.allocate("2MiB"), lambda: [dom.allocate(1) for _ in range(100)]):
            try:
                attempt()
            except (MemoryError, OSError) as error:
                print(type(error).__name__, "ulimit" in str(error))
        print(dom.stats().in_use)
    """).split() == ["OutOfMemoryError", "False", "OSError", "True", "0"]
