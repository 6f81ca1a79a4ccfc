"""Gradients through branches and loops.

A sweep in numpy through every iteration would take minutes. So one iteration stands for all: it is given a gradient
with the energy of all of them together. The noise of different iterations is independent, so their harms add up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ir import Array, Graph, Node
from ir.dims import value_of
from ir.ops import Carried, Final, Repeat, Select, Stacked
from ir.tensors import FLOAT
from passes.evaluation.tracer import Trace

MEMORY = 8  # iterations that a carried value is taken to remember an error for, as a trained recurrent cell does


def needs(node: Node) -> Sequence[str]:
    """The condition of a Select, or a loop's count."""
    return node.inputs[:1] if isinstance(node.op, Select | Final) else ()


def was_skipped(trace: Trace, node: Node) -> bool:
    return node.inputs[0] in trace.recorded and not trace.values[node.inputs[0]].size


def one_visit(graph: Graph, trace: Trace) -> Trace:
    """With the float and index tensors of branches and loops as they last were. Conditions keep all their values."""
    values = dict(trace.values)
    for name in trace.recorded:
        kind, record = graph.types[name], values[name].ravel()
        if record.size and (kind.dtype, kind.rank) != (bool, 0):
            shape = [max(0, value_of(dim, trace.sizes)) for dim in kind.shape]
            values[name] = np.resize(record[-max(1, np.prod(shape, dtype=int)) :], shape)
    return replace(trace, values=values)


def pull_back(
    graph: Graph, node: Node, trace: Trace, gradient: Array, rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """As `gradients.pull_back`, but where sizes change in a loop, a result may have another than its tensor."""
    match node.op:
        case Select():
            condition, a, b = node.inputs
            taken = trace.values[condition]
            yield from [(name, gradient) for name, ever in ((a, taken.any()), (b, not taken.all())) if ever]
        case Carried():
            yield node.inputs[1], gradient
        case Final():
            count, carried = node.inputs
            if iterations := int(trace.values[count].max(initial=0)):
                yield _following(graph, count)[carried], gradient * np.float32(np.sqrt(min(iterations, MEMORY)))
        case Stacked() if gradient.size:
            yield node.inputs[1], gradient.sum(0)
            # What an iteration carries reaches the results of the later ones.
            strength = np.sqrt(np.square(gradient[1:]).sum() / gradient[0].size, dtype=FLOAT)
            for following in _following(graph, node.inputs[0]).values():
                if graph.types[following].dtype == FLOAT:
                    yield following, strength * rng.standard_normal(gradient[0].size, FLOAT)


def _following(graph: Graph, count: str) -> dict[str, str]:
    end = graph.producer(count)
    assert end and isinstance(end.op, Repeat)
    return end.op.following(end.inputs)
