"""The operators that move, index or reduce elements, in ONNX."""

import numpy as np
import onnx

from ir.dims import Dim, highest, product
from ir.onnx.export.elementwise import as_type, widened
from ir.onnx.export.writer import Writer, exporter
from ir.ops import (
    Accumulate,
    ArgReduce,
    Concat,
    Expand,
    Gather,
    GatherAlong,
    Iota,
    Locate,
    Observe,
    Pad,
    Reduce,
    Resample,
    Reshape,
    Scatter,
    Sizes,
    Slice,
    Transpose,
)
from ir.tensors import FLOAT

REDUCTIONS = {"sum": "Sum", "mean": "Mean", "product": "Prod", "max": "Max", "min": "Min", "peak": "Max"}


@exporter(Transpose, Concat, Gather)
def same_in_onnx(writer: Writer, op: Transpose | Concat | Gather, *inputs: str) -> str:
    return writer.node(op.kind, *inputs, **op.attributes)


@exporter(Observe)
def observe(writer: Writer, op: Observe, x: str) -> str:
    return x


@exporter(Reshape)
def reshape(writer: Writer, op: Reshape, x: str) -> str:
    return writer.reshape(x, op.shape)


@exporter(Expand)
def expand(writer: Writer, op: Expand, x: str) -> str:
    return writer.node("Expand", x, writer.sizes(op.shape))


@exporter(Slice)
def slice_(writer: Writer, op: Slice, x: str) -> str:
    def sliced(tensor: str, start: Dim, end: Dim, step: int) -> str:
        return writer.node("Slice", tensor, *(writer.sizes([each]) for each in (start, end, op.axis, step)))

    if op.step > 0:
        return sliced(x, op.start, op.start + op.count * op.step, op.step)
    # Backwards, the end may be -1, which ONNX takes for the last element. So cut first, and then turn round.
    return sliced(sliced(x, op.start + (op.count - 1) * op.step, op.start + 1, 1), -1, -(2**63), op.step)


@exporter(Pad)
def pad(writer: Writer, op: Pad, x: str, value: str) -> str:
    dtype = writer.result.dtype
    wide = widened(dtype) if dtype.itemsize == 2 and dtype.kind != "f" else dtype
    x, value = (as_type(writer, each, dtype, wide) for each in (x, value))
    return as_type(writer, writer.node("Pad", x, writer.sizes(op.before + op.after), value), wide, dtype)


@exporter(Sizes)
def sizes(writer: Writer, op: Sizes) -> str:
    return writer.reshape(writer.sizes(op.values), op.shape)


@exporter(Iota)
def iota(writer: Writer, op: Iota) -> str:
    return writer.node("Range", *map(writer.size, (0, op.count, 1)))


@exporter(Locate)
def locate(writer: Writer, op: Locate, coordinates: str) -> str:
    strides = writer.sizes(product(op.shape[axis + 1 :]) for axis in range(len(op.shape)))
    offsets = writer.node("Mul", writer.node("Mod", coordinates, writer.sizes(op.shape)), strides)
    return writer.node("ReduceSum", offsets, writer.sizes([writer.result.rank]), keepdims=0)


@exporter(GatherAlong)
def gather_along(writer: Writer, op: GatherAlong, x: str, indices: str) -> str:
    every = writer.node("Expand", indices, writer.sizes(writer.result.shape))
    return writer.node("GatherElements", x, every, axis=op.axis)


@exporter(Scatter)
def scatter(writer: Writer, op: Scatter, x: str, indices: str, updates: str) -> str:
    every = writer.node("Expand", indices, writer.sizes(writer.types[updates].shape))
    reduction = "none" if op.function == "Replace" else op.function.lower()
    return writer.node("ScatterElements", x, every, updates, axis=op.axis, reduction=reduction)


@exporter(Resample)
def resample(writer: Writer, op: Resample, x: str, indices: str, weights: str) -> str:
    taps = writer.node("Gather", x, indices, axis=op.axis)
    shares = writer.reshape(weights, (*writer.types[weights].shape, *[1] * (writer.result.rank - op.axis - 1)))
    return writer.node("ReduceSum", writer.node("Mul", taps, shares), writer.sizes([op.axis + 1]), keepdims=0)


@exporter(Reduce)
def reduce(writer: Writer, op: Reduce, x: str) -> str:
    wide = FLOAT if op.function == "mean" else widened(writer.result.dtype)
    x = as_type(writer, x, writer.types[x].dtype, wide)
    x = writer.node("Abs", x) if op.function == "peak" else x
    reduced = writer.node(f"Reduce{REDUCTIONS[op.function]}", x, writer.sizes([op.axis]))
    return as_type(writer, reduced, wide, writer.result.dtype)


@exporter(ArgReduce)
def arg_reduce(writer: Writer, op: ArgReduce, x: str) -> str:
    dtype = writer.types[x].dtype
    x = as_type(writer, x, dtype, widened(dtype))
    return writer.node(f"Arg{op.function.title()}", x, axis=op.axis, select_last_index=int(op.last))


@exporter(Accumulate)
def accumulate(writer: Writer, op: Accumulate, x: str) -> str:
    kind, wide = writer.result, widened(writer.result.dtype)
    x = as_type(writer, x, kind.dtype, wide)
    if op.function == "sum" or highest(kind.size) == 0:
        return as_type(writer, writer.node("CumSum", x, np.int64(op.axis)), wide, kind.dtype)
    ones = writer.node("Expand", wide.type(1), writer.sizes(kind.with_axis(op.axis).shape))
    with writer.subgraph(inputs=2) as (body, (total, factor)):
        total = writer.node("Mul", total, factor)
        body.output.extend(onnx.ValueInfoProto(name=name) for name in (total, writer.node("Identity", total)))
    axes = {"scan_input_axes": [op.axis], "scan_output_axes": [op.axis]}
    _, totals = writer.node_with_outputs(2, "Scan", ones, x, body=body, num_scan_inputs=1, **axes)
    return as_type(writer, totals, wide, kind.dtype)
