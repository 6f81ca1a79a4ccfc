"""Narrow sums: how many weights a 16-bit lane can sum without overflow, whatever the input.

A filter is read in steps of four weights. Over a run of steps, one lane sums the first two products of each step
and another the last two. With codes up to 255, a lane is safe if its positive weights sum to at most 128 and
its negative ones to at least -128. Codes with a lower top leave room for more.
"""

import numpy as np

from ir import Array
from ir.dims import ceil_div
from passes.codegen.layout import STEP

LONGEST_RUN = 32


def lane_limit(top: int) -> int:
    """For codes up to `top`. A target that multiplies signed codes meets -128 even if the top is lower."""
    return (2**15 - 1) // max(top, 128)


def lanes(depth: int, run: int) -> Array:
    """For each weight of a filter, the number of the lane that sums it."""
    index = np.arange(depth)
    return index // (STEP * run) * 2 + index % STEP // 2


def largest_sums(filters: Array, zero_points: Array | float, top: int) -> Array:
    """For [..., depth]: the greatest size of each Σ (code - zero point) * weight, with codes in 0..top.

    top * Σ negative weights <= Σ code * weight <= top * Σ positive weights
    """
    positive = np.maximum(filters, 0).sum(-1, np.float64)
    negative = filters.sum(-1, np.float64) - positive
    of_zero_points = np.vecdot(filters, np.ones(filters.shape[-1]) * zero_points) if np.any(zero_points) else 0
    return np.maximum(top * positive - of_zero_points, of_zero_points - top * negative)


def longest_safe_run(filters: Array, top: int = 255) -> int:
    """Of int8 [outputs, depth], in steps; 0 if even one step could overflow."""
    runs = list(range(min(ceil_div(filters.shape[1], STEP), LONGEST_RUN), 0, -1))
    sample = _loads(filters[:4])  # a few filters rule out most lengths, so the bulk is seldom read twice
    parts = np.array_split(filters, 1 + filters.size // 2**19)
    limit = lane_limit(top)
    likely = (run for run in runs if _heaviest(sample, run) <= limit)
    return next((run for run in likely if all(_heaviest(_loads(part), run) <= limit for part in parts)), 0)


def _loads(filters: Array) -> Array:
    """[steps, ...]: what each step adds to each lane, of either sign."""
    steps = ceil_div(filters.shape[1], STEP)
    weights = np.zeros((steps * STEP, len(filters)), np.int16)
    weights[: filters.shape[1]] = filters.T
    pairs = weights.reshape(steps, 2, 2, -1)
    positive = np.maximum(pairs, 0)
    upward = positive[:, :, 0] + positive[:, :, 1]
    return np.stack([upward, upward - pairs[:, :, 0] - pairs[:, :, 1]], axis=1)


def _heaviest(loads: Array, run: int) -> int:
    count = len(loads) // run
    whole, rest = loads[: count * run].reshape(count, run, *loads.shape[1:]), loads[count * run :]
    return int(max(whole.sum(1, np.int16).max(initial=0), rest.sum(0, np.int16).max(initial=0)))
