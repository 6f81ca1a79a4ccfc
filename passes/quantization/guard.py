"""The pass that tries the quantized model before it is final, so that no output or channel is silently ruined."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ir import Array, Graph, model_name
from passes.bundle import load_graph
from passes.calibration.ranges import is_imposed
from passes.calibration.sensitivity import Prober, averages, signals
from passes.calibration.watch import reordered, results
from passes.context import Context
from passes.quantization.options import is_automatic
from passes.quantization.scales import InsertScales
from passes.quantization.weights import QuantizeWeights
from passes.support.parallel import in_parallel

RUINED_TENSOR, RUINED_CHANNEL = 10, 3  # dB
LEAST_SUPPORT = 0.25  # a channel that is rarely anything but zero says too little
ROUNDS = 3
BLAME = 0.9  # the share of the harm to remove in one round


def quantize(graph: Graph, context: Context) -> Graph:
    """From ranges to the int8 graph. It may be called again under other settings; unchanged layers are reused."""
    return QuantizeWeights()(InsertScales()(graph, context), context)


@dataclass(frozen=True)
class Guard:
    """Rehearse quantization, and mark for float the layers that would ruin an output or one of its channels."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        statistics = context.statistics
        imposed = any(is_imposed(graph, name, statistics) for name in graph.ranges)
        rounds = ROUNDS if is_automatic(context.config) and not imposed and not context.config.quantization.runs else 0
        while damage := _damage(graph, context):
            names = ", ".join(repr(model_name(name)) for name in damage)
            if not rounds or not _widen(graph, damage, f"in 8 bits it ruined some or all of {names}", context):
                cure = "The report ranks the layers by harm; quantization.skip keeps them in float."
                context.log.warning("Quantization ruins some or all of %s. %s", names, cure)
                break
            rounds -= 1
        return graph


def _damage(graph: Graph, context: Context) -> dict[str, Array]:
    """For each result that is ruined, or has ruined channels: the weight of squared error there, and 0 elsewhere."""
    witnesses = context.statistics.witnesses
    if not witnesses:
        return {}
    quantized = quantize(graph, context)
    chosen = reordered(graph)
    judged = [name for name in results(graph) if name not in chosen and name in quantized.types]
    if not (judged := [name for name in judged if name in witnesses[0]]):
        return {}
    public = {name: public for public, name in quantized.outputs.items()}
    if hidden := {name: name for name in judged if name not in public}:  # otherwise this build serves codegen too
        quantized = quantized.with_outputs({**quantized.outputs, **hidden})
    model = load_graph(quantized, context.toolchain, lower=context.lower)
    runs = list(in_parallel(lambda index: model.run(context.samples[index]), witnesses))
    damage = {}
    for name in judged:
        pairs = [(witness[name], run[public.get(name, name)]) for witness, run in zip(witnesses.values(), runs)]
        if (pairs := [(a, b) for a, b in pairs if a.shape == b.shape]) and (weight := _ruined(pairs)).any():
            damage[name] = weight
    return damage


def _ruined(pairs: list[tuple[Array, Array]]) -> Array:
    strengths = signals([a for a, _ in pairs])
    with np.errstate(invalid="ignore"):
        noises = averages([b - a for a, b in pairs], 2)
    supports = averages([np.abs(a) > 1e-6 * np.sqrt(strengths[0]) for a, _ in pairs])
    weight = np.zeros(())
    for index, (signal, noise, support) in enumerate(zip(strengths, noises, supports)):
        floor, least_support = (RUINED_CHANNEL, LEAST_SUPPORT) if index else (RUINED_TENSOR, 0)
        ruined = (noise > signal * 10 ** (-floor / 10)) & (support > least_support)
        weight = weight + ruined / np.where(ruined, signal, 1)
    return weight


def _widen(graph: Graph, damage: Mapping[str, Array], reason: str, context: Context) -> bool:
    """Mark the layers that do most of the damage. False if none is left to blame."""
    sensitivities = Prober(graph, context).measure(damage)
    harms = {name: choice.harm_under(sensitivities[name]) for name, choice in context.plan.items()}
    left = total = sum(harms.values())
    for name in sorted(harms, key=lambda name: -harms[name] / context.plan[name].cycles):
        if left <= (1 - BLAME) * total:
            break
        context.widened[name] = reason
        left -= harms[name]
    return total > 0
