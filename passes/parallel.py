"""Work on several cores whose results do not depend on how many there are."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from runtime import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 8  # each holds a sample's tensors, and the interpreter's lock lets few more run

_libraries = cache(ThreadpoolController)  # finding them takes milliseconds


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """An ordered map. BLAS stays on one thread for each task, since its sums vary with its thread count."""
    with _libraries().limit(limits=1), ThreadPoolExecutor(min(usable_cores(), MOST_WORKERS)) as pool:
        yield from pool.map(function, items)
