"""Tracing damage back to the layers that do it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ir import Array, Graph, UserError
from passes.bundle import Toolchain
from passes.calibration import Profile
from passes.calibration.sensitivity import SensitivityProbe, mean_sensitivities
from passes.evaluation.pool import Pool
from passes.evaluation.tracer import Trace, Tracer
from passes.quantization.damage import Damage
from passes.quantization.plan import Choice, Plan

REPAIRED = 20  # dB to aim at, since a result that is only just above ruin is of little use
LEAST_EXPLAINED = 0.01  # of the damage to a part: if the layers account for less, widening them is futile
MOST_SWEEPS = 8  # in a round, however many results and samples are damaged
MOST_ROWS = 4096  # of a layer's input, to measure its rounding on
# Operators that can make a NaN or an infinity from finite values.
PARTIAL = ("Div", "Sqrt", "Log", "Pow", "Exp", "Fmod", "Tan", "Asin", "Acos", "Acosh", "Atanh", "Normalize")


class Blame:
    """For the plans of one graph."""

    def __init__(self, graph: Graph, profile: Profile, pool: Pool, toolchain: Toolchain) -> None:
        self._graph, self._profile, self._pool, self._toolchain = graph, profile, pool, toolchain

    def for_noise(self, plan: Plan, damage: Sequence[Damage]) -> dict[str, float]:
        """The layers that do most harm for their time, with that harm, on the samples that show the damage."""
        harms: defaultdict[str, float] = defaultdict(float)
        indices = list(dict.fromkeys(index for each in damage for index in each.weights))[:MOST_SWEEPS]
        for index in indices:
            trace, weights = self._probe.trace(index), dict[str, Array]()
            for each in damage:
                if index in each.weights:
                    weights[each.tensor] = weights.get(each.tensor, 0) + each.weights[index]
            for name, sensitivity in mean_sensitivities([self._probe.sweep(trace, weights, index)]).items():
                if choice := plan.choices.get(name):
                    harms[name] += self._on(trace, choice).harm_under(sensitivity) / len(indices)
        # The harm must fall as far as the prediction says, and by as much as the measurement says.
        left, worst = sum(harms.values()), min(each.db for each in damage)
        if left < LEAST_EXPLAINED * 10 ** (-worst / 10) and not any(each.is_whole for each in damage):
            return {}
        enough, culprits = min(1, left * 10 ** (worst / 10)) * 10 ** (-REPAIRED / 10), {}
        for name in sorted(harms, key=lambda name: -harms[name] / plan.choices[name].cycles):
            if left <= enough:
                break
            left -= harms[name]
            if is_rounded(plan.choices[name]):
                culprits[name] = harms[name]
        return culprits

    def for_nans(self, plan: Plan, quantized: Graph, damage: Damage, is_thorough: bool) -> list[str]:
        """The last rounded layers before the node where a NaN or an infinity is born; if thorough, all before it.

        No gradient shows them: a square root or a quotient is harmless until its operand is rounded to zero.
        """
        birthplace = self._birthplace(quantized, damage)
        if birthplace and not is_thorough and (nearest := self._nearest_rounded(plan, birthplace)):
            return nearest
        before = self._graph.upstream([birthplace or damage.tensor])
        return [name for name, choice in plan.choices.items() if name in before and is_rounded(choice)]

    @cached_property
    def _probe(self) -> SensitivityProbe:
        return SensitivityProbe(self._graph, self._profile, self._pool.samples, self._toolchain)

    def _on(self, trace: Trace, choice: Choice) -> Choice:
        """With the noise that rounding its input adds to this sample, which may lie far outside the ranges."""
        if not choice.inputs or not len(rows := trace.rows(choice.source)):
            return choice
        seen = replace(self._profile.tensors[choice.source], rows=rows[:: math.ceil(len(rows) / MOST_ROWS)])
        with np.errstate(all="ignore"):
            return replace(choice, input_noise=np.nan_to_num(choice.inputs.noise(seen), posinf=0))

    def _birthplace(self, quantized: Graph, damage: Damage) -> str | None:
        [index], before = damage.weights, self._graph.upstream([damage.tensor])
        nodes = (node for node in self._graph.nodes if node.kind in PARTIAL and node.output in before)
        suspects = [node.output for node in nodes if node.output in quantized.types]
        try:
            expected, found = (self._faults(graph, suspects, index) for graph in (self._graph, quantized))
        except UserError:  # the NaN became a size
            return None
        return next((name for name in suspects if found[name] > expected[name]), None)

    def _faults(self, graph: Graph, tensors: Iterable[str], index: int) -> dict[str, int]:
        values = Tracer(graph, tensors, self._toolchain).trace(self._pool.samples, index).values
        return {name: int(np.count_nonzero(~np.isfinite(values[name]))) for name in tensors}

    def _nearest_rounded(self, plan: Plan, tensor: str) -> list[str]:
        reached, nearest = {tensor}, []
        for node in reversed(self._graph.nodes):
            if node.output not in reached:
                continue
            if node.output in plan.choices and is_rounded(plan.choices[node.output]):
                nearest.append(node.output)
            else:
                reached.update(node.inputs)
        return nearest


def is_rounded(choice: Choice) -> bool:
    return bool(choice.weights or choice.harm)
