"""What calibration learns. It is gathered in the samples' order, in memory that hardly grows with their number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ir import Array, Range
from passes.calibration.correlations import Correlations

KEPT_ROWS = 256
LEAST_TAIL = 4
MOMENTUM = 0.99


def extremes(rows: Array) -> Array:
    """[2, channels]: the least and the greatest value in each column, of any type of number. NaN wins both."""
    count, channels = rows.shape
    if not count:
        return np.repeat(np.array([[np.inf], [-np.inf]], np.float32), channels, axis=1)
    if count == 1:
        return np.repeat(rows, 2, axis=0).astype(np.float32)
    # numpy is quick only along long rows, so lay several side by side.
    wide = rows.reshape(-1, channels * math.gcd(count, 1 << max(0, 11 - channels.bit_length())))
    return np.array([wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)], np.float32)


@dataclass(frozen=True)
class Glimpse:
    """What one sample shows of a tensor."""

    extremes: Array
    rows: Array  # a few, drawn at random
    count: int  # of all its rows


class TensorStatistics:
    """Of a tensor, taken as rows of channels. A `Range` from here has an extra last entry: the whole tensor's."""

    def __init__(self, channels: int, samples: int, least_percentile: float = 95) -> None:
        self.samples = self.count = 0  # seen so far, and their rows
        self._room = np.empty((KEPT_ROWS + 1, channels), np.float32)
        self.rows = self._room[:0]  # a bounded random selection
        self.histogram: Array | None = None  # of magnitudes, for the methods that need one
        self._tail = max(LEAST_TAIL, samples + 1 - _kept(samples, least_percentile))
        self._outermost = np.empty((0, 2, channels + 1), np.float32)  # -low and high of samples, greatest first
        self._average = np.zeros((2, channels + 1))
        self._sums, self._summed = np.zeros((2, channels)), 0
        self._quota = KEPT_ROWS / samples

    @np.errstate(all="ignore")
    def add(self, glimpses: Sequence[Glimpse]) -> None:
        glimpses = [glimpse for glimpse in glimpses if glimpse.count]
        if not glimpses:
            return
        reach = np.array([glimpse.extremes for glimpse in glimpses]) * np.array([[-1], [1]], np.float32)
        reach = np.concatenate([reach, reach.max(2, keepdims=True)], axis=2)
        self._outermost = np.sort(np.concatenate([self._outermost, reach]), axis=0)[::-1][: self._tail].copy()
        kept = []
        for glimpse, each in zip(glimpses, reach):
            self._average += (each - self._average) * (1 - MOMENTUM if self.samples else 1)
            due = math.ceil(self._quota * (self.samples + 1)) - math.ceil(self._quota * self.samples)
            kept.append(glimpse.rows[:due])
            self.samples, self.count = self.samples + 1, self.count + glimpse.count
        start, self.rows = len(self.rows), self._room[: len(self.rows) + sum(map(len, kept))]
        np.concatenate(kept, out=self.rows[start:])
        rows = np.concatenate([glimpse.rows for glimpse in glimpses], dtype=np.float64)
        self._sums += rows.sum(0), np.einsum("rc,rc->c", rows, rows)
        self._summed += len(rows)

    @property
    def is_finite(self) -> bool:
        """Whether it was seen at all, and always with values that a scale can be made for."""
        return self.samples > 0 and bool(np.all(np.abs(self._outermost) < 1e15))

    @property
    def low(self) -> Array:
        """For each channel."""
        return self.ranked(0).low[:-1]

    @property
    def high(self) -> Array:
        return self.ranked(0).high[:-1]

    @property
    def mean(self) -> Array:
        return self._sums[0] / self._summed

    @property
    def variance(self) -> Array:
        return np.maximum(self._sums[1] / self._summed - self.mean**2, 0)

    def ranked(self, outliers: int) -> Range:
        """The extremes once the outermost few samples are set aside, at each end of each channel."""
        below, above = self._outermost[min(outliers, len(self._outermost) - 1)]
        return Range(-below, above)

    def percentile(self, threshold: float) -> Range:
        """The outermost of the least extreme `threshold` percent of the samples."""
        return self.ranked(self.samples - _kept(self.samples, threshold))

    def moving_average(self) -> Range:
        return Range(-self._average[0], self._average[1])


def _kept(samples: int, threshold: float) -> int:
    return max(1, math.floor(samples * threshold / 100))


@dataclass(frozen=True)
class Sensitivity:
    """The outputs' ratio of noise to signal that noise of variance 1 in one channel of a layer would cause."""

    inputs: Array  # from rounding the input, which is independent from place to place
    outputs: Array  # from rounding the weights, which follows the input


@dataclass(eq=False)
class Statistics:
    """Layers go by the name of their output."""

    tensors: dict[str, TensorStatistics] = field(default_factory=dict)
    correlations: dict[str, Correlations] = field(default_factory=dict)  # by layer
    sensitivities: dict[str, Sensitivity] = field(default_factory=dict)  # by layer
    witnesses: dict[int, dict[str, Array]] = field(default_factory=dict)  # float results of a few samples, by index
    ranges: dict[str, Range] = field(default_factory=dict)  # as `fold_ranges` chose them by itself
