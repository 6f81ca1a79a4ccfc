"""The ways in which each layer could be computed, each with its time and its harm to the outputs.

The layers that read one tensor share its codes, so they form a *group*, and are planned together. A group's options
are listed in `Group.options`: for each way to scale the tensor, one in 8 bits, some with fewer codes and some in 16
bits; and one that leaves it in float. A new format takes a method here, and its nodes in `scales` and `weights`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ir import Array, Graph, Node, Range
from ir.dims import ceil_div, highest
from ir.formats import INT8_WEIGHTS, INT16_CODES, INT16_WEIGHTS, LARGEST_SUM, UINT8_CODES, CodeFormat, WeightFormat
from ir.ops import Conv
from ir.tensors import CODE
from passes.calibration import Profile, TensorStatistics
from passes.calibration.attention import roundable_attentions
from passes.calibration.balance import TYPICAL_RUN, HarmModel
from passes.calibration.carry import ANYTHING, carry
from passes.calibration.layers import filters, is_depthwise, is_shared, layers, matching, readers
from passes.calibration.ranges import calibrated, code_format
from passes.codegen.convolution import Layer, winograd
from passes.codegen.layout import STEP
from passes.config.settings import Quantization
from passes.quantization import timing
from passes.quantization.activations import ActivationFormat, PerRow, Split, Static
from passes.quantization.noise import WeightNoise
from passes.quantization.plan import Choice, Option
from passes.quantization.policy import Policy

RUNS = (1, 2, 4, 8, 16)  # these divide a piece of the Hessian, so no run spans two blocks
USUAL_RUN = 8  # at which skipping zeros is compared with the dense kernel
LOWER_TOPS = (181, 127)  # half a bit less, and a whole one: that leaves room for finer narrow weights, and to pair
EXACT = 1e-3  # noise, in squared scales, of values that lie on their codes; rounding would give 1/12
# A layer that does less harm always has 8-bit weights and inputs. That is 30 dB, and 45 where float costs little.
HARMFUL, HARMFUL_DEPTHWISE = 1e-3, 3e-5
HARMFUL_FOR_16_BITS = 5e-4  # 33 dB, since they cost half as much as float
WIDE_HEADROOM = 2  # on a 16-bit range: at this fineness, clipping would do more harm than a bit less
SLIGHT = 1e-5  # harm from fixed scales that a scale for each row could never repay: 50 dB
TRIFLE = 2e-3  # of a model's cycles: a layer on one row that takes less is not worth rounding its input for
WORTH_SKIPPING = 0.95  # of its time; the kernel that skips zeros needs its own copy of the weights
LEAST_ROWS = 4  # fewer show nothing of how an input varies, and rounding it would seem to do no harm
LEAST_MAP_ROWS = 32  # in a sample, for its extremes to say much of other samples'
POSITIVE_SHARE = 0.2  # a filter's positive weights over its depth times its peak: 0.25 if uniform, 0.1 if normal
MOST_TAPS = 49  # of a window whose patches get scales of their own: each tap takes nodes of its own


class Problem:
    """What all the groups of a graph have in common."""

    def __init__(self, graph: Graph, profile: Profile, policy: Policy, original: Graph) -> None:
        """The config names nodes of the `original` graph, of which passes may have fused some away since."""
        self.graph, self.profile, self.policy = graph, profile, policy
        self.settings, self.is_automatic = policy.config.quantization, policy.is_automatic
        self.calibrated, self.limits = calibrated(graph, profile), carry(graph, {}, ANYTHING)
        self.skipped = frozenset(name for key in self.settings.skip for name in matching(key, original, "skip"))
        self.runs = {name: run for key, run in self.settings.runs.items() for name in matching(key, original, "runs")}
        self.costs = {node.output: Layer.of(graph, node) for node in layers(graph)}
        typical = INT8_WEIGHTS.with_run(TYPICAL_RUN)
        self.layer_cycles = sum(timing.integer_cycles(costs, UINT8_CODES, typical) for costs in self.costs.values())

    def groups(self) -> list["Group"]:
        """A depthwise layer computes in float, so it is a group by itself."""
        alone = [[node] for node in layers(self.graph) if is_depthwise(self.graph, node)]
        return [Group(self, nodes) for nodes in (*readers(self.graph).values(), *alone)]

    def fixed_cycles(self) -> float:
        """Of all that no plan changes."""
        planned = {*self.costs, *(node.output for node in roundable_attentions(self.graph))}
        others = (node for node in self.graph.nodes if node.output not in planned)
        return timing.CALL_CYCLES + sum(timing.node_cycles(self.graph, node) for node in others)

    def dictated(self) -> frozenset[str]:
        """The layers whose input's range, or whose run, the user has set."""
        return frozenset(
            node.output
            for node in layers(self.graph)
            if node.name in self.runs or self.policy.is_imposed(self.graph, node.inputs[0])
        )

    def reason_for_float(self, node: Node) -> str | None:
        """Why a layer has no other choice."""
        if node.name in self.skipped:
            return "it is listed in quantization.skip"
        if node.output in self.policy.kept_in_float:
            return self.policy.kept_in_float[node.output]
        if node.output not in self.profile.hessians or node.output not in self.profile.sensitivities:
            return "calibration saw no values for it, or some that are not finite"
        if not np.isfinite(filters(self.graph, node).sum()):
            return "its weights are not all finite"
        if not INT8_WEIGHTS.summable(self.costs[node.output].depth, UINT8_CODES).limit:
            return "its sums could overflow 32 bits"
        return None


class Group:
    """The layers that read one tensor."""

    def __init__(self, problem: Problem, nodes: list[Node]) -> None:
        self.problem, self.graph, self.profile = problem, problem.graph, problem.profile
        self.source = nodes[0].inputs[0]
        self.kind = self.graph.types[self.source]
        self.is_imposed = problem.policy.is_imposed(self.graph, self.source)
        reasons = {node: problem.reason_for_float(node) for node in nodes}
        self.forced = {node.output: [self._in_float(node, reason)] for node, reason in reasons.items() if reason}
        self.free = [node for node in nodes if not reasons[node]]

    @property
    def seen(self) -> TensorStatistics:
        return self.profile.tensors[self.source]

    def options(self) -> list[Option]:
        options: list[Option] = []
        for inputs in self._input_formats():
            options += self._options_from(inputs)
        if options and self._may_split():
            split = Split.suiting_weights(self._harm_model)
            options.append(self._option(split, self._weight_noises(split)))
        if options and self.is_imposed:
            return options
        # A layer may read the float tensor even where others read its codes.
        in_float = {node.output: self._from_floats(node, options) for node in self.free}
        options = [_offering(option, in_float) for option in options]
        if all(in_float.values()):
            options.append(Option(None, self._input_cycles(None), self.forced | in_float))
        return options

    @property
    def _is_dictated(self) -> bool:
        has_set_run = any(node.name in self.problem.runs for node in self.free)
        return self.is_imposed or has_set_run or not self.problem.is_automatic

    def _may_split(self) -> bool:
        layers = [self.problem.costs[node.output] for node in self.free]
        return not self._is_dictated and all(each.decodes and each.op.is_pointwise for each in layers)

    def _weight_noises(self, inputs: ActivationFormat) -> dict[Node, WeightNoise]:
        hessians = self.profile.hessians
        return {node: WeightNoise(self.graph, node, hessians[node.output], inputs.scales) for node in self.free}

    def _options_from(self, inputs: ActivationFormat) -> list[Option]:
        """In 8 bits, and then in other codes with the same scales, if the user has fixed nothing."""
        noises = self._weight_noises(inputs)
        plain = self._option(inputs, noises)
        if self._is_dictated:
            return [plain]
        options = [plain]
        if not _is_exact(inputs, plain.choices[self.free[0].output][0].input_noise):
            options += [self._option(inputs.with_codes(UINT8_CODES.up_to(top)), noises) for top in LOWER_TOPS]
        return options + [self._wide_option(inputs, top, noises, plain) for top in self._wide_tops()]

    def _option(self, inputs: ActivationFormat, noises: dict[Node, WeightNoise]) -> Option:
        """With the tensor in this format, and a choice for each format of a layer's weights that suits it."""
        codes, input_noise, density = inputs.codes, inputs.noise(self.seen), round(inputs.density(self.seen), 2)
        choices = dict(self.forced)
        for node in self.free:
            costs = self._costs_from(node, inputs, density)
            rescaling = timing.rescaling_cycles(costs, inputs)
            formats = self._int8_weights(node, costs, codes) if codes.dtype == CODE else _int16_weights(costs, codes)
            choices[node.output] = []
            for weights in formats:
                cycles = timing.integer_cycles(costs, codes, weights) + rescaling
                if isinstance(inputs, Split):
                    cycles += timing.second_row_cycles(costs, codes, weights)
                noise = noises[node].of(weights, codes)
                choice = Choice(node.name, self.source, cycles, inputs, weights, costs.density, input_noise, noise)
                choices[node.output].append(self.with_harm(node, choice))
        return Option(inputs, self._input_cycles(inputs), choices)

    def _input_cycles(self, inputs: ActivationFormat | None) -> float:
        rounding = timing.rounding_cycles(self.kind, inputs) if inputs else 0
        return rounding + timing.pooling_cycles(self.graph, self.source, inputs)

    def _wide_tops(self) -> list[int]:
        """Codes and weights share the bits of a sum: top * Σ(positive weights) <= its bound. A filter's peak W is
        about 10 times that Σ over the depth. Both are equally fine when top = 2 W, before the codes' headroom:

            top = WIDE_HEADROOM * √(20 * bound / depth)
        """
        costs = [self.problem.costs[node.output] for node in self.free]
        limits = [(INT16_CODES.top, LARGEST_SUM)]
        if any(winograd.has_its_shape(each) for each in costs):
            limits.append((winograd.WIDE_TOP, winograd.WIDE_SUM))
        depth = max(1, *(each.depth for each in costs))
        tops = {min(most, int(WIDE_HEADROOM * math.sqrt(20 * bound / depth))) for most, bound in limits}
        return sorted(top for top in tops if top > UINT8_CODES.top)

    def _wide_option(
        self, inputs: ActivationFormat, top: int, noises: dict[Node, WeightNoise], plain: Option
    ) -> Option:
        """In 16 bits, which is allowed where 8 do real harm to one of the layers."""
        inputs = inputs.with_codes(INT16_CODES.up_to(top))
        if isinstance(inputs, Static):
            inputs = inputs.with_headroom(WIDE_HEADROOM, Range(*self.problem.limits[self.source]))
        option = self._option(inputs, noises)
        harm = max(plain.choices[node.output][0].harm for node in self.free)
        gated = {}
        for node in self.free:
            gated[node.output] = [only_against(harm, each, HARMFUL_FOR_16_BITS) for each in option.choices[node.output]]
        return replace(option, choices=self.forced | gated)

    def with_harm(self, node: Node, choice: Choice) -> Choice:
        return replace(choice, harm=choice.harm_under(self.profile.sensitivities[node.output]))

    def _input_formats(self) -> list[ActivationFormat]:
        problem = self.problem
        if not self.free or is_depthwise(self.graph, self.free[0]):
            return []
        if self.source not in self.graph.ranges or self.source not in problem.calibrated:
            return []
        span, codes = self.graph.ranges[self.source], code_format(problem.policy.config)
        static = Static.of(span, highest(self.kind.channels), codes)
        if not problem.is_automatic or self.is_imposed:
            return [static]
        if all(problem.costs[node.output].op.is_pointwise for node in self.free):
            return self._formats_for_rows(static)
        return self._formats_for_windows(static)

    def _formats_for_rows(self, static: Static) -> list[ActivationFormat]:
        if is_shared(self.graph, self.source):
            return [static]
        if self.seen.count < LEAST_ROWS:
            return []
        # A few rows show a range poorly, and among tokens a rare one may matter most: only maps may have fixed scales.
        is_map = self.kind.rank == 4 and self.seen.count >= LEAST_MAP_ROWS * self.seen.samples
        if is_map and self._input_harm(static) < SLIGHT:
            return [static]
        per_row = PerRow.best(self.seen, self._floor, self._harm_model)
        return [static, per_row] if is_map else [per_row]

    def _formats_for_windows(self, static: Static) -> list[ActivationFormat]:
        """A scale for each patch costs a copy of it, so it is offered only where fixed scales do real harm."""
        op = self.problem.costs[self.free[0].output].op
        taps = math.prod(op.kernel)
        can_copy = self.graph.only_consumer(self.source) and op.groups == 1 and 1 < taps <= MOST_TAPS
        if not can_copy or self._input_harm(static) < HARMFUL:
            return [static]
        return [static, PerRow.best(self.seen, min(self._floor, 0), self._harm_model, taps)]  # padding is 0

    @property
    def _floor(self) -> float:
        return self.problem.limits[self.source][0].min()

    @cached_property
    def _harm_model(self) -> HarmModel:
        return HarmModel.of(self.graph, self.free, self.profile, self.problem.settings.narrow_sums)

    def _input_harm(self, inputs: ActivationFormat) -> float:
        noise = inputs.noise(self.seen)
        return float(np.sum([noise * self.profile.sensitivities[node.output].inputs for node in self.free]))

    def _costs_from(self, node: Node, inputs: ActivationFormat, density: float) -> Layer:
        """The layer as its kernel will see it."""
        dense = self.problem.costs[node.output]
        if isinstance(inputs, PerRow):  # it reads whole patches
            dense = replace(dense, op=Conv(groups=dense.op.groups))
        if density == 1 or inputs.codes.dtype != CODE:
            return dense
        sparse, usual = replace(dense, density=density), INT8_WEIGHTS.with_run(USUAL_RUN)
        with_zeros, without = (timing.integer_cycles(each, inputs.codes, usual) for each in (dense, sparse))
        return sparse if without < WORTH_SKIPPING * with_zeros else dense

    def _int8_weights(self, node: Node, costs: Layer, codes: CodeFormat) -> list[WeightFormat]:
        """The first is the finest."""
        settings, plain = self.problem.settings, self._plain_weights(node)
        if settings.weights == "auto" and node.name in self.problem.runs:
            return [plain.with_run(self.problem.runs[node.name])]
        if settings.weights != "auto" or not settings.narrow_sums:
            return [plain]
        plain = _within_winograds_sums(plain, codes, costs)
        limits, paired = [plain], plain.pairable(codes)
        cycles = partial(timing.integer_cycles, costs, codes)
        if codes.top in LOWER_TOPS and cycles(paired) < cycles(plain):
            limits.append(paired)
        is_one_block = self.profile.hessians[node.output].blocks.count == 1
        return [each for limit in limits for each in _useful_runs(limit, codes, costs, is_one_block)]

    def _plain_weights(self, node: Node) -> WeightFormat:
        depth = self.problem.costs[node.output].depth
        return INT8_WEIGHTS.clamped(self.problem.settings.weight_clamp).summable(depth, UINT8_CODES)

    def _from_floats(self, node: Node, options: list[Option]) -> list[Choice]:
        """The choices that leave the input in float, where they are allowed."""
        in_8_bits = (option for option in options if option.format and option.format.codes.dtype == CODE)
        harms = [choice.harm for option in in_8_bits for choice in option.choices[node.output]]
        may_widen = self.problem.is_automatic and not (harms and node.name in self.problem.runs)
        if harms and not may_widen:
            return []
        costs, weights = self.problem.costs[node.output], self._plain_weights(node)
        threshold = HARMFUL_DEPTHWISE if costs.depthwise else HARMFUL
        ones = np.ones(highest(self.kind.channels))
        noise = WeightNoise(self.graph, node, self.profile.hessians[node.output], ones).of(weights, UINT8_CODES)
        cycles = timing.float_cycles(costs, has_int8_weights=True)
        weights_only = self.with_harm(node, Choice(node.name, self.source, cycles, weights=weights, output_noise=noise))
        is_trifle = costs.rows == 1 and weights_only.cycles < TRIFLE * self.problem.layer_cycles
        if harms and not is_trifle:
            weights_only = only_against(min(harms), weights_only, threshold)
        if not harms and not costs.depthwise and self.source in self.profile.tensors and self.seen.count < LEAST_ROWS:
            weights_only = replace(weights_only, reason=f"calibration saw fewer than {LEAST_ROWS} rows of its input")
        if not may_widen:
            return [weights_only]
        return [weights_only, only_against(min([weights_only.harm, *harms]), self._in_float(node), threshold)]

    def _in_float(self, node: Node, reason: str = "") -> Choice:
        return Choice(node.name, self.source, timing.float_cycles(self.problem.costs[node.output]), reason=reason)


def only_against(harm: float, wide: Choice, threshold: float) -> Choice:
    """A wide choice, to be allowed only if the narrower ones, which do this harm at best, do real harm.

    That is the threshold at the default `time_per_db`, and falls as that rises.
    """
    harm = max(harm, 1e-30)
    effect = f"hold the outputs to about {-10 * math.log10(harm):.0f} dB" if harm < 1 else "drown an output in noise"
    reason = f"in 8 bits it alone would {effect}"
    return replace(wide, reason=reason, least_time_per_db=Quantization().time_per_db * threshold / harm)


def _offering(option: Option, more: dict[str, list[Choice]]) -> Option:
    return replace(option, choices={name: own + more.get(name, []) for name, own in option.choices.items()})


def _is_exact(inputs: ActivationFormat, noise: Array | float) -> bool:
    """As a picture is in 255 codes, and in no fewer."""
    return isinstance(inputs, Static) and bool(np.all(noise < EXACT * inputs.scales**2))


def _int16_weights(costs: Layer, codes: CodeFormat) -> list[WeightFormat]:
    if winograd.has_its_shape(costs) and codes.top <= winograd.WIDE_TOP:
        return [INT16_WEIGHTS, replace(INT16_WEIGHTS, limit=winograd.WIDE_LIMIT, largest_sum=winograd.WIDE_SUM)]
    return [INT16_WEIGHTS]


def _within_winograds_sums(plain: WeightFormat, codes: CodeFormat, costs: Layer) -> WeightFormat:
    """A very deep layer's sums could be too large for Winograd, which is worth somewhat coarser weights."""
    likely_sum = codes.top * costs.depth * plain.limit * POSITIVE_SHARE
    if likely_sum > winograd.CODE_SUM and timing.uses_winograd(costs, codes, plain):
        return replace(plain, largest_sum=winograd.CODE_SUM)
    return plain


def _useful_runs(plain: WeightFormat, codes: CodeFormat, costs: Layer, is_one_block: bool) -> list[WeightFormat]:
    """Each is quicker than the one before."""
    runs: Sequence[int] = RUNS
    if is_one_block:  # runs of equal length are the shortest that need so few widenings
        steps = ceil_div(costs.depth, STEP)
        runs = sorted({ceil_div(steps, ceil_div(steps, run)) for run in RUNS})
    useful = [plain]
    for narrow in map(plain.with_run, runs):
        if timing.integer_cycles(costs, codes, narrow) < timing.integer_cycles(costs, codes, useful[-1]):
            useful.append(narrow)
    return useful
