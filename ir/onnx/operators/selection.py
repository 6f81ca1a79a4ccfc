"""Operators that choose elements. Where the data decides how many, that number is a new symbolic size."""

import math

import numpy as np

from ir import ops
from ir.dims import Shape, minimum, product
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, stack
from ir.tensors import FLOAT, INDEX


@importer("TopK")
def top_k(
    site: Site, x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    rows, count = x.move_axis(axis, -1), (k if isinstance(k, Value) else site.value(k)).reshape()
    if count.known is not None:
        places = rows.apply(ops.TopK(site.dims(count)[0], bool(largest)))
    else:
        ranking = rows.apply(ops.TopK(rows.shape[-1], bool(largest)))
        places = site.trim(ranking.move_axis(-1, 0), count).move_axis(0, -1)
    return rows.apply(ops.GatherAlong(x.rank - 1), places).move_axis(-1, axis), places.move_axis(-1, axis)


@importer("NonZero")
def non_zero(site: Site, x: Value) -> Value:
    return stack(_coordinates(site.true_places(x.cast(bool)), x.shape or (1,)), 0)


@importer("Compress")
def compress(site: Site, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return (x.reshape(x.size) if axis is None else x).take(axis or 0, site.checked(site.true_places(condition)))


@importer("Unique")
def unique(site: Site, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    """Of single elements, not of slices along an axis."""
    if axis is not None and x.rank > 1:
        raise site.error("unique slices along an axis are not supported")
    flat = x.reshape(size := x.size)
    order = _ascending(flat.cast(np.uint8) if x.dtype == bool else flat)
    ordered = flat.take(0, order)
    is_first = (~ordered.slice(0, 1, size - 1).equals(ordered.slice(0, 0, size - 1))).pad({0: (1, 0)}, True)
    starts = site.true_places(is_first)
    firsts, counts = order.take(0, starts), concat([starts, site.value([size])], 0).slice(0, 1, starts.size) - starts
    groups = _inverse(order, is_first.cast(INDEX).apply(ops.Accumulate("sum", 0)) - 1)
    if not sorted:
        arrival = _ascending(firsts)
        firsts, counts = firsts.take(0, arrival), counts.take(0, arrival)
        groups = _inverse(arrival, site.iota(arrival.size)).take(0, groups)
    return flat.take(0, firsts), firsts, groups, counts


@importer("NonMaxSuppression")
def non_max_suppression(
    site: Site,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    floor: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    boxes = boxes.split_axis(-1, 4)  # if that size is symbolic
    if center_point_box:
        centres, halves = boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 2) / 2
        boxes = concat([centres - halves, centres + halves], -1)
    most = (most or site.value(0)).reshape().maximum(0)
    capacity = scores.shape[-1] if most.known is None else minimum(site.dims(most)[0], scores.shape[-1])
    thresholds = (each.reshape() for each in (overlap or site.value(0, FLOAT), floor or site.value(-math.inf)))
    kept = boxes.apply(ops.NonMaxSuppression(capacity), scores, *thresholds)
    places = site.true_places((kept >= 0) & (site.iota(capacity) < most))
    image, kind, _ = _coordinates(places, kept.shape)
    return stack([image, kind, kept.reshape(kept.size).take(0, places)], 1)


def _coordinates(places: Value, shape: Shape) -> list[Value]:
    return [(places / product(shape[axis + 1 :])).map("Remainder", size) for axis, size in enumerate(shape)]


def _ascending(x: Value) -> Value:
    return x.apply(ops.TopK(x.size, largest=False))


def _inverse(order: Value, values: Value) -> Value:
    """Put values that follow an order back where that order took them from."""
    return values.apply(ops.Scatter(0), order, values)
