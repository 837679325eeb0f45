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
TURN_SECONDS = 0.04
# A peer that is this many times slower than another in the first round sits out the rest.
OUT_OF_THE_RACE = 3


def _calibrate(timer):
    timer.timeit(1)
    count = 1
    while (elapsed := timer.timeit(count)) < SLICE_SECONDS / 2:
        count *= 4
    return max(1, round(count * SLICE_SECONDS / elapsed))


def _take_turn(timer, count, threaded):
    """Seconds per call. With threads it is the best of two to six slices, as many as fit in the turn."""
    if not threaded:
        return timer.timeit(count) / count
    _busy_wait(SETTLE_SECONDS)
    slices = timer.repeat(2, count)
    while len(slices) < 6 and sum(slices) < TURN_SECONDS:
        slices.append(timer.timeit(count))
    return min(slices) / count


def race(statements, names, threaded, peers=()):
    """Seconds per call for each statement, one figure for each round that it took part in."""
    timers = {name: timeit.Timer(code, globals=names) for name, code in statements.items()}
    counts = {name: _calibrate(timer) for name, timer in timers.items()}
    rounds = {name: [] for name in timers}
    for number in range(3 if threaded else 15):
        for name, timer in timers.items():
            if number and name in peers and rounds[name][0] > OUT_OF_THE_RACE * min(rounds[p][0] for p in peers):
                continue
            rounds[name].append(_take_turn(timer, counts[name], threaded))
    return rounds


def _busy_wait(seconds):
    # Sleeping would let the core slow down.
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def measure(case):
    rounds = race({"ours": case.ours, **case.peers}, case.names, case.threaded, case.peers)
    ours = rounds.pop("ours")
    ratio = min(statistics.median(p / o for p, o in zip(peer, ours, strict=False)) for peer in rounds.values())
    peers = {name: statistics.median(times) for name, times in rounds.items()}
    return Result(case.label, statistics.median(ours), peers, ratio, case.target)
