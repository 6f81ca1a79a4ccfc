"""Statistics, the classic methods against their definitions, and the gradients behind sensitivities."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ir import Builder, TensorType, interpret, ops
from passes import Config
from passes.calibration import gradients, methods
from passes.calibration.hessian import Blocks, draw_patches
from passes.calibration.statistics import TensorObserver, TensorSample, extremes
from passes.evaluation.tracer import Trace
from tests.support.trials import admm


def observed(samples, percentile=95, batch=3):
    """Statistics of [samples, rows, channels], with a histogram."""
    observer = TensorObserver(samples.shape[2], len(samples), percentile)
    for start in range(0, len(samples), batch):
        observer.add([TensorSample(extremes(rows), rows, len(rows)) for rows in samples[start : start + batch]])
    magnitudes = np.abs(samples[samples != 0].astype(np.float64))
    return replace(observer.finish(), histogram=np.histogram(magnitudes, methods.BINS, (0, magnitudes.max()))[0])


def range_by(seen, is_input=False, clamp=None, **calibration):
    config = Config(output=Path(), calibration=calibration, quantization={"activation_clamp": clamp})
    return methods.classic_range(seen, config, is_input)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_simple_statistics_of_each_type(dtype):
    samples = np.random.default_rng(0).uniform(3, 200, (10, 48, 5)).astype(dtype)
    seen, wide = observed(samples), samples.astype(np.float64)
    np.testing.assert_array_equal([seen.low, seen.high], [wide.min((0, 1)), wide.max((0, 1))])
    np.testing.assert_allclose([seen.mean, seen.variance], [wide.mean((0, 1)), wide.var((0, 1))])
    whole = range_by(seen, method="minmax")
    assert (whole.low[-1], whole.high[-1]) == (wide.min(), wide.max())


def test_a_negative_channel_has_a_negative_maximum():
    assert observed(np.float32([[[-3], [-2]]])).high.tolist() == [-2]


@pytest.mark.parametrize(("count", "threshold"), [(200, 99.5), (200, 95), (37, 80), (37, 100), (3, 10), (1, 99.5)])
def test_percentile(count, threshold):
    samples = np.random.default_rng(count).standard_normal((count, 6, 4)).astype(np.float32)
    found = range_by(observed(samples, min(95, threshold)), method="percentile", percentile=threshold)
    kept = max(1, int(count * threshold / 100))
    for index, values in enumerate([*samples.transpose(2, 0, 1), samples.reshape(count, -1)]):
        assert found.high[index] == max(sorted(values.max(1))[:kept])
        assert found.low[index] == min(sorted(values.min(1), reverse=True)[:kept])


def test_ema():
    samples = np.random.default_rng(1).standard_normal((50, 6, 4)).astype(np.float32)
    low, high = samples[0].min(), samples[0].max()
    for sample in samples[1:]:
        low, high = 0.99 * low + 0.01 * sample.min(), 0.99 * high + 0.01 * sample.max()
    found = range_by(observed(samples), method="ema")
    np.testing.assert_allclose([found.low[-1], found.high[-1]], [low, high], rtol=1e-5)


def divergence(histogram, cut):
    p = histogram[:cut].astype(np.float64)
    p[-1] += histogram[cut:].sum()
    level = np.searchsorted(np.arange(1, 129) * cut // 128, np.arange(cut), "right")
    q = (np.bincount(level, histogram[:cut]) / np.maximum(np.bincount(level, p > 0), 1))[level][p > 0]
    p = p[p > 0]
    return np.sum(p / p.sum() * np.log(p / p.sum() / (q / q.sum()))) if q.all() else np.inf


@pytest.mark.parametrize("seed", range(3))
def test_kl(seed):
    samples = np.maximum(np.random.default_rng(seed).standard_t(3 + seed, (8, 400, 8)), 0).astype(np.float32)
    seen, peak = observed(samples), float(samples.max())
    histogram = np.histogram(samples[samples != 0].astype(np.float64), 2048, (0, peak))[0]
    cut = min(range(128, 2048), key=lambda cut: divergence(histogram, cut))
    assert range_by(seen, method="kl").high[-1] == pytest.approx((cut + 0.5) * peak / 2048)
    assert range_by(seen, is_input=True, method="kl").high[-1] == peak
    assert range_by(observed(samples[:, :99]), method="kl").high[-1] == samples[:, :99].max()


@pytest.mark.parametrize("clamp", [127, 7])
def test_admm(clamp):
    samples = np.random.default_rng(2).laplace(size=(8, 500, 8)).astype(np.float32)
    values = samples.ravel().astype(np.float64)
    expected = admm(values, np.abs(values).max() / (2.5 * clamp), clamp, 300)
    assert range_by(observed(samples), clamp=clamp, method="admm").high[-1] == pytest.approx(clamp * expected, rel=0.02)


def test_memory_hardly_grows_with_the_samples():
    few, many = (observed(np.ones((count, 8, 4), np.float32)) for count in (64, 640))
    assert len(few.rows) == len(many.rows) == 256


@pytest.mark.parametrize(("kernel", "depth"), [((1, 1), 40), ((1, 1), 1700), ((3, 3), 9 * 128), ((3, 3), 9 * 100)])
def test_blocks_hold_each_weight_once(kernel, depth):
    blocks, rows = Blocks.of(ops.Conv(kernel, groups=2), depth), np.arange(2 * 3 * depth).reshape(2, 3, depth)
    np.testing.assert_array_equal(blocks.join(blocks.split(rows)), rows)


def test_patches_are_what_filters_meet():
    rng, op = np.random.default_rng(3), ops.Conv((3, 2), (2, 1), (1, 0, 2, 1), (1, 2), groups=2)
    x, weights = rng.standard_normal((2, 6, 5, 4)), rng.standard_normal((2, 3, 2, 2))
    sums = np.vecdot(draw_patches(op, x, 1000, rng.permutation), weights.reshape(2, 1, -1))
    np.testing.assert_allclose(np.sort(sums), np.sort(op.sums(x, weights).reshape(-1, 2).T))


def test_padded_tokens_are_left_out():
    tokens = np.arange(12.0).reshape(1, 4, 3)
    run = Trace({"tokens": tokens, "other": tokens[:, :3]}, {}, {(1, 4): np.array([[False, False, True, True]])})
    assert (run.rows("tokens").max(), len(run.rows("other"))) == (5, 3)


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape)


DIFFERENTIABLE = {
    "conv": lambda b, x: b.emit(ops.Conv((3, 3), (2, 1), (1, 1, 0, 2), groups=2), x, weights(6, 3, 3, 8), weights(6)),
    "depthwise": lambda b, x: b.emit(ops.Conv((3, 3), pads=(1,) * 4, groups=16), x, weights(16, 3, 3, 1), weights(16)),
    "max pool": lambda b, x: b.emit(ops.MaxPool((2, 2), (2, 2)), x),
    "average pool": lambda b, x: b.emit(ops.AveragePool((3, 3), (2, 2)), x),
    "silu": lambda b, x: b.map("Silu", x),
    "clip": lambda b, x: b.map("Clip", x, -0.5, 1.0),
    "gate": lambda b, x: b.map("Mul", x, b.map("Sigmoid", b.emit(ops.Reduce("mean", 1), x))),
    "division": lambda b, x: b.map("Div", b.map("Sub", 1.0, x), b.map("Fma", x, x, 1.0)),
    "normalize": lambda b, x: b.emit(ops.Normalize(1e-5), x),
    "softmax": lambda b, x: b.emit(ops.Softmax(), x),
    "product": lambda b, x: b.emit(ops.MatMul(), x, b.transpose(x, (0, 1, 3, 2))),
    "attention": lambda b, x: b.emit(ops.Attention(0.2), x, b.map("Neg", x), b.map("Relu", x)),
    "assignment": lambda b, x: b.emit(
        ops.Scatter(1), x, np.full((2, 1, 1, 1), 3), b.map("Mul", b.slice(x, 1, 0, 1), 50.0)
    ),
    "moves": lambda b, x: b.emit(ops.Concat(1), b.slice(x, 1, 1, 3, 2), b.emit(ops.Gather(1), x, np.int64([2, 2]))),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_agree_with_differences(name):
    rng, builder = np.random.default_rng(4), Builder()
    y = DIFFERENTIABLE[name](builder, builder.input("x", TensorType(np.float32, (2, 9, 8, 16))))
    graph = builder.finish({y: y})
    x, nudge = rng.standard_normal((2, 2, 9, 8, 16), np.float32)
    needed = {each: each for node in graph.nodes for each in gradients.needs(node)}
    run = Trace(interpret(graph.with_outputs(needed), {"x": x}), {}, {})
    change = (interpret(graph, {"x": x + 1e-3 * nudge})[y] - interpret(graph, {"x": x - 1e-3 * nudge})[y]) / 2e-3
    arrived = {y: change}
    for node in reversed(graph.nodes):
        wanted = [each not in graph.constants for each in node.inputs]
        for source, pulled in gradients.pull_back(graph, node, run, arrived[node.output], wanted, rng):
            arrived[source] = arrived.get(source, 0) + pulled
    assert np.sum(arrived["x"] * nudge) == pytest.approx(np.sum(change**2), rel=0.01)
