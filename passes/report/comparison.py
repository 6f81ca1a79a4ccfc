"""The quantized graph beside the float one, on the same samples: at the outputs, and layer by layer."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ir import Array, Graph, Node
from ir.ops import Map
from ir.tensors import FLOAT
from passes.context import Context
from passes.report.facts import Verdict
from passes.report.likeness import Likeness
from passes.report.runs import Runner, judged_samples, looks
from passes.report.verdict import Judge
from passes.support.parallel import in_parallel

SAMPLES_BY_LAYER = 8
WORTH_PLAIN_BUILDS = 64  # samples; builds that show no layers run about twice as fast


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    likeness: dict[Node, Likeness]
    values: dict[str, Array]  # some float rows of each tensor that is rounded


def compare(
    reference: Graph, graph: Graph, layers: Collection[Node], rounded: Collection[str], context: Context
) -> Comparison:
    results = {node: shared[-1] for node in layers if (shared := _shared_results(reference, graph, node))}
    rounded = [name for name in rounded if name in reference.types]
    judge, count = Judge(reference, context), len(judged_samples(context))
    runners = _runners(context, (reference, [*results.values(), *rounded]), (graph, [*results.values()]))
    close = list(looks(runners, range(min(count, SAMPLES_BY_LAYER)), context, show_rows=True))
    if count >= WORTH_PLAIN_BUILDS:
        del runners
        runners = _runners(context, (reference, []), (graph, []))
    for expected, found in chain(close, looks(runners, range(len(close), count), context)):
        judge.add(expected.outputs, found.outputs)

    likeness = {}
    for node, result in results.items():
        pairs = [[look.rows[result] for look in pair] for pair in close]
        if alike := [(a, b) for a, b in pairs if a.shape == b.shape]:  # a count of boxes may differ
            likeness[node] = Likeness()
            likeness[node].add(*map(np.concatenate, zip(*alike)))
    values = {name: np.concatenate([expected.rows[name] for expected, _ in close]) for name in rounded}
    return Comparison(judge.verdict(), likeness, values)


def results_of(graph: Graph, layer: Node) -> Iterator[str]:
    """A layer's output, and what its scales, its residual and its activation then make of that."""
    yield (tensor := layer.output)
    while (node := graph.only_consumer(tensor)) and isinstance(node.op, Map):
        yield (tensor := node.output)


def _runners(context: Context, *builds: tuple[Graph, list[str]]) -> list[Runner]:
    """For graphs and the tensors to watch in each. One is lowered while another's C is compiled."""
    return list(in_parallel(lambda build: Runner(build[0], context, build[1]), builds))


def _shared_results(reference: Graph, graph: Graph, layer: Node) -> list[str]:
    kinds = {name: graph.types[name] for name in results_of(graph, layer)}
    return [n for n, kind in kinds.items() if reference.types.get(n) == kind and kind.dtype == FLOAT and kind.max_bytes]
