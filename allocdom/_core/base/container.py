"""How much memory and how many cores the process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def _settings(root: Path, controller: str, in_version_2: str, *in_version_1: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of the process's control groups and their ancestors that sets a limit."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        top, names = (controller, in_version_1) if controllers else ("", (in_version_2,))
        # A container may have its own group mounted as the top one, so the top is read too.
        for folder in (path := PurePosixPath(group.lstrip("/")), *path.parents):
            files = [root / "sys/fs/cgroup" / top / folder / name for name in names]
            if all(os.access(file, os.R_OK) for file in files):
                words = " ".join(file.read_text() for file in files).split()
                if words and all(word.isdecimal() for word in words):  # No limit is "max" or -1.
                    yield [int(word) for word in words]


def container_memory(root: Path = Path("/")) -> int:
    """In bytes: the container's limit, or the machine's memory if that is less."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(limit for (limit,) in _settings(root, "memory", "memory.max", "memory.limit_in_bytes"))])


def usable_cores(root: Path = Path("/")) -> int:
    """Those that the process may run on, or the container's CPU quota, rounded up, if that is less."""
    quotas = _settings(root, "cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in quotas)])
