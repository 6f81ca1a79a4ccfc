"""Attention gets its widths by the harm that they do."""

import numpy as np
import onnx
import pytest

import runtime
from ir.ops import Attention, QAttention
from passes import Config, compile_model
from passes.calibration.attention import attention_harms
from tests.support.onnx_text import normal, oracle, parse

BLOCK = """(float[1, tokens, 64] x, float[1, 1, 1, tokens] mask) => (float[1, tokens, 64] y) {
    a = MatMul(x, wq) b = MatMul(x, wk) c = MatMul(x, wv)
    a4 = Reshape(a, heads) b4 = Reshape(b, heads) c4 = Reshape(c, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(a4) k = Transpose<perm = [0, 2, 3, 1]>(b4) v = Transpose<perm = [0, 2, 1, 3]>(c4)
    scores = MatMul(q, k) masked = Add(scores, mask) [attend] weights = Softmax(masked) mixed = MatMul(weights, v)
    tokens_first = Transpose<perm = [0, 2, 1, 3]>(mixed) joined = Reshape(tokens_first, flat)
    z = MatMul(joined, wo) y = Add(z, x)
}"""


def block():
    weights = {f"w{name}": normal(64, 64, seed=seed) / 16 for seed, name in enumerate("qkvo")}
    return parse(BLOCK, heads=np.int64([1, -1, 2, 32]), flat=np.int64([1, -1, 64]), **weights)


def sample(tokens, seed):
    mask = np.where(np.arange(tokens) < tokens - seed, 0, -np.inf).astype(np.float32)
    return {"x": normal(1, tokens, 64, seed=seed), "mask": mask.reshape(1, 1, 1, -1)}


def build(folder, model, samples=None, **quantization):
    shapes = {"shapes": {"x": [1, "1..300", 64]}} if samples else {}
    config = Config(output=folder, disable=["report"], quantization=quantization, **shapes)
    loaded = runtime.load(compile_model(config, model, samples))
    return loaded, [step.kernel for step in loaded.profile(sample(20, 0), 1) if "attention" in step.kernel]


SAMPLES = [sample(250, seed) for seed in range(6)]


def test_it_is_rounded_by_default_and_its_lock_gives_the_same_bytes(tmp_path):
    model, (kernel,) = build(tmp_path / "first", block(), SAMPLES)
    assert kernel.startswith("attention int")
    again, _ = build(tmp_path / "again", onnx.load(tmp_path / "first" / "quantized.onnx"))
    for feeds in (sample(300, 9), sample(17, 7), sample(1, 0)):
        (wanted,), actual = oracle(block(), feeds), model.run(feeds)["y"]
        (exported,) = oracle(onnx.load(tmp_path / "first" / "quantized.onnx"), feeds)
        assert max(np.std(actual - wanted), np.std(exported - wanted)) < 0.02 * np.std(wanted)
        assert again.run(feeds)["y"].tobytes() == actual.tobytes()


@pytest.mark.parametrize("settings", [{"skip": ["attend"]}, {"granularity": "tensor"}])
def test_it_stays_in_float_if_skipped_or_under_a_classic_scheme(tmp_path, settings):
    assert build(tmp_path / "bundle", block(), SAMPLES, **settings)[1] == ["attention"]


@pytest.mark.parametrize("reader", ["every token", "one token", "the mean"])
def test_harm_is_estimated_within_a_factor_of_two(reader):
    rng, op = np.random.default_rng(0), Attention(0.1)
    q, k, v = (normal(2, 150, 4, 32, seed=seed) for seed in range(3))
    k[:, 0], q = k[:, 0] + 1.5, q + 1  # most queries attend to one token, and share its error
    gradient = normal(2, 150 if reader == "every token" else 1, 4, 32, seed=3) * np.ones_like(q)
    if reader == "one token":
        gradient[:, 1:] = 0
    estimates = [attention_harms(op, [q, k, v], gradient, rng) for _ in range(4)]
    for widths, found in {(8, 10): [x.inputs for x in estimates], (10, 8): [x.outputs for x in estimates]}.items():
        error = QAttention(op.scale, *widths).evaluate(q, k, v) - op.evaluate(q, k, v)
        assert 0.5 < np.mean(found) / np.square((gradient * error).sum(1)).sum() < 2
