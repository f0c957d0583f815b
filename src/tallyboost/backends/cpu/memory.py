"""How much memory the host has to spare."""

import contextlib
from pathlib import Path

_CGROUP_FILES = [
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
]


def free_host_bytes() -> int:
    """What the process can still take, within its container's limit."""
    import psutil

    free = int(psutil.virtual_memory().available)
    for *names, key in _CGROUP_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError):
            limit, usage = (Path("/sys/fs/cgroup", name).read_text() for name in names)
            free = min(free, int(limit) - int(dict(map(str.split, usage.splitlines()))[key]))
    return max(free, 0)
