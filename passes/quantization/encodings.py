"""The two ways in which a tensor becomes codes: by fixed scales, or by a scale for each row, found at run time."""

from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

import numpy as np

from ir import Array, Range
from passes.calibration.balance import Stakes
from passes.calibration.statistics import TensorStatistics


@dataclass(frozen=True, eq=False)
class Static:
    """x = (code - zero) * step, with a value for each channel."""

    precision: ClassVar = "static"
    steps: Array
    zeros: Array
    codes: tuple[int, int]  # the least and the greatest

    @classmethod
    def of(cls, span: Range, channels: int, codes: tuple[int, int]) -> "Static":
        low = np.minimum(np.broadcast_to(span.low, channels), 0, dtype=np.float64)  # padding needs a code for zero
        steps = np.maximum((np.maximum(span.high, 0) - low) / (codes[1] - codes[0]), 1e-20)
        return cls(steps, np.round(codes[0] - low / steps, 4), codes)

    @property
    def top(self) -> int:
        return self.codes[1]

    def up_to(self, top: int) -> "Static":
        """The same ranges in fewer codes. Zero keeps a code of its own."""
        return Static(self.steps * self.top / top, np.rint(self.zeros * top / self.top), (0, top))

    def density(self, seen: TensorStatistics) -> float:
        """The share of codes that are not 0."""
        return float(np.mean(seen.rows > ((0.5 - self.zeros) * self.steps).astype(np.float32)))

    def noise(self, seen: TensorStatistics) -> Array:
        """The mean square error in each channel."""
        exact = seen.rows / self.steps + self.zeros
        return np.square(np.clip(np.rint(exact), *self.codes) - exact).mean(0) * self.steps**2


@dataclass(frozen=True, eq=False)
class PerRow:
    """x = (code - zero) * size * step + centre, where the size of each row lets it just fill the codes.

    For a layer with a window, a row is all the pixels that one output reads.
    """

    precision: ClassVar = "per-row"
    steps: Array
    centres: Array
    zero: int  # 0 if no value is below its centre, and otherwise the middle code
    taps: int = 1  # the pixels in a row
    top: int = 255

    @classmethod
    def best(cls, seen: TensorStatistics, floor: float, stakes: Stakes, taps: int = 1) -> "PerRow":
        """From steps that suit the weights to steps that even out the peaks. No value can be below the floor."""
        middles = seen.mean * seen.count / (seen.count + 4)  # a few rows say little about the mean
        candidates, suited = [], stakes.suited_steps()
        for centres, zero in [(middles, 128), (np.full_like(middles, floor), 0)][: 1 + np.isfinite(floor)]:
            peaks = np.maximum(seen.high - centres, centres - seen.low)
            peaks = stakes.floored(peaks / (peaks.max() or 1) + 1e-6)
            for share in (0, 0.35, 0.7):
                steps = stakes.floored(peaks**share * (suited / suited.max()) ** (1 - share) + 1e-6)
                candidates.append(cls(steps / steps.max(), centres, zero, taps))
        return min(
            candidates, key=lambda each: each.noise(seen) @ stakes.inputs + stakes.weight_harm(each.steps).item()
        )

    @property
    def levels(self) -> int:
        return self.top - self.zero

    def up_to(self, top: int) -> "PerRow":
        return replace(self, zero=self.zero and (top + 1) // 2, top=top)

    def density(self, seen: TensorStatistics) -> float:
        if self.zero or self.taps > 1:
            return 1
        sizes = self._sizes(seen)
        return float(np.mean(sizes > sizes.max(1, keepdims=True) / (2 * self.levels)))

    def noise(self, seen: TensorStatistics) -> Array:
        peaks = self._sizes(seen).max(1)
        peaks = np.max([np.roll(peaks, shift) for shift in range(self.taps)], axis=0)  # as if neighbours were unalike
        return np.square(peaks / self.levels, dtype=np.float64).mean() / 12 * self.steps**2

    def _sizes(self, seen: TensorStatistics) -> Array:
        return np.abs((seen.rows - self.centres.astype(np.float32)) / self.steps.astype(np.float32))


Encoding: TypeAlias = Static | PerRow
