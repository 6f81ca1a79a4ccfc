"""Fourier transforms, as products with constant matrices, and mel filters."""

import numpy as np

from ir import ops
from ir.dims import Dim
from ir.errors import require
from ir.onnx.dtypes import computed_as, numpy_type
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, check_size
from ir.tensors import FLOAT, Array, TensorType

LONGEST_TRANSFORM = 4096  # its matrix has 256 MB


@importer("DFT")
def fourier_transform(
    site: Site,
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """Of a fixed length, up to 4,096."""
    along = x.axis(site.integer((1 if site.opset < 20 else -2) if axis is None else axis))
    size = site.dims(length)[0] if length else 2 * x.shape[along] - 2 if inverse and onesided else x.shape[along]
    return _transform(site, x.move_axis(along, -2), size, inverse, onesided).move_axis(-2, along)


@importer("STFT")
def short_time_transform(
    site: Site, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    """Of frames of a fixed length, up to 4,096."""
    x = x.unsqueeze(-1) if x.rank == 2 else x
    size = site.dims(length)[0] if length else window.size if window else x.shape[1]
    hop = site.integer(step, "the step")
    require(hop > 0, f"the step is {hop}")
    frames = x.take(1, site.iota((x.shape[1] - size) // hop + 1).unsqueeze(1) * hop + site.iota(size))
    return _transform(site, frames * window.unsqueeze(1) if window else frames, size, 0, onesided)


@importer("MelWeightMatrix")
def mel_weights(site: Site, *settings: Value, output_datatype: int = 1) -> Value:
    """All inputs must be constants."""
    bands, length, rate, low, high = (site.constant(each).item() for each in settings)
    check_size(TensorType(np.float64, (length // 2 + 1, bands + 2)))
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    edges, bins = (length + 1) * 700 * np.expm1(mels) // rate, np.arange(length // 2 + 1)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    slopes = np.where(bins < centre, np.maximum(centre - left, 1), np.maximum(right - centre, 1))
    return site.value(np.maximum(1 - abs(bins - centre) / slopes, 0), computed_as(numpy_type(output_datatype)))


def _transform(site: Site, x: Value, length: Dim, inverse: int, onesided: int) -> Value:
    """x is [..., samples, 1 or 2]. The product is a MatMul, not a layer, since spectra do not bear 8-bit weights."""
    size, parts = site.static(length, "the length of a transform"), site.static(x.shape[-1], "the last axis")
    if not 0 < size <= LONGEST_TRANSFORM:
        raise site.error(f"the length of the transform is {size}, and must be 1 to {LONGEST_TRANSFORM}")
    matrix = _matrix(size, inverse, onesided)[:, :parts]
    rows = x.pad({x.rank - 2: (0, len(matrix) - x.shape[-2])}).merge_axes(x.rank - 2, x.rank).merge_axes(0, x.rank - 2)
    return rows.apply(ops.MatMul(), matrix.reshape(len(matrix) * parts, -1)).reshape(*x.shape[:-2], *matrix.shape[2:])


def _matrix(size: int, inverse: int, onesided: int) -> Array:
    """[inputs, real and imaginary, outputs, real and imaginary]: the transforms of the unit vectors."""
    half = size // 2 + 1
    inputs, outputs = (size, size) if not onesided else (half, size) if inverse else (size, half)
    steps = np.arange(size, dtype=np.int32)
    # sin(π) stays 1e-16. With exact zeros a bin can cancel to 0 + 0i, whose phase some vocoders compute as 0 / 0.
    turns = np.exp(2j * np.pi * steps / size)
    roots = (turns / size if inverse else turns.conj()).astype(np.complex64)
    spectra = roots[np.outer(steps[:inputs], steps[:outputs]) % size]
    matrix = np.stack([spectra, spectra * 1j], 1).view(FLOAT).reshape(inputs, 2, outputs, 2)
    if not (inverse and onesided):
        return matrix
    matrix[1 : (size + 1) // 2] *= 2  # each of these frequencies also stands for its mirror image
    return matrix[..., :1]
