"""Attention whose two products are in integers. It finds its own scales, so it needs no calibration."""

import math
from dataclasses import dataclass

import numpy as np

from ir.errors import require
from ir.ops.formula import evaluate
from ir.ops.functions import ROUNDER
from ir.ops.primitives import fma
from ir.ops.rows import Attention
from ir.tensors import FLOAT, Array, TensorType

WIDTHS = (8, 10)  # bits
EXACT_SUMS = 2**24  # every sum stays below this, so a CPU may multiply bytes, int16 or floats, and get the same
MOST_DEPTH = 512  # the most unsigned bytes times signed ones that stay below that
HIDING_GAP = 5000  # models hide a key by a mask of -10,000 or lower, and no trained score comes near that
LEAST_PEAK = 1e-20  # keeps gains finite, and steps clear of the subnormal numbers


@dataclass(frozen=True)
class ValueFormat:
    """How the weights of a softmax, and the values that they multiply, are rounded."""

    weight_levels: int
    value_levels: int
    key_block: int  # the keys that share a scale for their weights; the product of all three is below EXACT_SUMS
    exp: str  # a formula whose error is well below that of the rounding


VALUE_FORMATS = {8: ValueFormat(255, 127, 256, "RoughExp"), 10: ValueFormat(511, 511, 64, "QuickExp")}


@dataclass(frozen=True)
class QAttention(Attention):
    """Attention, with the operands of q k' rounded to `score_bits`, and those of weights times v to `value_bits`.

    Unlike the float one, it is defined to the last bit. For each head:

    - Keys that the mask hides from every query are left out, so padding changes no result and takes no time.
    - Each channel of k is centred, which softmax cannot see, and gets its own step. q takes those steps over, and
      each query gets a step.
    - Each channel of v is centred on its mean, so a weight that rounds to zero counts as one on the mean value.
    - The exponentials are rounded before they are normalised, relative to the largest in their block of keys, and the
      result is divided by their sum before rounding.
    """

    score_bits: int = 8
    value_bits: int = 8

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *mask: TensorType) -> TensorType:
        result = super().infer(q, k, v, *mask)
        require(self.score_bits in WIDTHS and self.value_bits in WIDTHS, f"its widths must be among {WIDTHS}")
        fits = all(isinstance(x.channels, int) and 0 < x.channels <= MOST_DEPTH for x in (q, k, v))
        require(fits, f"its depths must be fixed, and from 1 to {MOST_DEPTH}")
        require(all(each.channels != 1 or k.shape[1] == 1 for each in mask), "its mask must have a value for each key")
        return result

    def score_levels(self, depth: int) -> int:
        """The greatest code of a query or a key."""
        return min(2 ** (self.score_bits - 1) - 1, math.isqrt(EXACT_SUMS // depth))

    @property
    def value_format(self) -> ValueFormat:
        return VALUE_FORMATS[self.value_bits]

    @np.errstate(all="ignore")
    def evaluate(self, q: Array, k: Array, v: Array, *mask: Array) -> Array:
        (batches, queries, heads, _), keys = q.shape, k.shape[1]
        result = np.zeros((batches, queries, heads, v.shape[3]), FLOAT)
        if not keys or not queries:
            return result
        masks = mask[0] if mask else np.zeros((1, 1, 1, keys), FLOAT)
        masks = np.broadcast_to(masks, (batches, *masks.shape[1:]))
        for batch, index in np.ndindex(*masks.shape[:2]):
            own = masks[batch, index]
            sharing = slice(index, index + 1) if masks.shape[1] > 1 else slice(heads)  # the heads that have this mask
            visible = ~np.all(own < _largest(own, -1) - np.float32(HIDING_GAP), axis=0)
            own_q, own_k, own_v = (x[batch, :, sharing].swapaxes(0, 1) for x in (q, k, v))
            scores = self._scores(own_q, own_k[:, visible], own[:, visible])
            result[batch, :, sharing] = self._weighted_values(scores, own_v[:, visible]).swapaxes(0, 1)
        return result

    def _scores(self, q: Array, k: Array, mask: Array) -> Array:
        """q k' * scale + mask, for [heads, tokens, depth], less a constant for each query."""
        levels = np.float32(self.score_levels(q.shape[-1]))
        middle = _largest(k, -2) * np.float32(0.5) - _largest(-k, -2) * np.float32(0.5)
        key_codes, key_steps = _rounded(k - middle, -2, levels)
        query_codes, query_steps = _rounded(q * (key_steps * np.float32(self.scale)), -1, levels)
        return fma(query_codes @ key_codes.mT, query_steps, mask)

    def _weighted_values(self, scores: Array, v: Array) -> Array:
        """softmax(scores) v. Block by block, the sums so far are rescaled to the largest score so far."""
        form, keys = self.value_format, v.shape[-2]
        mean = _sum_in_order(v, -2) / np.float32(keys)
        value_codes, value_steps = _rounded(v - mean, -2, np.float32(form.value_levels))
        best = np.full((*scores.shape[:-1], 1), np.finfo(FLOAT).min)
        total, sums = np.zeros_like(best), np.zeros((*scores.shape[:-1], v.shape[-1]), FLOAT)
        for first in range(0, keys, form.key_block):
            block = slice(first, first + form.key_block)
            block_best = _largest(scores[..., block], -1)
            weights = evaluate(form.exp, scores[..., block] - block_best)
            weight_codes = _nearest(weights, np.float32(form.weight_levels))
            earlier_best, best = best, np.maximum(block_best, best)
            earlier_gain, block_gain = (evaluate("QuickExp", each - best) for each in (earlier_best, block_best))
            total = fma(_sum_in_order(weights, -1), block_gain, total * earlier_gain)
            sums = fma(weight_codes @ value_codes[:, block], block_gain, sums * earlier_gain)
        return fma(sums * (1 / (total * np.float32(form.weight_levels))), value_steps, mean)


def _rounded(x: Array, axis: int, levels: np.float32) -> tuple[Array, Array]:
    """Codes from -levels to levels, as floats, and a step for each line along the axis. NaN gets the lowest code."""
    peak = np.maximum(_largest(np.abs(x), axis), np.float32(LEAST_PEAK))
    return np.fmin(np.fmax(_nearest(x, levels / peak), -levels), levels), peak / levels


def _nearest(x: Array, gain: Array | np.float32) -> Array:
    """x * gain, rounded once, to a whole number."""
    return fma(x, np.asarray(gain), np.array(ROUNDER, FLOAT)) - np.float32(ROUNDER)


def _largest(x: Array, axis: int) -> Array:
    """NaN never wins."""
    return np.fmax.reduce(x, axis, keepdims=True, initial=-np.inf)


def _sum_in_order(x: Array, axis: int) -> Array:
    return x.cumsum(axis).take([-1], axis)
