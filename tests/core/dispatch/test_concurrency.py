"""Threads, garbage collection, fork, Ctrl-C and exit."""

import gc
import queue
import random
import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SANITIZED, assert_close, positive_definite, run_python, run_script, unsanitized

import allocdom as ad
from allocdom import linalg


@pytest.fixture
def eager_switching():
    interval, threshold = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(1e-5)
    gc.set_threshold(1)
    yield
    sys.setswitchinterval(interval)
    gc.set_threshold(*threshold)


def test_cycles_and_drops_on_other_threads(dom, eager_switching):
    handed_over = queue.SimpleQueue()

    def churn(seed):
        rng, stream = random.Random(seed), ad.Stream()
        for i in range(300):
            cycle = [dom.full(rng.choice([1, 50, 3000, 40_000]), i), i]
            cycle.append(cycle)
            cycle[0].copy(stream=stream)
            handed_over.put(cycle)
            buffer, value, _ = handed_over.get()
            assert (buffer.numpy() == value).all()
        stream.synchronize()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(churn, range(8)))
    gc.collect()
    assert (dom.stats().in_use, dom.stats().live_allocations, dom.pool().stats().in_use) == (0, 0, 0)


def test_write_guards_exclude_each_other(dom, eager_switching):
    counter = dom.zeros(1, int)

    def count(_):
        for _ in range(500):
            with counter.write(wait=True) as x:
                x[0] = int(str(x[0])) + 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(4)))
    assert counter[0] == 2000


def test_threads_share_the_kernel_team(dom):
    a = positive_definite((3000,), 6)
    buffer = dom.array(a)
    with ThreadPoolExecutor(4) as threads:
        for factor in threads.map(lambda _: linalg.cholesky(buffer, lower=True), range(40)):
            assert_close(factor, np.linalg.cholesky(a))


@unsanitized
@pytest.mark.parametrize(("setting", "threads"), [("1", {1}), ("1,4", {1}), ("", {1, 2}), ("many", {1, 2})])
def test_omp_num_threads(setting, threads):
    output = run_script(
        """
        batch = np.tile(np.eye(8), (5000, 1, 1))
        before = len(os.listdir("/proc/self/task"))
        ad.linalg.cholesky(batch)
        print(ad.get_num_threads(), len(os.listdir("/proc/self/task")) - before + 1, len(os.sched_getaffinity(0)))
        """,
        OMP_NUM_THREADS=setting,
    )
    wanted, used, cores = map(int, output.split())
    assert wanted == used == (1 if threads == {1} else cores)


@pytest.mark.skipif(SANITIZED, reason="GCC 12's ASan hangs in a child forked while another thread is in malloc")
def test_fork_while_other_threads_work():
    assert (
        run_script("""
        dom, stream, stop = ad.Domain(), ad.Stream(), False
        batch, guarded = dom.array(np.tile(4 * np.eye(6), (4000, 1, 1))), dom.zeros(4)

        def churn():
            while not stop:
                with guarded.write(wait=True):
                    ad.linalg.cholesky(batch)
                dom.ones(100_000).fill(2, stream=stream)
                stream.synchronize()

        threads = [threading.Thread(target=churn) for _ in range(3)]
        [thread.start() for thread in threads]
        for _ in range(25):
            if (pid := os.fork()) == 0:
                guarded.fill(1)
                factor = ad.linalg.cholesky(batch, stream=stream)
                assert factor.numpy()[-1, 0, 0] == ad.linalg.cholesky(batch)[0, 0, 0] == 2
                guarded.free()
                dom.pool().check()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        stop = True
        [thread.join() for thread in threads]
        print("ok")
    """)
        == "ok"
    )


def test_a_forked_child_reuses_the_stack_of_a_thread_that_was_in_a_call():
    assert (
        run_script("""
        buffer, inside, stop = ad.Domain().zeros(4), threading.Event(), threading.Event()
        thread = threading.Thread(target=ad.guarded(lambda x: inside.set() or stop.wait()), args=(buffer,))
        thread.start()
        inside.wait()
        if (pid := os.fork()) == 0:
            def overwrite_stack(depth=100):
                return depth and sum(map(overwrite_stack, [depth - 1]))

            reuser = threading.Thread(target=overwrite_stack)
            reuser.start()
            reuser.join()
            buffer.fill(1)
            buffer.free()
            os._exit(0)
        print(os.waitpid(pid, 0)[1])
        stop.set()
    """)
        == "0"
    )


def test_work_queued_before_a_fork_is_a_failure_in_the_child():
    assert run_script("""
        buffer, stream, inside, go = ad.Domain().zeros(1), ad.Stream(), threading.Event(), threading.Event()
        stream.submit(lambda: inside.set() or go.wait())
        buffer.fill(1, stream=stream)
        inside.wait()  # A starting thread calls malloc, and GCC 12's ASan would leave its lock held in the child.
        if os.fork() == 0:
            try:
                buffer.numpy()
            except RuntimeError as error:
                print("fork" in str(error), flush=True)
            os._exit(0)
        os.wait()
        go.set()
        print(buffer.numpy()[0])
    """).split() == ["True", "1.0"]


def test_a_storm_of_interrupts_leaves_nothing_held():
    assert (
        run_script("""
        import gc, signal
        dom, stream = ad.Domain(), ad.Stream()
        buffer = dom.array(np.eye(4))
        stream.submit(int).result()
        np.ones(1000) @ dom.ones(1000)  # Loads BLAS, or the interrupts would all land in SciPy's import.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda unraisable: None  # An interrupt may land in any library's finalizer.

        def work():
            while True:
                with buffer.write(wait=True) as x:
                    x[0, 0] = 1
                ad.linalg.cholesky(buffer, stream=stream)
                stream.submit(np.sum, buffer)
                with stream.use(read=[buffer]):
                    dom.zeros(1000) @ dom.ones(1000)

        for i in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + i % 40), 0.2)
                work()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
            stream.synchronize()
            buffer[0, 0] = 1
        gc.collect()
        print(dom.stats().live_allocations)
    """)
        == "1"
    )


def test_waiting_answers_ctrl_c():
    assert (
        run_script("""
        import signal
        buffer, stream = ad.Domain().zeros(1), ad.testing.ManualStream()
        buffer.fill(1, stream=stream)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            buffer.wait()
        except KeyboardInterrupt:
            print("interrupted")
    """)
        == "interrupted"
    )


def test_exit_with_live_views_and_queued_work():
    assert (
        run_script("""
        dom, stream, stuck, manual = ad.Domain(), ad.Stream(), ad.Stream(), ad.testing.ManualStream()
        a, b = dom.ones((300, 300)), dom.ones(3)
        kept = np.asarray(dom.ones(5)), a.read().__enter__()
        b.fill(2, stream=manual)
        b.copy(stream=stuck)
        stream.submit(time.sleep, 0.1)
        ad.linalg.matmul(a, a, stream=stream)
        stream.submit(print, "finished")
    """)
        == "finished"
    )


def test_scipy_can_be_first_needed_after_the_main_thread_has_ended():
    code = "threading.Thread(target=lambda: (threading.main_thread().join(), print(ad.linalg.logm([[1.0]])))).start()"
    assert run_script(code) == "[[0.]]"


def test_exit_runs_the_work_that_work_and_exit_handlers_queue():
    code = """
        import atexit
        atexit.register(lambda: ad.Stream().submit(relay, 1, "late"))
        import time, allocdom as ad

        def relay(left, word):
            time.sleep(0.02)
            ad.Stream().submit(relay, left - 1, word) if left else print(word)

        ad.Stream().submit(relay, 3, "chained")
    """
    assert run_python("-c", textwrap.dedent(code)).stdout.split() == ["chained", "late"]


def test_exit_reports_only_the_failures_that_nobody_collected():
    code = """
        import contextlib, allocdom as ad
        buffer = ad.Domain().zeros(1)
        streams = {name: ad.Stream(name) for name in ("lost", "result", "exception", "synchronize", "read")}
        futures = {name: each.submit(int, name, write=[buffer] * (name == "read")) for name, each in streams.items()}
        ad.Stream("dropped").submit(int, "dropped")
        for collect in futures["result"].result, futures["exception"].exception, streams["synchronize"].synchronize:
            with contextlib.suppress(ValueError):
                collect()
        with contextlib.suppress(ValueError):
            buffer.numpy()
    """
    report = run_python("-c", textwrap.dedent(code)).stderr
    assert sorted(re.findall(r"work on stream '(\w+)' failed", report)) == ["dropped", "lost"]
    assert "ValueError: invalid literal for int() with base 10: 'lost'" in report


def test_import_loads_nothing_heavy():
    assert (
        run_script("""
        ad.linalg.cholesky(ad.Domain().array(np.eye(4)))
        print([name for name in ("scipy", "cuda", "torch", "jax", "ml_dtypes", "pytest") if name in sys.modules])
    """)
        == "[]"
    )
