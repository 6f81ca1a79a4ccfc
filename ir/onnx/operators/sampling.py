"""Operators that read a picture at positions that the data gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ir import ops
from ir.dims import Dim, maximum, product
from ir.onnx.geometry import Geometry
from ir.onnx.interpolation import cubic_weight
from ir.onnx.layers import layer
from ir.onnx.operators.convolution import kernel_of
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import FLOAT, INDEX

_MODES = ("nearest", "linear", "bilinear", "cubic", "bicubic")


@dataclass(frozen=True)
class _Taps:
    """Along one axis, the cells that each point reads and their weights. Both are floats, [taps, points]."""

    cells: Value
    weights: Value
    inside: Value | None = None  # if given, the other cells hold zeros

    @classmethod
    def around(cls, places: Value, mode: str = "linear") -> "_Taps":
        places = places.reshape(1, places.size)
        if mode == "nearest":
            return cls(places.map("Round"), places.like(1).expand(*places.shape))
        cells = places.map("Floor") + ([[0], [1]] if mode == "linear" else [[-1], [0], [1], [2]])
        return cls(cells, 1 - abs(cells - places) if mode == "linear" else cubic_weight(abs(cells - places), -0.75))

    def zero_outside(self, size: Dim) -> "_Taps":
        inside = (self.cells >= 0) & (self.cells < size)
        return _Taps(self.cells, where(inside, self.weights, 0), inside)

    def reflected(self, size: Dim, align_corners: int) -> "_Taps":
        period = maximum(2 * size - 2, 1) if align_corners else 2 * size
        cells = self.cells - (self.cells / period).map("Floor") * period
        return _Taps(cells.minimum(-cells + (period if align_corners else period - 1)), self.weights)


def _tables(sizes: Sequence[Dim], images: Value, axes: Sequence[_Taps]) -> tuple[Value, Value]:
    """The rows and weights, [points, taps], of points in the given images. Cells outside are those at the edge."""
    rows, weights = images.reshape(1, images.size), axes[0].weights.like([[1]])
    for size, taps in zip(sizes, axes, strict=True):
        rows = (rows.unsqueeze(1) * size + taps.cells.cast(INDEX).clip(0, size - 1)).merge_axes(0, 2)
        weights = (weights.unsqueeze(1) * taps.weights).merge_axes(0, 2)
    return rows.transpose(1, 0), weights.transpose(1, 0)


def _sampled(pixels: Value, rows: Value, weights: Value, axes: Sequence[_Taps]) -> Value:
    """A weight of 0 does not cancel an infinite pixel, so taps outside the picture read a row of zeros."""
    if flags := [taps.inside for taps in axes if taps.inside]:
        inside = reduce(lambda a, b: (a.unsqueeze(1) & b).merge_axes(0, 2), flags)
        pixels, rows = pixels.pad({0: (0, 1)}), where(inside.transpose(1, 0), rows, pixels.shape[0])
    return pixels.apply(ops.Resample(0), rows, weights)


def _pixels(x: Value) -> Value:
    """[batch, channels, ...] with a row for each pixel."""
    return x.move_axis(1, -1).merge_axes(0, x.rank - 1)


@importer("GridSample")
def grid_sample(
    site: Site, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    site.choice("mode", mode, _MODES)
    site.choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    axes, points = [], grid.shape[:-1]
    for axis, size in enumerate(x.shape[2:], 1):
        share = grid.at(-1, grid.shape[-1] - axis) + 1
        places = share / 2 * (size - 1) if align_corners else (share * size - 1) / 2
        taps = _Taps.around(places, mode.removeprefix("bi"))
        if padding_mode != "border":
            taps = taps.zero_outside(size) if padding_mode == "zeros" else taps.reflected(size, align_corners)
        axes.append(taps)
    images = site.iota(x.shape[0]).along(0, len(points)).expand(*points)
    samples = _sampled(_pixels(x).cast(FLOAT), *_tables(x.shape[2:], images, axes), axes)
    return samples.split_axis(0, *points).move_axis(-1, 1).cast(x.dtype)


@importer("AffineGrid")
def affine_grid(site: Site, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    batch, _, *sizes = site.dims(size)
    rank = len(sizes)
    grid = theta.at(2, rank).reshape(batch, *[1] * rank, rank)
    for axis, count in enumerate(sizes):
        steps = site.iota(count, FLOAT).along(axis, rank + 1)
        shares = 2 * steps / maximum(count - 1, 1) if align_corners else (2 * steps + 1) / count
        grid = grid + (shares - 1) * theta.at(2, rank - 1 - axis).reshape(batch, *[1] * rank, rank)
    return grid


@importer("RoiAlign")
def roi_align(
    site: Site,
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "",
) -> Value:
    site.choice("mode", mode, ("avg", "max"))
    is_centred = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else site.opset >= 16
    op = ops.RoiAlign("mean" if mode == "avg" else mode, (output_height, output_width), sampling_ratio, is_centred)
    return x.move_axis(1, -1).apply(op, regions * spatial_scale, site.checked(images)).move_axis(-1, 1)


@importer("DeformConv")
def deformable_convolution(
    site: Site,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] = (),
    **sliding: Any,
) -> Value:
    kernel, (batch, channels, *sizes), positions = kernel_of(site, weights, kernel_shape), x.shape, offsets.shape[2:]
    rank, cells, axes = len(kernel), math.prod(kernel), []
    shifts = offsets.reshape(batch * offset_group, *kernel, rank, *positions)
    for axis, slide in enumerate(Geometry.of(sizes, kernel, **sliding)):
        within = site.iota(slide.kernel, FLOAT).along(1 + axis, 1 + 2 * rank) * slide.dilation
        starts = site.iota(positions[axis], FLOAT).along(axis, rank) * slide.stride - slide.before
        axes.append(_Taps.around(shifts.at(1 + rank, axis) + (starts + within)).zero_outside(sizes[axis]))
    images = site.iota(batch * offset_group).unsqueeze(1).expand(cells * product(positions))
    rows, shares = _tables(sizes, images, axes)
    planes = _pixels(x.reshape(batch * offset_group, channels // offset_group, *sizes))
    samples = _sampled(planes, rows, shares * mask.reshape(mask.size, 1) if mask else shares, axes)
    windows = samples.split_axis(0, batch, offset_group, cells, product(positions)).transpose(0, 3, 1, 4, 2)
    filters = weights.reshape(weights.shape[0], 1, 1, product(weights.shape[1:]))
    patches = windows.reshape(batch, *positions, channels * cells)
    return layer(ops.Conv(groups=group), patches, filters, bias).move_axis(-1, 1)
