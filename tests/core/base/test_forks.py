"""A fork waits for the threads that hold it off, and nobody waits for ever."""

import textwrap

import pytest
from support import run_script, unsanitized

pytestmark = unsanitized  # GCC 12's ASan hangs in a child forked while another thread is in malloc.

PREAMBLE = """
import signal
from allocdom._core.base.forks import forks_held_off
from allocdom._core.base.loading import load
signal.alarm(60)

def fork(check=lambda: True):
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        os._exit(not check())
    assert os.waitpid(pid, 0)[1] == 0

def start(function):
    thread = threading.Thread(target=function)
    thread.start()
    return thread
"""


def finishes(code, **environment):
    return run_script(PREAMBLE + textwrap.dedent(code) + "print('finished')", **environment) == "finished"


@pytest.mark.parametrize("seconds", [0.002, 0.3])
def test_overlapping_holds_do_not_starve_a_fork(seconds):
    assert finishes(f"""
        inside, stop = [], False

        def hold():
            while not stop:
                with forks_held_off, forks_held_off:
                    inside.append(1)
                    time.sleep({seconds})
                    inside.pop()

        for _ in range(3):
            start(hold)
            time.sleep({seconds} / 3)
        fork(lambda: not inside)
        stop = True
    """)


def test_holders_may_fork_at_the_same_time():
    assert finishes("""
        import logging
        both, done = threading.Barrier(2), []

        def hold_and_fork():
            with forks_held_off:
                both.wait()
                fork(lambda: fork() is None)
            done.append(1)

        for thread in [start(hold_and_fork), start(hold_and_fork)]:
            thread.join()
        fork(lambda: done == [1, 1])
    """)


def test_a_holder_may_wait_for_a_thread_that_comes_after_the_fork():
    assert finishes("""
        inside, done = threading.Event(), []

        def latecomer():
            with forks_held_off:
                done.append(1)

        def hold():
            with forks_held_off:
                inside.set()
                time.sleep(0.05)
                start(latecomer).join()

        start(hold)
        inside.wait()
        fork(lambda: done)
    """)


def test_ctrl_c_cancels_a_waiting_fork():
    assert finishes("""
        inside, leave = threading.Event(), threading.Event()

        def hold():
            with forks_held_off:
                inside.set()
                leave.wait()

        start(hold)
        inside.wait()
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGVTALRM)).start()
            os.fork()
        except KeyboardInterrupt:
            leave.set()
        assert leave.is_set()
        start(hold).join()
        fork()
    """)


@pytest.mark.parametrize("earlier", ["pass", "import logging, concurrent.futures.thread"])
def test_an_import_that_needs_the_locks_of_fork_hooks(tmp_path, earlier):
    """Their hooks are registered after ours: before the fork starts, or while it waits."""
    (tmp_path / "slow.py").write_text(
        textwrap.dedent("""
            import time
            time.sleep(0.2)
            import concurrent.futures, logging
            logging.getLogger("slow")
            concurrent.futures.ThreadPoolExecutor().submit(int).result()
            whole = True
        """)
    )
    assert finishes(f"""
        {earlier}
        sys.path.append({str(tmp_path)!r})
        start(lambda: load("slow"))
        while "slow" not in sys.modules:
            time.sleep(0.001)
        fork(lambda: sys.modules["slow"].whole and load("slow"))
    """)


def test_fork_while_another_thread_loads_scipy():
    assert finishes("""
        import concurrent.futures.thread, logging
        vector = ad.Domain().ones(2000)
        start(lambda: load("scipy.linalg"))
        while "scipy" not in sys.modules:
            time.sleep(0.001)
        fork(lambda: load("scipy.linalg").det([[2.0]]) == 2 and float(vector[:1500] @ vector[:1500]) == 1500)
    """)


@pytest.mark.parametrize("make", ["np.array", "ad.Domain().array"])
@pytest.mark.parametrize("order", [500, 1500])
def test_fork_during_a_large_cholesky(make, order):
    assert finishes(f"""
        matrix, factors, stop = {make}(4 * np.eye({order})), [], False

        def factor():
            while not stop:
                factors.append(ad.linalg.cholesky(matrix)[-1, -1])

        thread = start(factor)
        while not factors:
            time.sleep(0.001)
        for _ in range(3):
            fork(lambda: ad.linalg.cholesky(matrix)[-1, -1] == 2)
        stop = True
        thread.join()
        assert set(factors) == {{2}}
    """)
