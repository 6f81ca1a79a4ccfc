"""Resize and Upsample: one axis at a time, through tables of source positions and weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ir import ops
from ir.dims import Dim, highest, lowest
from ir.errors import require
from ir.onnx.fractions import Ratio
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import FLOAT, INDEX

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_REPEATING = [  # with a whole scale, these simply repeat each element
    *((transform, "floor") for transform in ("asymmetric", "tf_half_pixel_for_nn")),
    *((transform, f"round_prefer_{way}") for transform in _TRANSFORMS[:3] for way in ("floor", "ceil")),
]


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis."""

    axis: int
    before: Dim
    after: Dim
    scale: Value

    @property
    def repeats(self) -> int:
        """The scale if it is a whole number, and otherwise 0."""
        factor = self.after // self.before if self.before != 0 else 0
        is_whole = isinstance(factor, int) and factor * self.before == self.after
        return highest(factor) if is_whole and self.scale.constant in (None, factor) else 0


@importer("Resize", since_opset=11)
def resize(
    site: Site,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    """Scales and sizes must follow from constants and shapes."""
    site.choice("mode", mode, ("nearest", "linear", "cubic"))
    site.choice("coordinate_transformation_mode", transform := coordinate_transformation_mode, _TRANSFORMS)
    chosen = [x.axis(each) for each in axes or range(x.rank)]
    if sizes and sizes.size != 0:
        stretches = _to_sizes(site, x, chosen, site.dims(sizes, "the sizes"), keep_aspect_ratio_policy)
    else:
        require(scales, "it has neither scales nor sizes")
        stretches = _by_scales(site, x, chosen, x.emitter.value(()) if scales is None else scales)
    crops = roi.cast(FLOAT).reshape(2, len(chosen)) if roi and transform == "tf_crop_and_resize" else None
    changes = [(i, each) for i, each in enumerate(stretches) if crops or each.repeats != 1]
    if not changes:
        return x
    # A picture lies channels last.
    order = (0, 2, 3, 1) if x.rank == 4 and all(each.axis > 1 for _, each in changes) else tuple(range(x.rank))
    result = x.transpose(*order).cast(x.dtype if mode == "nearest" else FLOAT)
    if mode == "nearest" and (transform, nearest_mode) in _REPEATING and all(each.repeats for _, each in changes):
        return _repeated(result, {order.index(each.axis): each.repeats for _, each in changes}).transpose(
            *np.argsort(order)
        )
    for index, stretch in sorted(changes, key=lambda change: -change[1].axis):
        axis, places = order.index(stretch.axis), _sources(site, stretch, transform, crops and crops.at(1, index))
        if mode == "nearest":
            result = result.take(axis, _nearest(site, places, nearest_mode).clip(0, stretch.before - 1))
        else:
            sharpness = cubic_coeff_a if mode == "cubic" else None
            result = result.apply(
                ops.Resample(axis), *_taps(site, stretch, places, sharpness, antialias, exclude_outside)
            )
        if crops:
            result = where(
                ((places < 0) | (places > stretch.before - 1)).along(axis, x.rank), extrapolation_value, result
            )
    if result.dtype != x.dtype:
        result = result.map("Round").cast(x.dtype)
    return result.transpose(*np.argsort(order))


@importer("Resize", "Upsample")
def upsample(site: Site, x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    factors = scales if isinstance(scales, Value) else site.value(scales, FLOAT)
    mode = "linear" if mode == "bilinear" else mode
    settings: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest" and factors.constant is not None:  # ONNX Runtime rounds up along an axis that shrinks
        x = resize(site, x, None, factors.minimum(1), nearest_mode="ceil", **settings)
        factors = factors.maximum(1)
    return resize(site, x, None, factors, nearest_mode="floor", **settings)


def _repeated(x: Value, repeats: dict[int, int]) -> Value:
    pairs = [(size, repeats.get(axis, 1)) for axis, size in enumerate(x.shape)]
    spaced = x.reshape(*(dim for size, count in pairs for dim in (size, 1)[: 1 + (count > 1)]))
    copies = spaced.expand(*(dim for size, count in pairs for dim in (size, count)[: 1 + (count > 1)]))
    return copies.reshape(*(size * count for size, count in pairs))


def _to_sizes(site: Site, x: Value, axes: list[int], sizes: list[Dim], policy: str) -> list[_Stretch]:
    site.choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    pairs = [(axis, x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return [_Stretch(axis, old, new, site.value(new, FLOAT) / old) for axis, old, new in pairs]
    ratios = [Fraction(*(site.static(n, "a size whose aspect is kept") for n in (new, old))) for _, old, new in pairs]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [
        _Stretch(axis, old, math.floor(scale * highest(old) + 0.5), site.value(float(scale))) for axis, old, _ in pairs
    ]


def _by_scales(site: Site, x: Value, axes: list[int], scales: Value) -> list[_Stretch]:
    require(scales.shape == (len(axes),), f"it needs {len(axes)} scales, not {scales.type}")
    factors = [scales.at(0, index) for index in range(len(axes))]
    return [_Stretch(i, x.shape[i], _scaled_size(site, x.shape[i], each), each) for i, each in zip(axes, factors)]


def _scaled_size(site: Site, size: Dim, scale: Value) -> Dim:
    """The product in float32, rounded down."""
    if scale.sizes is not None and isinstance(ratio := scale.sizes.item(), Ratio):
        return size * ratio.top // ratio.bottom
    factor = site.constant(scale, "the scales")
    require(0 < factor < np.inf, f"a scale is {factor}")
    if isinstance(size, int):
        return int(np.float32(size) * factor)
    simple, every = Fraction(float(factor)).limit_denominator(1 << 12), np.arange(lowest(size), highest(size) + 1)
    if not np.array_equal((every.astype(FLOAT) * factor).astype(INDEX), every * simple.numerator // simple.denominator):
        site.static(size, f"a size that is scaled by {factor}")
    return size * simple.numerator // simple.denominator


def _sources(site: Site, stretch: _Stretch, transform: str, crop: Value | None) -> Value:
    """Where each element of the result lies in the input."""
    steps, scale = site.iota(stretch.after, FLOAT), stretch.scale
    before, after = steps.like(stretch.before), steps.like(stretch.after)
    centres = (steps + 0.5) / scale - 0.5
    match transform:
        case "asymmetric":
            return steps / scale
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / scale
        case "half_pixel_symmetric":
            return centres + before / 2 * (1 - after / (before * scale))
        case "pytorch_half_pixel":
            return where(after > 1, centres, 0)
        case "align_corners":
            return where(after > 1, steps * (before - 1) / (after - 1), 0)
        case "tf_crop_and_resize":
            start, end = (crop.at(0, 0), crop.at(0, 1)) if crop else (steps.like(0), steps.like(1))
            spread = start * (before - 1) + steps * (end - start) * (before - 1) / (after - 1)
            return where(after > 1, spread, (start + end) / 2 * (before - 1))
    return centres


def _nearest(site: Site, places: Value, rounding: str) -> Value:
    ways = {
        "floor": ("Floor", 0),
        "ceil": ("Ceil", 0),
        "round_prefer_floor": ("Ceil", -0.5),
        "round_prefer_ceil": ("Floor", 0.5),
    }
    site.choice("nearest_mode", rounding, ways)
    function, shift = ways[rounding]
    return (places + shift).map(function).cast(INDEX)


def _taps(
    site: Site, stretch: _Stretch, places: Value, sharpness: float | None, antialias: int, exclude_outside: int
) -> tuple[Value, Value]:
    """The indices and weights of a linear filter, or of a cubic one if it has a sharpness."""
    reach = 1 if sharpness is None else 2
    if antialias:  # the filter widens as much as the picture shrinks
        scale = stretch.scale.constant
        least = max(lowest(stretch.after), 1) / highest(stretch.before) if scale is None else float(scale)
        reach = math.ceil(reach / min(least, 1))
    cells = places.map("Floor").unsqueeze(1) + (site.iota(2 * reach, FLOAT) + (1 - reach))
    distance = abs(cells - places.unsqueeze(1)) * (stretch.scale.minimum(1) if antialias else 1)
    weights = (1 - distance).maximum(0) if sharpness is None else cubic_weight(distance, sharpness)
    if exclude_outside:
        weights = where((cells < 0) | (cells >= stretch.before), 0, weights)
    if exclude_outside or antialias:
        weights = weights / weights.reduce("sum", 1)
    return cells.cast(INDEX).clip(0, stretch.before - 1), weights


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys's kernel, factored so that float32 keeps its precision near the zeros."""
    near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance < 1, near, where(distance < 2, far, 0))
