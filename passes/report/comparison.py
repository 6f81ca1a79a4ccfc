"""The quantized graph beside the float one, on the same samples: at the outputs, and layer by layer."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ir import Array, Graph, Node
from ir.ops import Map
from ir.tensors import FLOAT
from passes.evaluation.results import comparable_results
from passes.evaluation.sqnr import Sqnr
from passes.evaluation.testbed import Runner, Testbed, outcomes
from passes.evaluation.verdict import Judge, Verdict
from passes.quantization.splitting import joined_sums
from passes.support.parallel import in_parallel

SAMPLES_BY_LAYER = 8  # builds that show every layer are slow, and the layers' figures only guide
MOST_INNER_RESULTS = 8  # a detector may pick among candidates at every level and for every class
WORTH_PLAIN_BUILDS = 64  # samples; builds that show no layers run about twice as fast


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    sqnr: dict[Node, Sqnr]
    values: dict[str, Array]  # some float rows of each tensor that is rounded


def compare(
    reference: Graph, graph: Graph, layers: Collection[Node], rounded: Collection[str], testbed: Testbed
) -> Comparison:
    results = {node: shared[-1] for node in layers if (shared := _shared_results(reference, graph, node))}
    rounded = [name for name in rounded if name in reference.types]
    inner = _inner_results(reference, graph)
    judge, count = Judge(reference, testbed, inner), len(testbed.judged)
    runners = _runners(testbed, inner, (reference, [*results.values(), *rounded]), (graph, [*results.values()]))
    detailed = list(outcomes(runners, range(min(count, SAMPLES_BY_LAYER)), with_rows=True))
    if count >= WORTH_PLAIN_BUILDS:
        del runners  # so that two pairs of models are never in memory together
        runners = _runners(testbed, inner, (reference, []), (graph, []))
    for expected, found in chain(detailed, outcomes(runners, range(len(detailed), count))):
        judge.add(expected.outputs, found.outputs)

    sqnr = {}
    for node, result in results.items():
        pairs = [(expected.rows[result], found.rows[result]) for expected, found in detailed]
        # A count of boxes may differ between the models, and a width between samples.
        if alike := [(a.ravel(), b.ravel()) for a, b in pairs if a.shape == b.shape]:
            sqnr[node] = Sqnr()
            sqnr[node].add(*map(np.concatenate, zip(*alike)))
    values = {name: np.concatenate([expected.rows[name] for expected, _ in detailed]) for name in rounded}
    return Comparison(judge.verdict(), sqnr, values)


def results_of(graph: Graph, layer: Node) -> Iterator[str]:
    """A layer's output, and what its scales, its residual and its activation then make of that."""
    tensor = joined_sums(graph, layer)
    yield tensor
    while (node := graph.only_consumer(tensor)) and isinstance(node.op, Map):
        tensor = node.output
        yield tensor


def _inner_results(reference: Graph, graph: Graph) -> list[str]:
    """What the outputs are decided from."""
    inner = [name for name in comparable_results(reference) if name not in reference.returned]
    return [name for name in inner if graph.types.get(name) == reference.types[name]][:MOST_INNER_RESULTS]


def _runners(testbed: Testbed, inner: list[str], *builds: tuple[Graph, list[str]]) -> list[Runner]:
    """For graphs and the tensors to watch in each. One is lowered while another's C is compiled."""
    return list(in_parallel(lambda build: Runner(build[0], testbed, build[1], inner), builds))


def _shared_results(reference: Graph, graph: Graph, layer: Node) -> list[str]:
    kinds = {name: graph.types[name] for name in results_of(graph, layer)}
    return [n for n, kind in kinds.items() if reference.types.get(n) == kind and kind.dtype == FLOAT and kind.max_bytes]
