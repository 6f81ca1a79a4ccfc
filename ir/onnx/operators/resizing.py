"""Resize and Upsample."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from ir.dims import Dim
from ir.errors import require
from ir.onnx.interpolation import ROUNDINGS, TRANSFORMS, Filter, Stretch
from ir.onnx.registry import importer
from ir.onnx.scalars import every_value
from ir.onnx.site import Site
from ir.onnx.values import Value
from ir.tensors import FLOAT, INDEX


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
    site.choice("mode", mode, ("nearest", "linear", "cubic"))
    site.choice("nearest_mode", nearest_mode, ROUNDINGS)
    site.choice("coordinate_transformation_mode", transform := coordinate_transformation_mode, TRANSFORMS)
    chosen = [x.axis(each) for each in axes or range(x.rank)]
    olds = [x.shape[axis] for axis in chosen]
    if sizes and sizes.size != 0:
        stretches = _to_sizes(site, olds, site.dims(sizes, "the sizes"), keep_aspect_ratio_policy)
    else:
        stretches = _by_scales(site, olds, scales or site.value([]))
    if roi and transform == "tf_crop_and_resize":
        stretches = [replace(each, crop=roi.reshape(2, len(chosen)).at(1, i)) for i, each in enumerate(stretches)]
    method = Filter(mode, transform, nearest_mode, cubic_coeff_a, antialias, exclude_outside, extrapolation_value)
    changes = {axis: each for axis, each in zip(chosen, stretches) if each.repeats != 1}
    if x.rank == 4 and changes and min(changes) > 1:  # a picture, which lies channels last
        shifted = {axis - 1: each for axis, each in changes.items()}
        return _stretched(site, x.move_axis(1, -1), shifted, method).move_axis(-1, 1)
    return _stretched(site, x, changes, method) if changes else x


@importer("Resize", "Upsample")
def upsample(site: Site, x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    factors = scales if isinstance(scales, Value) else site.value(scales, FLOAT)
    mode = "linear" if mode == "bilinear" else mode
    settings: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest" and factors.constant is not None:  # ONNX Runtime rounds up along an axis that shrinks
        x = resize(site, x, None, factors.minimum(1), nearest_mode="ceil", **settings)
        factors = factors.maximum(1)
    return resize(site, x, None, factors, nearest_mode="floor", **settings)


def _stretched(site: Site, x: Value, changes: dict[int, Stretch], method: Filter) -> Value:
    if method.can_repeat and all(each.repeats for each in changes.values()):
        spaced, copies = x, x.type
        for axis in sorted(changes, reverse=True):
            spaced, copies = spaced.unsqueeze(axis + 1), copies.with_axis(axis, x.shape[axis], changes[axis].repeats)
        shape = (changes[axis].after if axis in changes else size for axis, size in enumerate(x.shape))
        return spaced.expand(*copies.shape).reshape(*shape)
    result = x if method.mode == "nearest" else x.cast(FLOAT)
    for axis in sorted(changes, reverse=True):
        result = method.apply(site, result, axis, changes[axis])
    return result if result.dtype == x.dtype else result.map("Round").cast(x.dtype)


def _to_sizes(site: Site, olds: list[Dim], news: list[Dim], policy: str) -> list[Stretch]:
    site.choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    require(len(olds) == len(news), f"it needs {len(olds)} sizes, not {len(news)}")
    if policy == "stretch":
        return [Stretch(old, new, site.value(new, FLOAT) / old) for old, new in zip(olds, news)]
    ratios = (site.value(new, FLOAT) / old for old, new in zip(olds, news))
    scale = reduce(Value.minimum if policy == "not_larger" else Value.maximum, ratios)
    return [Stretch(old, site.dims(scale * old + 0.5)[0], scale) for old in olds]


def _by_scales(site: Site, olds: list[Dim], scales: Value) -> list[Stretch]:
    require(scales.shape == (len(olds),), f"it needs {len(olds)} sizes or scales, not {scales.type}")
    factors = site.elements(scales)
    return [Stretch(old, _scaled_size(site, old, factor), factor) for old, factor in zip(olds, factors)]


def _scaled_size(site: Site, size: Dim, scale: Value) -> Dim:
    """The product in float32, rounded down."""
    if (factor := scale.constant) is not None:
        require(0 < factor < np.inf, f"a scale is {factor}")
        simple = Fraction(float(factor)).limit_denominator(1 << 12)
        # A scale such as 1 / 3 is no float, but the rounded products may still be those of the fraction.
        sizes, is_whole = every_value(size)
        agrees = np.all((sizes.astype(FLOAT) * factor).astype(INDEX) == sizes * simple.numerator // simple.denominator)
        if (is_whole and agrees) or (simple == float(factor) and simple.numerator.bit_count() == 1):
            return size * simple.numerator // simple.denominator
    return site.dims(scale * size)[0]
