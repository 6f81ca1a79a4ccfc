"""The strength of a result's signal: as a whole, by channel, and in each part of a sample.

The planner and the guard weigh squared errors by the inverse of these, so that what is weak counts too. In all of them

    signal = variance + OFFSET_WORTH * mean²
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir import Array
from passes.evaluation.sqnr import meaningful

LEAST_VALUES = 16  # in a channel or a part, to know its variance within about a third
OFFSET_WORTH = 0.02  # an offset tells a user little, but a constant output must count for something
SLIGHT_PROBABILITY = 0.01  # nobody minds a wrong digit in one far below this
FRAME = 256  # values of a long row that make a part: 16 ms of speech, about the shortest pause
FAINTEST = 1e-6  # nobody hears what is 60 dB below the rest, so no part counts as weaker than that
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Signal:
    """Of one result, over some samples. The arrays broadcast against a sample of it."""

    is_logits: bool
    whole: Array
    channels: list[Array]  # channels come second or last, so there may be two ways to take them
    least: float  # that a channel or a part counts as

    @classmethod
    def of(cls, samples: Sequence[Array], is_logits: bool) -> "Signal":
        values, counted = zip(*(meaningful(each, is_logits) for each in samples))
        ways = zip(averages(values), averages(values, 2), (np.maximum(x, TINY) for x in averages(counted)))
        whole, *channels = (_signal(mean / share, power / share) for mean, power, share in ways)
        bounds = [(value.min(initial=0), value.max(initial=0)) for value in values]
        are_probabilities = np.min(bounds) >= 0 and 0.5 < np.max(bounds) <= 1
        least = SLIGHT_PROBABILITY**2 if are_probabilities else 0
        return cls(is_logits, whole, [each + least for each in channels], least)

    def by_part(self, sample: Array) -> Array:
        """For each element of a sample, the signal of the part that it lies in."""
        (value, counted), whole = meaningful(sample, self.is_logits), self.whole.item()
        if value.size < LEAST_VALUES:
            return np.array(whole)
        own = _signal(value.mean(), np.square(value).mean())
        faintest = FAINTEST * (own if own > FAINTEST * whole else whole)
        mean, power, share = map(part_means, (value, np.square(value), counted.astype(np.float64)))
        signal = _signal(mean / np.maximum(share, TINY), power / np.maximum(share, TINY))
        return np.where(share > 0, np.maximum(signal, max(faintest, self.least)), whole)


def averages(values: Sequence[Array], power: int = 1) -> list[Array]:
    """The mean of value**power over some samples of a tensor: of the whole, then of each channel."""
    size, shape = max(1, sum(each.size for each in values)), values[0].shape
    sums: dict[tuple[int, ...], Array | float] = {tuple(range(len(shape))): 0}  # by the axes that are summed
    for axis in (1, len(shape) - 1) if len(shape) > 1 else ():
        if all(each.shape[axis] == shape[axis] for each in values) and size >= LEAST_VALUES * shape[axis] > 1:
            sums[tuple(other for other in range(len(shape)) if other != axis)] = 0
    for value in values:
        powers = value.astype(np.float64) ** power
        sums = {axes: total + powers.sum(axes, keepdims=True) for axes, total in sums.items()}
    return [np.asarray(total * np.size(total) / size) for total in sums.values()]


def part_means(value: Array) -> Array:
    """For each element, the mean of its part. The result broadcasts against the value.

    A part is a frame of a long row, such as a sound; a row of a sequence; or else an item of the batch.
    """
    length = value.shape[-1]
    if value.ndim <= 3 and length >= LEAST_VALUES:
        frames = max(1, length // FRAME)
        edges = np.arange(frames + 1) * length // frames
        means = np.add.reduceat(value, edges[:-1], -1) / np.diff(edges)
        return means if frames == 1 else np.repeat(means, np.diff(edges), -1)
    if value.size >= LEAST_VALUES * len(value):
        return value.mean(tuple(range(1, value.ndim)), keepdims=True)
    return value.mean(keepdims=True)


def _signal(mean: Array, power: Array) -> Array:
    return power - (1 - OFFSET_WORTH) * mean**2
