"""Normalisations."""

import numpy as np

from ir import ops
from ir.errors import require
from ir.onnx.operators.reductions import reduced
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where


@importer("BatchNormalization")
def batch_norm(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    """Not in training mode."""
    if training_mode or any(map(site.wants, range(1, site.output_count))):
        raise site.error("the node is in training mode", cure="Export the model in evaluation mode.")
    if any(each.constant is None for each in (scale, bias, mean, variance)):
        gain = scale / (variance + epsilon).map("Sqrt")
        return _affine(x, gain, bias - mean * gain)
    gamma, beta, centre, spread = (site.constant(each).astype(np.float64) for each in (scale, bias, mean, variance))
    factor = gamma / np.sqrt(spread + epsilon)  # in float64, so that each constant is rounded once
    return _affine(x, site.value(factor), site.value(beta - centre * factor))


@importer("InstanceNormalization")
def instance_norm(site: Site, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _affine(_normalized(x, 2, ops.Normalize(epsilon)), scale, bias)


@importer("GroupNormalization")
def group_norm(
    site: Site, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    groups = _normalized(x.split_axis(1, num_groups, x.shape[1] // num_groups), 2, ops.Normalize(epsilon))
    if scale.size == num_groups and num_groups != x.shape[1]:  # before opset 21, one for each group
        return _affine(groups, scale, bias).reshape(*x.shape)
    return _affine(groups.reshape(*x.shape), scale, bias)


@importer("LayerNormalization")
def layer_norm(
    site: Site,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, Value, Value]:
    scaled, axes = _normalized(x, x.axis(axis), ops.Normalize(epsilon)) * scale, range(x.axis(axis), x.rank)
    centred = x - (mean := reduced(x, "mean", axes))
    inverse_deviation = 1 / (reduced(centred * centred, "mean", axes) + epsilon).map("Sqrt")
    return scaled + bias if bias else scaled, mean, inverse_deviation


@importer("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    site: Site, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _normalized(x, x.axis(axis), ops.Normalize(epsilon, centred=False)) * scale


@importer("LpNormalization")
def unit_norm(site: Site, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    norm = abs(x).reduce("sum", axis) if p == 1 else (x * x).reduce("sum", axis).map("Sqrt")
    return x / where(norm.equals(0), 1, norm)


@importer("LRN")
def local_response_norm(
    site: Site, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    squares = (x * x).merge_axes(2, x.rank).unsqueeze(1).pad({2: ((size - 1) // 2, size // 2)})
    means = squares.apply(ops.AveragePool(kernel=(1, size))).reshape(*x.shape)
    return x * (means * alpha + bias).map("Pow", -beta)


def _normalized(x: Value, axis: int, op: ops.Normalize) -> Value:
    return x.merge_axes(axis, x.rank).apply(op).reshape(*x.shape)


def _affine(x: Value, gain: Value, offset: Value) -> Value:
    """The parameters' first axis is the channels."""
    gain, offset = (each.reshape(*each.shape, *[1] * (x.rank - 1 - each.rank)) for each in (gain, offset))
    return x * gain + offset
