"""The speech example, on a stand-in for a Piper voice that holds each id for as long as its values say."""

import json
import runpy
import shutil
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

from passes import compile_model
from tests.support.onnx_text import normal, parse

EXAMPLE = Path(__file__).parents[2] / "examples" / "speech"
HOP = 16  # samples of sound for each frame
VOICE = """(int64[1, n] input, int64[1] input_lengths, float[3] scales) => (float[frames, 16] output) {
    frames = ReduceSum<keepdims = 0>(input)
    steps = Range(zero, frames, one)
    phases = Mod(steps, eight)
    features = Gather(table, phases)
    sound = MatMul(features, weights)
    output = Tanh(sound)
}"""


def test_from_phonemes_to_a_wav_file(tmp_path):
    folder = Path(shutil.copytree(EXAMPLE, tmp_path / "speech", ignore=shutil.ignore_patterns("build", "voice.*")))
    model = parse(VOICE, zero=0, one=1, eight=8, table=normal(8, 32), weights=normal(32, HOP) / 8)
    onnx.save(model, folder / "voice.onnx")
    symbols = set((folder / "phonemes.txt").read_text(encoding="utf-8"))
    voice = {
        "phoneme_id_map": {symbol: [2] for symbol in symbols} | {"^": [1], "_": [0], "$": [1]},
        "inference": {"noise_scale": 0.667, "length_scale": 1, "noise_w": 0.8},
        "audio": {"sample_rate": 22050},
    }
    (folder / "voice.onnx.json").write_text(json.dumps(voice), encoding="utf-8")
    bundle, speak = compile_model(folder / "config.yaml"), runpy.run_path(str(folder / "speak.py"))["main"]

    speak(bundle, "ɡˈʊd\n", tmp_path / "good.wav")
    with wave.open(str(tmp_path / "good.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (22050, 10 * HOP)
        sound = np.frombuffer(file.readframes(8 * HOP), "<i2") / 32767
    np.testing.assert_allclose(sound, np.tanh(normal(8, 32) @ normal(32, HOP) / 8).ravel(), atol=0.05)
    with pytest.raises(SystemExit, match="no phoneme '%'"):
        speak(bundle, "%", tmp_path / "bad.wav")
