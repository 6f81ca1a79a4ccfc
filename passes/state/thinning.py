"""Judging a language model on some of each prompt's positions.

The logits of one prompt are tens of megabytes, and calibration keeps and compares those of many. A few positions of
each tell as much. Every layer is still observed at all positions, and the report has them all too.
"""

from dataclasses import dataclass, replace

from ir import Graph, Node
from ir.dims import ceil_div, minimum, typical
from ir.ops import Slice
from passes.context import Context
from passes.evaluation.results import logits

LEAST_VALUES = 1 << 20  # in a typical sample's logits; fewer cost too little to matter
POSITIONS = 16  # of a typical prompt, and at most twice as many of a longer one
MARK = "some positions of "


@dataclass(frozen=True)
class ThinLogits:
    """Until the weights are rounded, keep a few positions of a language model's logits, to judge it on."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        nodes, types, outputs, scores = list(graph.nodes), dict(graph.types), dict(graph.outputs), logits(graph)
        for public, name in graph.outputs.items():
            kind, producer = graph.types[name], graph.producer(name)
            if not (producer and name in scores and kind.rank == 3 and typical(kind.size) >= LEAST_VALUES):
                continue
            if (step := typical(kind.shape[1]) // POSITIONS) > 1:
                op = Slice(1, 0, minimum(ceil_div(kind.shape[1], step), 2 * POSITIONS), step)
                # The first token's outliers are like no other's, so the positions count back from the last.
                op = replace(op, start=kind.shape[1] - 1 - (op.count - 1) * step)
                nodes.append(Node(op, (name,), MARK + public, producer.name))
                types[MARK + public], outputs[public] = op.infer(kind), MARK + public
        return graph if outputs == graph.outputs else replace(graph, nodes=tuple(nodes), types=types, outputs=outputs)


@dataclass(frozen=True)
class RestoreLogits:
    """Undo `thin_logits`."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        return _whole(graph), replace(context, reference=context.reference and _whole(context.reference))


def _whole(graph: Graph) -> Graph:
    thinned = {public: graph.producer(name) for public, name in graph.outputs.items() if name == MARK + public}
    if not thinned:
        return graph
    outputs = dict(graph.outputs) | {public: node.inputs[0] for public, node in thinned.items() if node}
    return graph.with_outputs(outputs)
