"""What the machine can do at best: a plain copy, and a large matrix product."""

import statistics

import numpy as np

import allocdom as ad
from benchmarks.timing import race

ENOUGH_OF_A_COPY = 0.80
ENOUGH_OF_GEMM = 0.85
ENOUGH_OF_A_GPU_COPY = 0.60


_best_rates = {}


def gemm_rate(single_precision):
    """The best seen so far: one slow moment of a shared machine must not pass for its limit."""
    a, b = np.ones((2, 1024, 1024), "f" if single_precision else "d")
    rate = 2 * 1024**3 / min(race({"gemm": "a @ b"}, {"a": a, "b": b}, True)["gemm"])
    _best_rates[single_precision] = max(rate, _best_rates.get(single_precision, 0))
    return _best_rates[single_precision]


def copy_seconds(bytes_moved):
    """With NumPy's one thread or with all of ours, whichever is faster."""
    a, b = np.ones((2, bytes_moved // 2), "u1")
    names = {"copyto": np.copyto, "copy": ad.copy, "a": a, "b": b}
    rounds = race({"one": "copyto(a, b)", "all": "copy(a, b)"}, names, True)
    return min(map(statistics.median, rounds.values()))


def compare_with_limits(case, result):
    """For a row under its target: a ratio that would pass the machine's limit is not asked for."""
    if share := case.gpu_copy_seconds / result.ours:
        result.note, result.at_limit = f"{share:.0%} of the card's bandwidth", share >= ENOUGH_OF_A_GPU_COPY
    if not (case.threaded and case.bytes_moved):
        return
    of_copy = copy_seconds(case.bytes_moved) / result.ours
    of_gemm = case.flops / result.ours / gemm_rate(case.single_precision)
    result.note = f"{of_copy:.0%} of a copy's bandwidth, {of_gemm:.0%} of the GEMM rate"
    needed = result.target / result.ratio
    result.at_limit = any(
        share >= enough and share * needed > 1
        for share, enough in [(of_copy, ENOUGH_OF_A_COPY), (of_gemm, ENOUGH_OF_GEMM)]
    )
