"""Random convolutions, for the kernels' sweeps."""

import numpy as np

from ir import Builder, TensorType
from ir.dims import symbol
from ir.ops import Conv, QConv, Quantize
from passes.codegen.convolution.winograd import WIDE_LIMIT, WIDE_TOP
from passes.codegen.runs import lane_limit, lanes


def int8_weights(rng, shape, run, top=255):
    """Any weights if `run` is 0. Otherwise most lanes of each run are loaded right up to their limit."""
    if run == 0:
        return rng.choice(np.int8([-128, -127, -60, -1, 0, 3, 77, 127]), shape)
    weights = rng.standard_normal((shape[0], int(np.prod(shape[1:]))))
    lane = lanes(weights.shape[1], run)
    member = lane[:, None] == np.arange(lane.max() + 1)
    load = np.maximum(np.maximum(weights, 0) @ member, np.maximum(-weights, 0) @ member)[:, lane]
    return np.clip(np.trunc(weights * lane_limit(top) / load), -127, 127).astype(np.int8).reshape(shape)


def pairable(sweep, shape, top, outputs, **window):
    """A layer whose codes and weights reach the very ends of what paired products allow."""
    x = sweep.data("float32", shape, lambda rng, _, dims: rng.choice([-1e9, 1e9, 3, top / 2], dims))
    codes, is_wide = sweep.emit(Quantize(top), x, 1.0, 0.0), top > 255
    limit = min(2**15 - 1 - top, WIDE_LIMIT if top <= WIDE_TOP else 2**15) if is_wide else (255 - top) // 2
    dims = (outputs, *window.get("kernel", (1, 1)), shape[-1] // window.get("groups", 1))
    weights = sweep.rng.choice([-limit, limit, 0, 1, -7], dims, p=[0.1, 0.1, 0.2, 0.3, 0.3])
    zeros = sweep.rng.integers(0, sweep.pick(0, top) + 1, shape[-1]).astype(sweep.dtype(codes))
    weights = weights.astype(np.int16 if is_wide else np.int8)
    return sweep.emit(QConv(**window), codes, weights, np.ones(outputs), np.zeros(outputs), zeros)


def convolve(builder, rng, x, outputs, run=None, zero_points=True, density=1, **window):
    """A QConv whose weights allow `run`, or with None a float Conv. Its results are about 1 in size."""
    channels = builder.types[x].channels
    shape = (outputs, *window.get("kernel", (1, 1)), channels // window.get("groups", 1))
    bias = rng.uniform(-1, 1, outputs)
    if run is None:
        return builder.emit(Conv(**window), x, rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:])), bias)
    weights = int8_weights(rng, shape, run)
    spread = np.linalg.norm(weights.reshape(outputs, -1), axis=1) * (100 if builder.dtype(x) == np.uint8 else 1)
    zero = rng.integers(0, 256 if zero_points else 1, channels, np.uint8)
    return builder.emit(QConv(**window, density=density), x, weights, 1 / (spread + 1), bias, zero)


def dense_graph(seed=0, names=("x", "y")):
    rng, builder = np.random.default_rng(seed), Builder()
    x = builder.input(names[0], TensorType("uint8", [symbol("batch size", 1, 600), 40]))
    builder.begin(names[0] + " node")
    y = convolve(builder, rng, x, 70, run=0)
    return builder.finish(dict.fromkeys(names[1:], y))
