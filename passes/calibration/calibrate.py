"""The passes that mark tensors for observation, and observe them."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from ir import Array, Builder, Graph, Node, rewrite
from ir.dims import highest
from ir.ops import Convolution, Observe
from passes.calibration import methods
from passes.calibration.correlations import Covariance, draw_patches
from passes.calibration.layers import filters, is_depthwise, layers, matching, readers
from passes.calibration.sensitivity import Prober, even_weights, spread
from passes.calibration.statistics import Glimpse, Statistics, TensorStatistics, extremes
from passes.calibration.watch import Run, Watcher, results
from passes.context import Context
from passes.parallel import in_parallel

ROWS_PER_WEIGHT = 6  # the patches to draw, for each weight of a block
LEAST_ROWS, MOST_ROWS_A_SAMPLE = 1024, 256
BATCHES = 16  # of samples, each added to the statistics at once
WITNESSES = 16


@dataclass(frozen=True)
class Instrument:
    """Put an Observe on each tensor that may be rounded to 8 bits."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        for setting in ("skip", "runs"):  # a misspelt name should fail before the long steps
            for pattern in getattr(context.config.quantization, setting):
                matching(pattern, graph, setting)
        watched = {node.output for nodes in readers(graph).values() for node in nodes}
        observers: dict[str, str] = {}

        def observe(builder: Builder, node: Node) -> str | None:
            if node.output not in watched:
                return None
            source, *constants = node.inputs
            if source not in observers:
                observers[source] = builder.emit(Observe(), source)
            return builder.emit(node.op, observers[source], *constants)

        return rewrite(graph, observe)


@dataclass(frozen=True)
class Calibrate:
    """Run the float model on the samples, fill `context.statistics`, and take the Observe nodes out again."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        sources = {node.output: node.inputs[0] for node in graph.nodes if isinstance(node.op, Observe)}
        for name, source in sources.items():
            sources[name] = sources.get(source, source)
        graph = rewrite(graph, lambda _, node: node.inputs[0] if node.output in sources else None)
        context.statistics = Statistics()
        if sources or layers(graph):
            _observe(graph, list(dict.fromkeys(sources.values())), context)
            _probe(graph, context)
        return graph


class Survey:
    """The statistics of some tensors and layers, gathered from a given number of samples."""

    def __init__(self, graph: Graph, tensors: list[str], nodes: list[Node], samples: int, percentile: float) -> None:
        self.tensors = {n: TensorStatistics(highest(graph.types[n].channels), samples, percentile) for n in tensors}
        self._views: dict[str, tuple[str, Convolution]] = {}  # layers that see a tensor alike share a covariance
        self._covariances: dict[tuple[str, Convolution], Covariance] = {}
        self._samples = samples
        for node in nodes:
            assert isinstance(node.op, Convolution)
            self._views[node.output] = view = node.inputs[0], node.op
            self._covariances[view] = Covariance(node.op, filters(graph, node).shape[2])

    def glance(self, run: Run, index: int) -> tuple[dict[str, Glimpse], list[Array]]:
        """The little that is kept of one run."""
        rng, glimpses, patches = np.random.default_rng(index), {}, []
        draw = cache(lambda rows: rng.choice(rows, min(rows, MOST_ROWS_A_SAMPLE), replace=False))
        for name in self.tensors:
            rows = run.rows(name)
            glimpses[name] = Glimpse(extremes(rows), rows.take(draw(len(rows))[: self._quota(0)], 0), len(rows))
        for (name, op), covariance in self._covariances.items():
            x = run.rows(name) if op.is_pointwise else run.values[name]
            sized = op.at(run.sizes) if run.sizes else op
            patches.append(draw_patches(sized, x, self._quota(covariance.blocks.size), draw))
        return glimpses, patches

    def add(self, glances: list[tuple[dict[str, Glimpse], list[Array]]]) -> None:
        def add_patches(numbered: tuple[int, Covariance]) -> None:
            with np.errstate(all="ignore"):
                numbered[1].add(np.concatenate([patches[numbered[0]] for _, patches in glances], axis=1))

        with np.errstate(all="ignore"):
            for name, statistics in self.tensors.items():
                statistics.add([glimpses[name] for glimpses, _ in glances])
        list(in_parallel(add_patches, enumerate(self._covariances.values())))

    def finish(self, statistics: Statistics) -> None:
        finished = dict(zip(self._covariances, in_parallel(Covariance.finish, self._covariances.values())))
        statistics.tensors |= self.tensors
        statistics.correlations |= {name: found for name, view in self._views.items() if (found := finished[view])}

    def _quota(self, block: int) -> int:
        return min(math.ceil(max(LEAST_ROWS, ROWS_PER_WEIGHT * block) / self._samples), MOST_ROWS_A_SAMPLE)


def _observe(graph: Graph, tensors: list[str], context: Context) -> None:
    """Every sample shows the observed tensors."""
    settings, count, judged = context.config.calibration, len(context.samples), results(graph)
    tensors = [name for name in tensors if isinstance(graph.types[name].channels, int) and graph.types[name].max_bytes]
    nodes = [node for name, nodes in readers(graph).items() if name in tensors for node in nodes]
    survey = Survey(graph, tensors, nodes, count, min(95, settings.percentile))
    watcher = Watcher(graph, [*tensors, *judged], context)
    witnesses = context.statistics.witnesses = {index: {} for index in spread(range(count), WITNESSES)}

    def glance(index: int) -> tuple[dict[str, Glimpse], list[Array]]:
        run = watcher.run(index)
        if index in witnesses:
            witnesses[index] = {name: run.values[name] for name in judged}
        return survey.glance(run, index)

    glances = iter(context.progress(in_parallel(glance, range(count)), "calibrating", count))
    while batch := list(islice(glances, min(max(2, count // BATCHES), 64))):
        survey.add(batch)
        del batch
    survey.finish(context.statistics)
    if settings.method in methods.NEED_HISTOGRAMS:
        methods.add_histograms(survey.tensors, watcher, context.progress(range(count), "counting magnitudes"))


def _probe(graph: Graph, context: Context) -> None:
    """A few samples show how much each layer matters, and the large maps that only depthwise layers read."""
    depthwise = [node for node in layers(graph) if is_depthwise(graph, node)]
    prober = Prober(graph, context, [node.inputs[0] for node in depthwise])
    survey = Survey(graph, [], depthwise, len(prober.samples), 100)
    context.statistics.sensitivities = prober.measure(
        even_weights(context.statistics), lambda run, index: survey.add([survey.glance(run, index)])
    )
    survey.finish(context.statistics)
