"""Operators on quantized tensors.

Each is its float operator between a dequantization and a quantization, which `ir.onnx.layers` sees through.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from ir.dims import Dim, highest, product
from ir.onnx.layers import matmul
from ir.onnx.operators.convolution import convolution
from ir.onnx.operators.quantizing import dequantize_linear, dynamic_quantize, quantize_linear
from ir.onnx.registry import MICROSOFT, find_importer, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where
from ir.tensors import FLOAT

_EXACT_IN_FLOAT = 1 << 24
_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")


class _Operand(NamedTuple):
    """Three inputs in a row."""

    integers: Value
    scale: Value
    zero: Value | None = None

    def real(self, site: Site, axis: int = -1) -> Value:
        return dequantize_linear(site, *self, axis=axis)

    def store(self, site: Site, x: Value, scale: Value, zero: Value | None = None) -> Value:
        """Quantize x to this operand's type, unless the zero point has another."""
        return quantize_linear(site, x, scale, zero or self.integers.like(0), axis=-2)


@importer("QLinearConv")
def linear_convolution(site: Site, *inputs: Any, **attributes: Any) -> Value:
    x, weights = _Operand(*inputs[:3]), _Operand(*inputs[3:6])
    bias = [each.cast(FLOAT) * (x.scale.reshape() * weights.scale) for each in inputs[8:]]
    return x.store(site, convolution(site, x.real(site), weights.real(site, 0), *bias, **attributes), *inputs[6:8])


@importer("QLinearMatMul")
def linear_matmul(site: Site, *inputs: Any) -> Value:
    a, b = _Operand(*inputs[:3]), _Operand(*inputs[3:6])
    return a.store(site, matmul(a.real(site, -2), b.real(site)), *inputs[6:])


@importer("QGemm", domain=MICROSOFT)
def linear_gemm(site: Site, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    a, b, c = _Operand(*inputs[:3]), _Operand(*inputs[3:6]), inputs[6] if len(inputs) > 6 else None
    a = a._replace(scale=a.scale * alpha)
    left, right = a.real(site).move_axis(transA, 0), b.real(site, 1 - transB).move_axis(transB, 0)
    bias = c and c.cast(FLOAT) * (a.scale * b.scale)
    result = matmul(left, right, bias) if not bias or bias.shape == right.shape[1:] else matmul(left, right) + bias
    return a.store(site, result, *inputs[7:]) if len(inputs) > 7 else result


@importer("ConvInteger")
def integer_convolution(
    site: Site, x: Value, weights: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    one, depth = site.value(1.0), product(weights.shape[1:])
    centred, filters = _Operand(x, one, x_zero).real(site), _Operand(weights, one, w_zero).real(site, 0)
    return _integer_sums(site, lambda part: convolution(site, centred, part, **attributes), filters, depth)


@importer("MatMulInteger")
def integer_matmul(site: Site, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    left, right = _Operand(a, site.value(1.0), a_zero).real(site, -2), _Operand(b, site.value(1.0), b_zero).real(site)
    return _integer_sums(site, lambda part: matmul(left, part), right, a.shape[-1])


@importer("MatMulIntegerToFloat", domain=MICROSOFT)
def scaled_matmul(
    site: Site,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return matmul(_Operand(a, a_scale, a_zero).real(site), _Operand(b, b_scale, b_zero).real(site), bias)


@importer("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(
    site: Site, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    return matmul(_Operand(*dynamic_quantize(site, a)).real(site), _Operand(b, b_scale, b_zero).real(site), bias)


@importer("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def linear_binary(site: Site, *inputs: Any) -> Value:
    a, b = _Operand(*inputs[:3]), _Operand(*inputs[3:6])
    return a.store(site, a.real(site).map(site.operator.removeprefix("QLinear"), b.real(site)), *inputs[6:])


@importer(*(f"QLinear{each}" for each in _UNARY), domain=MICROSOFT)
def linear_unary(site: Site, *inputs: Any, channels_last: int = 0, opset: int = 13, **attributes: Any) -> Value:
    x, plain = _Operand(*inputs[:3]), site.as_operator(site.operator.removeprefix("QLinear"))
    function: Any = find_importer("", plain.operator, opset)
    if plain.operator == "Softmax":
        attributes.setdefault("axis", -1)  # at every opset
    if channels_last:
        return x.store(site, function(plain, x.real(site).move_axis(-1, 1), **attributes).move_axis(1, -1), *inputs[3:])
    return x.store(site, function(plain, x.real(site), **attributes), *inputs[3:])


@importer("QLinearConcat", domain=MICROSOFT)
def linear_concat(site: Site, scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = (_Operand(*inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    return concat([part.store(site, part.real(site), scale, zero) for part in parts], axis)


@importer("QLinearWhere", domain=MICROSOFT)
def linear_where(site: Site, condition: Value, *inputs: Any) -> Value:
    a, b = _Operand(*inputs[:3]), _Operand(*inputs[3:6])
    return a.store(site, where(condition, a.real(site), b.real(site)), *inputs[6:])


def _integer_sums(site: Site, multiply: Callable[[Value], Value], weights: Value, depth: Dim) -> Value:
    """Layers give float32, which rounds large sums. So multiply by a few bits of the weights at a time."""
    [output] = site.node.outputs
    casts = (reader.op == "Cast" and reader.attrs.get("to") == onnx.TensorProto.FLOAT for reader in output.outputs)
    if all(casts) and output.name not in site.scope.returned:  # its readers only want the rounded sums
        return multiply(weights)
    bits = min(math.floor(math.log2(_EXACT_IN_FLOAT / (256 * max(highest(depth), 1)))), 7)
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
