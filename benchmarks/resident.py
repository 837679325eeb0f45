"""Resident memory against the budget. Each scenario runs in a new process: `python -m benchmarks.resident NAME`."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import allocdom as ad

MiB = 1 << 20
LIMIT = 256 * MiB
SURVIVORS = [(16384, 2), (32768, 32), (100_000, 5)]  # their size, and one in how many is kept


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def report(label, start, target):
    grown = resident_bytes() - start
    print(f"{label:62} {grown / MiB:6.1f} MiB, target {target / MiB:5.1f} {'met' if grown <= target else 'MISSED'}")


def idle_target(dom):
    return 1.5 * dom.stats().in_use + 16 * MiB


def survivors():
    for nbytes, step in SURVIVORS:
        dom, start = ad.Domain(limit=LIMIT), resident_bytes()
        label = f"1 in {step} arrays of {nbytes:,} B kept"
        with dom.numpy_allocator():
            kept = [np.ones(nbytes, np.uint8) for _ in range(LIMIT // nbytes - 1)][::step]
            kept.append(np.ones(LIMIT - dom.stats().in_use - 1024, np.uint8))
        report(f"{label}, then up to the limit", start, 1.15 * LIMIT + 16 * MiB)
        kept.pop()
        dom.trim()
        report(f"{label}, after trim()", start, idle_target(dom))
        del kept, dom


def decay():
    roots, start = [ad.Domain() for _ in range(4)], resident_bytes()
    for dom in roots:
        dom.pool().decay = 1
        dom.ones(240 * MiB, np.uint8)
    time.sleep(1.5)
    report("four roots drop 240 MiB each, 1.5 s after, with decay=1", start, 16 * MiB)


def records():
    dom, start = ad.Domain(), resident_bytes()
    [dom.ones(2) for _ in range(10_000_000)]
    dom.trim()
    report("ten million buffers of 16 B dropped, after trim()", start, idle_target(dom))


def scenarios():
    for scenario in (survivors, decay, records):
        subprocess.run([sys.executable, "-m", "benchmarks.resident", scenario.__name__], check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
