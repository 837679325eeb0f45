"""Memory use and start-up time."""

import csv
import gzip
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import allocdom as ad

TRACES = Path(os.environ.get("ALLOCDOM_DATA", Path(__file__).parents[2] / "shared" / "data")) / "traces"

MILLION = """
import time, numpy as np, allocdom as ad
make = {maker}
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
live = [None] * 1_000_000
before, times = resident(), []
for start in range(0, 1_000_000, 100_000):
    begin = time.perf_counter()
    for i in range(start, start + 100_000):
        live[i] = make({length})
    times.append((time.perf_counter() - begin) * 1e4)
print(f"{{(resident() - before) / 1e6:.0f}} B each;", end=" ")
print(f"{{times[0]:.0f}} ns a call for the first tenth, {{times[-1]:.0f}} ns for the last")
"""

START_UP = {
    "ours": "import numpy as np, allocdom as ad; ad.linalg.cholesky(ad.Domain().array(np.eye(4)))",
    "scipy": "import numpy as np, scipy.linalg; scipy.linalg.cholesky(np.eye(4))",
}


def replay(path):
    domain = ad.Domain()
    live = {}
    with gzip.open(path, "rt") as lines:
        for row in csv.DictReader(lines):
            if row["op"] == "a":
                live[row["id"]] = domain.allocate(int(row["nbytes"]))
            else:
                del live[row["id"]]
    return domain.pool().stats().peak_reserved / domain.stats().peak


def traces():
    ratios = {path.name: replay(path) for path in sorted(TRACES.glob("*.csv.gz"))}
    if not ratios:
        print(f"skipped: no traces in {TRACES}; set ALLOCDOM_DATA")
        return
    for name, ratio in ratios.items():
        print(f"{name:32} peak reserved over peak in use {ratio:.4f}")
    print(f"{'geometric mean':32} {statistics.geometric_mean(ratios.values()):.4f}, target 1.03")


def _python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def million_buffers():
    for length in (2, 8, 16, 36):
        for name, maker in {"ours": "ad.Domain().ones", "numpy": "np.ones"}.items():
            print(f"{8 * length:4} B, {name:6}", _python(MILLION.format(maker=maker, length=length)))


def start_up():
    times = {name: [] for name in START_UP}
    for _ in range(9):
        for name, code in START_UP.items():
            begin = time.perf_counter()
            _python(code)
            times[name].append(time.perf_counter() - begin)
    ours, scipy = (statistics.median(each) for each in times.values())
    print(f"first 4 × 4 Cholesky: ours {ours * 1e3:.0f} ms, scipy {scipy * 1e3:.0f} ms, {scipy / ours:.2f}× of 1.5")
