"""The operators that choose elements, in ONNX, whose results are as long as the data makes them."""

import numpy as np

from ir.onnx.export.elementwise import as_type, widened
from ir.onnx.export.writer import Writer, exporter
from ir.ops import Measure, NonMaxSuppression, NonZero, Require, TopK, Trim

NOTHING = np.int64(-1)


@exporter(TopK)
def top_k(writer: Writer, op: TopK, x: str) -> str:
    dtype = writer.types[x].dtype
    x = as_type(writer, x, dtype, widened(dtype))
    return writer.node_with_outputs(2, "TopK", x, writer.sizes([op.count]), largest=int(op.largest))[1]


@exporter(NonZero)
def non_zero(writer: Writer, op: NonZero, x: str) -> str:
    found = writer.node("Squeeze", writer.node("NonZero", x), writer.sizes([0]))
    return _scattered(writer, _positions(writer, found), found)


@exporter(NonMaxSuppression)
def suppress(writer: Writer, op: NonMaxSuppression, boxes: str, scores: str, overlap: str, floor: str) -> str:
    """ONNX lists (image, class, box) in that order, so a box's rank is its distance from the first of its group."""
    limits = writer.sizes([op.count]), writer.reshape(overlap, [1]), writer.reshape(floor, [1])
    kept = writer.node("NonMaxSuppression", boxes, scores, *limits)
    image, kind, box = (writer.node("Gather", kept, np.int64(column), axis=1) for column in range(3))
    images, classes, _ = writer.result.shape
    group, position = writer.node("Add", writer.node("Mul", image, writer.size(classes)), kind), _positions(writer, box)
    beyond = writer.node("Expand", writer.size(writer.result.size), writer.sizes([images * classes]))
    firsts = writer.node("ScatterElements", beyond, group, position, reduction="min")
    rank = writer.node("Sub", position, writer.node("Gather", firsts, group))
    return _scattered(writer, writer.node("Add", writer.node("Mul", group, writer.size(op.count)), rank), box)


@exporter(Trim)
def trim(writer: Writer, op: Trim, x: str, count: str) -> str:
    return writer.node("Slice", x, writer.sizes([0]), writer.reshape(count, [1]), writer.sizes([0]))


@exporter(Measure)
def measure(writer: Writer, op: Measure, count: str) -> str:
    return writer.node("Range", np.int64(0), count, np.int64(1))


@exporter(Require)
def require(writer: Writer, op: Require, condition: str) -> str:
    """ONNX has no way to fail a run but an index that is out of range."""
    return writer.node("Gather", np.array([True]), writer.cast(writer.node("Not", condition), np.int64))


def _positions(writer: Writer, vector: str) -> str:
    return writer.node("Range", np.int64(0), writer.node("Size", vector), np.int64(1))


def _scattered(writer: Writer, places: str, values: str) -> str:
    """The result, with values at these flat places and -1 elsewhere."""
    blank = writer.node("Expand", NOTHING, writer.sizes([writer.result.size]))
    return writer.reshape(writer.node("ScatterElements", blank, places, values), writer.result.shape)
