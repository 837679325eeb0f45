"""How much memory the process may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def _limit_files(root: Path) -> Iterator[Path]:
    """Those of the process's control groups and of their ancestors, in versions 1 and 2."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        # A container may have its own group mounted as the top one, so the top is read too.
        for folder in (path := PurePosixPath(group.lstrip("/")), *path.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"


def container_memory(root: Path = Path("/")) -> int:
    """In bytes: the container's limit, or the machine's memory if that is less."""
    settings = [file.read_text().strip() for file in _limit_files(root) if os.access(file, os.R_OK)]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(setting) for setting in settings if setting != "max")])
