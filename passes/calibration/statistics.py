"""The statistics of one tensor. They are gathered in the samples' order, in memory that hardly grows with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir import Array, Range

KEPT_ROWS = 256  # to estimate rounding noise on, within a few percent
LEAST_TAIL = 4  # the outermost samples to remember, which `balance` cross-validates on
MOMENTUM = 0.99  # of the method `ema`, as in MNN
LARGEST_VALUE = 1e15  # beyond it, squares overflow float32 once they are summed
LONG_ROW_BITS = 11  # numpy reduces quickly along rows of about 2^11 values


@dataclass(frozen=True, eq=False)
class TensorStatistics:
    """Of a tensor, taken as rows of channels. A `Range` from here has an extra last entry: the whole tensor's."""

    samples: int  # that had any rows
    count: int  # of the rows in all of them
    rows: Array  # a bounded random selection
    mean: Array
    variance: Array
    outermost: Array  # [rank, 2, channels + 1]: -low and high of the most extreme samples, greatest first
    moving_average: Range  # of the samples' extremes
    variants: Range  # the extremes of each channel in the variants of the samples, which nothing above includes
    histogram: Array | None = None  # of magnitudes, for the methods that need one

    @property
    def is_finite(self) -> bool:
        """Whether it was seen at all, and always with values that a scale can be made for."""
        return self.samples > 0 and bool(np.all(np.abs(self.outermost) < LARGEST_VALUE))

    @property
    def low(self) -> Array:
        """For each channel."""
        return self.ranked(0).low[:-1]

    @property
    def high(self) -> Array:
        return self.ranked(0).high[:-1]

    def ranked(self, outliers: int) -> Range:
        """The extremes once the outermost few samples are set aside, at each end of each channel."""
        below, above = self.outermost[min(outliers, len(self.outermost) - 1)]
        return Range(-below, above)

    def percentile(self, threshold: float) -> Range:
        """The outermost of the least extreme `threshold` percent of the samples."""
        return self.ranked(_outliers(self.samples, threshold))


@dataclass(frozen=True)
class TensorSample:
    """What one sample shows of a tensor."""

    extremes: Array
    rows: Array  # a few, drawn at random
    count: int  # of all its rows


class TensorObserver:
    """Sums up a known number of samples of a tensor."""

    def __init__(self, channels: int, samples: int, least_percentile: float = 95) -> None:
        self._samples = self._count = 0  # seen so far, and their rows
        self._rows_a_sample = KEPT_ROWS / samples
        self._rows, self._rows_kept = np.empty((KEPT_ROWS + 1, channels), np.float32), 0
        self._tail = max(LEAST_TAIL, _outliers(samples, least_percentile) + 1)
        self._outermost = np.empty((0, 2, channels + 1), np.float32)
        self._average = np.zeros((2, channels + 1))
        self._sums, self._rows_summed = np.zeros((2, channels)), 0  # of values and of squares
        self._variants = np.zeros((2, channels), np.float32)

    @np.errstate(all="ignore")
    def add(self, samples: Sequence[TensorSample]) -> None:
        samples = [sample for sample in samples if sample.count]
        if not samples:
            return
        # With the lows negated, greater means further out at both ends.
        reaches = np.array([sample.extremes for sample in samples]) * np.array([[-1], [1]], np.float32)
        reaches = np.concatenate([reaches, reaches.max(2, keepdims=True)], axis=2)
        self._outermost = np.sort(np.concatenate([self._outermost, reaches]), axis=0)[::-1][: self._tail].copy()
        for sample, reach in zip(samples, reaches):
            self._average += (reach - self._average) * (1 - MOMENTUM if self._samples else 1)
            self._keep_share_of(sample.rows)
            self._samples += 1
            self._count += sample.count
        rows = np.concatenate([sample.rows for sample in samples], dtype=np.float64)
        self._sums += rows.sum(0), np.einsum("rc,rc->c", rows, rows)
        self._rows_summed += len(rows)

    def add_variant(self, sample: TensorSample) -> None:
        low, high = self._variants
        self._variants = np.array([np.minimum(low, sample.extremes[0]), np.maximum(high, sample.extremes[1])])

    @np.errstate(all="ignore")
    def finish(self) -> TensorStatistics:
        mean, power = self._sums / self._rows_summed
        return TensorStatistics(
            samples=self._samples,
            count=self._count,
            rows=self._rows[: self._rows_kept],
            mean=mean,
            variance=np.maximum(power - mean**2, 0),
            outermost=self._outermost,
            moving_average=Range(-self._average[0], self._average[1]),
            variants=Range(*self._variants),
        )

    def _keep_share_of(self, rows: Array) -> None:
        due = math.ceil(self._rows_a_sample * (self._samples + 1)) - math.ceil(self._rows_a_sample * self._samples)
        kept = rows[:due]
        self._rows[self._rows_kept : self._rows_kept + len(kept)] = kept
        self._rows_kept += len(kept)


def extremes(rows: Array) -> Array:
    """[2, channels]: the least and the greatest value in each column, of any type of number. NaN wins both."""
    count, channels = rows.shape
    if not count:
        return np.repeat(np.array([[np.inf], [-np.inf]], np.float32), channels, axis=1)
    if count == 1:
        return np.repeat(rows, 2, axis=0).astype(np.float32)
    side_by_side = math.gcd(count, 1 << max(0, LONG_ROW_BITS - channels.bit_length()))
    wide = rows.reshape(-1, channels * side_by_side)
    return np.array([wide.min(0).reshape(-1, channels).min(0), wide.max(0).reshape(-1, channels).max(0)], np.float32)


def _outliers(samples: int, percentile: float) -> int:
    return samples - max(1, math.floor(samples * percentile / 100))
