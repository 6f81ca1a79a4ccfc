"""The memory plan: buffers that are never alive together share their bytes of the arena."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from passes.codegen.program import aligned

Buffer = TypeVar("Buffer", bound=Hashable)


@dataclass(frozen=True)
class Lives(Generic[Buffer]):
    owners: Mapping[Buffer, Buffer]  # for each buffer, the one whose bytes it has: itself, or one that it took over
    steps: Mapping[Buffer, range]  # for each owner


def lives_of(touched: Sequence[list[Buffer]], donors: Mapping[Buffer, list[Buffer]]) -> Lives[Buffer]:
    """From the buffers that each step touches.

    A buffer takes over one of its `donors` if its step touches that once and for the last time: it is then in cache.
    """
    last = {buffer: index for index, buffers in enumerate(touched) for buffer in buffers}
    owners: dict[Buffer, Buffer] = {}
    lives: dict[Buffer, range] = {}
    for index, buffers in enumerate(touched):
        spent = {buffer for buffer, count in Counter(buffers).items() if count == 1 and last[buffer] == index}
        for buffer in buffers:
            if buffer not in owners:
                donor = next((each for each in donors.get(buffer, ()) if each in spent and each in owners), buffer)
                spent.discard(donor)
                owners[buffer] = owners.get(donor, buffer)
            buffer = owners[buffer]
            lives[buffer] = range(lives[buffer].start if buffer in lives else index, index + 1)
    return Lives(owners, lives)


def plan(buffers: Lives[Buffer], sizes: Mapping[Buffer, int]) -> tuple[dict[Buffer, int], int]:
    """Offsets and the arena's size. The smaller of two greedy plans."""
    lives = buffers.steps
    priorities: list[Callable[[Buffer], int]] = [sizes.__getitem__, lambda buffer: sizes[buffer] * len(lives[buffer])]
    plans = (_first_fit(sorted(lives, key=priority, reverse=True), lives, sizes) for priority in priorities)
    offsets, total = min(plans, key=lambda each: each[1])
    return {buffer: offsets[owner] for buffer, owner in buffers.owners.items()}, total


def through_loops(touched: Sequence[list[Buffer]], loops: Sequence[range]) -> list[list[Buffer]]:
    """A buffer that steps both inside and outside a loop touch must last through all its iterations."""
    result = [list(buffers) for buffers in touched]
    for loop in loops:
        outside = {buffer for index, buffers in enumerate(touched) if index not in loop for buffer in buffers}
        lasting = dict.fromkeys(buffer for index in loop for buffer in touched[index] if buffer in outside)
        result[loop.start - 1] += lasting
        result[loop.stop - 1] += lasting
    return result


def _first_fit(
    order: list[Buffer], lives: Mapping[Buffer, range], sizes: Mapping[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    offsets: dict[Buffer, int] = {}
    taken: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # by step
    total = 0
    for buffer in order:
        size, offset = aligned(sizes[buffer]), 0
        for start, end in sorted({extent for index in lives[buffer] for extent in taken[index]}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for index in lives[buffer]:
            _occupy(taken[index], offset, offset + size)
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total


def _occupy(extents: list[tuple[int, int]], start: int, end: int) -> None:
    """Extents that touch are merged, so that a step with thousands of live buffers keeps a short list."""
    touching = [extent for extent in extents if extent[1] == start or extent[0] == end]
    for extent in touching:
        extents.remove(extent)
    extents.append((min([start, *(low for low, _ in touching)]), max([end, *(high for _, high in touching)])))
