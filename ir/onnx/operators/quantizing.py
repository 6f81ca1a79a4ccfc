"""Into and out of quantized tensors."""

from ir.dims import same
from ir.onnx.codes import dequantize, quantize
from ir.onnx.dtypes import SUPPORTED, numpy_type
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import CODE, FLOAT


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


def _spread(site: Site, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, shaped to broadcast with x."""
    if parameter.size == 1:
        return parameter.reshape()
    if block_size:
        return parameter.take(axis, site.iota(x.shape[x.axis(axis)]) / block_size)
    if parameter.rank > 1:
        return parameter
    same(parameter.size, x.shape[x.axis(axis)], f"the sizes of {parameter.type} and axis {axis} of {x.type}")
    return parameter.along(x.axis(axis), x.rank)
