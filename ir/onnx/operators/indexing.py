"""Operators that read and write at indices."""

import numpy as np

from ir import ops
from ir.dims import highest, lowest
from ir.errors import require
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where
from ir.tensors import INDEX

_COMBINATIONS = {"none": "Replace", "add": "Add", "mul": "Mul", "max": "Max", "min": "Min", "mean": "Add"}
_ON_BOOLEANS = {"Add": "Max", "Mul": "Min"}


@importer("Gather")
def gather(site: Site, x: Value, indices: Value, *, axis: int = 0) -> Value:
    size = x.shape[x.axis(axis)]
    if (places := indices.constant) is not None and places.size:
        needed = max(int(places.max()) + 1, -int(places.min()))
        require(needed <= highest(size), f"an index is outside an axis of {size} elements")
        if places.size == 1 and needed <= lowest(size):  # a slice is a view, and needs no check
            place = places.item()
            return x.slice(axis, place + size if place < 0 else place, 1).split_axis(axis, *places.shape)
    return x.take(axis, site.checked(indices))


@importer("GatherElements")
def gather_elements(site: Site, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return _corner(x, indices, x.axis(axis)).apply(ops.GatherAlong(x.axis(axis)), site.checked(indices))


@importer("GatherND")
def gather_nd(site: Site, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + site.static(indices.shape[-1], "the length of an index")
    places = site.checked(indices).apply(ops.Locate(x.shape[batch_dims:end]))
    if not batch_dims:
        return x.merge_axes(0, end).take(0, places)
    rows = x.merge_axes(end, x.rank).merge_axes(batch_dims, end)
    picked = rows.apply(ops.GatherAlong(batch_dims), places.merge_axes(batch_dims, places.rank).unsqueeze(-1))
    return picked.reshape(*places.shape, *x.shape[end:])


@importer("Scatter", "ScatterElements")
def scatter_elements(
    site: Site, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = x.axis(axis)
    result = _scatter(site, _corner(x, indices, axis), axis, site.checked(indices), updates, reduction)
    for other in reversed(range(x.rank)):  # put back what lies outside the corner
        if (kept := result.shape[other]) != x.shape[other]:
            rest = _corner(x, result, other).slice(other, kept, x.shape[other] - kept)
            result = concat([result, rest], other)
    return result


@importer("ScatterND")
def scatter_nd(site: Site, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    end = site.static(indices.shape[-1], "the length of an index")
    places = site.checked(indices).apply(ops.Locate(x.shape[:end]))
    rows = x.merge_axes(end, x.rank).merge_axes(0, end)
    new_rows = updates.reshape(places.size, rows.shape[1])
    return _scatter(site, rows, 0, places.reshape(places.size, 1), new_rows, reduction).reshape(*x.shape)


@importer("TensorScatter")
def tensor_scatter(
    site: Site, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    site.choice("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    places = site.iota(update.shape[axis]).along(axis, cache.rank) + (starts.along(0, cache.rank) if starts else 0)
    if mode == "circular":
        places = places.map("Remainder", cache.shape[axis])
    return cache.apply(
        ops.Scatter(axis), site.checked(places.expand(*update.shape[:axis], *places.shape[axis:])), update
    )


@importer("ReverseSequence")
def reverse_sequence(site: Site, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis must be 0 and 1, in either order")
    steps, ends = site.iota(x.shape[time_axis]).along(time_axis, x.rank), lengths.along(batch_axis, x.rank)
    return x.apply(ops.GatherAlong(time_axis), site.checked(where(steps < ends, ends - 1 - steps, steps)))


def _corner(x: Value, indices: Value, axis: int) -> Value:
    """The part of x that indices can reach, which may be smaller along the other axes."""
    require(x.rank == indices.rank, f"{x.type} and its indices {indices.type} differ in rank")
    for other, size in enumerate(indices.shape):
        if other != axis and lowest(x.shape[other] - size) >= 0:
            x = x.slice(other, 0, size)
    return x


def _scatter(site: Site, x: Value, axis: int, indices: Value, updates: Value, reduction: str) -> Value:
    site.choice("reduction", reduction, _COMBINATIONS)
    function = _COMBINATIONS[reduction]
    if x.dtype == bool and function != "Replace":
        op = ops.Scatter(axis, _ON_BOOLEANS.get(function, function))
        return x.cast(np.uint8).apply(op, indices, updates.cast(np.uint8)).cast(bool)
    if reduction != "mean":
        return x.apply(ops.Scatter(axis, function), indices, updates)
    wide = x.dtype if x.dtype.kind == "f" else INDEX
    totals, one = _scatter(site, x.cast(wide), axis, indices, updates.cast(wide), "add"), site.value(1, wide)
    counts = _scatter(site, one.expand(*x.shape), axis, indices, one.expand(*updates.shape), "add")
    rounds_down = 0 if wide.kind == "f" else (totals.map("Remainder", counts) < 0).cast(wide)
    return (totals / counts - rounds_down).cast(x.dtype)
