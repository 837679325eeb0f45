"""Reservations, and the rest of what lets a budget run a service."""

import asyncio
import contextvars
import gc
import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_script, unsanitized, wait_until

import allocdom as ad
from allocdom._core.base.container import container_memory


@pytest.fixture
def service():
    domain = ad.Domain("service", limit=1000)
    yield domain
    stats = domain.stats()
    assert (stats.set_aside, stats.waiting) == (0, 0)


class Holder:
    """A reservation that somebody else holds: it is entered in a context of its own."""

    def __init__(self, domain, size, **options):
        self.context, self.block = contextvars.Context(), domain.reservation(size, **options)
        self.domain = self.context.run(self.block.__enter__)

    def leave(self):
        self.context.run(self.block.__exit__, None, None, None)


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


def start_waiter(domain, size, log, name, **options):
    """A task that notes its admission, and holds the reservation until it is cancelled."""

    async def hold():
        async with domain.reservation(size, **options):
            log.append(name)
            await asyncio.Event().wait()

    return asyncio.create_task(hold(), context=contextvars.Context())


def test_nobody_elses_use_can_make_a_reservation_fail(service):
    holder = Holder(service.child("tenant"), 600)
    assert (holder.domain.limit, service.stats().set_aside, service.stats().in_use) == (600, 600, 0)
    rest = service.allocate(400)
    with pytest.raises(ad.OutOfMemoryError, match="600 B is set aside") as refusal:
        service.allocate(1)
    assert refusal.value.retryable and refusal.value.domain is service
    service.limit = 1
    kept = [holder.domain.allocate(350), holder.domain.child().allocate(250)]
    assert (service.stats().set_aside, service.stats().in_use) == (0, 1000)
    with pytest.raises(ad.OutOfMemoryError, match=r"600 B reservation.*reserve more") as refusal:
        holder.domain.allocate(1)
    assert not refusal.value.retryable
    del rest, kept[0]
    holder.leave()
    assert (service.stats().set_aside, service.stats().in_use, service.stats().limit_refusals) == (0, 250, 2)


def test_inside_the_block_it_allocates_for_numpy_and_acts_in_operations(service):
    weights, foreign = service.ones((2, 2)), ad.Domain().ones(2)
    with service.reservation(500, "request") as request:
        array = np.empty(10)
        assert (request.name, request.parent, service.children) == ("request", service, [request])
        assert request.stats().in_use == 80
        assert {(weights @ weights).domain, weights.copy().domain, np.sin(weights).domain} == {request}
        assert ad.ops.add(weights, weights, domain=service).domain is service
        assert (foreign + 1).domain is foreign.domain
    outside = np.empty(10)
    assert (weights @ weights).domain is service and request.stats().in_use == array.nbytes == outside.nbytes


def test_it_acts_in_assignments_to_its_ancestors_buffers(service, manual):
    table = service.array([1.0, 2.0, 3.0])
    with service.reservation(1000 - table.nbytes):  # No room is left outside for scratch.
        table[:] = table[::-1]
        table[:2] = table[:2] * 2
        table[2:].fill(np.zeros(1), stream=manual)
        manual.complete()
    assert table.tolist() == [6, 4, 0]


@pytest.mark.parametrize("enter", [lambda d: d.reservation(100), lambda d: d.child(limit=100).numpy_allocator()])
def test_numpys_memory_error_leaves_the_block_as_the_refusal(service, enter):
    with pytest.raises(ad.OutOfMemoryError, match=r"refused 800 B.*100 B") as refusal, enter(service):
        np.empty(100)
    assert pickle.loads(pickle.dumps(refusal.value)).limit == 100
    with pytest.raises(MemoryError, match="unrelated") as error, enter(service):
        raise MemoryError("unrelated")
    assert type(error.value) is MemoryError


def test_a_task_groups_memory_error_leaves_the_block_as_the_refusal(service):
    async def allocate():
        np.empty(100)

    async def fail():
        raise KeyError

    async def main():
        async with service.reservation(100), asyncio.TaskGroup() as group:
            group.create_task(allocate())
            group.create_task(fail())

    with pytest.RaisesGroup(pytest.RaisesExc(ad.OutOfMemoryError, match="refused 800 B"), KeyError):
        asyncio.run(main())


def test_a_size_that_can_never_fit_raises_at_once(service):
    asked = []
    service.on_pressure(asked.append)
    with pytest.raises(ad.OutOfMemoryError, match=r"more than its whole 1000 B limit. Ask for less") as refusal:
        Holder(service.child(limit=5000), 1001)
    assert not refusal.value.retryable and refusal.value.requested == 1001 and not asked


@pytest.mark.parametrize(("wait", "words"), [(False, "Pass wait=True"), (0.01, "timed out")])
def test_a_refused_waiter_leaves_nothing_behind(service, wait, words):
    holder = Holder(service, 600)
    with pytest.raises(ad.OutOfMemoryError, match=words) as refusal:
        Holder(service, 600, wait=wait)
    assert refusal.value.retryable and service.children == [holder.domain]
    assert service.stats()[-3:] == (600, 0, 1) and service.last_refusal == str(refusal.value)
    holder.leave()


@pytest.mark.parametrize(
    ("size", "error"), [(None, TypeError), (-1, ValueError), ("lots", ValueError), (1.5, TypeError)]
)
def test_bad_sizes(service, size, error):
    with pytest.raises(error, match="size"):
        service.reservation(size)


def test_threads_and_tasks_are_served_in_order_of_arrival(service):
    log = []

    def in_thread(name):
        with service.reservation(600):
            log.append(name)

    async def in_task(name):
        async with service.reservation(600):
            log.append(name)

    async def main():
        holder, waiters = Holder(service, 600), []
        for i in range(6):
            waiters.append(asyncio.create_task(in_task(i) if i % 2 else asyncio.to_thread(in_thread, i)))
            while service.stats().waiting <= i:
                await asyncio.sleep(0.001)
        with pytest.raises(ad.OutOfMemoryError, match="Earlier reservations still wait"):
            Holder(service, 1, wait=False)
        holder.leave()
        await asyncio.gather(*waiters)

    asyncio.run(main())
    assert log == list(range(6))


def test_cancelling_lets_those_behind_go_on(service):
    async def main():
        log, holder = [], Holder(service, 600)
        large, small = start_waiter(service, 1000, log, "large"), start_waiter(service, 300, log, "small")
        await settle()
        assert (log, service.stats().waiting) == ([], 2)
        large.cancel()
        await settle()
        assert log == ["small"]
        late = start_waiter(service, 700, log, "late")
        await settle()
        holder.leave()  # It is admitted, and cancelled before it has run.
        late.cancel()
        await settle()
        assert (log, service.stats().set_aside, small.done()) == (["small"], 300, False)

    descriptors = len(os.listdir("/proc/self/fd"))
    asyncio.run(main())
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_a_tenant_at_its_own_limit_holds_up_no_other(service):
    async def main():
        log, busy, idle = [], service.child(limit=400), service.child(limit=400)
        holder = Holder(busy, 400)
        tasks = [start_waiter(busy, 100, log, "busy"), start_waiter(idle, 100, log, "idle")]
        await settle()
        assert log == ["idle"] and [each.stats().waiting for each in (service, busy, idle)] == [1, 1, 0]
        holder.leave()
        await settle()
        assert log == ["idle", "busy"] and not any(task.done() for task in tasks)

    asyncio.run(main())


def test_a_task_that_its_closed_loop_abandoned_lets_go_when_it_is_collected(service):
    holder, loop = Holder(service, 1000), asyncio.new_event_loop()
    loop.set_exception_handler(lambda loop, context: None)

    async def main():
        start_waiter(service, 1000, [], "abandoned")
        await settle()

    loop.run_until_complete(main())
    loop.close()
    holder.leave()
    gc.collect()
    with service.reservation(1000, wait=False):
        assert service.stats().waiting == 0


@pytest.mark.parametrize("through", ["service", "request"])
def test_a_reservation_inside_another_draws_on_it(service, through):
    with service.reservation(1000) as request:
        source = service if through == "service" else request
        with source.reservation(600) as inner:
            assert (inner.parent, service.stats().set_aside, request.stats().set_aside) == (request, 1000, 600)
        kept = request.allocate(500)
        with pytest.raises(ad.OutOfMemoryError, match="only wait for") as refusal, source.reservation(600):
            pass
        assert not refusal.value.retryable and kept.nbytes == 500


def test_inner_reservations_wait_for_each_other(service):
    async def step(peaks):
        async with service.reservation(200):
            await settle()
            peaks.append(service.children[0].stats().set_aside)

    async def main():
        peaks = []
        async with service.reservation(500):
            await asyncio.gather(*[step(peaks) for _ in range(5)])
        return peaks

    assert max(asyncio.run(main())) == 400


def test_it_does_not_wait_while_it_holds_another_under_the_same_limit(service):
    with service.child().reservation(600), pytest.raises(ad.OutOfMemoryError, match="could deadlock"):
        service.child().reservation(600).__enter__()


@pytest.mark.parametrize("ahead", ["holds", "waits"])
def test_a_plain_with_never_stops_the_event_loop_that_it_waits_for(service, ahead):
    async def main():
        kept = service.charge(600 if ahead == "waits" else 0)
        earlier = start_waiter(service.child(), 600, [], "earlier")
        await settle()
        with pytest.raises(ad.OutOfMemoryError, match="use `async with`") as refusal, service.reservation(600):
            pass
        assert refusal.value.retryable and not earlier.done()
        kept.close()

    asyncio.run(main())


def test_a_plain_with_in_a_task_may_wait_for_another_thread(service):
    def hold():
        with service.reservation(600):
            wait_until(lambda: service.stats().waiting)

    async def main():
        with service.reservation(600) as request:
            return request.limit

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        wait_until(lambda: service.stats().set_aside)
        assert asyncio.run(main()) == 600


def test_sizes_by_kind():
    domain = ad.Domain(limit={"host": 1000, "shared": 100})
    with pytest.raises(ad.OutOfMemoryError, match=r"100 B limit for shared memory.*reserve by kind"):
        Holder(domain, 500)
    holder = Holder(domain, {"host": 800})
    assert domain.allocate(100, kind="shared").nbytes == 100 and holder.domain.allocate(800).nbytes == 800
    with pytest.raises(ad.OutOfMemoryError, match="for host memory"):
        domain.allocate(201)
    holder.leave()


def test_setting_a_limit(service):
    kept = service.allocate(800)
    service.limit = "0.5 kB"
    assert service.stats().in_use == kept.nbytes and service.limit == service.stats().limit == 500
    assert service.adopt(bytearray(10)).nbytes == 10
    with pytest.raises(ad.OutOfMemoryError):
        service.allocate(1)
    with pytest.raises(ValueError, match="limit"):
        service.limit = "lots"
    with ThreadPoolExecutor(1) as pool:
        for limit, error in [(100, ad.OutOfMemoryError), (None, type(None))]:
            service.limit = 500
            waiter = pool.submit(lambda: Holder(service, 400).leave())
            wait_until(lambda: service.stats().waiting)
            service.limit = limit
            assert type(waiter.exception(5)) is error


def test_setting_a_reservations_limit_resizes_it(service):
    with service.reservation(500) as request:
        request.limit = 900
        assert service.stats().set_aside == 900
        with pytest.raises(ad.OutOfMemoryError, match="never waits"):
            request.limit = 1001
        request.limit = 100
        assert service.stats().set_aside == request.limit == 100


def test_a_share_of_the_containers_memory():
    assert ad.Domain(limit=" 12.5 % ").limit == container_memory() // 8
    assert ad.Domain().child(limit={"host": "100%"}).limit == {"host": container_memory()}
    for bad in ("101%", "-5%", "%", "1,5%", {"device": "50%"}):
        with pytest.raises(ValueError, match="share"):
            ad.Domain(limit=bad)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": "4096"}),
        ("0::/", {"memory.max": "4096"}),
        ("4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_control_groups(tmp_path, groups, files):
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert container_memory(tmp_path) == 4096


def test_bind_covers_one_call_on_any_thread(service):
    weights = service.ones(2)

    def work(count):
        """Its docstring."""
        return np.empty(count), weights + weights

    async def later(count):
        await settle()
        return np.empty(count)

    holder = Holder(service, 500)
    with ThreadPoolExecutor(1) as pool:
        bound = holder.domain.bind(work)
        array, doubled = pool.submit(bound, count=10).result()
        unbound = pool.submit(work, 1000).result()
        assert isinstance(pool.submit(bound, 1000).exception(), ad.OutOfMemoryError)
    assert (doubled.domain, unbound[1].domain, bound.__doc__) == (holder.domain, service, "Its docstring.")
    awaited = asyncio.run(holder.domain.bind(later)(5))
    assert holder.domain.stats().in_use == array.nbytes + doubled.nbytes + awaited.nbytes
    holder.leave()


def test_a_task_that_outlives_the_block_is_outside_it(service):
    async def background():
        await settle()
        return np.empty(1000)

    async def main():
        async with service.reservation(100):
            task = asyncio.create_task(background())
        return await task

    assert asyncio.run(main()).size == 1000 and service.stats().in_use == 0


def test_charges(service):
    with service.charge(600) as charge:
        assert (charge.nbytes, service.stats().in_use, service.stats().live_allocations) == (600, 600, 0)
        with pytest.raises(ad.OutOfMemoryError, match="600 B that charges and meters count"):
            service.charge(401)
    charge.close()
    service.charge(1000, kind="device")
    assert (service.stats().in_use, service.stats().peak) == (0, 1000)


def test_admission_and_statistics_count_meters(service):
    held = [700]
    meter = service.child("arrow").meter(lambda: held[0])
    assert service.stats().in_use == 700
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(lambda: Holder(service, 400).leave())
        wait_until(lambda: service.stats().waiting)
        held[0] = 600
        waiter.result(5)
    held[0] = 0
    assert service.allocate(1000).nbytes == 1000  # The last reading would have refused it.
    held[0] = 2000
    with pytest.raises(ad.OutOfMemoryError):
        Holder(service, 1, wait=False)
    meter.close()
    with pytest.raises(TypeError, match="must give an int"):
        service.meter(lambda: None)
    assert service.stats().in_use == 0


@pytest.mark.parametrize("ask", [ad.Domain.allocate, ad.Domain.charge, lambda d, n: Holder(d, n).leave()])
def test_pressure_callbacks_make_room(service, ask):
    part = service.child("cache")
    cache, asked = [part.allocate(300) for _ in range(3)], []
    part.on_pressure(lambda nbytes: (asked.append(nbytes), cache.pop()))
    service.on_pressure(lambda nbytes: asked.append("not needed"))
    ask(service, 350)
    assert asked == [250] and service.stats().limit_refusals == 0
    cache.clear()


def test_a_callback_that_frees_only_a_part_is_asked_again(service):
    cache, asked = [service.allocate(100) for _ in range(10)], []
    service.on_pressure(lambda nbytes: (asked.append(nbytes), cache.pop()))
    assert service.allocate(250).nbytes == 250 and asked == [250, 150, 50]
    cache.clear()


def test_a_waiter_evicts_the_result_that_took_the_place_of_a_reservation(service):
    cache, asked, holder = [], [], Holder(service, 600)
    service.on_pressure(lambda nbytes: (cache.clear(), asked.append(nbytes)))
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(lambda: Holder(service, 600, wait=10).leave())
        wait_until(lambda: asked)
        result = holder.domain.allocate(600)
        holder.leave()
        cache.append(result)
        del result
        waiter.result()
    assert not cache and set(asked) == {200}


def test_a_pressure_callback_that_fails_or_allocates(service, monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_type))
    with service.on_pressure(lambda nbytes: service.allocate(2000)), pytest.raises(ad.OutOfMemoryError, match="1001"):
        service.allocate(1001)
    with pytest.raises(ad.OutOfMemoryError):
        service.allocate(1001)
    assert reported == [ad.OutOfMemoryError]


def test_callbacks_end_with_their_reservation_and_keep_no_domain(service):
    with service.reservation(500) as request:
        request.meter(lambda: 100)
        assert service.stats()[::9] == (100, 400)
    del request
    assert service.children == [] and service.stats().in_use == 0
    cyclic = ad.Domain("cyclic")
    cyclic.on_pressure(cyclic.allocate)
    del cyclic
    gc.collect()
    assert "cyclic" not in repr(ad.summary())


def test_a_refusal_names_the_array_that_keeps_a_freed_buffer(service):
    buffer = service.allocate(900)
    with buffer.write() as leftover:
        leftover[0] = 1
    buffer.free()
    with pytest.raises(ad.OutOfMemoryError, match=r"Delete the arrays .*`leftover` in test_a_refusal") as refusal:
        service.allocate(900)
    assert "free() buffers" not in str(refusal.value)


def test_many_threads_never_pass_the_limit_and_never_fail():
    service = ad.Domain(limit=100_000)

    def request(i):
        size = 8 * (500 + 997 * i % 6000)
        with service.reservation(size):
            halves = np.empty(size // 16), np.empty(size // 16)
            time.sleep(0)
            del halves

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(request, range(2000)))
    assert 0 < service.stats().peak <= 100_000 and service.stats()[-3:] == (0, 0, 0)


def test_ten_thousand_waiters(service):
    async def request(i, log):
        async with service.reservation(500):
            log.append(i)
            await asyncio.sleep(0)

    async def main():
        log = []
        await asyncio.gather(*[request(i, log) for i in range(10_000)])
        return log

    assert asyncio.run(main()) == list(range(10_000))


def test_interrupts_leave_nothing_behind():
    assert run_script("""
        import signal
        service, stop = ad.Domain(limit=100), False
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda unraisable: None

        def compete():
            while not stop:
                with service.reservation(60):
                    time.sleep(0.0001)

        rival = threading.Thread(target=compete)
        rival.start()
        for i in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + i % 40), 0.2)
                compete()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
        stop = True
        rival.join()
        print(*service.stats()[-3:], np.empty(1000).size)
    """).split() == ["0", "0", "0", "1000"]


@unsanitized
def test_a_forked_child_has_only_its_own_reservations():
    assert run_script("""
        service, leave = ad.Domain(limit=100), threading.Event()

        def hold():
            with service.reservation(60):
                leave.wait()

        for _ in range(2):
            threading.Thread(target=hold).start()
        while not service.stats().waiting:
            time.sleep(0.001)
        other = ad.Domain(limit=100)
        with other.reservation(10):
            if os.fork() == 0:
                print(*service.stats()[-3:-1], other.stats().set_aside, flush=True)
                os._exit(0)
        os.wait()
        leave.set()
    """).split() == ["0", "0", "10"]


@unsanitized
def test_a_forked_child_drops_a_reservation_that_was_admitted_and_has_not_run_yet():
    assert run_script("""
        import asyncio
        service = ad.Domain(limit=100)

        async def request():
            async with service.reservation(60):
                pass

        async def main():
            with service.charge(60):
                task = asyncio.create_task(request())
                await asyncio.sleep(0)
            if os.fork() == 0:
                print(service.stats().set_aside, flush=True)
                os._exit(0)
            os.wait()
            print(service.stats().set_aside)
            await task

        asyncio.run(main())
    """).split() == ["0", "60"]
