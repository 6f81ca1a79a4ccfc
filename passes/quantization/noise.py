"""Predicting the noise that rounding a layer's weights will add to its outputs, without rounding them."""

from functools import cache

import numpy as np

from ir import Array, Graph, Node
from ir.formats import INT8_WEIGHTS, UINT8_CODES, CodeFormat, WeightFormat
from passes.calibration.hessian import Hessian
from passes.calibration.layers import by_weight, filters
from passes.codegen.runs import lane_limit
from passes.quantization.rounding import choose_scales
from passes.support.picking import spread

FILTERS_TRIED = 16  # of each group: enough for a median


class WeightNoise:
    """The variance at each output channel. With the inputs' scales s folded into a filter w:

        noise = ratio * Σ_k (w_k s_k)² * Σ_k D_k / s_k²

    D is the Hessian's residual. The ratio of one weight's error to its filter's energy depends on the format, and
    hardly on the filter, so a few filters show it.
    """

    def __init__(self, graph: Graph, node: Node, hessian: Hessian, input_scales: Array) -> None:
        """Only the ratios of the scales matter."""
        weights, scales = filters(graph, node), by_weight(input_scales / input_scales.max(), graph, node)
        energies = (np.square(weights) @ np.square(scales, dtype=np.float32)[..., None])[..., 0].astype(np.float64)
        few = spread(range(weights.shape[1]), FILTERS_TRIED)
        self._few, self._few_energies = weights[:, few] * scales[:, None].astype(np.float32), energies[:, few] + 1e-50
        self._at_unit_ratio = energies * (hessian.residual / scales**2).sum(1, keepdims=True)
        self._ratio = cache(self._measured_ratio)

    def of(self, weights: WeightFormat, codes: CodeFormat) -> Array:
        """A filter's scale is set by its limit or by its narrow sums, whichever needs the coarser. The room in a lane
        grows as the codes shrink, so one measurement of each run serves all tops."""
        ratio = self._ratio(weights.with_run(0), codes if weights.largest_sum else UINT8_CODES)
        if weights.run:
            gain = (lane_limit(UINT8_CODES.top) / lane_limit(codes.top)) ** 2
            ratio = np.maximum(ratio, gain * self._ratio(INT8_WEIGHTS.with_run(weights.run), UINT8_CODES))
        return (ratio * self._at_unit_ratio).ravel()

    def _measured_ratio(self, weights: WeightFormat, codes: CodeFormat) -> Array:
        return np.median(choose_scales(self._few, weights, codes)[1] / self._few_energies, axis=1, keepdims=True)
