"""Stretching one axis: where each element of the result lies in the input, and what it is made of there."""

import math
from dataclasses import dataclass

from ir import ops
from ir.dims import Dim, highest, lowest
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import DOUBLE, FLOAT, INDEX

CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
TRANSFORMS = (*CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
TIE = 1e-6  # float32 misses many a tie, so ONNX Runtime takes a place this near to a half for one


@dataclass(frozen=True)
class Stretch:
    before: Dim
    after: Dim
    scale: Value
    crop: Value | None = None  # the start and the end, as shares of the axis

    @property
    def repeats(self) -> int:
        """The scale if it is a whole number, and otherwise 0."""
        factor = self.after // self.before if self.before != 0 else 0
        is_whole = isinstance(factor, int) and factor * self.before == self.after
        return highest(factor) if is_whole and not self.crop and self.scale.constant in (None, factor) else 0

    def places(self, site: Site, transform: str) -> Value:
        steps, scale = site.iota(self.after, FLOAT), self.scale
        before, after = steps.like(self.before), steps.like(self.after)
        centres = (steps + 0.5) / scale - 0.5
        match transform:
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return (steps + 0.5) / scale
            case "half_pixel_symmetric":
                offset = before / 2 * (1 - after / (before * scale))
                middles = (steps.cast(DOUBLE) + 0.5) / scale.cast(DOUBLE)  # in ONNX Runtime's types, which decide ties
                return (offset.cast(DOUBLE) + middles - 0.5).cast(FLOAT)
            case "pytorch_half_pixel":
                return where(after > 1, centres, 0)
            case "align_corners":
                return where(after > 1, steps * (before - 1) / (after - 1), 0)
            case "tf_crop_and_resize":
                start, end = ((self.crop or steps.like([0, 1])).at(0, index) for index in range(2))
                spread = start * (before - 1) + steps * (end - start) * (before - 1) / (after - 1)
                return where(after > 1, spread, (start + end) / 2 * (before - 1))
        return centres


@dataclass(frozen=True)
class Filter:
    """Resize's attributes."""

    mode: str
    transform: str
    rounding: str
    sharpness: float
    antialias: int
    exclude_outside: int
    outside: float

    @property
    def can_repeat(self) -> bool:
        """Whether a whole scale simply repeats each element."""
        rounds_down = self.transform in ("asymmetric", "tf_half_pixel_for_nn") and self.rounding == "floor"
        return self.mode == "nearest" and (rounds_down or (self.transform in CENTRED and "round" in self.rounding))

    def apply(self, site: Site, x: Value, axis: int, stretch: Stretch) -> Value:
        places, last = stretch.places(site, self.transform), stretch.before - 1
        if self.mode == "nearest":
            result = x.take(axis, self._rounded(places).cast(INDEX).clip(0, last))
        else:
            cells, weights = self._taps(site, places, stretch)
            result = x.apply(ops.Resample(axis), cells.cast(INDEX).clip(0, last), weights)
        if not stretch.crop:
            return result
        return where(((places < 0) | (places > last)).along(axis, x.rank), self.outside, result)

    def _rounded(self, places: Value) -> Value:
        if self.rounding in ("floor", "ceil"):
            return places.map(self.rounding.title())
        below = places.map("Floor")
        past_half = places - below - 0.5
        goes_up = past_half > TIE if self.rounding == "round_prefer_floor" else past_half >= -TIE
        return where(goes_up, below + 1, below)

    def _taps(self, site: Site, places: Value, stretch: Stretch) -> tuple[Value, Value]:
        reach = 1 if self.mode == "linear" else 2
        if self.antialias:  # the filter widens as much as the picture shrinks
            scale = stretch.scale.constant
            least = max(lowest(stretch.after), 1) / highest(stretch.before) if scale is None else float(scale)
            reach = math.ceil(reach / min(least, 1))
        cells = places.map("Floor").unsqueeze(1) + (site.iota(2 * reach, FLOAT) + (1 - reach))
        distance = abs(cells - places.unsqueeze(1)) * (stretch.scale.minimum(1) if self.antialias else 1)
        weights = (1 - distance).maximum(0) if self.mode == "linear" else cubic_weight(distance, self.sharpness)
        if self.exclude_outside:
            weights = where((cells < 0) | (cells >= stretch.before), 0, weights)
        return cells, weights / weights.reduce("sum", 1) if self.exclude_outside or self.antialias else weights


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys's kernel, factored so that float32 keeps its precision near the zeros."""
    near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance < 1, near, where(distance < 2, far, 0))
