"""Times statements in alternation, so that a noisy machine treats all of them alike."""

import statistics
import time
import timeit
from dataclasses import dataclass, field


@dataclass
class Case:
    """One row: our statement, the peers' statements, and the names that they use."""

    label: str
    ours: str
    peers: dict
    names: dict
    target: float
    bytes_moved: int = 0
    flops: float = 0
    single_precision: bool = False
    threaded: bool = False
    gpu_copy_seconds: float = 0  # what moving the row's bytes takes at the card's bandwidth


@dataclass
class Result:
    label: str
    ours: float
    peers: dict
    ratio: float
    target: float
    note: str = ""
    at_limit: bool = False
    group: str = field(default="")

    @property
    def met(self):
        return self.ratio >= self.target or self.at_limit


# Thread pools spin for a while after a job. Without a pause, each contestant would share the cores with the
# one before it. OpenBLAS spins the longest, for about 0.1 s.
SETTLE_SECONDS = 0.12
SLICE_SECONDS = 0.002


def _calibrate(timer):
    timer.timeit(2)
    count = 1
    while (elapsed := timer.timeit(count)) < SLICE_SECONDS / 2:
        count *= 4
    return max(1, round(count * SLICE_SECONDS / elapsed))


def race(statements, names, threaded):
    """Seconds per call for each statement, one figure for each round."""
    timers = {name: timeit.Timer(code, globals=names) for name, code in statements.items()}
    counts = {name: _calibrate(timer) for name, timer in timers.items()}
    rounds = {name: [] for name in timers}
    for _ in range(3 if threaded else 15):
        for name, timer in timers.items():
            if threaded:
                _busy_wait(SETTLE_SECONDS)
            rounds[name].append(min(timer.repeat(6 if threaded else 1, counts[name])) / counts[name])
    return rounds


def _busy_wait(seconds):
    # Sleeping would let the core slow down.
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def measure(case):
    rounds = race({"ours": case.ours, **case.peers}, case.names, case.threaded)
    ours = rounds.pop("ours")
    ratio = min(statistics.median(p / o for p, o in zip(peer, ours, strict=True)) for peer in rounds.values())
    peers = {name: statistics.median(times) for name, times in rounds.items()}
    return Result(case.label, statistics.median(ours), peers, ratio, case.target)
