"""Convolutions, pools and the operators on rows in ONNX, which has its maps channels first."""

from typing import Any

import numpy as np

from ir.dims import Expr, highest
from ir.onnx.export.elementwise import ONE, ZERO, as_type
from ir.onnx.export.writer import Operand, Writer, exporter
from ir.ops import (
    Attention,
    AveragePool,
    Conv,
    Convolution,
    MatMul,
    MaxPool,
    Normalize,
    QAttention,
    QConv,
    Softmax,
    Window,
)
from ir.ops.base import numbers
from ir.ops.roi_align import RoiAlign
from ir.tensors import CODE, FLOAT

CHANNELS_FIRST, CHANNELS_LAST, HEADS_FIRST = (0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3)


@exporter(Conv)
def conv(writer: Writer, op: Conv, x: str, weights: str, bias: str) -> str:
    return _convolve(writer, op, x, _filters(writer, op, weights), bias)


@exporter(QConv)
def quantized_conv(writer: Writer, op: QConv, x: str, weights: str, scale: str, bias: str, zero: str) -> str:
    """The input's own scale is a part of the weights' scale, so its codes are only centred."""
    if writer.types[x].dtype != FLOAT:
        zeros = writer.constants[zero]
        settings = (ONE, zeros[0]) if len(np.unique(zeros)) == 1 else (np.ones(zeros.shape, FLOAT), zero)
        x = writer.node("DequantizeLinear", x, *settings, axis=writer.result.rank - 1)
    return _convolve(writer, op, x, writer.node("DequantizeLinear", _filters(writer, op, weights), scale, axis=0), bias)


def _is_dense(writer: Writer, op: Convolution) -> bool:
    return op.is_pointwise and op.groups == 1 and writer.result.rank != 4


def _filters(writer: Writer, op: Convolution, weights: str) -> str:
    outputs, height, width, inputs = numbers(writer.types[weights].shape)
    shape = (outputs, inputs) if _is_dense(writer, op) else (outputs, inputs, height, width)
    return writer.rearranged(weights, CHANNELS_FIRST, shape)


def _convolve(writer: Writer, op: Convolution, x: str, filters: str, bias: str) -> str:
    result = writer.result
    if _is_dense(writer, op):
        rows = x if result.rank == 2 else writer.node("Flatten", x, axis=result.rank - 1)
        product = writer.node("Gemm", rows, filters, bias, transB=1)
        return product if result.rank == 2 else writer.reshape(product, result.shape)
    if result.rank != 4:
        x = writer.node("Unsqueeze", writer.node("Flatten", x, axis=result.rank - 1), writer.sizes([1, 2]))
    maps, geometry = _window(writer, op, x, ZERO)
    y = writer.node(
        "Transpose", writer.node("Conv", maps, filters, bias, group=op.groups, **geometry), perm=CHANNELS_LAST
    )
    return y if result.rank == 4 else writer.reshape(y, result.shape)


@exporter(MaxPool)
def max_pool(writer: Writer, op: MaxPool, x: str) -> str:
    maps, geometry = _window(writer, op, x, np.uint8(0) if writer.result.dtype == CODE else np.float32(-np.inf))
    return writer.node("Transpose", writer.node("MaxPool", maps, **geometry), perm=CHANNELS_LAST)


@exporter(AveragePool)
def average_pool(writer: Writer, op: AveragePool, x: str) -> str:
    def pooled(tensor: str) -> str:
        maps, geometry = _window(writer, op, tensor, ZERO)
        return writer.node("Transpose", writer.node("AveragePool", maps, **geometry), perm=CHANNELS_LAST)

    kind = writer.types[x]
    mean = pooled(as_type(writer, x, kind.dtype, FLOAT))
    if not _needs_pad_node(op):
        return mean
    return writer.node("Div", mean, pooled(writer.node("Expand", ONE, writer.sizes((1, *kind.shape[1:3], 1)))))


@exporter(RoiAlign)
def roi_align(writer: Writer, op: RoiAlign, x: str, boxes: str, images: str) -> str:
    pooled = writer.node(
        "RoiAlign",
        writer.node("Transpose", x, perm=CHANNELS_FIRST),
        boxes,
        images,
        mode="avg" if op.function == "mean" else op.function,
        output_height=op.bins[0],
        output_width=op.bins[1],
        sampling_ratio=op.points,
        coordinate_transformation_mode="half_pixel" if op.half_pixel else "output_half_pixel",
    )
    return writer.node("Transpose", pooled, perm=CHANNELS_LAST)


def _needs_pad_node(op: Window) -> bool:
    """Attributes cannot be symbolic, and ONNX Runtime refuses a pool's pad that is as large as its kernel."""
    large = any(highest(pad) >= op.kernel[side % 2] for side, pad in enumerate(op.pads))
    return any(isinstance(pad, Expr) for pad in op.pads) or (large and not isinstance(op, Convolution))


def _window(writer: Writer, op: Window, x: str, fill: Operand) -> tuple[str, dict[str, Any]]:
    """The input and the attributes for ONNX."""
    top, left, bottom, right = pads = op.pads
    if _needs_pad_node(op):
        x, pads = writer.node("Pad", x, writer.sizes((0, top, left, 0, 0, bottom, right, 0)), fill), (0, 0, 0, 0)
    geometry = {"kernel_shape": op.kernel, "strides": op.strides, "pads": pads, "dilations": op.dilations}
    return writer.node("Transpose", x, perm=CHANNELS_FIRST), geometry


@exporter(Normalize)
def normalize(writer: Writer, op: Normalize, x: str) -> str:
    if op.centred:
        ones = writer.node("Expand", ONE, writer.sizes([writer.result.channels]))
        return writer.node("LayerNormalization", x, ones, epsilon=float(op.epsilon))
    mean_square = writer.node("ReduceMean", writer.node("Mul", x, x), writer.sizes([-1]))
    return writer.node("Div", x, writer.node("Sqrt", writer.node("Add", mean_square, np.float32(op.epsilon))))


@exporter(Softmax, MatMul)
def same_in_onnx(writer: Writer, op: Softmax | MatMul, *inputs: str) -> str:
    return writer.node(op.kind, *inputs)


@exporter(Attention, QAttention)
def attention(writer: Writer, op: Attention, q: str, k: str, v: str, *mask: str) -> str:
    """An integer one finds its scales as it runs, so it is written in float: only the lock holds its widths."""
    q, k, v = (
        writer.node("Transpose", x, perm=perm) for x, perm in zip((q, k, v), (HEADS_FIRST, CHANNELS_LAST, HEADS_FIRST))
    )
    scores = writer.node("Mul", writer.node("MatMul", q, k), np.float32(op.scale))
    weights = writer.node("Softmax", writer.node("Add", scores, *mask) if mask else scores)
    return writer.node("Transpose", writer.node("MatMul", weights, v), perm=HEADS_FIRST)
