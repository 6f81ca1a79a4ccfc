"""Speech synthesis in int8, beside ONNX Runtime's float and int8: speed on one core, and distance from float's sound.

MODEL is a Piper voice with its .onnx.json beside it, or Kokoro with its tokenizer.json. WORK is used again.
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from tabulate import tabulate

import passes
from benchmarks.engines import Runner, load_octavo, load_onnxruntime
from benchmarks.parts import race
from benchmarks.samples import Feed
from examples.speech.speak import FOLDER, inputs_for

HELD_OUT = 6  # of the example's sentences, the last ones
WINDOW, HOP, BANDS = 1024, 256, 80  # the spectrogram that Piper is trained on
FLOOR = 1e-5


class Voice(NamedTuple):
    samples: list[Feed]
    tests: list[Feed]
    rate: int
    shapes: dict[str, list[int | str]]
    after_durations: tuple[str, ...]  # ONNX Runtime quantizes only these nodes, so that the sounds are equally long
    before_durations: list[str]  # and a second build of Octavo's skips these


def piper(model: Path, lines: list[str]) -> Voice:
    settings = json.loads(model.with_suffix(".onnx.json").read_bytes())
    feeds = [inputs_for(line, settings) for line in lines]
    tests = [each | {"scales": np.array([0, 1, 0], np.float32)} for each in feeds[-HELD_OUT:]]  # no noise
    rate = settings["audio"]["sample_rate"]
    return Voice(feeds[:-HELD_OUT], tests, rate, {"input": [1, "3..1000"]}, ("/flow/", "/dec/"), ["/enc_p/*", "/dp/*"])


def kokoro(model: Path, lines: list[str]) -> Voice:
    """In a made-up style."""
    ids = json.loads(model.with_name("tokenizer.json").read_bytes())["model"]["vocab"]
    manner = {"style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)}
    manner["speed"] = np.ones(1, np.float32)
    feeds = [{"input_ids": np.array([[0, *(ids[x] for x in line if x in ids), 0]]), **manner} for line in lines]
    return Voice(
        feeds[:-HELD_OUT], feeds[-HELD_OUT:], 24_000, {"input_ids": [1, "3..200"]}, ("/decoder/",), ["/encoder/*"]
    )


def log_mel(sound: np.ndarray, rate: int) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), WINDOW)[::HOP] * np.hanning(WINDOW)
    mels = np.log1p(np.fft.rfftfreq(WINDOW, 1 / rate) / 700)
    centres, width = np.linspace(0, mels[-1], BANDS + 2, retstep=True)
    filters = np.maximum(1 - abs(mels[:, None] - centres[1:-1]) / width, 0)
    return np.log(np.maximum(abs(np.fft.rfft(frames)) @ (filters / filters.sum(0)), FLOOR))


def runners(model: Path, work: Path, voice: Voice) -> dict[str, Runner]:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    builds: dict[str, dict[str, Any]] = {
        "octavo": {},
        "octavo-after-durations": {"quantization": {"skip": voice.before_durations}},
        "octavo-float": {"precision": "float32"},
    }
    for name, settings in builds.items():
        if not (work / name).exists():
            config = passes.Config(model=model, output=work / name, shapes=voice.shapes, **settings)
            passes.compile_model(config, samples=voice.samples)
    if not (work / "dynamic.onnx").exists():
        layers = [node.name for node in onnx.load(model).graph.node if node.name.startswith(voice.after_durations)]
        quantize_dynamic(model, work / "dynamic.onnx", weight_type=QuantType.QUInt8, nodes_to_quantize=layers)
    return {
        "ort-float": load_onnxruntime(model, 1),
        "ort-dynamic": load_onnxruntime(work / "dynamic.onnx", 1),
        **{name: load_octavo(work / name, 1) for name in builds},
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speech", description=__doc__)
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("work", metavar="WORK", type=Path)
    options = parser.parse_args()
    lines = (FOLDER / "phonemes.txt").read_text(encoding="utf-8").splitlines()
    voice = (piper if options.model.with_suffix(".onnx.json").exists() else kokoro)(options.model, lines)
    engines = runners(options.model, options.work, voice)
    sounds = {name: [run(each).copy() for each in voice.tests] for name, run in engines.items()}
    milliseconds, rows = race(engines, voice.tests[:1], threads=1, rounds=3, seconds=0), []
    for name, own in sounds.items():
        pairs = [(a, b) for a, b in zip(own, sounds["ort-float"]) if a.shape == b.shape]
        distances = [abs(log_mel(a, voice.rate) - log_mel(b, voice.rate)).mean() for a, b in pairs]
        nans = sum(int(np.isnan(each).sum()) for each in own)
        rows.append([name, milliseconds[name] * voice.rate / own[0].size, np.mean(distances), len(pairs), nans])
    headers = ["engine", "ms for a second of sound", "log-mel distance", "sounds as long as float's", "NaNs"]
    print(tabulate(rows, headers, floatfmt=".3g"))


if __name__ == "__main__":
    main()
