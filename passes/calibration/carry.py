"""Carrying ranges forwards through the operators that keep a tensor's scale: moves, clamps and pools."""

from collections.abc import Mapping, Sequence

import numpy as np

from ir import Array, Graph, Node
from ir.bounds import propagate
from ir.intervals import Interval, hull

ANYTHING = np.array([[-np.inf], [np.inf]])
UNKNOWN = np.full((2, 1), np.nan)


def carry(graph: Graph, given: Mapping[str, Array], default: Array) -> dict[str, Array]:
    """Ranges for every tensor, as [low and high, 1 or channels]. Tensors that none reach get the default.

    Unlike `ir.bounds.proved_bounds`, this takes the values to be finite, and ignores the rounding of averages.
    """

    def through(node: Node, operands: Sequence[Interval]) -> Interval | None:
        op, types = node.op, graph.input_types(node)
        if node.output in given:
            return None
        if op.pools:
            return operands[0] if op.keeps_channels(types[0], graph.types[node.output]) else hull(operands[0])
        if op.is_clamp and all(name in graph.constants for name in node.inputs[1:]):
            ends = [Interval.of_values(graph.constants[name]) for name in node.inputs[1:]]
            return op.bounds(types, operands[0], *ends)
        return op.bounds(types, *operands) if op.is_move else None

    start = {name: Interval(*given.get(name, default)) for name in graph.types}
    return {name: np.array([found.low, found.high]) for name, found in propagate(graph, start, through).items()}
