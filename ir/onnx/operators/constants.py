"""Operators that make tensors from attributes and sizes."""

from typing import Any

import numpy as np

from ir.dims import ceil_div, maximum
from ir.errors import require
from ir.onnx.dtypes import computed_as, numpy_type
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import DOUBLE, FLOAT, INDEX, Array

_LITERALS = {"value": None, "value_float": FLOAT, "value_floats": FLOAT, "value_int": INDEX, "value_ints": INDEX}


@importer("Constant")
def constant(site: Site, **attribute: Any) -> Value:
    """Dense and numeric."""
    if len(attribute) != 1 or not attribute.keys() <= _LITERALS.keys():
        raise site.error(f"it must have exactly one of the attributes {', '.join(_LITERALS)}")
    [(name, value)] = attribute.items()
    return site.scope.store(np.asarray(value, _LITERALS[name]))


@importer("ConstantOfShape")
def constant_of_shape(site: Site, shape: Value, *, value: Array | None = None) -> Value:
    return site.scope.store(np.zeros((), FLOAT) if value is None else value.reshape(())).expand(*site.dims(shape))


@importer("Shape")
def shape_of(site: Site, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return site.value(x.shape[start:end], INDEX)


@importer("Size")
def size_of(site: Site, x: Value) -> Value:
    return site.value(x.size, INDEX)


@importer("Range")
def arange(site: Site, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    start, limit, delta = (each.reshape() for each in (start, limit, delta))
    step = None if delta.constant is None else delta.constant.item()
    require(step != 0, "the step is 0")
    if step is None or start.dtype.kind == "f":  # ONNX Runtime counts in float64
        # ceil((limit - start) / delta) = -floor((start - limit) / delta)
        [count] = site.dims(-((start.cast(DOUBLE) - limit.cast(DOUBLE)) / delta.cast(DOUBLE)).map("Floor"), "the count")
    else:
        length = _distance(start, limit) if step > 0 else _distance(limit, start)
        count = ceil_div(site.dims(length, "the count")[0], abs(step))
    steps = site.iota(maximum(count, 0), start.dtype)
    return steps if step == 1 and start.constant == 0 else start + steps * delta


def _distance(start: Value, end: Value) -> Value:
    """end - start, which is known for positions that go from any n to n + length."""
    if start.constant == 0:
        return end
    terms = _unshaped(end).operands("Add")
    for term, other in zip(terms, reversed(terms)):
        if _unshaped(term).name == _unshaped(start).name:
            return other
    return end.cast(INDEX) - start.cast(INDEX)


def _unshaped(x: Value) -> Value:
    return _unshaped(source[0]) if (source := x.operands("Reshape")) else x


@importer("EyeLike")
def eye_like(site: Site, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = x.shape
    eye = (site.iota(rows).unsqueeze(1) + k).equals(site.iota(columns))
    return eye.cast(x.dtype if dtype is None else computed_as(numpy_type(dtype)))


@importer("OneHot")
def one_hot(site: Site, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    [count] = site.dims(depth, "the depth")
    indices, axis = indices.cast(INDEX), indices.axis(axis, extra=1)
    places = where(indices < 0, indices + count, indices).unsqueeze(axis)
    return where(places.equals(site.iota(count).along(axis, places.rank)), values.at(0, 1), values.at(0, 0))


@importer("Trilu")
def triangle(site: Site, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    columns, edge = site.iota(x.shape[-1]), site.iota(x.shape[-2]).unsqueeze(1) + (k.reshape() if k else 0)
    return where(columns >= edge if upper else columns <= edge, x, 0)
