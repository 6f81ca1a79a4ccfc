"""Judging a language model on some of each prompt's positions.

The logits of one prompt are tens of megabytes, and calibration keeps and compares those of many. A few positions of
each tell as much. Every layer is still observed at all positions, and the report has them all too.
"""

from dataclasses import dataclass, replace

from ir import Graph
from ir.dims import ceil_div, minimum, typical
from ir.ops import Slice
from passes.context import Context
from passes.evaluation.results import logits
from passes.state.last import with_sliced_output

LEAST_VALUES = 1 << 20  # in a typical sample's logits; fewer cost too little to matter
POSITIONS = 16  # of a typical prompt, and at most twice as many of a longer one
MARK = "some positions of "  # starts the name of a thinned output's tensor


@dataclass(frozen=True)
class ThinLogits:
    """Until the weights are rounded, keep a few positions of a language model's logits, to judge it on."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        thinned, scores = graph, logits(graph)
        for public, name in graph.outputs.items():
            kind = graph.types[name]
            if not (graph.producer(name) and name in scores and kind.rank == 3 and typical(kind.size) >= LEAST_VALUES):
                continue
            tokens = kind.shape[1]
            if (step := typical(tokens) // POSITIONS) > 1:
                count = minimum(ceil_div(tokens, step), 2 * POSITIONS)
                # The first token's outliers are like no other's, so the positions count back from the last.
                start = tokens - 1 - (count - 1) * step
                thinned = with_sliced_output(thinned, public, Slice(1, start, count, step), MARK + public)
        return thinned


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
