"""The one object that makes plans and applies them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from ir import Graph
from passes.calibration import Profile
from passes.calibration.attention import roundable_attentions
from passes.quantization import scales
from passes.quantization.attention import attention_options
from passes.quantization.options import Group, Problem
from passes.quantization.plan import Choice, Option, Plan
from passes.quantization.policy import Policy
from passes.quantization.solver import aim_for, solve
from passes.quantization.weights import WeightRounder
from passes.support.parallel import in_parallel


class Planner:
    """Graphs, policies and plans never change, so it can remember its last answers.

    The passes then get for nothing the plan and the graphs that the guard has just tried, and a search rounds again
    only the layers whose choice has changed.
    """

    def __init__(self, original: Graph, profile: Profile, log: logging.Logger) -> None:
        """`original` is the float graph whose nodes the config names."""
        self.profile = profile
        self.plan = lru_cache(1)(lambda graph, policy: make_plan(graph, profile, policy, original))
        self.insert_scales = lru_cache(1)(scales.insert_scales)
        self.quantize_weights = lru_cache(1)(WeightRounder(profile, log).quantize)

    def apply(self, plan: Plan) -> Graph:
        """The quantized graph, as the passes `insert_scales` and `quantize_weights` make it."""
        return self.quantize_weights(self.insert_scales(plan), plan)


def make_plan(graph: Graph, profile: Profile, policy: Policy, original: Graph) -> Plan:
    problem = Problem(graph, profile, policy, original)
    groups = list(in_parallel(Group.options, problem.groups()))
    groups += [attention_options(problem, node) for node in roundable_attentions(graph)]
    if policy.widened:
        groups = [[_at_least_16_bits(option, policy.widened) for option in group] for group in groups]
    aim = aim_for(graph) if policy.is_automatic else None
    choices = solve(groups, problem.fixed_cycles(), problem.settings.time_per_db, aim).choices
    in_order = {node.output: choices[node.output] for node in graph.nodes if node.output in choices}
    # The guard may also keep a table in float.
    tables = {node.name for node in graph.nodes if node.output in policy.kept_in_float and node.output not in choices}
    return Plan(graph, policy, in_order, problem.skipped | tables, problem.dictated())


def _at_least_16_bits(option: Option, reasons: Mapping[str, str]) -> Option:
    """With no other choices left for these layers. Float is always among those."""
    if reasons.keys().isdisjoint(option.choices):
        return option
    choices = {}
    for name, own in option.choices.items():
        if name in reasons:
            own = [replace(each, reason=reasons[name], least_time_per_db=0) for each in own if not is_8_bits(each)]
        # The tensor's other readers may take its 16-bit codes too.
        choices[name] = [replace(each, least_time_per_db=0) if each.inputs else each for each in own]
    return replace(option, choices=choices)


def is_8_bits(choice: Choice) -> bool:
    """Integer attention counts too, having no wider form than float."""
    if choice.weights:
        return choice.weights.dtype.itemsize == 1
    return choice.harm > 0
