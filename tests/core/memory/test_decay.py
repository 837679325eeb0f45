"""Idle memory goes back with no later call. Most of these count threads, so they run in a process of their own."""

import random
import threading
import time

import numpy as np
import pytest
from support import MiB, run_script, unsanitized

import allocdom as ad

HELPERS = """
        MiB = 1 << 20
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        threads = lambda: len(os.listdir("/proc/self/task"))

        def eventually(condition):
            for _ in range(2000):
                if condition():
                    return True
                time.sleep(0.01)

        def root(decay):
            dom = ad.Domain()
            dom.pool().decay = decay
            return dom

        start = resident()
"""


def run(code):
    return run_script(HELPERS + code, OMP_NUM_THREADS="1")


@unsanitized
@pytest.mark.parametrize("nbytes", [60 * MiB, 100_000, 3000])
def test_idle_roots_give_their_memory_back(nbytes):
    output = run(f"""
        roots = [root(0.1) for _ in range(4)]
        for dom in roots:
            [dom.ones({nbytes}, "u1") for _ in range(60 * MiB // {nbytes})]
        print(eventually(lambda: resident() < start + 16 * MiB), eventually(lambda: threads() == 1))
        print([dom.pool().stats().reserved for dom in roots])
    """)
    assert output == "True True\n[0, 0, 0, 0]"


@unsanitized
def test_free_pages_between_survivors_decay():
    output = run("""
        dom = root(0.1)
        kept = [dom.full(16384, i % 251, "u1") for i in range(8000)][::8]
        print(eventually(lambda: resident() < start + 1.5 * dom.stats().in_use + 8 * MiB))
        print(all((buf.numpy() == 8 * i % 251).all() for i, buf in enumerate(kept)))
    """)
    assert output == "True\nTrue"


@unsanitized
def test_decay_needs_no_gil():
    output = run("""
        import ctypes
        libc = ctypes.PyDLL(None)  # Its calls keep the GIL.
        descriptor, text = os.open("/proc/self/statm", os.O_RDONLY), ctypes.create_string_buffer(200)
        sys.setswitchinterval(1000)
        dom = root(0.05)
        dom.ones(100 * MiB, "u1")
        for _ in range(2000):
            libc.usleep(10_000)
            libc.pread(descriptor, text, 200, ctypes.c_long(0))
            if int(text.value.split()[1]) * os.sysconf("SC_PAGE_SIZE") < start + 16 * MiB:
                sys.exit(print("gone"))
    """)
    assert output == "gone"


@unsanitized
def test_the_thread_exists_only_while_something_is_cached():
    output = run("""
        dom, other, kept_for_good = ad.Domain(), ad.Domain(), root(float("inf"))
        buf = dom.ones(1000)
        kept_for_good.ones(1000)
        print(threads())
        del buf
        other.ones(1000)
        print(threads())
        dom.trim()
        del other
        print(eventually(lambda: threads() == 1))
    """)
    assert output.split() == ["1", "2", "True"]


@unsanitized
def test_both_sides_of_a_fork_go_on_decaying_and_python_does_not_warn():
    output = run("""
        import warnings
        warnings.simplefilter("error", DeprecationWarning)
        dom = root(0.5)
        dom.ones(100 * MiB, "u1")
        child = os.fork()
        decayed = eventually(lambda: resident() < start + 16 * MiB)
        if child == 0:
            os._exit(0 if decayed else 1)
        print(decayed, os.waitpid(child, 0)[1])
    """)
    assert output == "True 0"


def test_exit_does_not_wait():
    assert run("        dom = root(3600); dom.ones(MiB); print('done')") == "done"


def test_memory_stays_until_it_has_been_idle_for_long_enough(dom):
    dom.pool().decay = 60
    dom.allocate(8 * MiB)
    time.sleep(0.05)
    assert dom.pool().stats().reserved >= 8 * MiB


def test_a_running_loop_keeps_its_block_and_loses_the_others(dom):
    dom.pool().decay = 0.5
    [dom.allocate(8 * MiB) for _ in range(4)]
    deadline = time.monotonic() + 20
    # Unlike `stats()`, `repr` leaves the cache as it is.
    while float(repr(dom.pool()).split()[-3]) > 12 and time.monotonic() < deadline:
        dom.allocate(8 * MiB)
    assert 8 * MiB <= dom.pool().stats().reserved <= 12 * MiB


def test_live_data_survives_constant_visits():
    def churn(dom, seed):
        rng, live = random.Random(seed), {}
        for turn in range(3000):
            key = rng.randrange(40)
            if key in live and not (live[key][0].numpy() == live[key][1]).all():
                damaged.append((seed, turn))
            length = int(2 ** rng.uniform(3, 19))
            value = turn % 251 if key % 3 else 0
            live[key] = dom.full(length, value, np.uint8) if value else dom.zeros(length, np.uint8), value
            if turn % 100 == 0:
                time.sleep(0.003)

    dom, damaged = ad.Domain(), []
    dom.pool().decay = 0
    workers = [threading.Thread(target=churn, args=(dom, seed)) for seed in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert damaged == []
    assert dom.pool().stats().in_use == 0
