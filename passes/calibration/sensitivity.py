"""How much noise in each layer would harm the outputs.

A random direction at the outputs is carried back through the graph. The square of the gradient that arrives at an
element is, on average, the factor by which noise there reaches the outputs; one sweep gives it for every layer.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ir import Array, Graph, Node
from ir.ops import Convolution
from passes.calibration import gradients
from passes.calibration.layers import is_depthwise, is_shared, layers, readers
from passes.calibration.statistics import Sensitivity, Statistics
from passes.calibration.watch import Run, Watcher, downstream, results
from passes.context import Context
from passes.support import memory
from passes.support.parallel import one_blas_thread
from runtime import usable_cores

PROBES = 4
PATTERNS = 8
LEAST_VALUES = 16  # in a channel, to know its strength
OFFSET_WORTH = 0.02
SLIGHT_PROBABILITY = 0.01  # nobody minds a wrong digit in one far below this
DEPTHWISE_COHERENCE = 2


def spread(items: Sequence[int], count: int) -> list[int]:
    """At most so many, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def averages(values: Sequence[Array], power: int = 1) -> list[Array]:
    """The mean power of some samples of a tensor: of the whole, then of each channel. All broadcast against it.

    Channels come second or last, so both axes are tried. What is not finite counts as zero.
    """
    size, shape = max(1, sum(each.size for each in values)), values[0].shape
    sums: dict[tuple[int, ...], Array | float] = {tuple(range(len(shape))): 0}
    for axis in (1, len(shape) - 1) if len(shape) > 1 else ():
        if all(each.shape[axis] == shape[axis] for each in values) and size >= LEAST_VALUES * shape[axis] > 1:
            sums[tuple(other for other in range(len(shape)) if other != axis)] = 0
    for value in values:
        powers = np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0) ** power
        sums = {axes: total + powers.sum(axes, keepdims=True) for axes, total in sums.items()}
    return [np.asarray(total * np.size(total) / size) for total in sums.values()]


def signals(values: Sequence[Array]) -> list[Array]:
    """As `averages`: the variance, since an offset tells a user little. A constant still counts for something."""
    whole, *channels = (b - (1 - OFFSET_WORTH) * a**2 for a, b in zip(averages(values), averages(values, 2)))
    bounds = [(value.min(initial=0), value.max(initial=0)) for value in values]
    are_probabilities = np.min(bounds) >= 0 and 0.5 < np.max(bounds) <= 1
    return [whole, *(each + SLIGHT_PROBABILITY**2 * are_probabilities for each in channels)]


def even_weights(statistics: Statistics) -> dict[str, Array]:
    """The weight of squared error in each result, by which weak outputs and channels count as much as strong ones."""
    weights, witnesses = {}, list(statistics.witnesses.values())
    for name in witnesses[0]:
        parts = signals([witness[name] for witness in witnesses])
        if parts[0] > 0:
            weights[name] = np.asarray(sum(1 / (part + 1e-8 * parts[0]) for part in parts)) / len(parts)
    return weights


class Prober:
    def __init__(self, graph: Graph, context: Context, also: Iterable[str] = ()) -> None:
        self.samples = spread(list(context.statistics.witnesses), PROBES)
        self._graph, self._tensors = graph, context.statistics.tensors
        self._layers, self._readers = {node.output: node for node in layers(graph)}, readers(graph)
        self._affected = downstream(graph, self._layers.values())
        needed = [name for node in graph.nodes if node.output in self._affected for name in gradients.needs(node)]
        self._watcher = Watcher(graph, [*needed, *self._readers, *results(graph), *also], context, usable_cores())

    def measure(
        self, weights: Mapping[str, Array], visit: Callable[[Run, int], None] = lambda run, index: None
    ) -> dict[str, Sensitivity]:
        """For each layer, given the weights of squared error in the results. `visit` looks at each run meanwhile."""

        def probe(index: int) -> dict[str, Sensitivity]:
            run = self._watcher.run(index)
            visited = beside.submit(visit, run, index)
            found = self._sweep(run, weights, np.random.default_rng(index))
            visited.result()
            return found

        with one_blas_thread(), ThreadPoolExecutor(1) as beside:
            sweeps = [probe(index) for index in self.samples]  # one at a time, as each holds most of a run's tensors

        def mean(arrays: list[Array]) -> Array:
            return np.nan_to_num(np.mean(arrays, axis=0, dtype=np.float64), posinf=0) + 1e-30

        return {
            name: Sensitivity(mean([s[name].inputs for s in sweeps]), mean([s[name].outputs for s in sweeps]))
            for name in self._layers
        }

    @np.errstate(all="ignore")
    def _sweep(self, run: Run, weights: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Sensitivity]:
        graph = self._graph
        found: dict[str, Sensitivity] = {}
        arrived = {name: _direction(run, name, weight / len(weights), rng) for name, weight in weights.items()}
        for node in reversed(graph.nodes):
            if node.output not in self._affected:
                continue
            is_layer = node.output in self._layers
            if (gradient := arrived.pop(node.output, None)) is None:
                if not is_layer:
                    continue
                gradient = np.zeros(gradients.shape_in(run, graph, node.output), np.float32)
            if node.output in self._readers and is_shared(graph, node.output):  # its rounding reaches all its readers
                share = _energy(gradient) / len(self._readers[node.output])
                found |= {n.output: Sensitivity(share, found[n.output].outputs) for n in self._readers[node.output]}
            wanted = [name in self._affected or (is_layer and not i) for i, name in enumerate(node.inputs)]
            for name, pulled in gradients.pull_back(graph, node, run, gradient, wanted, rng):
                arrived[name] = arrived[name] + pulled if name in arrived else pulled
                if is_layer:
                    found[node.output] = Sensitivity(_energy(pulled), self._coherent_energy(node, run, gradient, rng))
                    memory.release_constants()
        return found

    def _coherent_energy(self, node: Node, run: Run, gradient: Array, rng: np.random.Generator) -> Array:
        """A wrong weight adds a pattern like the input's, and pooling does not average a smooth pattern away."""
        assert isinstance(node.op, Convolution)
        seen = self._tensors.get(node.inputs[0])
        if is_depthwise(self._graph, node) or not seen or not seen.is_finite or seen.samples < PATTERNS:
            return _energy(gradient) * DEPTHWISE_COHERENCE
        mixes = rng.standard_normal((len(seen.mean), PATTERNS)) / np.sqrt(seen.variance.sum() * PATTERNS + 1e-30)
        patterns = (run.values[node.inputs[0]] @ mixes.astype(np.float32)) - (seen.mean @ mixes).astype(np.float32)
        taps = list(node.op.at(run.sizes).taps(patterns))
        sums = taps[len(taps) // 2].reshape(-1, PATTERNS).T @ gradient.reshape(-1, gradient.shape[-1])
        return _energy(sums)


def _direction(run: Run, name: str, weight: Array, rng: np.random.Generator) -> Array:
    value = run.values[name]
    signs = np.asarray(rng.integers(0, 2, value.shape, np.int8) * 2 - 1, np.float32)
    if (padded := run.padded(value.shape)) is not None:
        signs.reshape(len(padded), -1)[padded] = 0
    return signs * np.sqrt(weight / max(1, np.count_nonzero(signs))).astype(np.float32)


def _energy(gradient: Array) -> Array:
    rows = gradient.reshape(-1, gradient.shape[-1])
    return np.einsum("rc,rc->c", rows, rows)
