"""Pools, and the operators that undo a sliding window."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ir import ops
from ir.dims import highest, maximum, minimum, product
from ir.onnx.codes import signed, unsigned
from ir.onnx.geometry import Geometry, Slide
from ir.onnx.operators.reductions import reduced
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value


@importer("MaxPool")
def max_pool(
    site: Site, x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, storage_order: int = 0, **sliding: Any
) -> Value | tuple[Value, Value]:
    geometry = _rounded(Geometry.of(x.shape[2:], kernel_shape, **sliding), x, ceil_mode)
    source = unsigned(x) if x.dtype == np.int8 else x
    peaks = _pool(ops.MaxPool, source.move_axis(1, -1), geometry).move_axis(-1, 1)
    result = signed(peaks) if x.dtype == np.int8 else peaks
    if not site.wants(1):
        return result
    order = (0, 1, *(range(2, x.rank)[::-1] if storage_order else range(2, x.rank)))
    places = geometry.windows(site.iota(x.size).reshape(*(x.shape[axis] for axis in order)).transpose(*order), -1)
    is_peak = geometry.windows(source, 0).equals(peaks.unsqueeze(-1)) & (places >= 0)
    first = is_peak.cast(np.uint8).apply(ops.ArgReduce("max", x.rank))
    return result, places.apply(ops.GatherAlong(x.rank), first).split_axis(-1)


@importer("AveragePool")
def average_pool(
    site: Site, x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any
) -> Value:
    """Not with dilations, `ceil_mode` and `count_include_pad` together, on which ONNX and ONNX Runtime disagree."""
    asked = Geometry.of(x.shape[2:], kernel_shape, **sliding)
    geometry, pixels = _rounded(asked, x, ceil_mode), x.move_axis(1, -1)
    if count_include_pad and any(a.dilation > 1 and highest(b.after - a.after) > 0 for a, b in zip(asked, geometry)):
        raise site.error("engines disagree on what a dilated window counts beyond the padding")
    if count_include_pad:  # what ceil_mode adds still does not count
        pixels = pixels.pad(
            {axis: (a.before, minimum(a.after, b.after)) for axis, (a, b) in enumerate(zip(asked, geometry), 1)}
        )
        geometry = Geometry(replace(b, before=0, after=maximum(b.after - a.after, 0)) for a, b in zip(asked, geometry))
    return _pool(ops.AveragePool, pixels, geometry).move_axis(-1, 1)


@importer("LpPool")
def norm_pool(
    site: Site, x: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, p: int = 2, **sliding: Any
) -> Value:
    geometry = _rounded(Geometry.of(x.shape[2:], kernel_shape, **sliding), x, ceil_mode)
    amounts = {axis: (slide.before, slide.after) for axis, slide in enumerate(geometry, 1)}
    powers = _power(abs(x), p).move_axis(1, -1).pad(amounts)
    means = _pool(ops.AveragePool, powers, Geometry(replace(each, before=0, after=0) for each in geometry))
    return _power(means * math.prod(kernel_shape), 1 / p).move_axis(-1, 1)


@importer("GlobalAveragePool", "GlobalMaxPool")
def global_pool(site: Site, x: Value) -> Value:
    return reduced(x, "max" if site.operator == "GlobalMaxPool" else "mean", range(2, x.rank))


@importer("GlobalLpPool")
def global_norm_pool(site: Site, x: Value, *, p: int = 2) -> Value:
    return _power(reduced(_power(abs(x), p), "sum", range(2, x.rank)), 1 / p)


@importer("MaxUnpool")
def max_unpool(
    site: Site, x: Value, indices: Value, shape: Value | None = None, *, kernel_shape: Sequence[int], **sliding: Any
) -> Value:
    geometry = Geometry.of(x.shape[2:], kernel_shape, **sliding)
    natural = [*x.shape[:2], *((n - 1) * s.stride + s.span - s.before - s.after for n, s in zip(x.shape[2:], geometry))]
    wanted = site.dims(shape) if shape else natural
    zeros = x.like(0).expand(product(wanted))
    return zeros.apply(ops.Scatter(0), site.checked(indices).reshape(x.size), x.reshape(x.size)).reshape(*wanted)


@importer("Col2Im")
def columns_to_image(site: Site, x: Value, image_shape: Value, block_shape: Value, **sliding: Any) -> Value:
    sizes, block = site.dims(image_shape), site.integers(block_shape, "the block's shape")
    area, (batch, depth, count) = product(sizes), x.shape
    cells = Geometry.of(sizes, block, **sliding).windows(site.iota(area).reshape(1, 1, *sizes), area)
    places, channels = cells.move_axis(-1, 0).reshape(math.prod(block) * count, 1), depth // math.prod(block)
    columns = x.reshape(batch * channels, places.size).transpose(1, 0)
    sums = x.like(0).expand(area + 1, batch * channels).apply(ops.Scatter(0, "Add"), places, columns)
    return sums.slice(0, 0, area).transpose(1, 0).reshape(batch, channels, *sizes)  # the last row took the padding


def _rounded(geometry: Geometry, x: Value, ceil_mode: int) -> Geometry:
    if ceil_mode:
        geometry = Geometry(slide.rounded_up(size) for slide, size in zip(geometry, x.shape[2:]))
    geometry.require_room(x.shape[2:])
    return geometry


def _pool(kind: type[ops.MaxPool | ops.AveragePool], x: Value, geometry: Geometry) -> Value:
    """Channels last, over any number of axes."""
    if len(geometry) == 1:
        return _pool(kind, x.unsqueeze(1), geometry.raised()).split_axis(1)
    if len(geometry) == 2:
        return x.apply(kind(**geometry.window()))
    planes = _pool(kind, x.merge_axes(0, 2), Geometry(geometry[1:]))
    rows = planes.reshape(*x.shape[:2], product(planes.shape[1:-1]), x.shape[-1])
    return _pool(kind, rows, Geometry((geometry[0], Slide()))).split_axis(2, *planes.shape[1:-1])


def _power(x: Value, exponent: float) -> Value:
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    return x.map("Sqrt") if exponent == 0.5 else x.map("Pow", exponent)
