"""Offsets that follow a run's own sizes, so that wide bounds cost it neither memory nor cache.

The memory plan is made for the typical sizes. What carries over to other sizes is its order: which buffers lie below
which, of those that are alive together. The run's first step stacks them in that order.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

from ir import Dim, Graph
from ir.dims import highest, symbols_in, typical
from passes.codegen import memory
from passes.codegen.program import aligned
from passes.codegen.step import Address, Call, Table, Value

Buffer: TypeAlias = tuple[str, str]

SMALL_BYTES = 1 << 16  # if no tensor can be larger, offsets for the upper bounds waste less than placing costs
OFFSET_BYTES = 8


def needs_placing(graph: Graph) -> bool:
    return any(
        kind.max_bytes > SMALL_BYTES and not isinstance(early_size(graph, kind.size), int)
        for kind in graph.types.values()
    )


def early_size(graph: Graph, size: Dim) -> Dim:
    """A size as it is known when the run starts: its upper bound, if the run has yet to find it."""
    is_given = all(graph.definers[symbol] in graph.inputs for symbol in symbols_in([size]))
    return size if is_given else highest(size)


def placed(call: Call, lives: memory.Lives[Buffer], sizes: Mapping[Buffer, Dim]) -> tuple[Call, dict[Buffer, int], int]:
    """The first step with its arguments, each buffer's index among the offsets, and the arena's largest size."""
    usual, _ = memory.plan(lives, {buffer: max(typical(sizes[buffer]), 1) for buffer in lives.steps})
    numbers = {buffer: number for number, buffer in enumerate(sorted(lives.steps, key=usual.__getitem__))}
    alive: dict[int, list[int]] = defaultdict(list)  # by step, from the bottom up
    for buffer, number in numbers.items():
        for step in lives.steps[buffer]:
            alive[step].append(number)
    below: list[set[int]] = [set() for _ in numbers]
    for stack in alive.values():
        for lower, upper in pairwise(stack):
            below[upper].add(lower)

    first = aligned(OFFSET_BYTES * len(numbers))
    ends: list[int] = []
    for buffer, number in numbers.items():
        ends.append(max((ends[each] for each in below[number]), default=first) + aligned(highest(sizes[buffer])))
    distinct = {size: index for index, size in enumerate(dict.fromkeys(sizes[buffer] for buffer in numbers))}
    arguments: dict[str, Value] = {
        "offsets": Address("arena"),
        "count": len(numbers),
        "first": first,
        "sizes": Table("int64_t", list(distinct)),
        "size_of": Table("int32_t", [distinct[sizes[buffer]] for buffer in numbers]),
        "below": Table("int32_t", [number for each in below for number in (*sorted(each), -1)]),
    }
    indices = {buffer: numbers[owner] for buffer, owner in lives.owners.items()}
    return replace(call, arguments=arguments), indices, max(ends, default=first)
