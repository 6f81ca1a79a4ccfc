"""Narrow sums: how many weights a 16-bit lane can sum without overflow, whatever the input.

A filter is read in steps of four weights. Over a run of steps, one lane sums the first two products of each step
and another the last two. Codes are at most 255, so a lane is safe if its positive weights sum to at most 128 and
its negative ones to at least -128.
"""

import numpy as np

from ir import Array
from ir.dims import ceil_div

STEP = 4
LANE_LIMIT = 128
LONGEST_RUN = 32


def lanes(depth: int, run: int) -> Array:
    """For each weight of a filter, the number of the lane that sums it."""
    index = np.arange(depth)
    return index // (STEP * run) * 2 + index % STEP // 2


def longest_safe_run(filters: Array) -> int:
    """Of int8 [outputs, depth], in steps; 0 if even one step could overflow."""
    runs = list(range(min(ceil_div(filters.shape[1], STEP), LONGEST_RUN), 0, -1))
    sample = _loads(filters[:4])  # a few filters rule out most lengths, so the bulk is seldom read twice
    parts = np.array_split(filters, 1 + filters.size // 2**19)
    safe = (run for run in runs if _is_safe(sample, run) and all(_is_safe(_loads(x), run) for x in parts))
    return next(safe, 0)


def _loads(filters: Array) -> Array:
    """[steps, ...]: what each step adds to each lane, of either sign."""
    steps = ceil_div(filters.shape[1], STEP)
    weights = np.zeros((steps * STEP, len(filters)), np.int16)
    weights[: filters.shape[1]] = filters.T
    pairs = weights.reshape(steps, 2, 2, -1)
    positive = np.maximum(pairs, 0)
    upward = positive[:, :, 0] + positive[:, :, 1]
    return np.stack([upward, upward - pairs[:, :, 0] - pairs[:, :, 1]], axis=1)


def _is_safe(loads: Array, run: int) -> bool:
    count = len(loads) // run
    whole, rest = loads[: count * run].reshape(count, run, *loads.shape[1:]), loads[count * run :]
    return max(whole.sum(1, np.int16).max(initial=0), rest.sum(0, np.int16).max(initial=0)) <= LANE_LIMIT
