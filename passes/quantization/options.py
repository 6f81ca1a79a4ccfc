"""The ways in which each layer could be computed, each with its time and its harm to the outputs."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ir import Array, Graph, Node, TensorType
from ir.dims import ceil_div, highest
from ir.ops import Conv
from passes.calibration.balance import Stakes
from passes.calibration.carry import ANYTHING, carry
from passes.calibration.layers import by_weight, filters, is_depthwise, is_shared, layers, matching
from passes.calibration.ranges import calibrated, code_bounds, is_imposed
from passes.calibration.sensitivity import spread
from passes.codegen.costs import PANEL, Layer
from passes.codegen.runs import STEP, lane_limit
from passes.config.settings import Config, Quantization
from passes.context import Context
from passes.quantization.choices import Choice, Way
from passes.quantization.encodings import Encoding, PerRow, Static
from passes.quantization.rounding import choose_scales, weight_limit

RUNS, USUAL_RUN = (1, 2, 4, 8, 16), 8
MORE_RUNS = (6, 12)  # for filters that are rounded in one block
LOWER_TOPS = (181, 127)  # half a bit less, and a whole one
EXACT = 1e-3  # noise, in squared steps, of values that lie on their codes; such an input keeps them all
HARMFUL = {"dense": 1e-3, "depthwise": 3e-5}  # a layer that does less harm always has 8-bit weights and inputs
SLIGHT = 1e-5  # harm from fixed scales that a scale for each row could never repay
TRIFLE = 2e-3  # of a model's cycles: a layer on one row that takes less is not worth rounding its input for
WORTH_SKIPPING = 0.95  # of its time; the kernel that skips zeros needs its own copy of the weights
CALL_CYCLES = 100_000  # what a caller spends anyway, beside which savings in a tiny model are worth nothing
LEAST_ROWS = 4  # fewer show nothing of how an input varies, and rounding it would seem to do no harm
ELEMENT_CYCLES = 0.1  # of an elementwise node, such as rounding
PEAK_CYCLES, ROW_CYCLES = 0.4, 25  # to find a row's scale: for each element, and once
PATCH_CYCLES, MOST_TAPS = 0.3, 49  # to gather and round an element of a patch; each tap takes nodes of its own


def is_automatic(config: Config) -> bool:
    """Whoever asks for a classic scheme gets it in every layer, and a warning if it does damage."""
    classic = ("weights", "granularity", "symmetric", "activation_clamp", "weight_clamp")
    usual = all(getattr(config.quantization, key) == getattr(Quantization(), key) for key in classic)
    return usual and config.calibration.method == "auto"


def skipped(graph: Graph, context: Context) -> set[str]:
    """The names of the nodes that the config keeps in float. They were checked before any could be fused away."""
    patterns = context.config.quantization.skip
    return {name for pattern in patterns for name in matching(pattern, context.reference or graph, "skip")}


class Options:
    """Lists what each layer could do."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context, self._statistics = graph, context, context.statistics
        self._settings, self._automatic = context.config.quantization, is_automatic(context.config)
        self._calibrated, self._limits = calibrated(graph, context.statistics), carry(graph, {}, ANYTHING)
        self._skipped = skipped(graph, context)
        patterns = self._settings.runs.items()
        self._runs = {name: run for key, run in patterns for name in matching(key, context.reference or graph, "runs")}
        self._costs = {node.output: Layer.of(graph, node) for node in layers(graph)}
        others = [node for node in graph.nodes if node.output not in self._costs and node.kind != "Reshape"]
        self.other_cycles = CALL_CYCLES + sum(self._other_cycles(node) for node in others)
        self._cycles = sum(costs.int8_cycles(4) for costs in self._costs.values())

    def ways(self, nodes: list[Node]) -> list[Way]:
        """For the layers that read one tensor, or for one depthwise layer."""
        source, fixed = nodes[0].inputs[0], {node.output: self._fixed(node) for node in nodes}
        free = [node for node in nodes if not fixed[node.output]]
        ways = []
        for encoding in self._encodings(free) if free and not is_depthwise(self._graph, nodes[0]) else ():
            seen = self._statistics.tensors[source]
            noise, density = encoding.noise(seen), round(encoding.density(seen), 2)
            options = fixed | {node.output: self._rounded(node, encoding, noise, density) for node in free}
            ways.append(Way(encoding, _rounding_cycles(encoding, self._graph.types[source]), options))
        if self._automatic and not is_imposed(self._graph, source, self._statistics):
            ways += [coarser for way in ways for coarser in self._with_fewer_codes(way, free)]
        wide = {node.output: self._wide(node, [c for way in ways for c in way.options[node.output]]) for node in free}
        if is_imposed(self._graph, source, self._statistics) and ways:
            return ways
        ways = [replace(way, options={n: own + wide.get(n, []) for n, own in way.options.items()}) for way in ways]
        return ways + [Way(None, 0, fixed | wide)] * all(wide.values())

    def _fixed(self, node: Node) -> list[Choice]:
        """Float, if the layer has no other choice."""
        known = node.output in self._statistics.correlations and node.output in self._statistics.sensitivities
        reasons = {
            "it is listed in quantization.skip": node.name in self._skipped,
            self._context.widened.get(node.output, ""): node.output in self._context.widened,
            "calibration saw no values for it, or some that are not finite": not known,
            "its weights are not all finite": not np.isfinite(filters(self._graph, node).sum()),
            "its sums could overflow 32 bits": not weight_limit(self._costs[node.output].depth, 127),
        }
        return [self._float(node, reason) for reason, holds in reasons.items() if holds][:1]

    def _encodings(self, nodes: list[Node]) -> list[Encoding]:
        graph, source = self._graph, nodes[0].inputs[0]
        if source not in graph.ranges or source not in self._calibrated:
            return []
        kind, seen = graph.types[source], self._statistics.tensors[source]
        static = Static.of(graph.ranges[source], highest(kind.channels), code_bounds(self._context.config))
        if not self._automatic or is_imposed(graph, source, self._statistics):
            return [static]
        floor = self._limits[source][0].min()

        def harm() -> float:
            return float(np.sum([static.noise(seen) * self._statistics.sensitivities[x.output].inputs for x in nodes]))

        if not all(self._costs[node.output].op.is_pointwise for node in nodes):
            op = self._costs[nodes[0].output].op
            is_alone = graph.only_consumer(source) and op.groups == 1 and 1 < math.prod(op.kernel) <= MOST_TAPS
            if not is_alone or harm() < HARMFUL["dense"]:
                return [static]
            return [static, PerRow.best(seen, min(floor, 0), self._stakes(nodes), math.prod(op.kernel))]
        if is_shared(graph, source):
            return [static]
        if seen.count < LEAST_ROWS:
            return []
        # A few rows show a range poorly, and among tokens a rare one may matter most: only maps may have fixed scales.
        fixed: list[Encoding] = [static] if kind.rank == 4 and seen.count >= 32 * seen.samples else []
        if fixed and harm() < SLIGHT:
            return fixed
        return [*fixed, PerRow.best(seen, floor, self._stakes(nodes))]

    def _with_fewer_codes(self, way: Way, nodes: list[Node]) -> Iterator[Way]:
        """A 16-bit sum bounds the product of codes and weights. Where weights do most of the harm, they get more."""
        source, seen = nodes[0].inputs[0], self._statistics.tensors[nodes[0].inputs[0]]
        choices = {node: way.options[node.output] for node in nodes}
        if not way.encoding or all(len(each) == 1 for each in choices.values()):
            return
        is_exact = np.all(choices[nodes[0]][0].input_noise < EXACT * way.encoding.steps**2)
        if is_exact and isinstance(way.encoding, Static):
            return
        for top in LOWER_TOPS:
            encoding, options = way.encoding.up_to(top), dict(way.options)
            noise, gain = encoding.noise(seen), (lane_limit(255) / lane_limit(top)) ** 2
            for node, own in choices.items():
                finer = (np.maximum(gain * each.output_noise, own[0].output_noise) for each in own)  # int8 is the limit
                changed = (replace(each, top=top, input_noise=noise, output_noise=x) for each, x in zip(own, finer))
                options[node.output] = [self._judged(node, each) for each in changed]
            yield Way(encoding, way.cycles + highest(self._graph.types[source].size) * ELEMENT_CYCLES / 3, options)

    def _stakes(self, nodes: list[Node]) -> Stakes:
        return Stakes.of(self._graph, nodes, self._statistics, self._settings.narrow_sums)

    def _rounded(self, node: Node, encoding: Encoding, input_noise: Array, density: float) -> list[Choice]:
        dense = self._costs[node.output]
        if isinstance(encoding, PerRow):
            dense = replace(dense, op=Conv(groups=dense.op.groups))
        sparse = replace(dense, density=density)
        costs = sparse if sparse.sparse_cycles(USUAL_RUN) < WORTH_SKIPPING * dense.int8_cycles(USUAL_RUN) else dense
        runs = [0]
        if self._settings.weights == "auto" and node.name in self._runs:
            runs = [self._runs[node.name]]
        elif self._settings.weights == "auto" and self._settings.narrow_sums:
            runs = _useful_runs(costs, self._statistics.correlations[node.output].blocks.count == 1)
        source = node.inputs[0]
        scaling = costs.rows * costs.outputs * ELEMENT_CYCLES / 2 if isinstance(encoding, PerRow) else 0
        plain = Choice(node.name, source, encoding.precision, 0, density=costs.density, input_noise=input_noise)
        plain = replace(plain, span=self._graph.ranges[source])
        return [
            self._judged(node, replace(plain, cycles=costs.int8_cycles(run) + scaling, run=run, output_noise=noise))
            for run, noise in zip(runs, self._weight_noise(node, encoding.steps, runs))
        ]

    def _wide(self, node: Node, rounded: list[Choice]) -> list[Choice]:
        """The choices that leave the input in float, where they are allowed."""
        costs, channels = self._costs[node.output], highest(self._graph.types[node.inputs[0]].channels)
        may_widen = self._automatic and not (rounded and node.name in self._runs)
        if rounded and not may_widen:
            return []
        [noise] = self._weight_noise(node, np.ones(channels), [0])
        choice = Choice(node.name, node.inputs[0], "weights", costs.float_cycles(), output_noise=noise)
        choice = self._judged(node, choice)
        if rounded and not (costs.rows == 1 and costs.float_cycles() < TRIFLE * self._cycles):
            choice = _instead(choice, min(each.harm for each in rounded), costs)
        widest = _instead(self._float(node, ""), min(each.harm for each in (choice, *rounded)), costs)
        return [choice, widest] if may_widen else [choice]

    def _weight_noise(self, node: Node, steps: Array, runs: list[int]) -> list[Array]:
        """For each run, the variance at each output. A few filters show how far the run coarsens the scale."""
        weights, steps = filters(self._graph, node), by_weight(steps / steps.max(), self._graph, node)
        limit = weight_limit(weights.shape[2], self._settings.weight_clamp)
        squares = (np.square(weights) @ np.square(steps, dtype=np.float32)[..., None])[..., 0].astype(np.float64)
        variance = (self._statistics.correlations[node.output].residual / steps**2).sum(1, keepdims=True)
        few = spread(range(weights.shape[1]), 16)
        folded = weights[:, few] * steps[:, None].astype(np.float32)
        ratios = np.array([choose_scales(folded, run, limit)[1] for run in runs]) / (squares[:, few] + 1e-50)
        return list((np.median(ratios, axis=2, keepdims=True) * squares * variance).reshape(len(runs), -1))

    def _judged(self, node: Node, choice: Choice) -> Choice:
        return replace(choice, harm=choice.harm_under(self._statistics.sensitivities[node.output]))

    def _float(self, node: Node, reason: str) -> Choice:
        return Choice(node.name, node.inputs[0], "float", self._costs[node.output].float_cycles(), reason=reason)

    def _other_cycles(self, node: Node) -> float:
        result = self._graph.types[node.output]
        macs = highest(node.op.macs(result, *self._graph.input_types(node)))
        return macs / 12 + highest(result.size) * ELEMENT_CYCLES


def _useful_runs(costs: Layer, is_one_block: bool) -> list[int]:
    """Each is quicker than the one before. Runs of even length are the shortest that need so few widenings."""
    steps, runs = ceil_div(costs.depth, STEP), [0]
    evened = sorted({ceil_div(steps, ceil_div(steps, run)) for run in RUNS + MORE_RUNS})
    for run in evened if is_one_block else RUNS:
        if costs.int8_cycles(run) < costs.int8_cycles(runs[-1]):
            runs.append(run)
    return runs


def _rounding_cycles(encoding: Encoding, kind: TensorType) -> float:
    rows, channels = highest(kind.rows), highest(kind.channels)
    if isinstance(encoding, Static):
        return rows * channels * ELEMENT_CYCLES
    copies = 0 if encoding.taps == 1 else encoding.taps * max(channels, PANEL) * PATCH_CYCLES
    return rows * (channels * (PEAK_CYCLES + ELEMENT_CYCLES) + ROW_CYCLES + copies)


def _instead(wide: Choice, harm: float, costs: Layer) -> Choice:
    """A wide choice is allowed only where the narrower ones do real harm."""
    harm, threshold = max(harm, 1e-30), HARMFUL["depthwise" if costs.depthwise else "dense"]
    reason = f"in 8 bits it alone would hold the outputs to about {-10 * math.log10(harm):.0f} dB"
    return replace(wide, reason=reason, least_worth=Quantization().time_per_db * threshold / harm)
