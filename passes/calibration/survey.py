"""From runs of the float model to the statistics of its tensors and layers."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ir import Array, Graph, Node
from ir.dims import highest
from ir.ops import Convolution
from passes.calibration.correlations import Covariance, draw_patches
from passes.calibration.layers import filters
from passes.calibration.statistics import Glimpse, Statistics, TensorStatistics, extremes
from passes.calibration.watch import Run
from passes.support.parallel import in_parallel

ROWS_PER_WEIGHT = 6  # the patches to draw, for each weight of a block
BATCH_FLOATS, LEAST_BATCH, MOST_BATCH = 6 << 20, 4, 20
LEAST_ROWS, MOST_ROWS_A_SAMPLE = 1024, 256


class Glance(NamedTuple):
    """The little that is kept of one run."""

    glimpses: dict[str, Glimpse]  # by tensor
    patches: list[Array]  # for each covariance


class Survey:
    """Gathers from a given number of samples, which must be added in their order."""

    def __init__(self, graph: Graph, tensors: list[str], nodes: list[Node], samples: int, percentile: float) -> None:
        self.tensors = {n: TensorStatistics(highest(graph.types[n].channels), samples, percentile) for n in tensors}
        self._views: dict[str, tuple[str, Convolution]] = {}  # layers that see a tensor alike share a covariance
        self._covariances: dict[tuple[str, Convolution], Covariance] = {}
        self._samples = samples
        rows = {node.output: highest(graph.types[node.output].rows) for node in nodes}
        most_rows = max(rows.values(), default=0)
        for node in nodes:
            assert isinstance(node.op, Convolution)
            self._views[node.output] = view = node.inputs[0], node.op
            is_minor = rows[node.output] == 1 < most_rows  # as a gate is: it shows few rows, and its weights stay wide
            self._covariances[view] = Covariance(node.op, filters(graph, node).shape[2], is_minor)

    @property
    def batch(self) -> int:
        """How many glances to add at once: each addition passes over all the sums, but glances take memory."""
        floats = sum(self._quota(x.blocks.size) * x.blocks.groups * x.blocks.depth for x in self._covariances.values())
        return min(max(LEAST_BATCH, BATCH_FLOATS // max(1, floats)), MOST_BATCH)

    def glance(self, run: Run, index: int) -> Glance:
        draw, glimpses = _drawing(index), {}
        for name in self.tensors:
            rows = run.rows(name)
            glimpses[name] = Glimpse(extremes(rows), rows.take(draw(len(rows))[: self._quota(0)], 0), len(rows))
        return Glance(glimpses, list(self._patches(run, draw)))

    def add(self, glances: list[Glance]) -> None:
        def add_patches(numbered: tuple[int, Covariance]) -> None:
            numbered[1].add(np.concatenate([glance.patches[numbered[0]] for glance in glances], axis=1))

        for name, statistics in self.tensors.items():
            statistics.add([glance.glimpses[name] for glance in glances])
        list(in_parallel(add_patches, enumerate(self._covariances.values())))

    def add_layers(self, run: Run, index: int) -> None:
        """Straight from one run, with only one layer's patches in memory at a time."""
        for covariance, patches in zip(self._covariances.values(), self._patches(run, _drawing(index))):
            covariance.add(patches)

    def finish(self, statistics: Statistics) -> None:
        finished = dict(zip(self._covariances, in_parallel(Covariance.finish, self._covariances.values())))
        statistics.tensors |= self.tensors
        statistics.correlations |= {name: found for name, view in self._views.items() if (found := finished[view])}

    def _patches(self, run: Run, draw: Callable[[int], Array]) -> Iterator[Array]:
        for (name, op), covariance in self._covariances.items():
            x = run.rows(name) if op.is_pointwise else run.values[name]
            yield draw_patches(op.at(run.sizes) if run.sizes else op, x, self._quota(covariance.blocks.size), draw)

    def _quota(self, block: int) -> int:
        return min(math.ceil(max(LEAST_ROWS, ROWS_PER_WEIGHT * block) / self._samples), MOST_ROWS_A_SAMPLE)


def _drawing(seed: int) -> Callable[[int], Array]:
    """Random rows out of so many. Drawing is slow, so a run's tensors of one length share theirs."""
    rng = np.random.default_rng(seed)
    return cache(lambda rows: rng.choice(rows, min(rows, MOST_ROWS_A_SAMPLE), replace=False))
