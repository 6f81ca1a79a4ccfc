"""What the operating system offers: cores and memory."""

import math
import mmap
import os
from contextlib import suppress

HUGE_PAGE = 2 << 20
CPU_QUOTA = "/sys/fs/cgroup/cpu.max"


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container may not keep them all busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open(CPU_QUOTA, "rb") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):  # the quota is usually "max"
        return cores
    return min(cores, math.ceil(quota / period))


def allocate(size: int) -> memoryview:
    """Private memory that starts at a page. Huge pages spare a large model most of its address translations."""
    if size < HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return memoryview(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY))[:size]
    # Linux starts a mapping at a huge page if its length is a whole number of them.
    memory = mmap.mmap(-1, -(-size // HUGE_PAGE) * HUGE_PAGE, access=mmap.ACCESS_COPY)
    with suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[:size]
