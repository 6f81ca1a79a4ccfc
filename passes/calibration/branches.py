"""Layers that only some samples take: the branches of an If, or heads and experts that an index picks among."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ir import Graph, Node
from ir.ops import Gather, GatherAlong, Select
from passes.calibration.layers import layers
from passes.evaluation.results import noisy, reordered
from passes.evaluation.tracer import Trace

LARGEST_SELECTOR = 1024  # bytes; a larger one picks among pixels or boxes, and not among layers
MOST_VALUES = 64  # that a selector shows in one sample

Route = frozenset[tuple[str, int, float]]  # what the selectors held in one sample: (tensor, position, value)


class Branches:
    def __init__(self, graph: Graph) -> None:
        picks = list(_picks(graph))
        self.selectors = list(dict.fromkeys(selector for selector, _ in picks))
        behind = graph.upstream(name for _, choices in picks for name in choices)
        self.layers = {node.output for node in layers(graph) if node.output in behind}

    def route(self, trace: Trace) -> Route:
        values = {name: np.ravel(trace.values[name])[:MOST_VALUES].astype(float) for name in self.selectors}
        return frozenset((name, *entry) for name, row in values.items() for entry in enumerate(row.tolist()))


def novel(routes: Mapping[int, Route], taken: Sequence[int]) -> Iterator[int]:
    """The other samples that go some way that none before them went, the most novel first."""
    known = set[tuple[str, int, float]]().union(*(routes[index] for index in taken if index in routes))
    while routes and not routes[index := max(routes, key=lambda each: len(routes[each] - known))] <= known:
        known |= routes[index]
        yield index


def _picks(graph: Graph) -> Iterator[tuple[str, Sequence[str]]]:
    """Each small tensor that picks among the results of layers, with those."""
    affected, decided = noisy(graph), reordered(graph)

    def candidates(node: Node) -> Iterator[tuple[str, Sequence[str]]]:
        if isinstance(node.op, Gather | GatherAlong):
            yield node.inputs[1], node.inputs[:1]
        elif isinstance(node.op, Select) or node.kind == "Where":
            yield node.inputs[0], node.inputs[1:]
        elif node.kind == "Mul":  # by a gate of zeros and ones, which the caller gives or a selection makes
            for gate, other in (node.inputs, node.inputs[::-1]):
                if gate not in affected or gate in decided:
                    yield gate, [other]

    for node in graph.nodes:
        for selector, choices in candidates(node):
            is_small = selector not in graph.constants and graph.types[selector].max_bytes <= LARGEST_SELECTOR
            if is_small and not affected.isdisjoint(choices):
                yield selector, choices
