"""The strength of a tensor's signal, as a whole and by channel."""

from collections.abc import Sequence

import numpy as np

from ir import Array

LEAST_VALUES = 16  # in a channel, to know its variance within about a third
OFFSET_WORTH = 0.02  # of its power: an offset tells a user little, but a constant output must count for something
SLIGHT_PROBABILITY = 0.01  # nobody minds a wrong digit in one far below this


def averages(values: Sequence[Array], power: int = 1) -> list[Array]:
    """The mean of value**power over some samples of a tensor: of the whole, then of each channel.

    All broadcast against the tensor. Channels come second or last, so both axes are tried. What is not finite counts
    as zero.
    """
    size, shape = max(1, sum(each.size for each in values)), values[0].shape
    sums: dict[tuple[int, ...], Array | float] = {tuple(range(len(shape))): 0}  # by the axes that are summed
    for axis in (1, len(shape) - 1) if len(shape) > 1 else ():
        if all(each.shape[axis] == shape[axis] for each in values) and size >= LEAST_VALUES * shape[axis] > 1:
            sums[tuple(other for other in range(len(shape)) if other != axis)] = 0
    for value in values:
        powers = np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0) ** power
        sums = {axes: total + powers.sum(axes, keepdims=True) for axes, total in sums.items()}
    return [np.asarray(total * np.size(total) / size) for total in sums.values()]


def signals(values: Sequence[Array]) -> list[Array]:
    """As `averages`: signal = variance + OFFSET_WORTH * mean²."""
    means, powers = averages(values), averages(values, 2)
    whole, *channels = (power - (1 - OFFSET_WORTH) * mean**2 for mean, power in zip(means, powers))
    bounds = [(value.min(initial=0), value.max(initial=0)) for value in values]
    are_probabilities = np.min(bounds) >= 0 and 0.5 < np.max(bounds) <= 1
    if are_probabilities:
        channels = [each + SLIGHT_PROBABILITY**2 for each in channels]
    return [whole, *channels]
