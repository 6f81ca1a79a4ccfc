"""Operators on quantized tensors.

Each is its float operator between a dequantization and a quantization. `ir.onnx.layers` sees through those.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from ir.dims import highest, product
from ir.errors import require
from ir.onnx.codes import dequantize, quantize
from ir.onnx.dtypes import SUPPORTED, numpy_type
from ir.onnx.layers import matmul
from ir.onnx.operators.convolution import convolution
from ir.onnx.registry import MICROSOFT, find_importer, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where
from ir.tensors import CODE, FLOAT

_EXACT_IN_FLOAT = 1 << 24


@importer("QuantizeLinear")
@importer("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    site: Site,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    """To integers of 8 bits and more."""
    zero = zero or site.value(0, numpy_type(output_dtype) if output_dtype else CODE)
    if zero.dtype not in SUPPORTED:
        raise site.error(f"quantizing to {zero.dtype} is not supported", "Quantize the model to int8 or uint8.")
    return quantize(x.cast(FLOAT), *(_spread(site, each, x, axis, block_size) for each in (scale.cast(FLOAT), zero)))


@importer("DequantizeLinear")
@importer("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    site: Site,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """Constants may also be of 4-bit integers or 8-bit floats."""
    return dequantize(x, *(_spread(site, each, x, axis, block_size) for each in (scale.cast(FLOAT), zero or x.like(0))))


@importer("DynamicQuantizeLinear")
def dynamic_quantize(site: Site, x: Value) -> tuple[Value, Value, Value]:
    [unmoved] = x.operands("Transpose") or [x]  # any order has the same extremes
    low, high = (unmoved.reshape(x.size).reduce(function, 0).reshape() for function in ("min", "max"))
    span = high.maximum(0) - (low := low.minimum(0))
    scale = where(span > 0, span / 255, 1)
    zero = (-low / scale).clip(0, 255).map("Round").cast(CODE)
    return quantize(x, scale, zero), scale, zero


@importer("QLinearConv")
def linear_convolution(site: Site, *inputs: Any, **attributes: Any) -> Value:
    x, weights, (scale, zero, *bias) = _real(site, *inputs[:3]), _real(site, *inputs[3:6], axis=0), inputs[6:]
    offsets = [each.cast(FLOAT) * (inputs[1].reshape() * inputs[4]) for each in bias]
    return quantize_linear(site, convolution(site, x, weights, *offsets, **attributes), scale, zero)


@importer("QLinearMatMul")
def linear_matmul(site: Site, *inputs: Any) -> Value:
    result = matmul(_real(site, *inputs[:3], axis=-2), _real(site, *inputs[3:6], axis=-1))
    return quantize_linear(site, result, *inputs[6:], axis=-2)


@importer("QGemm", domain=MICROSOFT)
def linear_gemm(site: Site, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, c, scale, zero = (*inputs, *[None] * (9 - len(inputs)))
    left = _real(site, a.transpose(1, 0) if transA else a, a_scale * alpha, a_zero)
    right = _real(site, b.transpose(1, 0) if transB else b, b_scale, b_zero)
    bias = c and c.cast(FLOAT) * (a_scale * alpha * b_scale)
    result = matmul(left, right, bias) if not bias or bias.shape == right.shape[1:] else matmul(left, right) + bias
    return quantize_linear(site, result, scale, zero) if scale else result


@importer("ConvInteger")
def integer_convolution(
    site: Site, x: Value, weights: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    centred, filters = _real(site, x, site.value(1.0), x_zero), _real(site, weights, site.value(1.0), w_zero, axis=0)
    return _integer_sums(
        site, lambda w: convolution(site, centred, w, **attributes), filters, highest(product(weights.shape[1:]))
    )


@importer("MatMulInteger")
def integer_matmul(site: Site, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    left, right = _real(site, a, site.value(1.0), a_zero, axis=-2), _real(site, b, site.value(1.0), b_zero, axis=-1)
    return _integer_sums(site, lambda w: matmul(left, w), right, highest(a.shape[-1]))


@importer("MatMulIntegerToFloat", domain=MICROSOFT)
def scaled_matmul(site: Site, a: Value, b: Value, a_scale: Value, b_scale: Value, *optional: Any) -> Value:
    a_zero, b_zero, bias = (*optional, *[None] * (3 - len(optional)))
    return matmul(_real(site, a, a_scale, a_zero, axis=-1), _real(site, b, b_scale, b_zero, axis=-1), bias)


@importer("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(
    site: Site, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero = dynamic_quantize(site, a)
    return scaled_matmul(site, codes, b, scale, b_scale, zero, b_zero, bias)


@importer("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def linear_binary(site: Site, *inputs: Any) -> Value:
    result = _real(site, *inputs[:3]).map(site.operator.removeprefix("QLinear"), _real(site, *inputs[3:6]))
    return _like(site, result, inputs[0], *inputs[6:])


@importer(
    *(
        f"QLinear{each}"
        for each in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")
    ),
    domain=MICROSOFT,
)
def linear_unary(site: Site, *inputs: Any, channels_last: int = 0, opset: int = 13, **attributes: Any) -> Value:
    node = gs.Node(site.operator.removeprefix("QLinear"), site.node.name)
    function: Any = find_importer("", node.op, opset)
    x = _real(site, *inputs[:3])
    result = function(replace(site, node=node, opset=opset), x.move_axis(-1, 1) if channels_last else x, **attributes)
    return _like(site, result.move_axis(1, -1) if channels_last else result, inputs[0], *inputs[3:])


@importer("QLinearConcat", domain=MICROSOFT)
def linear_concat(site: Site, scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = (_real(site, *inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    return concat([_like(site, part, inputs[0], scale, zero) for part in parts], axis)


@importer("QLinearWhere", domain=MICROSOFT)
def linear_where(site: Site, condition: Value, *inputs: Any) -> Value:
    return _like(site, where(condition, _real(site, *inputs[:3]), _real(site, *inputs[3:6])), inputs[0], *inputs[6:])


def _real(site: Site, x: Value, scale: Value, zero: Value | None = None, axis: int = 1) -> Value:
    return dequantize_linear(site, x, scale, zero, axis=axis)


def _like(site: Site, x: Value, typed: Value, scale: Value, zero: Value | None = None) -> Value:
    """Quantize to the type of another tensor."""
    return quantize_linear(site, x, scale, zero or typed.like(0))


def _spread(site: Site, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, shaped to broadcast with x."""
    if parameter.size == 1:
        return parameter.reshape()
    if block_size:
        return parameter.take(axis, site.iota(x.shape[x.axis(axis)]) / block_size)
    if parameter.rank > 1:
        return parameter
    require(parameter.size == x.shape[x.axis(axis)], f"{parameter.type} does not fit axis {axis} of {x.type}")
    return parameter.along(x.axis(axis), x.rank)


def _integer_sums(site: Site, multiply: Callable[[Value], Value], weights: Value, depth: int) -> Value:
    """Layers give float32, which rounds large sums. So multiply by a few bits of the weights at a time."""
    [output] = site.node.outputs
    casts = (reader.op == "Cast" and reader.attrs.get("to") == 1 for reader in output.outputs)
    if all(casts) and output.name not in site.scope.returned:  # its readers only want the rounded sums
        return multiply(weights)
    bits = min(math.floor(math.log2(_EXACT_IN_FLOAT / (256 * max(depth, 1)))), 7)
    if bits < 0:
        raise site.error(f"sums of {depth} products are too long to be exact")
    digits, base = [], 1 << max(bits, 1)
    for _ in range(0, 8, max(bits, 1)):
        digits.append(weights - (weights := (weights / base).map("Floor")) * base)
    total = site.value(0, np.int32)
    for digit in (weights, *reversed(digits)):
        steps = None if digit.constant is None else np.ones_like(digit.constant)
        total = total * base + multiply(replace(digit, steps=steps)).cast(np.int32)
    return total
