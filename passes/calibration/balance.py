"""Choosing a scale s_c for each channel c of a tensor.

The scale is folded into the weights that read the channel. A fine one rounds the channel well, but leaves its weights
small beside the others of their filter, and clips what calibration did not see. So three harms are added:

    rounding the tensor     Σ_c a_c · s_c² / 12                     a: the sensitivity of each input channel
    rounding the weights    (Σ_c e_c · s_c²) · (Σ_c v_c / s_c²)     see `HarmModel`
    clipping                Σ_c a_c · mean(overshoot_c²)

A few families of scales are tried, and the one with the least sum wins.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ir import Array, Graph, Node, Range
from ir.formats import INT8_WEIGHTS, UINT8_CODES
from passes.calibration.layers import by_channel, filters
from passes.calibration.profile import Profile
from passes.calibration.statistics import TensorStatistics
from passes.codegen.convolution import Layer, gains_by_runs

HEADROOMS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 6)  # factors on each channel's range, about a third of a bit apart
EVENNESS = (0, *np.geomspace(0.5, 4, 7))  # how far scales move towards those that suit the weights
RECORD_MARGIN = 3  # over n samples: about how far, as a share of its range, a channel's next record lies beyond
HELD_OUT = 2  # the outermost samples of each channel stand in for data yet to come
CLIPPING_COST = 5  # only a sample's extreme is known, and it has neighbours that are nearly as large
# Of the mean channel's harm. Below that, a finer scale gains little, risks clipping, and rounds the channel's weights
# away. EfficientNet and MobileNetV3 lose 1 dB at half of it, and most models as much at five times.
LEAST_SHARE = 0.6
FEW_SAMPLES_SHARE = 16  # added for one sample, in which many channels never wake, and less and less for more
# A filter's scale, in its weights' root mean square: its peak is about 4 of those, and a narrow run costs a bit more.
WIDE_WEIGHT_SCALE, NARROW_WEIGHT_SCALE = 4 / INT8_WEIGHTS.limit, 8 / INT8_WEIGHTS.limit
TYPICAL_RUN = 4
LEAST_SCALE = 1e-20  # its inverse is finite in float32
TINY = 1e-30


class Reader(NamedTuple):
    """What one layer stands to lose by each channel's scale. Both are [groups, channels]."""

    energy: Array  # e: the squares of the weights that read it, each times the sensitivity of its filter's output
    variance: Array  # v: the variance of the channel that error feedback cannot make up for


@dataclass(frozen=True)
class HarmModel:
    """How the scales of a tensor's channels bear on the outputs.

    After folding, a filter's weights are w_c · s_c. Its own scale is a fixed multiple of their root mean square, so
    the error of each has a variance in proportion to Σ w_c² s_c². Those errors meet codes of variance v_c / s_c².
    """

    sensitivity: Array  # a
    readers: list[Reader]
    least_share: float

    @classmethod
    def of(cls, graph: Graph, readers: list[Node], profile: Profile, narrow_sums: bool) -> "HarmModel":
        sensitivity = np.sum([profile.sensitivities[node.output].inputs for node in readers], axis=0)
        samples = profile.tensors[readers[0].inputs[0]].samples
        least_share = LEAST_SHARE + FEW_SAMPLES_SHARE / samples**1.5
        return cls(sensitivity, [_reader(graph, node, profile, narrow_sums) for node in readers], least_share)

    def weight_harm(self, scales: Array) -> Array:
        """(Σ e s²) · (Σ v / s²), for scales of [..., channels]."""
        total = np.zeros(scales.shape[:-1])
        for energy, variance in self.readers:
            squares = np.square(scales).reshape(*scales.shape[:-1], *energy.shape)
            total += np.vecdot(np.vecdot(squares, energy), np.vecdot(1 / squares, variance))
        return total

    def scales_for_weights(self) -> Array:
        """Up to a factor, those with the least `weight_harm`. By Cauchy and Schwarz, s = (v / e)^¼."""
        energy = np.sum([reader.energy.ravel() for reader in self.readers], axis=0)
        variance = np.sum([reader.variance.ravel() for reader in self.readers], axis=0)
        return ((variance + TINY) / (energy + 1e-12 * energy.max() + TINY)) ** 0.25

    def level(self, scales: Array) -> Array:
        """√mean(a s²): up to a factor, the square root of the harm that a mean channel does."""
        return np.sqrt(np.square(scales) @ self.sensitivity / len(self.sensitivity))[..., None]

    def floored(self, scales: Array) -> Array:
        """Widened until each channel does at least `least_share` of the mean channel's harm."""
        return np.maximum(scales, self.level(scales) * np.sqrt(self.least_share / self.sensitivity)) + LEAST_SCALE


def _reader(graph: Graph, node: Node, profile: Profile, narrow_sums: bool) -> Reader:
    weights, costs = filters(graph, node), Layer.of(graph, node)
    groups, _, depth = weights.shape
    is_narrow = narrow_sums and gains_by_runs(costs, TYPICAL_RUN)
    weight_scale = NARROW_WEIGHT_SCALE if is_narrow else WIDE_WEIGHT_SCALE
    sensitivity = profile.sensitivities[node.output].outputs.reshape(groups, 1, -1)
    unit = sensitivity.max()  # so that the product can be in float32
    energy = ((sensitivity / unit).astype(np.float32) @ np.square(weights))[:, 0] * unit
    energy = energy * weight_scale**2 / 12 / depth
    variance = profile.hessians[node.output].residual
    return Reader(by_channel(energy, node).reshape(groups, -1), by_channel(variance, node).reshape(groups, -1))


def channel_ranges(seen: TensorStatistics, base: Range, envelope: Range, model: HarmModel) -> Range:
    """The ranges with the least harm, between each channel's base range and the whole tensor's envelope."""
    least_headroom = 1 + RECORD_MARGIN / seen.samples
    headrooms = np.array([least_headroom, *(each for each in HEADROOMS if each > least_headroom)])
    tried = _candidates(base, seen.variants, envelope, headrooms, model)
    scales = (tried.high - tried.low) / UINT8_CODES.intervals + LEAST_SCALE
    rounded_share = (np.count_nonzero(seen.rows, axis=0) + 1) / (len(seen.rows) + 1)  # zeros are exact
    harm = np.square(scales) @ (model.sensitivity * rounded_share / 12) + model.weight_harm(scales)

    # Cross-validation: how far would the outermost samples overshoot ranges that were made without them?
    inner = seen.ranked(HELD_OUT)
    inner = Range(np.maximum(inner.low[:-1], base.low), np.minimum(inner.high[:-1], base.high))
    blind = _candidates(inner, seen.variants, envelope, headrooms, model)
    for rank in range(HELD_OUT):
        outer = seen.ranked(rank)
        below = np.maximum(blind.low - np.maximum(outer.low[:-1], envelope.low), 0)
        above = np.maximum(np.minimum(outer.high[:-1], envelope.high) - blind.high, 0)
        harm += (below**2 + above**2) @ model.sensitivity * CLIPPING_COST / seen.count
    best = np.unravel_index(harm.argmin(), harm.shape)
    return Range(tried.low[best], tried.high[best])


def _candidates(base: Range, least: Range, envelope: Range, headrooms: Array, model: HarmModel) -> Range:
    """Ranges of [headroom, evenness, channel]. Each covers the least range, which gets no headroom."""
    low = np.clip(np.minimum(headrooms[:, None, None] * base.low, least.low), envelope.low, 0)
    high = np.clip(np.maximum(headrooms[:, None, None] * base.high, least.high), 0, envelope.high)
    widths, suited = high - low, model.scales_for_weights()
    even_widths = suited / model.level(suited) * model.level(widths) * np.array(EVENNESS)[:, None]
    wanted = model.floored(np.maximum(widths, even_widths))
    # Both ends move the same share of their way to the envelope.
    share = np.clip((wanted - widths) / (envelope.high - envelope.low - widths + TINY), 0, 1)
    return Range(low + share * (envelope.low - low), high + share * (envelope.high - high))
