"""Sizes that values decide, and fixed and optional inputs, from the config to the loaded bundle."""

import logging

import numpy as np
import pytest

import passes
import runtime
from tests.support.onnx_text import normal, oracle, parse

MODEL = parse(
    """(float[3] x, int64[1] repeats, float gain, float offset) => (float[n] y) {
        tiled = Tile(x, repeats)
        scaled = Mul(tiled, gain)
        y = Add(scaled, offset)
    }""",
    offset=np.float32(10),
)


def feeds(repeats, **others):
    return {"x": normal(3), "repeats": np.array([repeats])} | {k: np.array(v, np.float32) for k, v in others.items()}


def test_a_computed_size_with_a_constant_and_an_optional_input(tmp_path, caplog):
    config = passes.Config(output=tmp_path / "bundle", precision="float32", constants={"gain": 0.1})
    with caplog.at_level(logging.INFO):
        bundle = passes.compile_model(config, MODEL, [feeds(2), feeds(30, offset=1)])
    assert "The size 'Tile_tiled' may be 0..128" in caplog.text
    again = passes.Config(model=bundle / "quantized.onnx", output=tmp_path / "again", precision="float32")
    assert runtime.load(passes.compile_model(again)).run(feeds(2, offset=1))["y"].shape == (6,)

    model = runtime.load(bundle)
    assert [each.name for each in model.inputs] == ["x", "repeats", "offset"]
    for given in (feeds(0, offset=2), feeds(128, offset=3, gain=0.1)):
        [wanted] = oracle(MODEL, given | {"gain": np.array(0.1, np.float32)})
        np.testing.assert_allclose(model.run(given)["y"], wanted, rtol=1e-6, strict=True)
    with pytest.raises(runtime.InputError, match=r"'Tile_tiled' outside 0\.\.128"):
        model.run(feeds(129, offset=0))
    with pytest.raises(runtime.InputError, match=r"'gain' was fixed at 0\.1"):
        model.run(feeds(1, offset=0, gain=2))


def test_an_input_that_never_varies_is_checked_by_the_bundle(tmp_path):
    config = passes.Config(output=tmp_path / "bundle", precision="float32")
    model = runtime.load(passes.compile_model(config, MODEL, [feeds(2, gain=1), feeds(2, gain=3)]))
    assert model.outputs[0].shape == (6,)
    with pytest.raises(runtime.InputError, match=r"input 'repeats' must be \[2\]"):
        model.run(feeds(3, gain=1))


def test_int8_through_a_size_that_no_layer_has(tmp_path):
    """As in a voice's splines, which take the elements that a mask picks and put them back."""
    text = """(float[8, 32] x) => (float[8, 16] y) {
        hidden = MatMul(x, first)
        mask = Greater(hidden, zero)
        found = NonZero(mask)
        places = Transpose(found)
        picked = GatherND(hidden, places)
        bent = Tanh(picked)
        joined = ScatterND(hidden, places, bent)
        y = MatMul(joined, second)
    }"""
    model = parse(text, first=normal(32, 32) / 6, second=normal(32, 16), zero=np.float32(0))
    samples = [{"x": normal(8, 32, seed=seed)} for seed in range(8)]
    bundle = passes.compile_model(passes.Config(output=tmp_path / "bundle"), model, samples)
    [wanted] = oracle(model, samples[0])
    assert np.std(runtime.load(bundle).run(samples[0])["y"] - wanted) < 0.05 * np.std(wanted)
