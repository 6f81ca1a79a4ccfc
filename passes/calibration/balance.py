"""Choosing a scale for each channel.

A channel's scale is folded into the weights that read it. A fine one rounds the channel well but its weights badly,
and clips what calibration did not see; so the scales are chosen for the least sum of all three harms.
"""

from dataclasses import dataclass

import numpy as np

from ir import Array, Graph, Node, Range
from passes.calibration.layers import by_channel, filters
from passes.calibration.statistics import Statistics, TensorStatistics
from passes.codegen.costs import Layer

HEADROOMS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 6)
EVENNESS = (0, *np.geomspace(0.5, 4, 7))  # how far scales move towards those that suit the weights
HELD_OUT = 2  # the outermost samples of each channel stand in for data yet to come
CLIPPING_COST = 5  # an extreme value has neighbours that are nearly as large
LEAST_SHARE = 0.3  # of the mean channel's noise: below that, a finer scale gains nothing and risks clipping
FEW_SAMPLES_SHARE = 16  # added for one sample, in which many channels never wake, and less and less for more
WIDE_STEP, NARROW_STEP = 4 / 127, 8 / 127  # typical steps of weights, in their root mean square
TINY = 1e-30


@dataclass(frozen=True)
class Stakes:
    """What the steps of a tensor's channels bear on."""

    inputs: Array  # the harm of noise of variance 1 in each channel
    layers: list[tuple[Array, Array]]  # for each reader, [groups, channels]: its weights' energy, its inputs' variance
    least_share: float

    @classmethod
    def of(cls, graph: Graph, readers: list[Node], statistics: Statistics, narrow: bool) -> "Stakes":
        layers = []
        for node in readers:
            weights, costs = filters(graph, node), Layer.of(graph, node)
            step = NARROW_STEP if narrow and costs.int8_cycles(4) < costs.int8_cycles(0) else WIDE_STEP
            matters = statistics.sensitivities[node.output].outputs.reshape(len(weights), 1, -1)
            energy = ((matters / matters.max()).astype(np.float32) @ np.square(weights))[:, 0] * matters.max()
            pair = energy * step**2 / 12 / weights.shape[2], statistics.correlations[node.output].residual
            energy, variance = (by_channel(each, node).reshape(len(weights), -1) for each in pair)
            layers.append((energy, variance))
        inputs = np.sum([statistics.sensitivities[node.output].inputs for node in readers], axis=0)
        samples = statistics.tensors[readers[0].inputs[0]].samples
        return cls(inputs, layers, LEAST_SHARE + FEW_SAMPLES_SHARE / samples**1.5)

    def weight_harm(self, steps: Array) -> Array:
        """Of [..., channels]. A filter's step follows its size after folding, and multiplies the codes' variance."""
        total = np.zeros(steps.shape[:-1])
        for energy, variance in self.layers:
            squares = np.square(steps).reshape(*steps.shape[:-1], *energy.shape)
            total += np.vecdot(np.vecdot(squares, energy), np.vecdot(1 / squares, variance))
        return total

    def suited_steps(self) -> Array:
        """Up to a factor, those with the least harm from the weights."""
        energy, variance = (np.sum([each.ravel() for each in part], axis=0) for part in zip(*self.layers))
        return ((variance + TINY) / (energy + 1e-12 * energy.max() + TINY)) ** 0.25

    def level(self, steps: Array) -> Array:
        """The square root of the harm that a mean channel does."""
        return np.sqrt(np.square(steps) @ self.inputs / len(self.inputs))[..., None]

    def floored(self, steps: Array) -> Array:
        return np.maximum(steps, self.level(steps) * np.sqrt(self.least_share / self.inputs)) + 1e-20


def channel_ranges(seen: TensorStatistics, base: Range, envelope: Range, stakes: Stakes) -> Range:
    """Between each channel's base range and the tensor's envelope, by cross-validation over the samples."""
    least = 1 + 3 / seen.samples
    headrooms = np.array([least, *(each for each in HEADROOMS if each > least)])[:, None, None]
    suited = stakes.suited_steps()

    def candidates(low: Array, high: Array) -> tuple[Array, Array]:
        """[headroom, evenness, channel]"""
        low = np.clip(headrooms * low, envelope.low, 0)
        high = np.clip(headrooms * high, 0, envelope.high)
        even = suited / stakes.level(suited) * stakes.level(high - low) * np.array(EVENNESS)[:, None]
        wanted = stakes.floored(np.maximum(high - low, even))
        share = np.clip((wanted - (high - low)) / (envelope.high - envelope.low - (high - low) + TINY), 0, 1)
        return low + share * (envelope.low - low), high + share * (envelope.high - high)

    low, high = candidates(base.low, base.high)
    steps = (high - low) / 255 + 1e-20
    rounded = (np.count_nonzero(seen.rows, axis=0) + 1) / (len(seen.rows) + 1)  # zeros are exact
    harm = np.square(steps) @ (stakes.inputs * rounded / 12) + stakes.weight_harm(steps)

    inner = seen.ranked(HELD_OUT)
    trial_low, trial_high = candidates(np.maximum(inner.low[:-1], base.low), np.minimum(inner.high[:-1], base.high))
    for rank in range(HELD_OUT):
        outer = seen.ranked(rank)
        below = np.maximum(trial_low - np.maximum(outer.low[:-1], envelope.low), 0)
        above = np.maximum(np.minimum(outer.high[:-1], envelope.high) - trial_high, 0)
        harm += (below**2 + above**2) @ stakes.inputs * CLIPPING_COST / seen.count
    best = np.unravel_index(harm.argmin(), harm.shape)
    return Range(low[best], high[best])
