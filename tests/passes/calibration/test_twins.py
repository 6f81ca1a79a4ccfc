"""Near copies count as one sample, and are never split between calibration and the verdict."""

import json

import numpy as np
import pytest

import runtime
from passes import Config, compile_model
from tests.support.media import frames, photo
from tests.support.onnx_text import oracle, parse
from tests.support.projects import noise
from tests.support.trials import decibels

CNN = """(float[1, 3, 48, 48] x) => (float[1, 32, 12, 12] y) {
    a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, u)  b = Relu(a)
    c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(b, v)  d = Relu(c)
    e = Conv(d, w)  f = Relu(e)  y = Conv(f, z)
}"""
WEIGHTS = {"u": noise(32, 3, 3, 3), "v": noise(64, 32, 3, 3) / 8, "w": noise(64, 64, 1, 1), "z": noise(32, 64, 1, 1)}
MODEL = parse(CNN, **WEIGHTS)


def build(folder, pictures, **settings):
    """The count of samples that the statistics trust, the samples as split, the verdict, and the true dB."""
    contexts = []
    spy = {"use": lambda graph, context: contexts.append(context) or graph, "after": "calibrate"}
    bundle = compile_model(Config(output=folder, passes=[spy], **settings), MODEL, [{"x": x} for x in pictures])
    [context], model, unseen = contexts, runtime.load(bundle), [{"x": photo(900 + seed)} for seed in range(8)]
    truth = decibels(np.array([oracle(MODEL, x)[0] for x in unseen]), np.array([model.run(x)["y"] for x in unseen]))
    verdict = json.loads((bundle / "report.json").read_text())["verdict"]
    return context.statistics.tensors[next(iter(context.statistics.tensors))].samples, context, verdict, truth


@pytest.mark.parametrize("clips", [1, 4])
def test_frames_count_as_their_clips(tmp_path, clips):
    shots = [frames(seed, 32 // clips) for seed in range(clips)]
    count, context, verdict, truth = build(tmp_path / "frames", [frame for shot in shots for frame in shot])
    assert (count, len(context.samples), len(context.held_out)) == (clips, 32, 0)
    assert (verdict["source"], verdict["is_uncertain"]) == ("derived", True)
    assert truth > build(tmp_path / "stills", [shot[0] for shot in shots])[3] - 1


def test_whole_families_are_held_back(tmp_path):
    pictures = [np.float32(gain) * photo(seed) for seed in range(24) for gain in (1, 0.9, 0.8)]
    count, context, verdict, _ = build(tmp_path, pictures)
    assert (count, len(context.samples), verdict["samples"], verdict["source"]) == (21, 63, 3, "held-back")
    likeness = [np.corrcoef(a["x"].ravel(), b["x"].ravel())[0, 1] for a in context.held_out for b in context.samples]
    assert max(likeness) < 0.9


@pytest.mark.parametrize("draw", [photo, lambda seed: noise(1, 3, 48, 48, seed=seed)])
def test_strangers_all_count(tmp_path, draw):
    count, context, _, _ = build(tmp_path, [draw(seed) for seed in range(32)])
    assert (count, len(context.held_out)) == (28, 4)
