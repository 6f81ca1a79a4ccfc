"""Predicting the noise that rounding a layer's weights will add to its outputs, without rounding them."""

from collections.abc import Sequence

import numpy as np

from ir import Array, Graph, Node
from ir.formats import UINT8_CODES, WeightFormat
from passes.calibration.hessian import Hessian
from passes.calibration.layers import by_weight, filters
from passes.calibration.sensitivity import spread
from passes.quantization.rounding import choose_scales

FILTERS_TRIED = 16  # of each group: enough for a median


def weight_noise(
    graph: Graph, node: Node, hessian: Hessian, input_scales: Array, formats: Sequence[WeightFormat]
) -> list[Array]:
    """For each format, the variance at each output channel. With the inputs' scales s folded into a filter w:

        noise = ratio * Σ_k (w_k s_k)² * Σ_k D_k / s_k²

    D is the Hessian's residual. The ratio of one weight's error to its filter's energy depends on the format, and
    hardly on the filter, so a few filters show it.
    """
    weights, scales = filters(graph, node), by_weight(input_scales / input_scales.max(), graph, node)
    energies = (np.square(weights) @ np.square(scales, dtype=np.float32)[..., None])[..., 0].astype(np.float64)
    variance = (hessian.residual / scales**2).sum(1, keepdims=True)
    few = spread(range(weights.shape[1]), FILTERS_TRIED)
    folded = weights[:, few] * scales[:, None].astype(np.float32)
    errors = np.array([choose_scales(folded, each, UINT8_CODES)[1] for each in formats])
    ratios = np.median(errors / (energies[:, few] + 1e-50), axis=2, keepdims=True)
    return list((ratios * energies * variance).reshape(len(formats), -1))
