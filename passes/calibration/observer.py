"""From traces of the float model to the statistics of its tensors and the Hessians of its layers."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ir import Array, Graph, Node
from ir.dims import highest, typical
from ir.ops import Convolution
from passes.calibration.hessian import Covariance, Hessian, draw_patches
from passes.calibration.layers import filters
from passes.calibration.statistics import LARGEST_VALUE, TensorObserver, TensorSample, TensorStatistics, extremes
from passes.evaluation.tracer import Trace
from passes.support.parallel import in_parallel

ROWS_PER_WEIGHT = 6  # patches to draw for each weight of a block: a covariance needs several times its size
LEAST_ROWS = 1024  # however small the block, since so many cost little
MOST_ROWS_A_SAMPLE = 256  # more of one sample repeat each other
# The variants' rows beside the samples'. MobileNetV2 loses nothing on photos; with a third it loses 7 dB on gray.
VARIANT_SHARE = 0.25
# Each addition passes over all the sums, so it takes several samples; but those wait in memory, 24 MB of them.
BATCH_FLOATS, LEAST_BATCH, MOST_BATCH = 6 << 20, 4, 20


class Observation(NamedTuple):
    """The little that is kept of one trace."""

    tensors: dict[str, TensorSample]
    patches: list[Array]  # for each covariance


def merged(family: Iterable[Observation]) -> Observation:
    """Near copies count as one sample: the first, with the extremes of them all."""
    members = iter(family)
    tensors, patches = next(members)
    for other in members:
        for name, seen in other.tensors.items():
            (low, high), (own_low, own_high) = seen.extremes, tensors[name].extremes
            tensors[name] = replace(
                tensors[name], extremes=np.array([np.minimum(low, own_low), np.maximum(high, own_high)])
            )
    return Observation(tensors, patches)


class Observer:
    """Gathers from a given number of samples, which must be added in their order."""

    def __init__(self, graph: Graph, tensors: list[str], layers: list[Node], samples: int, percentile: float) -> None:
        self._samples = samples
        self._tensors = {x: TensorObserver(highest(graph.types[x].channels), samples, percentile) for x in tensors}
        self._views: dict[str, tuple[str, Convolution]] = {}  # layers that see a tensor alike share a covariance
        self._covariances: dict[tuple[str, Convolution], Covariance] = {}
        rows = {node.output: typical(graph.types[node.output].rows) for node in layers}
        most_rows = max(rows.values(), default=0)
        for node in layers:
            assert isinstance(node.op, Convolution)
            self._views[node.output] = view = node.inputs[0], node.op
            is_minor = rows[node.output] == 1 < most_rows  # as a gate is: it shows few rows, and its weights stay wide
            self._covariances[view] = Covariance(node.op, filters(graph, node).shape[2], is_minor)

    @property
    def batch(self) -> int:
        """How many observations to add at once."""
        blocks = [covariance.blocks for covariance in self._covariances.values()]
        floats = sum(self._rows_a_sample(each.size) * each.groups * each.depth for each in blocks)
        return min(max(LEAST_BATCH, BATCH_FLOATS // max(1, floats)), MOST_BATCH)

    def observe(self, trace: Trace, seed: int, variants: int = 0) -> Observation:
        """Of a sample, or of one of so many variants. This changes nothing, so any thread may call it."""
        draw, tensors = _drawing(seed), {}
        for name in self._tensors:
            rows = trace.rows(name)
            drawn = rows.take(draw(len(rows))[: self._rows_a_sample()], 0)
            tensors[name] = TensorSample(extremes(rows), drawn, len(rows))
        return Observation(tensors, list(self._patches(trace, draw, variants)))

    def add(self, observations: list[Observation]) -> None:
        for name, observer in self._tensors.items():
            observer.add([each.tensors[name] for each in observations])
        self._add_patches(observations)

    def add_variants(self, observations: list[Observation]) -> None:
        """They do not count as samples. One that float cannot take, such as silence before a Log, is dropped."""
        sound = [each for each in observations if all(map(_is_finite, each.tensors.values()))]
        for observation in sound:
            for name, observer in self._tensors.items():
                observer.add_variant(observation.tensors[name])
        if sound:
            self._add_patches(sound)

    def _add_patches(self, observations: list[Observation]) -> None:
        covariances = list(self._covariances.values())

        def add_patches(index: int) -> None:
            covariances[index].add(np.concatenate([each.patches[index] for each in observations], axis=1))

        list(in_parallel(add_patches, range(len(covariances))))

    def add_layers(self, trace: Trace, seed: int) -> None:
        """Straight from one trace, with only one layer's patches in memory at a time."""
        for covariance, patches in zip(self._covariances.values(), self._patches(trace, _drawing(seed))):
            if np.isfinite(patches).all() or not covariance.count:
                covariance.add(patches)

    def statistics(self) -> dict[str, TensorStatistics]:
        return {name: observer.finish() for name, observer in self._tensors.items()}

    def hessians(self) -> dict[str, Hessian]:
        """By layer, for those whose inputs were finite. It uses up the sums."""
        factored = dict(zip(self._covariances, in_parallel(Covariance.factor, self._covariances.values())))
        return {name: hessian for name, view in self._views.items() if (hessian := factored[view])}

    def _patches(self, trace: Trace, draw: Callable[[int], Array], variants: int = 0) -> Iterator[Array]:
        for (name, op), covariance in self._covariances.items():
            x = trace.rows(name) if op.is_pointwise else trace.values[name]
            sized = op.at(trace.sizes) if trace.sizes else op
            count = self._rows_a_sample(covariance.blocks.size)
            if variants:
                count = min(math.ceil(count * self._samples * VARIANT_SHARE / variants), MOST_ROWS_A_SAMPLE)
            yield draw_patches(sized, x, count, draw)

    def _rows_a_sample(self, block_size: int = 0) -> int:
        return min(math.ceil(max(LEAST_ROWS, ROWS_PER_WEIGHT * block_size) / self._samples), MOST_ROWS_A_SAMPLE)


def _is_finite(seen: TensorSample) -> bool:
    return not seen.count or bool(np.all(np.abs(seen.extremes) < LARGEST_VALUE))


def _drawing(seed: int) -> Callable[[int], Array]:
    """Random rows out of so many. Drawing is slow, so a trace's tensors of one length share theirs."""
    rng = np.random.default_rng(seed)
    return cache(lambda rows: rng.choice(rows, min(rows, MOST_ROWS_A_SAMPLE), replace=False))
