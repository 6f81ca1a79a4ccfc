"""The quantized graph beside the float one, on the same samples: at the outputs, and layer by layer."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ir import Array, Graph, Node
from ir.ops import Map
from ir.tensors import FLOAT
from passes.context import Context
from passes.report.facts import Verdict
from passes.report.likeness import Likeness
from passes.report.runs import Runner, judged_samples, looks
from passes.report.verdict import Judge

SAMPLES_BY_LAYER = 16
WORTH_PLAIN_BUILDS = 64  # samples; builds that show no layers run about twice as fast


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    likeness: dict[Node, Likeness]
    values: dict[str, Array]  # some float rows of each tensor that has a range


def compare(
    reference: Graph, graph: Graph, layers: Collection[Node], ranged: Collection[str], context: Context
) -> Comparison:
    results = {node: shared[-1] for node in layers if (shared := _shared_results(reference, graph, node))}
    likeness = {node: Likeness() for node in results}
    values: dict[str, list[Array]] = {name: [] for name in ranged if name in reference.types}
    judge, count = Judge(reference, context), len(judged_samples(context))

    closely = range(count if count < WORTH_PLAIN_BUILDS else SAMPLES_BY_LAYER)
    runners = Runner(reference, context, [*results.values(), *values]), Runner(graph, context, results.values())
    for expected, found in looks(runners, closely, context):
        judge.add(expected.outputs, found.outputs)
        if judge.count <= SAMPLES_BY_LAYER:
            for node, result in results.items():
                if expected.rows[result].shape == found.rows[result].shape:  # a count of boxes may differ
                    likeness[node].add(expected.rows[result], found.rows[result])
            for name, rows in values.items():
                rows.append(expected.rows[name])
    del runners
    if rest := range(len(closely), count):
        for expected, found in looks((Runner(reference, context), Runner(graph, context)), rest, context):
            judge.add(expected.outputs, found.outputs)
    compared = {node: each for node, each in likeness.items() if each.signals}
    return Comparison(judge.verdict(), compared, {name: np.concatenate(rows) for name, rows in values.items()})


def results_of(graph: Graph, layer: Node) -> Iterator[str]:
    """A layer's output, and what its scales, its residual and its activation then make of that."""
    yield (tensor := layer.output)
    while (node := graph.only_consumer(tensor)) and isinstance(node.op, Map):
        yield (tensor := node.output)


def _shared_results(reference: Graph, graph: Graph, layer: Node) -> list[str]:
    kinds = {name: graph.types[name] for name in results_of(graph, layer)}
    return [n for n, kind in kinds.items() if reference.types.get(n) == kind and kind.dtype == FLOAT and kind.max_bytes]
