"""Work on several cores whose results do not depend on how many there are."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from runtime import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 8  # each holds a sample's tensors, and the interpreter's lock lets few more run

_libraries = cache(ThreadpoolController)  # finding them takes milliseconds


def one_blas_thread() -> AbstractContextManager[object]:
    """The sums of BLAS vary with its thread count."""
    return _libraries().limit(limits=1)


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """An ordered map, with BLAS on one thread for each task."""
    with one_blas_thread(), ThreadPoolExecutor(min(usable_cores(), MOST_WORKERS)) as pool:
        yield from pool.map(function, items)
