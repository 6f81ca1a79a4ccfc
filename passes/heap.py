"""Giving freed memory back to the system."""

import ctypes
import sys

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release() -> None:
    """glibc keeps what arrays have freed, for each thread apart, and a loaded model's own pages come on top of that."""
    if _trim:
        _trim(0)
