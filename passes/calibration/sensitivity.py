"""How much noise in each layer would harm the outputs.

Noise e in a tensor moves the outputs by J e, where J is the Jacobian. Its harm is the weighted square of that:

    harm = E |√w J e|² = Σ_i variance(e_i) · |√w J_i|²

For a random vector of signs s, the gradient g = Jᵀ √w s has E g_i² = |√w J_i|² (Hutchinson's estimator). So one
backward sweep from a random direction at the outputs gives the factor for every element of every layer.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ir import Array, Graph, Node
from ir.ops import Attention, Convolution
from passes.bundle import Toolchain
from passes.calibration import gradients
from passes.calibration.attention import attention_harms, roundable_attentions
from passes.calibration.layers import is_depthwise, is_shared, layers, readers
from passes.calibration.profile import Profile, Sensitivity
from passes.evaluation.power import signals
from passes.evaluation.results import results
from passes.evaluation.tracer import Trace, Tracer
from passes.support import memory
from passes.support.parallel import one_blas_thread
from passes.support.store import Sample
from runtime import usable_cores

PROBES = 4  # samples to sweep: a sweep in numpy costs as much as dozens of runs in C
PATTERNS = 8  # random mixes of a layer's input channels, which stand for the errors of its weights
COHERENCE = 2  # where patterns cannot be drawn: how much more an error that follows the input harms than a random one
WEAKEST_CHANNEL = 1e-8  # of its tensor's signal: a dead channel must not get an infinite weight
TINY = 1e-30


def spread(items: Sequence[int], count: int) -> list[int]:
    """At most so many, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def even_weights(profile: Profile) -> dict[str, Array]:
    """The weight w of squared error in each result, by which weak outputs and channels count as much as strong ones.

    w is the mean of 1 / signal over the ways to measure the signal: in the whole tensor, and by channel.
    """
    weights, references = {}, list(profile.float_results.values())
    for name in references[0]:
        parts = signals([reference[name] for reference in references])
        if (whole := parts[0]) > 0:
            weights[name] = np.asarray(sum(1 / (part + WEAKEST_CHANNEL * whole) for part in parts)) / len(parts)
    return weights


class SensitivityProbe:
    def __init__(
        self, graph: Graph, profile: Profile, samples: Sequence[Sample], toolchain: Toolchain, also: Iterable[str] = ()
    ) -> None:
        """`also` names further tensors for the traces to hold."""
        self.indices = spread(list(profile.float_results), PROBES)
        self._graph, self._tensors, self._samples = graph, profile.tensors, samples
        self._layers, self._readers = {node.output: node for node in layers(graph)}, readers(graph)
        self._attentions = {node.output for node in roundable_attentions(graph)}
        self._affected = graph.downstream(self._layers)
        needed = [name for node in graph.nodes if node.output in self._affected for name in gradients.needs(node)]
        self._tracer = Tracer(graph, [*needed, *self._readers, *results(graph), *also], toolchain, usable_cores())

    def measure(
        self, weights: Mapping[str, Array], visit: Callable[[Trace, int], None] = lambda trace, index: None
    ) -> dict[str, Sensitivity]:
        """For each layer, given the weights of squared error in the results. `visit` sees each trace meanwhile."""

        def probe(index: int) -> dict[str, Sensitivity]:
            trace = self._tracer.trace(self._samples, index)
            visited = beside.submit(visit, trace, index)
            found = self._sweep(trace, weights, np.random.default_rng(index))
            visited.result()
            return found

        with one_blas_thread(), ThreadPoolExecutor(1) as beside:
            sweeps = [probe(index) for index in self.indices]  # one at a time, as each holds most of the tensors
        attentions = sorted(self._attentions.intersection(*sweeps))
        return {name: _mean([sweep[name] for sweep in sweeps]) for name in (*self._layers, *attentions)}

    @np.errstate(all="ignore")
    def _sweep(self, trace: Trace, weights: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Sensitivity]:
        graph = self._graph
        found: dict[str, Sensitivity] = {}
        arrived = {name: _direction(trace, name, weight / len(weights), rng) for name, weight in weights.items()}
        for node in reversed(graph.nodes):
            is_layer = node.output in self._layers
            if node.output not in self._affected or not (is_layer or node.output in arrived):
                continue
            if (gradient := arrived.pop(node.output, None)) is None:
                gradient = np.zeros(gradients.shape_in(trace, graph, node.output), np.float32)
            if node.output in self._readers and is_shared(graph, node.output):  # its rounding reaches all its readers
                names = [reader.output for reader in self._readers[node.output]]
                share = _energy(gradient) / len(names)
                found |= {name: Sensitivity(share, found[name].outputs) for name in names}
            if node.output in self._attentions and isinstance(node.op, Attention):
                operands = [trace.values[name] for name in node.inputs]
                found[node.output] = attention_harms(node.op, operands, gradient, rng)
            wanted = [name in self._affected for name in node.inputs]
            if is_layer:
                wanted[0] = True
            for name, pulled in gradients.pull_back(graph, node, trace, gradient, wanted, rng):
                arrived[name] = arrived[name] + pulled if name in arrived else pulled
                if is_layer:
                    found[node.output] = Sensitivity(_energy(pulled), self._coherent_energy(node, trace, gradient, rng))
                    memory.release_constants()
        return found

    def _coherent_energy(self, node: Node, trace: Trace, gradient: Array, rng: np.random.Generator) -> Array:
        """A wrong weight adds a pattern like the input's, and pooling does not average a smooth pattern away.

        So in place of Σ_p g_p², over the positions p, this is (Σ_p pattern_p · g_p)² for patterns of variance 1.
        """
        assert isinstance(node.op, Convolution)
        seen = self._tensors.get(node.inputs[0])
        if is_depthwise(self._graph, node) or not seen or not seen.is_finite or seen.samples < PATTERNS:
            return _energy(gradient) * COHERENCE
        mixes = rng.standard_normal((len(seen.mean), PATTERNS)) / np.sqrt(seen.variance.sum() * PATTERNS + TINY)
        patterns = (trace.values[node.inputs[0]] @ mixes.astype(np.float32)) - (seen.mean @ mixes).astype(np.float32)
        taps = list(node.op.at(trace.sizes).taps(patterns))
        centre = taps[len(taps) // 2]
        return _energy(centre.reshape(-1, PATTERNS).T @ gradient.reshape(-1, gradient.shape[-1]))


def _direction(trace: Trace, name: str, weight: Array, rng: np.random.Generator) -> Array:
    """√w s, for the mean over the elements that are not padding."""
    value = trace.values[name]
    signs = np.asarray(rng.integers(0, 2, value.shape, np.int8) * 2 - 1, np.float32)
    if (padded := trace.padded(value.shape)) is not None:
        signs.reshape(len(padded), -1)[padded] = 0
    return signs * np.sqrt(weight / max(1, np.count_nonzero(signs))).astype(np.float32)


def _energy(gradient: Array) -> Array:
    """The sum of squares in each channel."""
    rows = gradient.reshape(-1, gradient.shape[-1])
    return np.einsum("rc,rc->c", rows, rows)


def _mean(sweeps: list[Sensitivity]) -> Sensitivity:
    def mean(arrays: list[Array]) -> Array:
        return np.nan_to_num(np.mean(arrays, axis=0, dtype=np.float64), posinf=0) + TINY

    return Sensitivity(mean([each.inputs for each in sweeps]), mean([each.outputs for each in sweeps]))
