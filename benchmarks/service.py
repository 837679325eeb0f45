"""The example service under ten times its budget, and the cost of a reservation."""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import allocdom as ad
from allocdom._core.base.sizes import format_size

BUDGET = 256 << 20
THREADS = 8
ROWS = [100_000, 100_000, 300_000, 300_000, 1_000_000, 2_500_000]
POLICIES = ["reservations", "semaphore", "limit alone", "no limit"]


def resident(field):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024 * int(line.split()[1])


async def offer_load(policy):
    """All requests arrive at once. The semaphore admits as many as would fit if each were of the largest size."""
    from examples.service import Service, memory_for, sales_report

    service, rng, requests = Service(BUDGET, THREADS), random.Random(0), []
    while sum(map(memory_for, requests)) < 10 * BUDGET:
        requests.append(rng.choice(ROWS))
    semaphore = asyncio.Semaphore(BUDGET // memory_for(max(ROWS)) if policy == "semaphore" else len(requests))
    work = service.domain.bind(sales_report) if policy == "limit alone" else sales_report

    async def without_reservation(rows):
        async with semaphore:
            return await asyncio.get_running_loop().run_in_executor(service.threads, work, rows)

    handle = service.report if policy == "reservations" else without_reservation
    await handle(1000)  # Libraries load their code at first use.
    idle, start = resident("VmRSS"), time.perf_counter()
    results = await asyncio.gather(*map(handle, requests), return_exceptions=True)
    seconds, served = time.perf_counter() - start, sum(isinstance(result, dict) for result in results)
    return {"offered": len(requests), "served": served, "rate": served / seconds, "peak": resident("VmHWM") - idle}


def under_load(rounds=3):
    """Each run has a process of its own, so that its peak is its own."""
    runs = {policy: [] for policy in POLICIES}
    for _ in range(rounds):
        for policy, figures in runs.items():
            command = [sys.executable, "-m", "benchmarks.service", policy]
            figures.append(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1])))
    print(f"{runs['semaphore'][0]['offered']} requests at once, {THREADS} threads, a budget of {format_size(BUDGET)}")
    for policy, figures in runs.items():
        failed, peak = max(run["offered"] - run["served"] for run in figures), max(run["peak"] for run in figures)
        rate = statistics.median(run["rate"] for run in figures)
        print(f"{policy:14} {failed:3} failed, {rate:5.1f} requests/s, resident peak {format_size(peak)} above idle")


def reservation_cost():
    service = ad.Domain(limit="1GiB")
    busy, idle = service.child(limit=1), service.child()

    def show(label):
        timer = timeit.Timer("with idle.reservation(1000): pass", globals={"idle": idle})
        print(f"a reservation entered and left, {label}: {min(timer.repeat(15, 5000)) / 5000 * 1e6:.2f} µs (target 2)")

    async def hold():
        async with busy.reservation(1):
            await asyncio.Event().wait()

    async def among_waiters():
        tasks = [asyncio.create_task(hold()) for _ in range(10_001)]
        await asyncio.sleep(0)
        show(f"among {service.stats().waiting:,} waiters")
        return tasks

    show("alone")
    asyncio.run(among_waiters())


if __name__ == "__main__":
    print(json.dumps(asyncio.run(offer_load(sys.argv[1]))))
