"""How much memory this process may still take, so that too large a run is refused, not killed."""

import gc
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tilespad._support.errors import TilespadError

_UNCHECKED_BYTES = 2**26
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def rarely_collecting() -> Iterator[None]:
    """Graphs and plans are many objects that last, and looking for garbage among them is slow."""
    young, *older = gc.get_threshold()
    is_raised = 0 < young < _OBJECTS_BETWEEN_COLLECTIONS
    if is_raised:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if is_raised:
            gc.set_threshold(young, *older)


def check_memory(needed_bytes: int, what: str, mend: str) -> None:
    """Refuse what would not fit."""
    if needed_bytes > _UNCHECKED_BYTES and needed_bytes > (available := available_bytes()):
        raise TilespadError(
            f"{what} would take about {needed_bytes / 2**30:,.1f} GiB of memory, and "
            f"{max(0, available) / 2**30:,.1f} GiB is available; {mend}"
        )


def available_bytes() -> float:
    """The tightest of the machine's memory, a container's cap and the process's own limits."""
    bounds = [_status_bytes("/proc/meminfo", "MemAvailable") or math.inf]
    for cap in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            bounds.append(int(Path(cap).read_text()) - _status_bytes("/proc/self/status", "VmRSS"))
    if sys.platform != "win32":
        import os
        import resource

        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for limit, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (most := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
                bounds.append(most - _status_bytes("/proc/self/status", used))
    return min(bounds)


def _status_bytes(path: str, field: str) -> int:
    """A field of one of Linux's status files, in bytes; 0 elsewhere."""
    with suppress(OSError):
        if match := re.search(rf"^{field}:\s*(\d+) kB", Path(path).read_text(), re.MULTILINE):
            return 1024 * int(match[1])
    return 0
