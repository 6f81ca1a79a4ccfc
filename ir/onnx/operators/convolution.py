"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from ir.dims import Dim, ceil_div, maximum, minimum
from ir.errors import require
from ir.onnx.geometry import Geometry, Slide
from ir.onnx.layers import convolve
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value


@importer("Conv")
def convolution(
    site: Site,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **sliding: Any,
) -> Value:
    """Over any number of axes."""
    geometry = Geometry.of(x.shape[2:], kernel_of(site, weights, kernel_shape), **sliding)
    geometry.require_room(x.shape[2:])
    return convolve(x.move_axis(1, -1), weights.move_axis(1, -1), bias, geometry, group).move_axis(-1, 1)


@importer("ConvTranspose")
def transposed_convolution(
    site: Site,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **sliding: Any,
) -> Value:
    """Over any number of axes."""
    # Each phase of the strides is an ordinary convolution. They run as one, whose channels are then interleaved.
    sizes, rank = x.shape[2:], x.rank - 2
    geometry = Geometry.of(sizes, kernel_of(site, weights, kernel_shape), **sliding)
    are_sizes = all(isinstance(each, int) and each >= 0 for each in (*output_shape, *output_padding))
    require(are_sizes, "output_shape and output_padding must be sizes")
    targets: Sequence[Dim | None] = output_shape[-rank:] or [None] * rank
    if auto_pad.startswith("SAME") and not output_shape:
        targets = [size * slide.stride for size, slide in zip(sizes, geometry)]
    axes = zip(geometry, sizes, output_padding or [0] * rank, targets, strict=True)
    extents = [_extent(*each, auto_pad) for each in axes]
    strides, crops, slides = [slide.stride for slide in geometry], {}, []
    for axis, (slide, size, (start, count)) in enumerate(zip(geometry, sizes, extents), 1):
        taps = ceil_div(slide.span, slide.stride)
        before, after = taps - 1 - start // slide.stride, ceil_div(start + count, slide.stride) - size
        crops[axis] = minimum(before, 0), minimum(after, 0)
        slides.append(Slide(taps, before=maximum(before, 0), after=maximum(after, 0)))
    filters, width = _phase_filters(weights, geometry, group), weights.shape[1]
    if bias:
        bias = bias.reshape(group, *[1] * rank, width).expand(group, *strides, width).reshape(filters.shape[0])
    phases = convolve(x.move_axis(1, -1).pad(crops), filters, bias, Geometry(slides), group)
    order = [axis for index in range(1, rank + 1) for axis in (index, rank + 1 + index)]
    cells = phases.split_axis(-1, group, *strides, width).transpose(0, *order, rank + 1, 2 * rank + 2)
    result = cells.reshape(x.shape[0], *(size * s for size, s in zip(phases.shape[1:], strides)), group * width)
    for axis, (stride, (start, count)) in enumerate(zip(strides, extents), 1):
        result = result.slice(axis, start % stride, count)
    return result.move_axis(-1, 1)


def kernel_of(site: Site, weights: Value, declared: Sequence[int]) -> list[int]:
    kernel = [site.static(dim, "the size of the weights") for dim in weights.shape][2:]
    require(list(declared) in ([], kernel), f"kernel_shape is {declared}, but the weights are {weights.type}")
    return kernel


def _extent(slide: Slide, size: Dim, extra: int, target: Dim | None, auto_pad: str) -> tuple[Dim, Dim]:
    """Where the output starts within the full result, and its size."""
    full = (size - 1) * slide.stride + slide.span + extra
    if target is None:
        return slide.before, full - slide.before - slide.after
    excess = maximum(full - target, 0)
    return excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2, target


def _phase_filters(weights: Value, geometry: Geometry, groups: int) -> Value:
    """[inputs, outputs / groups, ...] as [groups * phases * outputs / groups, ..., inputs / groups]."""
    rank = len(geometry)
    for axis, slide in reversed(list(enumerate(geometry, 2))):
        taps = ceil_div(slide.span, slide.stride)
        dilated = weights.unsqueeze(axis + 1).pad({axis + 1: (0, slide.dilation - 1)}).merge_axes(axis, axis + 2)
        whole = dilated.pad({axis: (0, taps * slide.stride - dilated.shape[axis])})
        weights = whole.split_axis(axis, taps, slide.stride).flip(axis)
    taps_at, phases_at = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    grouped = weights.split_axis(0, groups, weights.shape[0] // groups)
    return grouped.transpose(0, *phases_at, 2, *taps_at, 1).merge_axes(0, rank + 2)
