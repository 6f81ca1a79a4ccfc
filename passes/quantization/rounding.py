"""Rounding filters to integers, within the bounds of narrow sums, so that the errors cancel on real inputs.

The *load* of a 16-bit lane is the sum of its positive weights over a run, or that of its negative ones. Neither may
exceed `lane_limit`: see `passes.codegen.runs`.
"""

import numpy as np

from ir import Array
from ir.dims import ceil_div
from ir.formats import UINT8_CODES, CodeFormat, WeightFormat
from passes.calibration.hessian import Hessian
from passes.calibration.methods import admm_scale
from passes.codegen.layout import STEP
from passes.codegen.runs import lane_limit, largest_sums

SHRINKS = np.linspace(1, 0.76, 7, dtype=np.float32)  # scales to try, below what the heaviest run needs
SPARE = 1.5  # in a lane before rounding, which can add a little
# Short filters round much better at some scales than at others. They are cheap, so they try several, 6% apart at most.
LUCKY_DEPTH, MOST_TRIES, MOST_STRETCH = 256, 12, 1.06
BATCH = 16  # weights whose errors are passed on in one product
ADMM_START, ADMM_ROUNDS = 1.25, 1000  # as in MNN
TINY = 1e-30


def choose_scales(
    filters: Array, weights: WeightFormat, codes: CodeFormat, zero_points: Array | float = 0
) -> tuple[Array, Array]:
    """For [..., depth]: each filter's scale, and the variance of the error that its weights will have.

    Trimming the few lanes that overflow costs less than a coarser scale for all. A lane has about `run` weights of
    one sign to share its excess, so the scale is the one with the least

        scale² / 12 + Σ_lanes excess² / (run * depth)
    """
    finest = np.maximum(np.maximum(filters.max(-1), -filters.min(-1)) / weights.limit, TINY)
    if weights.largest_sum:  # rounding may add about 1 to the size of each weight
        room = max(weights.largest_sum - filters.shape[-1] * codes.top, weights.largest_sum / 2)
        finest = np.maximum(finest, largest_sums(filters, zero_points, codes.top) / room, dtype=np.float32)
    if not weights.run:
        return finest, np.square(finest, dtype=np.float64) / 12
    depth, room = filters.shape[-1], lane_limit(codes.top) - SPARE
    run = min(weights.run, ceil_div(depth, STEP))
    loads = _loads(filters, run)
    safe = np.maximum(loads.max(-1) / room, finest)  # the scale at which nothing overflows, and the unit from here on
    loads /= safe[..., None]
    tried = np.maximum(np.multiply.outer(SHRINKS, np.ones_like(finest)), finest / safe)
    excesses = (np.maximum(loads - room * each[..., None], 0) for each in tried)
    errors = tried**2 / 12 + np.array([np.vecdot(excess, excess) for excess in excesses]) / (run * depth)
    best = np.take_along_axis(tried, errors.argmin(0)[None], 0)[0]
    return best * safe, errors.min(0) * np.square(safe, dtype=np.float64)


def round_to_nearest(filters: Array, weights: WeightFormat, fit_scales: bool) -> tuple[Array, Array]:
    """The classic way. Scales suit each filter's peak, or are fitted by ADMM."""
    scales = choose_scales(filters, weights.with_run(0), UINT8_CODES)[0]
    if fit_scales:
        live = filters.any(2)
        scales[live] = admm_scale(filters[live], scales[live] / ADMM_START, weights.limit, ADMM_ROUNDS)
    integers = np.clip(np.rint(filters / scales[..., None]), -weights.limit, weights.limit)
    return integers.astype(weights.dtype), scales


def round_filters(
    filters: Array,
    input_scales: Array,
    hessian: Hessian,
    weights: WeightFormat,
    codes: CodeFormat,
    zero_points: Array | float = 0,
) -> tuple[Array, Array]:
    """The integers and the scales of [groups, outputs, depth], into which the inputs' scales have been folded."""
    finest = choose_scales(filters, weights, codes, zero_points)[0]
    integers, scales = _round_with_feedback(filters, finest, input_scales, hessian, weights, codes)
    if weights.largest_sum:  # should feedback ever add more, rounding towards zero is always safe
        unsafe = largest_sums(integers, zero_points, codes.top) > weights.largest_sum
        integers[unsafe] = np.trunc(filters[unsafe] / scales[unsafe, None])
    return integers, scales


def _round_with_feedback(
    filters: Array, finest: Array, input_scales: Array, hessian: Hessian, weights: WeightFormat, codes: CodeFormat
) -> tuple[Array, Array]:
    groups, outputs, depth = filters.shape
    tries = min(max(1, LUCKY_DEPTH // depth), MOST_TRIES)
    stretches = np.geomspace(1, MOST_STRETCH, tries, dtype=np.float32)[:, None]
    scales = finest[:, None] * stretches
    exact = (filters[:, None] / scales[..., None]).reshape(groups, tries * outputs, depth)
    block_scales = hessian.blocks.split(input_scales[:, None], 1)
    feedback = hessian.feedback * block_scales.mT / block_scales  # of the codes, in place of the values
    columns = np.ascontiguousarray(hessian.blocks.split(exact).transpose(2, 0, 1))
    del exact
    integers, misses = _round_columns(columns, feedback, weights, lane_limit(codes.top))
    integers = hessian.blocks.join(integers.transpose(1, 2, 0))
    if tries == 1:
        return integers, scales[:, 0]
    # Each filter keeps the try with the least variance at its output: scale² * Σ_k D_k * miss_k²
    losses = np.einsum("kgo,gk->go", np.square(misses), hessian.residual / np.square(input_scales, dtype=np.float64))
    best = (losses.reshape(scales.shape) * stretches**2).argmin(1)[:, None]
    integers = np.take_along_axis(integers.reshape(groups, tries, outputs, depth), best[..., None], 1)
    return integers[:, 0], np.take_along_axis(scales, best, 1)[:, 0]


def _round_columns(exact: Array, feedback: Array, weights: WeightFormat, room: int) -> tuple[Array, Array]:
    """Round [weights, blocks, outputs] in order, each weight taking on the errors of those before it (as in GPTQ):

        wanted_k = exact_k + Σ_{j<k} feedback_kj * (exact_j - integer_j)
        integer_k = round(wanted_k - trim_k), held within the limit and within what its lane can still take

    Returns the integers, and by how much each missed what was wanted. Memory is short, so `exact` is used up.
    """
    run = weights.run
    integers = _trims(exact, run, room - SPARE) if run else np.zeros_like(exact)  # until each row's turn comes
    errors, wanted = exact.copy(), exact
    errors_by_block = errors.transpose(1, 0, 2)
    rooms = np.empty((2, 2, *exact.shape[1:]), np.float32)  # the least and the most that each lane can still take
    lanes, bounds = [tuple(lane) for lane in rooms], np.array([-weights.limit, weights.limit], np.float32)
    for k, integer in enumerate(integers):
        start = k - k % BATCH
        if k > start:
            wanted[k] += (feedback[:, k : k + 1, start:k] @ errors_by_block[:, start:k])[:, 0]
        elif k:
            wanted[k : k + BATCH] += (feedback[:, k : k + BATCH, :k] @ errors_by_block[:, :k]).transpose(1, 0, 2)
        np.rint(wanted[k] - integer, out=integer).clip(*bounds, out=integer)
        if run:
            if k % (STEP * run) == 0:
                rooms[:, 0], rooms[:, 1] = -room, room
            low, high = lanes[k % STEP // 2]
            np.minimum(np.maximum(integer, low, out=integer), high, out=integer)
            np.maximum(low, low - integer, out=low)
            np.minimum(high, high - integer, out=high)
        errors[k] -= integer
    wanted -= integers
    return integers.astype(weights.dtype), wanted


def _loads(filters: Array, run: int) -> Array:
    """Of [..., depth]: four for each run, for its two lanes and the two signs."""
    runs = _padded(filters, STEP * run).reshape(-1, STEP * run)
    in_lane = (np.arange(STEP * run)[:, None] % STEP // 2 == [0, 1]).astype(np.float32)
    positive = np.maximum(runs, 0) @ in_lane
    return np.concatenate([positive, positive - runs @ in_lane], axis=1).reshape(*filters.shape[:-1], -1)


def _trims(exact: Array, run: int, room: float) -> Array:
    """What to take from each of [weights, ...] so that every lane fits.

    The least squared error takes the same cut from all of a sign, or the whole of those that are smaller. With the
    sizes in falling order, that is: cut = max_n (sum of the first n - room) / n.
    """
    lanes = _padded(exact, STEP * run, 0).reshape(-1, run, 2, 2, exact[0].size)  # [runs, steps, lane, pair, filters]
    positive = np.maximum(lanes, 0).sum((1, 3))
    taken = np.zeros_like(lanes)
    for sign, load in ((1, positive), (-1, positive - lanes.sum((1, 3)))):
        which, lane, column = np.nonzero(load > room)
        sizes = np.maximum(sign * lanes[which, :, lane, :, column], 0)
        falling = -np.sort(-sizes.reshape(len(lane), 2 * run))
        cut = ((falling.cumsum(1) - room) / np.arange(1, 2 * run + 1)).max(1)
        taken[which, :, lane, :, column] += sign * np.minimum(sizes, cut[:, None, None])
    return taken.reshape(-1, *exact.shape[1:])[: len(exact)]


def _padded(array: Array, multiple: int, axis: int = -1) -> Array:
    widths = np.zeros((array.ndim, 2), int)
    widths[axis, 1] = -array.shape[axis] % multiple
    return np.pad(array, widths) if widths.any() else array
