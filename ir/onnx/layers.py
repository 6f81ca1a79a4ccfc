"""Convolutions and matrix products as core operators: on the int8 kernels if both operands were quantized."""

from dataclasses import replace

import numpy as np

from ir import ops
from ir.dims import product
from ir.errors import require
from ir.onnx.broadcasting import stretched
from ir.onnx.codes import Coded, coded
from ir.onnx.geometry import Geometry
from ir.onnx.values import Value, concat
from ir.tensors import CODE, FLOAT, Array, broadcast


def convolve(x: Value, weights: Value, bias: Value | None, geometry: Geometry, groups: int) -> Value:
    """Channels last, over any number of axes: x is [batch, ..., channels], and weights [outputs, ..., inputs]."""
    require(x.rank == weights.rank == len(geometry) + 2 > 2, f"{x.type} does not fit the weights {weights.type}")
    if len(geometry) == 1:
        return convolve(x.unsqueeze(1), weights.unsqueeze(1), bias, geometry.raised(), groups).split_axis(1)
    if len(geometry) == 2:
        return layer(ops.Conv(**geometry.window(), groups=groups), x, weights, bias)
    # The taps along the first axis become more channels, and the positions along it more of the batch.
    taps = [each.split_axis(-1, groups, weights.shape[-1]) for each in geometry[0].taps(x, 1)]
    stacked = concat(taps, -1).merge_axes(x.rank - 1, x.rank + 1)
    filters = weights.move_axis(1, -2).merge_axes(x.rank - 2, x.rank)
    flat = convolve(stacked.merge_axes(0, 2), filters, bias, Geometry(geometry[1:]), groups)
    return flat.split_axis(0, *stacked.shape[:2])


def matmul(a: Value, b: Value, bias: Value | None = None) -> Value:
    """numpy.matmul, plus a bias for each column."""
    require(a.rank > 0 and b.rank > 0, "a scalar is no matrix")
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1), bias).split_axis(-1)
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b, bias).split_axis(-2)
    if _is_weights(b):
        return _dense(a.with_rank(max(a.rank, b.rank)), b.reshape(*b.shape[-2:]).transpose(1, 0), bias)
    if bias is not None:
        return matmul(a, b) + bias
    if _is_weights(a):
        rows = b.with_rank(max(a.rank, b.rank)).move_axis(-1, -2)
        return _dense(rows, a.reshape(*a.shape[-2:]), None).move_axis(-1, -2)
    if a.dtype != FLOAT:
        require(a.shape[-1] == b.shape[-2], f"{a.type} cannot be multiplied by {b.type}")
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).reduce("sum", -2).split_axis(-2)
    if b.rank == 2:
        return a.merge_axes(0, a.rank - 1).apply(ops.MatMul(), b).reshape(*a.shape[:-1], b.shape[1])
    a, b = stretched([a, b], kept_axes=2)
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return a.expand(*batch, *a.shape[-2:]).apply(ops.MatMul(), b.expand(*batch, *b.shape[-2:]))


def layer(conv: ops.Conv, x: Value, weights: Value, bias: Value | None) -> Value:
    bias = bias or x.emitter.value(0.0).expand(weights.shape[0])
    conv.infer(x.type, weights.type, bias.type)
    if bias.constant is not None and (integers := _integers(weights)) and (source := coded(x)):
        source = replace(source, codes=source.codes.split_axis(-1, weights.shape[3] * conv.groups))  # if symbolic
        return _quantized_layer(conv, source, *integers, bias.constant)
    return x.apply(conv, weights, bias)


def _is_weights(x: Value) -> bool:
    return x.constant is not None and x.dtype == FLOAT and x.size != 0 and product(x.shape[:-2]) == 1


def _dense(x: Value, weights: Value, bias: Value | None) -> Value:
    return layer(ops.Conv(), x, weights.split_axis(1, 1, 1, weights.shape[1]), bias)


def _integers(weights: Value) -> tuple[Array, Array] | None:
    """Of weights dequantized with a scale for each filter: the integers less their zero points, and the scales."""
    if weights.steps is None or weights.constant is None:
        return None
    scales = weights.steps.max((1, 2, 3), keepdims=True)  # padding has the scale 0
    scales[scales <= 0] = 1
    integers = np.rint(weights.constant / scales)
    fits = np.array_equal(integers * scales, weights.constant) and np.abs(integers).max() <= 255
    return (integers.astype(np.int16), scales.ravel()) if fits and np.ptp(integers, (1, 2, 3)).max() <= 255 else None


def _quantized_layer(conv: ops.Conv, x: Coded, integers: Array, scales: Array, bias: Array) -> Value:
    if x.scale.constant is not None and x.zero.constant is not None:
        return _integer_layer(conv, x.codes, int(x.zero.constant), integers, scales * x.scale.constant, bias)
    # Only the run knows the zero point, and sum((x - zero) w) = sum((x - 128) w) + (128 - zero) sum(w).
    top, left, bottom, right = conv.pads
    codes = x.codes.pad({1: (top, bottom), 2: (left, right)}, x.zero.cast(CODE))
    sums = _integer_layer(replace(conv, pads=(0, 0, 0, 0)), codes, 128, integers, np.ones_like(scales), 0 * bias)
    return (sums + (128 - x.zero) * integers.sum((1, 2, 3))).map("Fma", x.scale * scales, bias)


def _integer_layer(conv: ops.Conv, codes: Value, zero: int, integers: Array, scales: Array, bias: Array) -> Value:
    def run(weights: Array, scale: Array, offset: Array) -> Value:
        constants = (weights.astype(np.int8), scale, offset, np.full(weights.shape[3] * conv.groups, zero, CODE))
        return codes.apply(ops.QConv(**conv.attributes), *map(codes.emitter.value, constants))

    # A filter with a zero point of its own may not fit int8. Shift it, and add the shift times its window's sum.
    shifts = np.maximum(integers.max((1, 2, 3)) - 127, 0) + np.minimum(integers.min((1, 2, 3)) + 128, 0)
    result = run(integers - shifts.reshape(-1, 1, 1, 1), scales, bias)
    if not shifts.any():
        return result
    windows = run(np.ones((conv.groups, *integers.shape[1:])), np.ones(conv.groups), np.zeros(conv.groups))
    if conv.groups not in (1, len(integers)):
        windows = windows.take(-1, np.arange(len(integers)) * conv.groups // len(integers))
    return windows.map("Fma", shifts * scales, result)
