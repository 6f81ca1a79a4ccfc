"""Interval analysis: bounds on every tensor that hold for every input.

The proof that 16-bit sums cannot overflow starts from these, so an operator's `bounds` must never be too tight.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ir.graph import Graph, Node
from ir.intervals import Interval

LARGEST_CONSTANT = 1 << 16  # elements; a larger one is a weight or a table, and not worth reading for this

BoundsRule: TypeAlias = Callable[[Node, Sequence[Interval]], Interval | None]


def proved_bounds(graph: Graph) -> dict[str, Interval]:
    """For each tensor; its whole type where no more is known."""
    start = {name: Interval.of_type(kind.dtype) for name, kind in graph.types.items()}
    for name, value in graph.constants.items():
        if value.size <= LARGEST_CONSTANT:
            start[name] = Interval.of_values(value)

    def prove(node: Node, operands: Sequence[Interval]) -> Interval | None:
        exact = node.op.bounds(graph.input_types(node), *operands)
        if node.kind in ("Min", "Max"):  # they cannot wrap, and so a clamp of any int64 keeps the end that it sets
            return exact
        return exact.wrapped(graph.types[node.output].dtype) if exact else None

    return propagate(graph, start, prove)


def propagate(graph: Graph, start: Mapping[str, Interval], rule: BoundsRule) -> dict[str, Interval]:
    """Apply a rule to each node in turn. Where it gives None, the tensor keeps the interval that it started with."""
    intervals = dict(start)
    for node in graph.nodes:
        if found := rule(node, [intervals[name] for name in node.inputs]):
            intervals[node.output] = found
    return intervals
