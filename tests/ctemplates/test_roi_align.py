"""RoiAlign: its meaning against ONNX Runtime, and its C against its meaning."""

import numpy as np
import pytest

from ir import interpret
from ir.onnx.export import to_onnx
from ir.ops import RoiAlign
from tests.support.onnx_text import assert_matches, normal, one_node, oracle
from tests.support.sweeps import Sweep

# Inside, tiny, over the edge, outside, and far larger than the map.
BOXES = np.float32([[1, 2, 14, 9], [3.2, 3.1, 3.5, 3.3], [-5, 4, 9, 30], [40, 40, 50, 50], [-90, -70, 200, 150]])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_against_onnx_runtime(mode, ratio, coordinates):
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.7, "sampling_ratio": ratio, "mode": mode}
    inputs = [normal(2, 3, 9, 12), BOXES, np.int64([1, 0, 1, 0, 0])]
    model, feeds = one_node("RoiAlign", inputs, coordinate_transformation_mode=coordinates, **settings)
    graph = assert_matches(model, feeds)
    np.testing.assert_allclose(oracle(to_onnx(graph), feeds)[0], interpret(graph, feeds)["y0"], atol=1e-5)


def test_the_kernel():
    def corners(rng, dtype, shape):
        values = rng.uniform(-3, 12, shape)
        return np.where(rng.random(shape) < 0.05, rng.choice([np.nan, np.inf, -1e30, 500], shape), values).astype(dtype)

    sweep = Sweep(11)
    for _ in range(24):
        x = sweep.data("float32", (2, sweep.size(1, 7), sweep.size(1, 7), sweep.pick(1, 5, 16, 35)))
        count, bins = sweep.size(0, 3), (sweep.pick(1, 2), sweep.pick(1, 3))
        images = sweep.data("int64", (count,), lambda rng, dtype, shape: rng.integers(-2, 2, shape))
        op = RoiAlign(sweep.pick("mean", "max"), bins, sweep.pick(0, 0, 2), sweep.pick(False, True))
        sweep.expect(sweep.emit(op, x, sweep.data("float32", (count, 4), corners), images))
    sweep.check(threads=(1, 3))
