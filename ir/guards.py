"""Guards: conditions on a graph's bool tensors, under which a node runs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias


class Test(NamedTuple):
    tensor: str
    wanted: bool


# A guard holds if all the tests of any one of its paths do. A path lists the outermost branch first, and is
# tried in that order: a later test's tensor may exist only if the earlier ones pass.
Path: TypeAlias = tuple[Test, ...]
Guard: TypeAlias = tuple[Path, ...]
ALWAYS: Guard = ((),)
NEVER: Guard = ()


def when(tensor: str, wanted: bool = True) -> Guard:
    return ((Test(tensor, wanted),),)


def either(a: Guard, b: Guard) -> Guard:
    return a if a == b else _simplest([*a, *b])


def both(outer: Guard, inner: Guard) -> Guard:
    return _simplest(tuple(dict.fromkeys(first + second)) for first in outer for second in inner)


def weakened(guard: Guard, can_test: Callable[[str], bool]) -> Guard:
    """Without the tests that cannot be made."""
    if guard == ALWAYS:
        return guard
    return _simplest(tuple(test for test in path if can_test(test.tensor)) for path in guard)


def _simplest(given: Iterable[Path]) -> Guard:
    paths = {path for path in given if len({test.tensor for test in path}) == len(path)}  # not both x and not x
    waiting = list(paths)
    while waiting:  # both sides of a branch, together, are the path that leads to it
        path = waiting.pop()
        if path and (*path[:-1], Test(path[-1].tensor, not path[-1].wanted)) in paths and path[:-1] not in paths:
            paths.add(path[:-1])
            waiting.append(path[:-1])
    return tuple(sorted(path for path in paths if not any(set(other) < set(path) for other in paths)))
