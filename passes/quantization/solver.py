"""Choosing one option for each group of layers, by the noise that it adds against the time that it saves.

The aim is the least

    log(time) + rate * log(NEGLIGIBLE + harm)

where the rate makes one decibel worth `time_per_db` percent of the time. Both time and harm are sums over the layers.
So at the optimum, harm has one price in cycles everywhere,

    price = rate * time / (NEGLIGIBLE + harm)

and at a given price each group can take its least cycles + price * harm by itself. Iteration finds the price.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ir import Graph
from passes.evaluation.results import results
from passes.quantization.plan import Choice, Option

NEGLIGIBLE = 3e-5  # noise over signal: beyond 45 dB, further decibels are worth less and less
MOST_ITERATIONS = 12  # the price settles in a few, unless it swings between two plans
URGENCIES = np.geomspace(1.2, 300, 30)  # factors on the price, each a fifth above the last, tried on the way to an aim


class Aim(NamedTuple):
    """A noisy model may take up to `slowdown` times as long, to get its harm down to this."""

    harm: float
    slowdown: float
    ample: float  # it goes on towards this harm, but only by wide layers that are worth their time at the usual rate


SCORES_AIM = Aim(1e-2, 1.04, 1e-2)  # 20 dB for a classifier's scores, which are only ranked
MAPS_AIM = Aim(3e-3, 1.7, 1e-3)  # 25 and 30 dB for maps and boxes, which are taken at face value


@dataclass(frozen=True)
class Solution:
    """The cheapest choices at one price."""

    price: float
    time_per_db: float  # which allows some choices only
    choices: dict[str, Choice]
    cycles: float

    @property
    def harm(self) -> float:
        return sum(choice.harm for choice in self.choices.values())


def aim_for(graph: Graph) -> Aim:
    kinds = [graph.types[name] for name in results(graph)]
    return MAPS_AIM if any(kind.rank > 2 and kind.shape[-2] != 1 for kind in kinds) else SCORES_AIM


def solve(groups: Sequence[list[Option]], fixed_cycles: float, time_per_db: float, aim: Aim | None) -> Solution:
    """`fixed_cycles` are those of the rest of the model."""

    def at(price: float, time_per_db: float) -> Solution:
        return _cheapest(groups, fixed_cycles, price, time_per_db)

    rate, balanced = time_per_db / 100 * 10 / math.log(10), at(0, time_per_db)
    for _ in range(MOST_ITERATIONS):
        price = rate * balanced.cycles / (NEGLIGIBLE + balanced.harm)
        if price == balanced.price:
            break
        balanced = at(price, time_per_db)

    if aim is None:
        return balanced

    def objective(solution: Solution) -> float:
        return math.log(solution.cycles) + rate * math.log(max(solution.harm, aim.ample))

    best = balanced
    for urgency in URGENCIES:
        if best.harm < aim.ample:
            break
        dearer = at(balanced.price * urgency, time_per_db * urgency)
        if dearer.cycles > aim.slowdown * balanced.cycles:
            break
        if best.harm >= aim.harm or objective(dearer) < objective(best):
            best = dearer
    return best


def _cheapest(groups: Sequence[list[Option]], fixed_cycles: float, price: float, time_per_db: float) -> Solution:
    def cost(choice: Choice) -> float:
        return choice.cycles + price * choice.harm if choice.least_time_per_db <= time_per_db else math.inf

    def total(option: Option) -> float:
        return option.cycles + sum(min(map(cost, choices)) for choices in option.choices.values())

    options = [min(group, key=total) for group in groups]
    choices = {name: min(own, key=cost) for option in options for name, own in option.choices.items()}
    cycles = sum(option.cycles for option in options) + sum(choice.cycles for choice in choices.values())
    return Solution(price, time_per_db, choices, fixed_cycles + cycles)
