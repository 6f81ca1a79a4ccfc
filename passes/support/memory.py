"""Keeping a build's memory small: the float weights wait on disk, and what is freed goes back to the system."""

import ctypes
import mmap
import platform
import tempfile
import weakref
from dataclasses import replace

import numpy as np

from ir import Graph

LEAST_MAPPED_BYTES = 1 << 16
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # as in malloc.h

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def tune_allocator() -> None:
    """Let each run's arrays take the pages of the last one's, in any thread. It affects the whole process."""
    if _glibc:
        for option, value in {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 1 << 30}.items():
            _glibc.mallopt(option, value)


def on_disk(graph: Graph) -> Graph:
    """With its large constants mapped from a temporary file, since a loaded model has its own copy of them."""
    large = {name: value for name, value in graph.constants.items() if value.nbytes >= LEAST_MAPPED_BYTES}
    if not large:
        return graph
    with tempfile.TemporaryFile() as file:
        offsets = {}
        for name, value in large.items():
            offsets[name] = file.seek(-file.tell() % mmap.PAGESIZE, 1)
            file.write(np.ascontiguousarray(value).data)
        file.flush()
        _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    mapped = {name: np.ndarray(value.shape, value.dtype, mapping, offsets[name]) for name, value in large.items()}
    return replace(graph, constants={**graph.constants, **mapped})


def release_constants() -> None:
    """Those on disk leave memory until they are next read."""
    for mapping in list(_mappings) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def release() -> None:
    """Before a step that needs pages of its own, such as loading a model."""
    release_constants()
    if _glibc:
        _glibc.malloc_trim(0)
