"""Fair waiting for accesses, on threads and in tasks."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_script, unsanitized, wait_until

import allocdom as ad


def lines(dom):
    return sum(holder.startswith("a waiter") for allocation in dom.live() for holder in allocation.holders)


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


async def visit(guard, log, name):
    async with guard:
        log.append(name)
        await settle()
        log.append(name)


def test_a_writer_gets_its_turn_behind_looping_readers(dom):
    matrix, stop = dom.ones((150, 150)), threading.Event()

    def multiply():
        while not stop.is_set():
            ad.linalg.matmul(matrix, matrix, wait=True)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(multiply) for _ in range(3)]
        try:
            for i in range(20):
                wanted = dom.stats().reads + 6
                wait_until(lambda wanted=wanted: dom.stats().reads > wanted)
                with matrix.write(wait=20) as x:
                    x[0, 0] = i
        finally:
            stop.set()
    assert matrix[0, 0] == 19 and [reader.result() for reader in readers] == [None] * 3


def test_only_a_thread_that_reads_already_may_pass_a_waiting_writer(dom):
    buffer = dom.zeros(4)
    with ThreadPoolExecutor(2) as pool:
        with buffer[:1].read():
            writer = pool.submit(buffer[:3].fill, 1, wait=True)
            wait_until(lambda: lines(dom))
            with buffer[1:].read() as again:
                assert not again.any()
            assert "a waiter that came first" in str(pool.submit(buffer[1:].copy).exception())
            assert pool.submit(buffer[3:].copy).result()[0] == 0
            reader = pool.submit(buffer[1:].numpy)
            wait_until(lambda: lines(dom) == 2)
        assert writer.result() is None and reader.result().tolist() == [1, 1, 0]


def test_tasks_go_in_order_and_readers_go_together(dom):
    async def main():
        buffer, log = dom.zeros(4), []
        guards = [buffer.write, buffer.read, buffer[1:].read, buffer[:2].write, buffer.read, buffer.write]
        await asyncio.gather(*[visit(guard(wait=True), log, i) for i, guard in enumerate(guards)])
        return log

    log = asyncio.run(main())
    assert log[:2] + log[6:] == [0, 0, 3, 3, 4, 4, 5, 5] and sorted(log[2:4]) == [1, 2]


def test_a_refusal_names_the_task(dom):
    async def main():
        buffer = dom.zeros(1)
        holder = asyncio.create_task(visit(buffer.write(), [], None), name="uploader")
        await asyncio.sleep(0)
        with pytest.raises(ad.MappedError, match=r"a guard in task 'uploader'.*async with"), buffer.read(wait=True):
            pass
        await holder
        async with buffer.write():
            with pytest.raises(ad.MappedError, match="Leave that block"):
                await visit(buffer.read(wait=True), [], None)

    asyncio.run(main())


def test_a_cancelled_or_timed_out_waiter_leaves_nothing_behind(dom):
    async def main():
        buffer, log = dom.zeros(1), []
        async with buffer.read():
            cancelled = asyncio.create_task(visit(buffer.write(wait=True), log, "cancelled"))
            impatient = asyncio.create_task(visit(buffer.write(wait=0.01), log, "impatient"))
            reader = asyncio.create_task(visit(buffer.read(wait=True), log, "reader"))
            with pytest.raises(ad.MappedError):
                await impatient
            assert log == []
            cancelled.cancel()
            await reader
        assert log == ["reader"] * 2 and not lines(dom)

    asyncio.run(main())


def test_a_task_waits_for_a_stream_without_blocking_its_loop(dom):
    async def main():
        buffer, go = dom.zeros(1), threading.Event()
        with ad.Stream() as stream:
            stream.submit(lambda x: go.wait() and x.fill(7), buffer, write=[buffer])
            asyncio.get_running_loop().call_later(0.01, go.set)
            async with buffer.read(wait=20) as x:
                return x[0]

    assert asyncio.run(main()) == 7


def test_freeing_ends_the_wait(dom, manual):
    async def main():
        buffer = dom.zeros(1)
        buffer.fill(1, stream=manual)
        waiters = [asyncio.create_task(visit(buffer.write(wait=True), [], None)) for _ in range(3)]
        await settle()
        buffer.free()
        return {type(error) for error in await asyncio.gather(*waiters, return_exceptions=True)}

    assert asyncio.run(main()) == {ad.FreedError}
    manual.complete()
    assert dom.stats().in_use == 0


def test_readers_that_take_two_buffers_in_opposite_orders_do_not_deadlock_behind_writers(dom):
    async def read_both(first, second):
        async with first.read():
            await settle()
            async with second.read(wait=20):
                pass

    async def main():
        a, b, log = dom.zeros(1), dom.zeros(1), []
        writers = [visit(each.write(wait=20), log, "written") for each in (a, b)]
        await asyncio.gather(read_both(a, b), read_both(b, a), *writers)
        return log

    assert len(asyncio.run(main())) == 4


def test_thousands_of_waiters(dom):
    async def write(buffer, log, i):
        async with buffer.write(wait=True):
            log.append(i)
            await asyncio.sleep(0)

    async def main():
        buffer, log = dom.zeros(1), []
        await asyncio.gather(*[write(buffer, log, i) for i in range(5000)])
        return log

    assert asyncio.run(main()) == list(range(5000))


@unsanitized
def test_a_task_waits_for_another_process_and_a_forked_child_has_no_waiters():
    assert run_script("""
        import asyncio
        dom = ad.Domain()
        shared, local, (reader, writer) = dom.zeros(1, kind="shared"), dom.zeros(1), os.pipe()
        with local.read():
            threading.Thread(target=local.fill, args=(1,), kwargs={"wait": True}).start()
            while "waiter" not in str(dom.live()):
                time.sleep(0.001)
            child = os.fork()
        if child == 0:
            local.fill(5)
            with shared.write() as x:
                os.write(writer, b"!")
                time.sleep(0.1)
                x[0] = local[0]
            os._exit(0)

        async def main():
            async with shared.read(wait=True) as x:
                print(x[0], dom.stats().refusals)

        os.read(reader, 1)
        asyncio.run(main())
    """).split() == ["5.0", "0"]
