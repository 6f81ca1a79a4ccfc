"""Rounding filters to int8, within the bounds of narrow sums, so that the errors cancel on real inputs."""

import numpy as np

from ir import Array
from ir.dims import ceil_div
from passes.calibration.correlations import Correlations
from passes.codegen.runs import STEP, lane_limit

SHRINKS = np.linspace(1, 0.76, 7, dtype=np.float32)  # scales to try, below what the heaviest run needs
SPARE = 1.5  # in a lane before rounding, which can add a little
LUCKY_DEPTH, MOST_TRIES = 256, 12  # short filters round much better at some scales than at others
BATCH = 16  # weights whose errors are passed on in one product
TINY = 1e-30


def weight_limit(depth: int, clamp: int) -> int:
    """The largest weight with which no sum of products can leave int32."""
    return min(clamp, (2**31 - 1) // (255 * depth))


def choose_scales(filters: Array, run: int, limit: int, top: int = 255) -> tuple[Array, Array]:
    """For [..., depth]: each filter's scale, and the variance of the error that its weights will have."""
    scales = np.maximum(np.maximum(filters.max(-1), -filters.min(-1)) / limit, TINY)
    if not run:
        return scales, np.square(scales, dtype=np.float64) / 12
    depth, full = filters.shape[-1], lane_limit(top) - SPARE
    run = min(run, ceil_div(depth, STEP))
    lanes = _padded(filters, STEP * run).reshape(-1, STEP * run)
    sides = (np.arange(STEP * run)[:, None] % STEP // 2 == [0, 1]).astype(np.float32)
    positive = np.maximum(lanes, 0) @ sides
    loads = np.concatenate([positive, positive - lanes @ sides], axis=1).reshape(*filters.shape[:-1], -1)
    heaviest = np.maximum(loads.max(-1) / full, scales)
    loads /= heaviest[..., None]
    # Trimming the few runs that overflow, each among its weights of one sign, costs less than a coarser scale for all.
    tried = np.maximum(np.multiply.outer(SHRINKS, np.ones_like(scales)), scales / heaviest)
    excesses = (np.maximum(loads - full * each[..., None], 0) for each in tried)
    errors = tried**2 / 12 + np.array([np.vecdot(excess, excess) for excess in excesses]) / (run * depth)
    best = np.take_along_axis(tried, errors.argmin(0)[None], 0)[0]
    return best * heaviest, errors.min(0) * np.square(heaviest, dtype=np.float64)


def round_filters(
    filters: Array, steps: Array, seen: Correlations, run: int, limit: int, top: int = 255
) -> tuple[Array, Array]:
    """The int8 weights and the scales of [groups, outputs, depth], into which the inputs' steps have been folded."""
    groups, outputs, depth = filters.shape
    tries = min(max(1, LUCKY_DEPTH // depth), MOST_TRIES)
    stretches = np.geomspace(1, 1.06, tries, dtype=np.float32)[:, None]
    scales = choose_scales(filters, run, limit, top)[0][:, None] * stretches
    exact = (filters[:, None] / scales[..., None]).reshape(groups, tries * outputs, depth)
    block_steps = seen.blocks.split(steps[:, None], 1)
    feedback = seen.feedback * block_steps.mT / block_steps
    columns = np.ascontiguousarray(seen.blocks.split(exact).transpose(2, 0, 1))
    del exact
    codes, misses = _round_columns(columns, feedback, run, limit, lane_limit(top))
    codes = seen.blocks.join(codes.transpose(1, 2, 0))
    if tries == 1:
        return codes, scales[:, 0]
    losses = np.einsum("kgo,gk->go", np.square(misses), seen.residual / np.square(steps, dtype=np.float64))
    best = (losses.reshape(scales.shape) * stretches**2).argmin(1)[:, None]
    codes = np.take_along_axis(codes.reshape(groups, tries, outputs, depth), best[..., None], 1)
    return codes[:, 0], np.take_along_axis(scales, best, 1)[:, 0]


def _round_columns(exact: Array, feedback: Array, run: int, limit: int, room: int) -> tuple[Array, Array]:
    """Round [weights, blocks, outputs] in order, each weight taking on the errors of those before it (as in GPTQ).

    Returns the codes, and by how much each missed what the feedback asked of it.
    """
    length = STEP * run
    # Each row is replaced as its turn comes.
    codes = _overflow(exact, run, room - SPARE) if run else np.zeros_like(exact)
    errors, misses = exact.copy(), exact
    by_block = errors.transpose(1, 0, 2)
    rooms = np.empty((2, 2, *exact.shape[1:]), np.float32)  # the least and the most that each lane can still take
    lanes, bounds = [tuple(lane) for lane in rooms], np.array([-limit, limit], np.float32)
    for k, (wanted, code, error) in enumerate(zip(misses, codes, errors)):
        start = k - k % BATCH
        if k == start > 0:
            misses[k : k + BATCH] += (feedback[:, k : k + BATCH, :k] @ by_block[:, :k]).transpose(1, 0, 2)
        elif k:
            wanted += (feedback[:, k : k + 1, start:k] @ by_block[:, start:k])[:, 0]
        np.rint(wanted - code, out=code).clip(*bounds, out=code)
        if run:
            if k % length == 0:
                rooms[:, 0], rooms[:, 1] = -room, room
            low, high = lanes[k % STEP // 2]
            np.minimum(np.maximum(code, low, out=code), high, out=code)
            np.maximum(low, low - code, out=low)
            np.minimum(high, high - code, out=high)
        error -= code
    misses -= codes
    return codes.astype(np.int8), misses


def _overflow(exact: Array, run: int, full: float) -> Array:
    """What to take from each of [weights, ...] so that the lanes of every run fit: the same from all of a sign."""
    lanes = _padded(exact, STEP * run, 0).reshape(-1, run, 2, 2, exact[0].size)
    positive = np.maximum(lanes, 0).sum((1, 3))
    taken = np.zeros_like(lanes)
    for sign, load in ((1, positive), (-1, positive - lanes.sum((1, 3)))):
        which, side, column = np.nonzero(load > full)
        sizes = np.maximum(sign * lanes[which, :, side, :, column], 0)
        flat = -np.sort(-sizes.reshape(len(side), 2 * run))
        cut = ((flat.cumsum(1) - full) / np.arange(1, 2 * run + 1)).max(1)
        taken[which, :, side, :, column] += sign * np.minimum(sizes, cut[:, None, None])
    return taken.reshape(-1, *exact.shape[1:])[: len(exact)]


def _padded(array: Array, multiple: int, axis: int = -1) -> Array:
    widths = np.zeros((array.ndim, 2), int)
    widths[axis, 1] = -array.shape[axis] % multiple
    return np.pad(array, widths) if widths.any() else array
