"""Programs with several processes: `scenarios.py START_METHOD NAME`."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import allocdom as ad


def is_refused(use):
    try:
        use()
    except ad.MappedError as error:
        return error.holder == "another process"
    return False


def fill_and_return(view, value):
    view.fill(value)
    return view, ad.Domain().full(2, value, kind="shared"), ad.Domain().full(2, value)


def by_handle(context, dom):
    buffer = dom.zeros((4, 3))
    with ProcessPoolExecutor(2, context) as workers:
        results = list(workers.map(fill_and_return, [buffer[:, i][::-1] for i in range(3)], [1, 2, 3]))
        assert isinstance(workers.submit(fill_and_return, buffer.as_readonly(), 0).exception(), ValueError)
    assert buffer.numpy().tolist() == [[1, 2, 3]] * 4
    view, theirs, by_value = results[2]
    assert view.allocation_id == buffer.allocation_id
    assert (theirs.kind, theirs[0], by_value.kind, by_value[0]) == ("shared", 3, "host", 3)


def hold(view, writing, pipe):
    with view.write() if writing else view.read():
        pipe.send(os.getpid())
        pipe.recv()


def start_holder(context, view, writing, target=hold):
    ours, theirs = context.Pipe()
    process = context.Process(target=target, args=(view, writing, theirs))
    process.start()
    return process, ours, ours.recv()


def guards_hold(context, dom):
    buffer = dom.zeros((4, 4))
    process, pipe, _ = start_holder(context, buffer[:, :2], True)
    buffer[:, 2:].fill(1)
    stream = ad.testing.ManualStream()
    for use in (lambda: buffer[3, 1], buffer.export, lambda: buffer @ buffer, lambda: buffer.copy(stream=stream)):
        assert is_refused(use)
    assert is_refused(lambda: buffer.copy(wait=0.02))
    pipe.send("leave")
    buffer.fill(2, wait=True)
    process.join()

    process, pipe, _ = start_holder(context, buffer, False)
    assert buffer[0, 0] == 2 and is_refused(lambda: buffer.__setitem__((0, 0), 1))
    pipe.send("leave")
    process.join()

    # Leaving one guard must not unlock what another still covers.
    with buffer.read(), ProcessPoolExecutor(1, context) as worker:
        with buffer[1:].read():
            pass
        assert isinstance(worker.submit(fill_and_return, buffer[2], 0).exception(), ad.MappedError)


def killed_holder(context, dom):
    buffer = dom.zeros(4)
    process, _pipe, _ = start_holder(context, buffer, True)  # Closing the pipe would end it first.
    process.kill()
    buffer.fill(1, wait=10)
    process.join()


def hold_and_fork(view, writing, pipe):
    with view.write():
        if os.fork() == 0:
            pipe.send(os.getpid())
        time.sleep(60)


def killed_parent_of_a_fork(context, dom):
    buffer = dom.zeros(4)
    process, _, grandchild = start_holder(context, buffer, True, hold_and_fork)
    try:
        process.kill()
        buffer.fill(1, wait=10)
    finally:
        os.kill(grandchild, signal.SIGKILL)


def count(counter):
    for _ in range(500):
        with counter.write(wait=True) as x:
            x[0] = int(str(x[0])) + 1


def counting(context, dom):
    counter = dom.zeros(1, int)
    with context.Pool(3) as pool:
        pool.map(count, [counter] * 6)
    assert counter[0] == 3000


def make_and_double(row):
    return ad.Domain().full(2, row[0], kind="shared"), row * 2


def retiring_workers(context, dom):
    table = dom.array([[1], [2], [3]])
    with context.Pool(2, maxtasksperchild=1) as pool:
        results = pool.map(make_and_double, table, 1)
    if context.get_start_method() != "fork":  # The executor refuses to retire forked workers.
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as workers:
            results[1:] = workers.map(make_and_double, table[1:])
    assert [(made.kind, made[1], doubled[0]) for made, doubled in results] == [("shared", i, 2 * i) for i in (1, 2, 3)]


def send_and_die(pipe):
    buffer = ad.Domain().full(2, 7, kind="shared")
    with buffer.write():
        pipe.send([buffer, buffer[1:]])
        os.kill(os.getpid(), signal.SIGKILL)


def dead_sender(context, dom):
    ours, theirs = context.Pipe()
    process = context.Process(target=send_and_die, args=(theirs,))
    process.start()
    process.join()
    time.sleep(0.25)  # The broker notices the death.
    whole, part = ours.recv()
    part += 1
    assert list(whole) == [7, 8]


def increment(row):
    row += 1
    return row


def many_views(context, dom):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    table = dom.zeros((1000, 2))
    with context.Pool(2) as pool:
        rows = pool.map(increment, table)
    with ProcessPoolExecutor(2, context) as workers:
        rows += workers.map(increment, table, chunksize=200)
    assert (table.numpy() == 2).all() and {row.allocation_id for row in rows} == {table.allocation_id}


def make(value):
    return ad.Domain().full(1, value, kind="shared")


def too_many_allocations(context, dom):
    with context.Pool(1) as pool:
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        made = pool.map(make, range(80), 1)
        assert made[20][0] == 20
        for use in (lambda last: last[0], lambda last: last.numpy(), lambda last: made[0] + last):
            try:
                use(made[-1])
            except OSError as error:
                assert "ulimit -n" in str(error)
            else:
                raise AssertionError("a lost buffer was used")


if __name__ == "__main__":
    globals()[sys.argv[2]](multiprocessing.get_context(sys.argv[1]), ad.Domain(kind="shared"))
    print("done")
