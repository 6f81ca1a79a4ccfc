"""Sequences and optionals, which exist only while importing: as lists of values, and as a value or None."""

from typing import Any

import onnx_graphsurgeon as gs

from ir import limits
from ir.errors import require
from ir.onnx.loops import Rows
from ir.onnx.operators.movement import cut
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, stack
from ir.tensors import INDEX


@importer("SequenceEmpty", "SequenceConstruct")
def construct(site: Site, *items: Value, dtype: int = 1) -> list[Value]:
    return list(items)


@importer("SequenceLength")
def length(site: Site, items: list[Value] | Rows) -> Value:
    return site.value(items.tensor.shape[0] if isinstance(items, Rows) else len(items), INDEX)


@importer("SequenceAt")
def element(site: Site, items: list[Value] | Rows, position: Value) -> Value:
    """The position must be a constant, unless the elements have one shape."""
    if isinstance(items, Rows):
        return items.tensor.take(0, site.checked(position.reshape()))
    if position.constant is None and len({each.type for each in items}) == 1:
        return stack(items, 0).take(0, site.checked(position.reshape()))
    return items[site.integer(position, "the position")]


@importer("SequenceInsert")
def insert(site: Site, items: Any, item: Value, position: Value | None = None) -> list[Value] | Rows:
    """The position must be a constant."""
    if isinstance(items, Rows) and not position:
        return Rows(concat([items.tensor, item.unsqueeze(0)], 0))
    place = site.integer(position or len(items), "the position")
    require(abs(place) <= len(items), f"a sequence of {len(items)} has no position {place}")
    return [*items[:place], item, *items[place:]]


@importer("SequenceErase")
def erase(site: Site, items: list[Value], position: Value | None = None) -> list[Value]:
    """The position must be a constant."""
    kept = list(items)
    del kept[site.integer(position or -1, "the position")]
    return kept


@importer("SequenceMap")
def map_over(site: Site, items: list[Value], *others: Value | list[Value], body: gs.Graph) -> tuple[list[Value], ...]:
    columns = [each if isinstance(each, list) else [each] * len(items) for each in (items, *others)]
    results = [site.run(body, row) for row in zip(*columns, strict=True)]
    return tuple([row[index] for row in results] for index in range(len(body.outputs)))


@importer("SplitToSequence")
def split(site: Site, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    """The number of pieces must be fixed, unless each has one element of the axis."""
    if not sizes and not isinstance(x.shape[x.axis(axis)], int):
        rows = x.move_axis(axis, 0)
        return Rows(rows.unsqueeze(x.axis(axis) + 1) if keepdims else rows)
    if sizes and sizes.rank:
        return cut(x, axis, site.dims(sizes, "the split"))
    size, piece = site.static(x.shape[x.axis(axis)], "the size to split"), site.integer(sizes or 1, "the split")
    limits.enforce(size // piece, limits.MOST_ITERATIONS, "the length of a sequence")
    pieces = cut(x, axis, [min(piece, size - start) for start in range(0, size, piece)])
    return pieces if keepdims or sizes else [each.split_axis(axis) for each in pieces]


@importer("ConcatFromSequence")
def join(site: Site, items: list[Value] | Rows, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(items, Rows):
        place = axis % (items.tensor.rank if new_axis else items.tensor.rank - 1)
        stacked = items.tensor.move_axis(0, place)
        return stacked if new_axis else stacked.merge_axes(place, place + 2)
    return stack(items, axis) if new_axis else concat(items, axis)


@importer("Optional")
def optional(site: Site, x: Any = None) -> Any:
    return x


@importer("OptionalHasElement")
def has_element(site: Site, x: Any = None) -> Value:
    return site.value(x is not None)


@importer("OptionalGetElement")
def get_element(site: Site, x: Any) -> Any:
    require(x is not None, "the optional is empty")
    return x
