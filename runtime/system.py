"""What the operating system offers: cores and memory."""

import math
import mmap
import os
from contextlib import suppress

from runtime.binding import ffi
from runtime.errors import Error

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
        return memoryview(_map(max(size, 1)))[:size]
    memory = _map(size + 2 * HUGE_PAGE)  # room to start and to end at a huge page; what is not touched costs nothing
    with suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    start = -int(ffi.cast("uintptr_t", ffi.from_buffer(memory))) % HUGE_PAGE
    return memoryview(memory)[start : start + size]


def _map(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        cure = "use fewer threads, or compile with tighter 'shapes'"
        raise Error(f"cannot allocate the {size / 1e6:.0f} MB that the model needs; {cure}") from error
