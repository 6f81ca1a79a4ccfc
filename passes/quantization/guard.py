"""A search for a plan that ruins no output and no channel: it tries each plan, and widens the layers to blame."""

import logging
from collections.abc import Mapping

import numpy as np

from ir import Array, model_name
from passes.bundle import load_graph
from passes.calibration.sensitivity import SensitivityProbe
from passes.evaluation.power import averages, signals
from passes.evaluation.results import reordered, results
from passes.evaluation.testbed import Testbed
from passes.quantization.plan import Plan
from passes.quantization.planner import Planner
from passes.support.parallel import in_parallel

RUINED_TENSOR, RUINED_CHANNEL = 10, 3  # dB: an error of a third of the signal, and of 70% of it
LEAST_SUPPORT = 0.25  # a channel that is rarely anything but zero says too little
ROUNDS = 3
BLAME = 0.9  # the share of the harm to remove in one round: 10 dB


def guard(plan: Plan, planner: Planner, testbed: Testbed, log: logging.Logger) -> Plan:
    rounds = ROUNDS if plan.policy.is_automatic else 0
    while damage := _damage(plan, planner, testbed):
        names = ", ".join(repr(model_name(name)) for name in damage)
        if not rounds or not (culprits := _culprits(plan, damage, planner, testbed)):
            cure = "The report ranks the layers by harm; quantization.skip keeps them in float."
            log.warning("Quantization ruins some or all of %s. %s", names, cure)
            break
        reasons = dict.fromkeys(culprits, f"in 8 bits it ruined some or all of {names}")
        plan = planner.plan(plan.graph, plan.policy.keeping_in_float(reasons))
        rounds -= 1
    return plan


def _damage(plan: Plan, planner: Planner, testbed: Testbed) -> dict[str, Array]:
    """For each result that is ruined, or has ruined channels: the weight of squared error there, and 0 elsewhere."""
    references = planner.profile.float_results
    if not references:
        return {}
    quantized, incomparable = planner.apply(plan), reordered(plan.graph)
    judged = [name for name in results(plan.graph) if name not in incomparable and name in quantized.types]
    if not (judged := [name for name in judged if name in references[0]]):
        return {}
    public = {name: public for public, name in quantized.outputs.items()}
    if hidden := {name: name for name in judged if name not in public}:  # otherwise this build serves codegen too
        quantized = quantized.with_outputs({**quantized.outputs, **hidden})
    model = load_graph(quantized, testbed.toolchain, lower=testbed.lower)
    found = list(in_parallel(lambda index: model.run(testbed.samples[index]), references))
    damage = {}
    for name in judged:
        pairs = [(a[name], b[public.get(name, name)]) for a, b in zip(references.values(), found)]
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


def _culprits(plan: Plan, damage: Mapping[str, Array], planner: Planner, testbed: Testbed) -> list[str]:
    """The layers that do most of the damage, less those whose range or run the user has set."""
    sensitivities = SensitivityProbe(plan.graph, planner.profile, testbed.samples, testbed.toolchain).measure(damage)
    harms = {
        name: choice.harm_under(sensitivities[name]) for name, choice in plan.choices.items() if name in sensitivities
    }
    culprits, left, total = [], sum(harms.values()), sum(harms.values())
    for name in sorted(harms, key=lambda name: -harms[name] / plan.choices[name].cycles):
        if left <= (1 - BLAME) * total:
            break
        if name not in plan.dictated:
            culprits.append(name)
        left -= harms[name]
    return culprits
