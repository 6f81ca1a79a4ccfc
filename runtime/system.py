"""What the operating system offers: cores and memory."""

import math
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from runtime.binding import ffi
from runtime.errors import Error

HUGE_PAGE = 2 << 20
OWN_CGROUPS, CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container or service may not keep them all busy."""
    if sys.platform == "darwin":
        return _performance_cores()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_cpu_quotas()])


def _performance_cores() -> int:
    """Threads get equal shares of a step, so one of Apple's efficiency cores would hold up all the others."""
    import ctypes  # only here, since it takes longer to import than a small model takes to load

    count, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    name = b"hw.perflevel0.logicalcpu"
    ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0))
    return count.value or os.cpu_count() or 1


def _cpu_quotas() -> Iterator[int]:
    """In cores. The limit of the process's own control group binds it, and so does that of each group above."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            top, files = CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, files = os.path.join(CGROUP_ROOT, "cpu"), ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        names = group.split("/")
        for depth in range(1, len(names) + 1):
            words = " ".join(_read(os.path.join(top, *names[:depth], file)) for file in files).split()
            if len(words) == 2 and words[0].isdigit():  # no limit is "max" or -1
                quota, period = map(int, words)
                yield math.ceil(quota / period)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def allocate(size: int, sparse_bytes: int = 0) -> memoryview:
    """Private memory. Huge pages spare a large model most of its address translations.

    The first `sparse_bytes` are used only here and there, and get small pages so that the rest of them cost nothing.
    """
    if size - sparse_bytes < HUGE_PAGE // 4 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return memoryview(_map(max(size, 1)))[:size]
    memory = _map(size + 2 * HUGE_PAGE)  # room to start and to end at a huge page; what is not touched costs nothing
    start = -(int(ffi.cast("uintptr_t", ffi.from_buffer(memory))) + sparse_bytes) % HUGE_PAGE
    with suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE, start + sparse_bytes)
    return memoryview(memory)[start : start + size]


def _map(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        cure = "use fewer threads, or compile with tighter 'shapes'"
        raise Error(f"cannot allocate the {size / 1e6:.0f} MB that the model needs; {cure}") from error
