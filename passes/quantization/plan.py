"""Deciding how each layer is computed, by the noise that it adds against the time that it saves."""

import math
from dataclasses import dataclass

import numpy as np

from ir import Graph
from passes.calibration.layers import is_depthwise, layers, readers
from passes.calibration.watch import results
from passes.context import Context
from passes.quantization.choices import Choice, Way
from passes.quantization.encodings import Encoding
from passes.quantization.options import Options, is_automatic
from passes.support.parallel import in_parallel

NEGLIGIBLE = 3e-5  # noise over signal: beyond 45 dB, further decibels are worth less and less
# A noisy model may take up to so many times as long, to reach an aim: 20 dB for a classifier's scores, which are
# only ranked, and 25 dB for maps and boxes, which are taken at face value.
SCORES_AIM, MAPS_AIM = (1e-2, 1.04), (3e-3, 1.7)
URGENCIES = np.geomspace(1.2, 300, 30)  # factors on the price of noise, tried on the way there


@dataclass(frozen=True)
class Plan:
    """The cheapest way for each group of layers, at one price of noise."""

    price: float
    worth: float
    ways: list[Way]
    choices: dict[str, Choice]

    @classmethod
    def at(cls, groups: list[list[Way]], price: float, worth: float) -> "Plan":
        ways = [min(group, key=lambda way: way.at(price, worth)[0]) for group in groups]
        return cls(price, worth, ways, {name: each for way in ways for name, each in way.at(price, worth)[1].items()})

    @property
    def cycles(self) -> float:
        return sum(way.cycles for way in self.ways) + sum(choice.cycles for choice in self.choices.values())

    @property
    def harm(self) -> float:
        return sum(choice.harm for choice in self.choices.values())


def make_plan(graph: Graph, context: Context) -> tuple[dict[str, Choice], dict[str, Encoding]]:
    """A choice for each layer, by its output, and an encoding for each tensor that is rounded."""
    options = Options(graph, context)
    depthwise = [[node] for node in layers(graph) if is_depthwise(graph, node)]
    together = [*readers(graph).values(), *depthwise]
    groups = list(in_parallel(options.ways, together))
    usual = _balanced(groups, options.other_cycles, context.config.quantization.time_per_db)
    is_dense = any(graph.types[name].rank > 2 and graph.types[name].shape[-2] != 1 for name in results(graph))
    (aim, slowdown), plan = MAPS_AIM if is_dense else SCORES_AIM, usual
    for factor in URGENCIES if is_automatic(context.config) else ():
        if plan.harm < aim:
            break
        dearer = Plan.at(groups, usual.price * factor, usual.worth * factor)
        if dearer.cycles + options.other_cycles > slowdown * (usual.cycles + options.other_cycles):
            break
        plan = dearer
    encodings = {nodes[0].inputs[0]: way.encoding for nodes, way in zip(together, plan.ways) if way.encoding}
    return {node.output: plan.choices[node.output] for node in layers(graph)}, encodings


def _balanced(groups: list[list[Way]], other_cycles: float, worth: float) -> Plan:
    """The least log(time) + rate * log(noise). There noise has one price in every layer, which iteration finds."""
    rate, plan = worth / 100 * 10 / math.log(10), Plan.at(groups, 0, worth)
    for _ in range(12):
        price = rate * (other_cycles + plan.cycles) / (NEGLIGIBLE + plan.harm)
        if price == plan.price:
            break
        plan = Plan.at(groups, price, worth)
    return plan
