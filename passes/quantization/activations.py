"""The ways in which a tensor becomes codes: by fixed scales, or by a scale for each row, found at run time."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ir import Array, Range
from ir.formats import UINT8_CODES, CodeFormat
from passes.calibration.balance import LEAST_SCALE, HarmModel
from passes.calibration.statistics import TensorStatistics

PEAK_EXPONENTS = (0, 0.35, 0.7)  # SmoothQuant's alpha: 0 suits the weights, and 1 gives all channels the same peak
PRIOR_ROWS = 4  # of zeros, added to those seen: a few rows say little about the mean
LEAST_RELATIVE_SCALE = 1e-6  # of a channel that was constant, beside the widest
LEAST_SPLIT_SCALE = 1e-3  # so that a channel which was silent in the samples takes at most 10 bits when it wakes
LEAST_PEAK = 1e-30  # a row of zeros must not be divided by its peak


@dataclass(frozen=True, eq=False)
class Static:
    """x = (code - zero point) * scale, with a scale and a zero point for each channel."""

    codes: CodeFormat
    scales: Array
    zero_points: Array

    @classmethod
    def of(cls, span: Range, channels: int, codes: CodeFormat) -> "Static":
        low = np.minimum(np.broadcast_to(span.low, channels), 0, dtype=np.float64)  # padding needs a code for zero
        scales = np.maximum((np.maximum(span.high, 0) - low) / codes.intervals, LEAST_SCALE)
        return cls(codes, scales, np.round(codes.bottom - low / scales, 4))

    def with_codes(self, codes: CodeFormat) -> "Static":
        """The same ranges in other codes, which like these must start at 0. Zero keeps a code of its own."""
        old, new = self.codes.top, codes.top
        return Static(codes, self.scales * old / new, np.rint(self.zero_points * new / old))

    def with_headroom(self, factor: float, limits: Range) -> "Static":
        """For ranges so many times as wide, but not beyond the values that the tensor can have."""
        low, high = ((code - self.zero_points) * self.scales for code in (self.codes.bottom, self.codes.top))
        low = np.minimum(low, np.maximum(factor * low, limits.low))
        high = np.maximum(high, np.minimum(factor * high, limits.high))
        return Static.of(Range(low, high), len(self.scales), self.codes)

    def of_channels(self, channels: slice) -> "Static":
        return Static(self.codes, self.scales[channels], self.zero_points[channels])

    def density(self, seen: TensorStatistics) -> float:
        """The share of codes that are not 0."""
        return float(np.mean(seen.rows > ((0.5 - self.zero_points) * self.scales).astype(np.float32)))

    def noise(self, seen: TensorStatistics) -> Array:
        """The mean square error in each channel, from rounding and from clipping."""
        exact = seen.rows / self.scales + self.zero_points
        errors = np.clip(np.rint(exact), self.codes.bottom, self.codes.top) - exact
        return np.square(errors).mean(0) * self.scales**2


@dataclass(frozen=True, eq=False)
class PerRow:
    """x = (code - zero point) * row scale * scale + centre, where each row's own scale lets it just fill the codes.

    For a layer with a window, a row is all the pixels that one output reads.
    """

    codes: CodeFormat
    scales: Array  # these two for each channel
    centres: Array
    is_signed: bool  # whether a value can be below its centre
    taps: int = 1  # the pixels in a row

    @classmethod
    def best(cls, seen: TensorStatistics, floor: float, model: HarmModel, taps: int = 1) -> "PerRow":
        """For a tensor that has no value below the floor. It tries

        scale = peak^alpha * (the scale that suits the weights)^(1 - alpha)
        """
        means = seen.mean * seen.count / (seen.count + PRIOR_ROWS)
        centrings = [(means, True)]
        if np.isfinite(floor):
            centrings.append((np.full_like(means, floor), False))
        suited = model.scales_for_weights()
        candidates = []
        for centres, is_signed in centrings:
            peaks = np.maximum(seen.high - centres, centres - seen.low)
            peaks = model.floored(peaks / (peaks.max() or 1) + LEAST_RELATIVE_SCALE)
            for alpha in PEAK_EXPONENTS:
                scales = model.floored(peaks**alpha * (suited / suited.max()) ** (1 - alpha) + LEAST_RELATIVE_SCALE)
                candidates.append(cls(UINT8_CODES, scales / scales.max(), centres, is_signed, taps))

        def harm(candidate: PerRow) -> float:
            return candidate.noise(seen) @ model.sensitivity + model.weight_harm(candidate.scales).item()

        return min(candidates, key=harm)

    @property
    def zero_point(self) -> int:
        return self.codes.middle if self.is_signed else 0

    @property
    def levels(self) -> int:
        """The codes above the zero point. A row's peak gets the last."""
        return self.codes.top - self.zero_point

    def with_codes(self, codes: CodeFormat) -> "PerRow":
        return replace(self, codes=codes)

    def density(self, seen: TensorStatistics) -> float:
        if self.is_signed or self.taps > 1:
            return 1
        magnitudes = self._magnitudes(seen)
        return float(np.mean(magnitudes > magnitudes.max(1, keepdims=True) / (2 * self.levels)))

    def noise(self, seen: TensorStatistics) -> Array:
        """mean((peak / levels)²) * scale² / 12"""
        peaks = self._magnitudes(seen).max(1)
        for _ in range(1, self.taps):  # a patch has the greatest of its pixels' peaks, as if neighbours were unalike
            peaks = np.maximum(peaks, np.roll(peaks, 1))
        return np.square(peaks / self.levels, dtype=np.float64).mean() / 12 * self.scales**2

    def _magnitudes(self, seen: TensorStatistics) -> Array:
        return np.abs((seen.rows - self.centres.astype(np.float32)) / self.scales.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Split(PerRow):
    """Each row as two rows of codes: the rounded values, and what that rounding left.

        x = ((coarse - zero point) + (fine - zero point) / fineness) * row scale * scale

    That gives 16 bits, with int8 weights and kernels. A prompt takes twice as long there, but a generated token hardly
    longer: its time goes into reading the weights, and both rows share that.
    """

    @classmethod
    def suiting_weights(cls, model: HarmModel) -> "Split":
        suited = model.scales_for_weights()
        return cls(UINT8_CODES, np.maximum(suited / suited.max(), LEAST_SPLIT_SCALE), np.zeros_like(suited), True)

    @property
    def fineness(self) -> float:
        return 2.0 * self.levels  # what rounding leaves is at most a half

    def noise(self, seen: TensorStatistics) -> Array:
        return super().noise(seen) / self.fineness**2


ActivationFormat: TypeAlias = Static | PerRow
