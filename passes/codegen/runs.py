"""Narrow sums: how many weights a 16-bit lane can sum without overflow, whatever the input.

A filter is read in steps of four weights. Over a run of steps, one lane sums the first two products of each step
and another the last two. Codes are at most 255, so a lane is safe if its positive weights sum to at most 128 and
its negative ones to at least -128.
"""

import numpy as np

from ir import Array

STEP = 4
LANE_LIMIT = 128
LONGEST_RUN = 32


def lanes(depth: int, run: int) -> Array:
    """For each weight of a filter, the number of the lane that sums it."""
    index = np.arange(depth)
    return index // (STEP * run) * 2 + index % STEP // 2


def longest_safe_run(filters: Array) -> int:
    """Of int8 [outputs, depth], in steps; 0 if even one step could overflow."""
    steps = -(-filters.shape[1] // STEP)
    candidates = list(range(min(steps, LONGEST_RUN), 0, -1))
    # A few filters rule out most lengths, so that the bulk is usually checked for only one.
    for part in (filters[:16], *np.array_split(filters, 1 + filters.size // 2**20)):
        weights = np.pad(part.T, [(0, steps * STEP - part.shape[1]), (0, 0)]).astype(np.int16, order="C")
        signed = np.maximum(np.concatenate([weights, -weights], axis=1), 0).reshape(steps, 2, 2, -1)
        loads = (signed[:, :, 0] + signed[:, :, 1]).reshape(steps, -1)
        totals = np.zeros((steps + 1, loads.shape[1]), np.int16)  # these wrap, but their differences are right
        np.cumsum(loads, axis=0, out=totals[1:])
        candidates = [run for run in candidates if _heaviest(totals, run) <= LANE_LIMIT]
    return candidates[0] if candidates else 0


def _heaviest(totals: Array, run: int) -> int:
    steps = len(totals) - 1
    return int(np.diff(totals[[*range(0, steps, run), steps]], axis=0).max(initial=0))
