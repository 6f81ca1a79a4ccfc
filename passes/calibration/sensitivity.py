"""How much noise in each layer would harm the outputs.

Noise e in a tensor moves the outputs by J e, where J is the Jacobian. Its harm is the weighted square of that:

    harm = E |√w J e|² = Σ_i variance(e_i) · |√w J_i|²

For a random vector of signs s, the gradient g = Jᵀ √w s has E g_i² = |√w J_i|² (Hutchinson's estimator). So one
backward sweep from a random direction at the outputs gives the factor for every element of every layer.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ir import Array, Graph, Node
from ir.dims import highest
from ir.ops import Attention, Convolution
from ir.regions import has_control_flow
from passes.bundle import Toolchain
from passes.calibration import control, gradients
from passes.calibration.attention import attention_harms, roundable_attentions
from passes.calibration.layers import by_channel, filters, is_depthwise, is_shared, layers, readers
from passes.calibration.profile import Profile, Sensitivity
from passes.evaluation.power import Signal
from passes.evaluation.results import logits, results
from passes.evaluation.sqnr import meaningful
from passes.evaluation.tracer import Trace, Tracer
from passes.support import memory
from passes.support.parallel import one_blas_thread
from passes.support.store import Sample
from runtime import usable_cores

PROBES = 4  # samples to sweep: a sweep in numpy costs as much as dozens of runs in C
COHERENCE = 2  # a wrong weight adds a pattern like the input's, which pooling averages away less than random noise
FEWEST_FOR_LEVELS = 8  # samples, for a variance that a position's level can be set against
WEAKEST_CHANNEL = 1e-8  # of its tensor's signal: a dead channel must not get an infinite weight
QUIET_WORTH = 0.1  # a quiet part may have 10 dB less than the whole, so that ordinary ups and downs change nothing
PLAIN_SHARE = 0.05  # of the logits' ratio of noise to signal: about a sixth of a trained model's harm
LEAST_VOCABULARY = 256  # fewer are the classes of a tagger, which all matter
# The prior's weight, in rows, and the count beyond which it would change little. DistilBERT, whose last layers see one
# row, has lost 7 dB without it; from 2 to 30, the mobile CNNs gain up to 0.3.
PRIOR_ROWS, STEADY_ROWS = 16, 128
TINY = 1e-30


Sweep = dict[str, Sensitivity]  # by layer, on one sample


class ErrorWeights:
    """The weight w of squared error in each result, by which what is weak counts as much as what is strong.

    w is the mean of 1 / signal over the ways to measure the signal: in the whole tensor, and by channel. In a quiet
    part of a sample, it is at least QUIET_WORTH / the signal of that part.
    """

    def __init__(self, graph: Graph, profile: Profile, references: Sequence[int]) -> None:
        self._references, scores = {index: profile.float_results[index] for index in references}, logits(graph)
        signals = {
            name: Signal.of([reference[name] for reference in self._references.values()], name in scores)
            for name in self._references[references[0]]
        }
        self._signals = {name: signal for name, signal in signals.items() if signal.whole > 0}

    def of(self, trace: Trace) -> dict[str, Array]:
        weights = {}
        for name, signal in self._signals.items():
            value, ways = trace.unpadded(name), [signal.whole, *signal.channels]
            ways = [way for way in ways if all(size in (1, own) for size, own in zip(way.shape, value.shape))]
            even = sum(1 / (way + WEAKEST_CHANNEL * signal.whole) for way in ways) / len(ways)
            weight = np.maximum(even, QUIET_WORTH / signal.by_part(value))
            weights[name] = weight * meaningful(value, signal.is_logits)[1]
        return weights

    def quietest(self) -> list[int]:
        """The sample in which quiet parts add the most weight, if they at least double it."""

        def gain(index: int) -> float:
            parts = ((signal, signal.by_part(self._references[index][name])) for name, signal in self._signals.items())
            return max((float(np.mean(QUIET_WORTH * signal.whole / part)) for signal, part in parts), default=0)

        index = max(self._references, key=gain)
        return [index] if gain(index) > 2 else []


class SensitivityProbe:
    def __init__(
        self, graph: Graph, profile: Profile, samples: Sequence[Sample], toolchain: Toolchain, also: Iterable[str] = ()
    ) -> None:
        """`also` names further tensors for the traces to hold."""
        self._logits = logits(graph)
        self._graph, self._tensors, self._samples = graph, profile.tensors, samples
        self._layers, self._readers = {node.output: node for node in layers(graph)}, readers(graph)
        self._attentions = {node.output for node in roundable_attentions(graph)}
        self._affected = graph.downstream(self._layers)
        needed = [name for node in graph.nodes if node.output in self._affected for name in gradients.needs(node)]
        if has_control_flow(graph):  # its input shows whether a sample reaches a layer
            needed += [node.inputs[0] for node in self._layers.values()]
        self._tracer = Tracer(graph, [*needed, *self._readers, *results(graph), *also], toolchain, usable_cores())

    def trace(self, index: int) -> Trace:
        """It holds most of the model's tensors, so take one at a time."""
        return self._tracer.trace(self._samples, index)

    def sweep(
        self, trace: Trace, weights: Mapping[str, Array], seed: int, meanwhile: Callable[[], None] = lambda: None
    ) -> Sweep:
        """Given the weights of squared error in the results. It uses one core, so other work can run meanwhile."""
        with one_blas_thread(), ThreadPoolExecutor(1) as beside:
            other_work = beside.submit(meanwhile)
            found = self._sweep(control.one_visit(self._graph, trace), weights, np.random.default_rng(seed))
            other_work.result()
        return found

    @np.errstate(all="ignore")
    def _sweep(self, trace: Trace, weights: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Sensitivity]:
        graph = self._graph
        found: dict[str, Sensitivity] = {}
        arrived = {name: _direction(trace, name, weight / len(weights), rng) for name, weight in weights.items()}
        for name in arrived.keys() & self._logits:  # an error that all the classes share is none
            if (scores := trace.values[name]).ndim == 3 and scores.shape[-1] >= LEAST_VOCABULARY:
                arrived[name] = _by_probability(arrived[name], scores)
            else:
                counted = meaningful(scores, is_logits=True)[1]
                arrived[name] = meaningful(arrived[name], True, counted)[0].astype(np.float32)
        for node in reversed(graph.nodes):
            is_layer = node.output in self._layers
            if node.output not in self._affected or not (is_layer or node.output in arrived):
                continue
            if (is_layer or node.output in self._attentions) and control.was_skipped(trace, node):
                if is_layer:
                    widths = (highest(graph.types[name].channels) for name in (node.inputs[0], node.output))
                    found[node.output] = Sensitivity(*map(np.zeros, widths))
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
                    inputs = _steadied(graph, node, _energy(pulled), gradient)
                    found[node.output] = Sensitivity(inputs, COHERENCE * self._energy_by_level(node, trace, gradient))
                    memory.release_constants()
        return found

    def _energy_by_level(self, node: Node, trace: Trace, gradient: Array) -> Array:
        """A wrong weight's error grows with the input, so it is small just where a quiet part makes the gradient large.

        This is Σ_p level_p · g_p² over the positions p, with level = |x - mean|² / its average.
        """
        assert isinstance(node.op, Convolution)
        seen = self._tensors.get(node.inputs[0])
        if is_depthwise(self._graph, node) or not seen or not seen.is_finite or seen.samples < FEWEST_FOR_LEVELS:
            return _energy(gradient)
        centred, usual = trace.values[node.inputs[0]] - seen.mean.astype(np.float32), float(seen.variance.sum()) + TINY
        powers = np.vecdot(centred, centred)[..., None]
        levels = np.mean(list(node.op.at(trace.sizes).taps(powers)), axis=0) / usual
        return _energy(gradient * np.sqrt(levels).reshape(*gradient.shape[:-1], 1))


def _steadied(graph: Graph, node: Node, energy: Array, gradient: Array) -> Array:
    """On a few rows, some input channel's gradient is near zero by chance, and it would get far too coarse a scale.

    So the energy is mixed with a prior: what it would be if the filters' gradients were unrelated, at the same total.

        prior_c ∝ Σ_o weight_oc² · g_o²
        steadied = (rows · energy + PRIOR_ROWS · prior) / (rows + PRIOR_ROWS)
    """
    rows = gradient.size // max(1, gradient.shape[-1])
    if rows > STEADY_ROWS or is_depthwise(graph, node):
        return energy
    weights = filters(graph, node)
    of_filters = _energy(gradient).reshape(len(weights), 1, -1)  # by group
    unrelated = by_channel((of_filters @ np.square(weights))[:, 0], node)
    weighted_prior = PRIOR_ROWS * unrelated * energy.sum() / (unrelated.sum() + TINY)
    return (rows * energy + weighted_prior) / (rows + PRIOR_ROWS)


def _direction(trace: Trace, name: str, weight: Array, rng: np.random.Generator) -> Array:
    """√w s, for the mean over the elements that are not padding."""
    value = trace.values[name]
    signs = np.asarray(rng.integers(0, 2, value.shape, np.int8) * 2 - 1, np.float32)
    if (padded := trace.padded(value.shape)) is not None:
        signs.reshape(len(padded), -1)[padded] = 0
    return signs * np.sqrt(weight / max(1, np.count_nonzero(signs))).astype(np.float32)


def _by_probability(direction: Array, scores: Array) -> Array:
    """For a vocabulary, the direction whose harm is the KL divergence: an unlikely token's error counts for little.

    With p = softmax(scores), an error e costs KL ≈ ½ Σ p (e - Σ p e)², which is ½ E (g · e)² for

        g = √p s - p Σ √p s

    The factor of the vocabulary's size keeps the harm on the scale of a ratio of noise to signal. A model that is sure
    of every token in its samples would seem to feel no noise at all, so the plain ratio keeps a small share.
    """
    p = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), -30))  # subnormal numbers are slow
    p /= p.sum(-1, keepdims=True)
    weighted = direction * np.sqrt(p * scores.shape[-1] + PLAIN_SHARE)
    return weighted - p * weighted.sum(-1, keepdims=True)


def _energy(gradient: Array) -> Array:
    """The sum of squares in each channel."""
    rows = gradient.reshape(-1, gradient.shape[-1])
    return np.einsum("rc,rc->c", rows, rows)


def mean_sensitivities(sweeps: Sequence[Sweep], branch_layers: Collection[str] = ()) -> dict[str, Sensitivity]:
    """A layer in a branch is judged on the samples that take it."""

    def mean(arrays: list[Array]) -> Array:
        return np.nan_to_num(np.mean(arrays, axis=0, dtype=np.float64), posinf=0) + TINY

    means = {}
    for name in dict.fromkeys(name for sweep in sweeps for name in sweep):
        found = [sweep[name] for sweep in sweeps if name in sweep]
        if name in branch_layers:
            found = [each for each in found if each.is_taken] or found
        means[name] = Sensitivity(mean([each.inputs for each in found]), mean([each.outputs for each in found]))
    return means
