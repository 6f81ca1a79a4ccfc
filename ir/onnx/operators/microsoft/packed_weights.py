"""Operators whose weights came quantized. The weights are unpacked once, into constants of the plain operator."""

from typing import Any

import numpy as np

from ir.dims import ceil_div
from ir.onnx.layers import matmul
from ir.onnx.operators.microsoft.heads import refuse_options
from ir.onnx.operators.quantizing import dequantize_linear, dynamic_quantize
from ir.onnx.operators.recurrent import recurrent
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import CODE, FLOAT, INDEX, Array


@importer("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    site: Site,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    group_indices: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """Of 2, 4 or 8 bits. With samples, the weights are calibrated like float ones."""
    refuse_options(site, weight_prepacked=weight_prepacked)
    blocks = site.constant(group_indices, "g_idx")[:K] if group_indices else np.arange(K) // block_size
    codes = _unpacked(site, site.constant(packed, "the weights").reshape(N, -1), bits)[:, :K]
    block_scales = site.constant(scales, "the scales").reshape(N, ceil_div(K, block_size))
    if zeros is None:
        zero_points = np.full(block_scales.shape, 2 ** (bits - 1))
    else:
        zero_points = site.constant(zeros, "the zero points").reshape(N, -1)
        zero_points = _unpacked(site, zero_points, bits) if zero_points.dtype == CODE else zero_points
    return matmul(x, site.value(_dequantized(codes, block_scales, zero_points, blocks, axis=1).T), bias)


@importer("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    site: Site,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Of 2, 4 or 8 bits. With samples, the weights are calibrated like float ones."""
    codes, block_scales = site.constant(table, "the table"), site.constant(scales, "the scales")
    zero_points = site.constant(zeros, "the zero points") if zeros else np.zeros(block_scales.shape)
    if table.dtype == CODE:  # several to a byte; other types hold one number each
        codes = _unpacked(site, codes, bits)
        zero_points = _unpacked(site, zero_points, bits) if zeros else zero_points + 2 ** (bits - 1)
    axis = table.axis(quantize_axis)
    blocks = np.arange(codes.shape[axis]) // (block_size or codes.shape[axis])
    values = site.value(_dequantized(codes, block_scales, zero_points, blocks, axis))

    # An index outside the table gives zeros.
    indices, size = indices.cast(INDEX), values.shape[gather_axis]
    is_inside = (indices >= -size) & (indices < size)
    rows = values.take(gather_axis, where(is_inside, indices, 0))
    later_axes = values.rank - 1 - values.axis(gather_axis)
    return where(is_inside.reshape(*indices.shape, *[1] * later_axes), rows, 0)


@importer("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(site: Site, x: Value, weights: Value, recurrence: Value, *inputs: Any, **attributes: Any) -> Any:
    """The state is not rounded between steps, so results are nearer to float's than ONNX Runtime's are."""

    def real(codes: Value, scale: Value, zero: Value) -> Value:
        """From [directions, inputs, gates], with a scale for each direction or each gate, to ONNX's layout."""
        directions = codes.shape[0]
        scale, zero = (each.reshape(directions, 1, each.size // directions) for each in (scale, zero))
        return dequantize_linear(site, codes, scale, zero).transpose(0, 2, 1)

    rounded = dequantize_linear(site, *dynamic_quantize(site, x))
    weights, recurrence = real(weights, *inputs[5:7]), real(recurrence, *inputs[7:9])
    return recurrent(site.as_operator("LSTM"), rounded, weights, recurrence, *inputs[:5], **attributes)


def _unpacked(site: Site, packed: Array, bits: int) -> Array:
    """The codes in the bytes of the last axis, lowest bits first."""
    if bits not in (2, 4, 8):
        raise site.error(f"weights of {bits} bits are not supported", "Quantize the model to 2, 4 or 8 bits.")
    shifts = np.arange(0, 8, bits, dtype=CODE)
    return ((packed[..., None] >> shifts) & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


def _dequantized(codes: Array, block_scales: Array, zero_points: Array, blocks: Array, axis: int) -> Array:
    """(code - zero point) * scale. `blocks` says, for each place along the axis, which of those it has."""
    return (codes.astype(FLOAT) - zero_points.astype(FLOAT).take(blocks, axis)) * block_scales.take(blocks, axis)
