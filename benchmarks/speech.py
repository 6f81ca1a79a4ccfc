"""A Piper voice in int8, beside ONNX Runtime's float and int8: speed on one core, and distance from float's sound.

python -m benchmarks.speech VOICE.onnx WORK. What WORK already holds is used again.
"""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic

import passes
from benchmarks.engines import Runner, load_octavo, load_onnxruntime
from examples.speech.speak import FOLDER, inputs_for

HELD_OUT = 6  # of the example's sentences, the last ones
ROUNDS = 3
WINDOW, HOP, BANDS = 1024, 256, 80  # the spectrogram that Piper is trained on
FLOOR = 1e-5


def log_mel(sound: np.ndarray, rate: int) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), WINDOW)[::HOP] * np.hanning(WINDOW)
    mels = np.log1p(np.fft.rfftfreq(WINDOW, 1 / rate) / 700)
    centres, width = np.linspace(0, mels[-1], BANDS + 2, retstep=True)
    filters = np.maximum(1 - abs(mels[:, None] - centres[1:-1]) / width, 0)
    return np.log(np.maximum(abs(np.fft.rfft(frames)) @ (filters / filters.sum(0)), FLOOR))


def runners(voice: Path, work: Path, samples: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Runner]:
    if not (work / "octavo").exists():
        shapes = {"input": [1, "3..1000"]}
        passes.compile_model(passes.Config(model=voice, output=work / "octavo", shapes=shapes), samples=samples)
    if not (work / "dynamic.onnx").exists():  # the durations stay in float, so that the sounds can be compared
        layers = [node.name for node in onnx.load(voice).graph.node if node.name.startswith(("/flow/", "/dec/"))]
        quantize_dynamic(voice, work / "dynamic.onnx", weight_type=QuantType.QUInt8, nodes_to_quantize=layers)
    return {
        "ONNX Runtime, float": load_onnxruntime(voice, 1),
        "ONNX Runtime, int8": load_onnxruntime(work / "dynamic.onnx", 1),
        "Octavo, int8": load_octavo(work / "octavo", 1),
    }


def main(voice: Path, work: Path) -> None:
    settings = json.loads(voice.with_suffix(".onnx.json").read_bytes())
    rate, lines = settings["audio"]["sample_rate"], (FOLDER / "phonemes.txt").read_text(encoding="utf-8").splitlines()
    samples = [inputs_for(line, settings) for line in lines]
    tests = [each | {"scales": np.float32([0, 1, 0])} for each in samples[-HELD_OUT:]]  # no noise
    engines = runners(voice, work, samples[:-HELD_OUT])
    sounds = {name: [run(each) for each in tests] for name, run in engines.items()}
    seconds = dict.fromkeys(engines, np.inf)
    for _ in range(ROUNDS):
        for name, run in engines.items():
            start = time.perf_counter()
            run(tests[0])
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    for name, found in sounds.items():
        pairs = [(a, b) for a, b in zip(found, sounds["ONNX Runtime, float"]) if a.shape == b.shape]
        distance = np.mean([abs(log_mel(a, rate) - log_mel(b, rate)).mean() for a, b in pairs])
        cost = 1000 * seconds[name] * rate / found[0].size
        print(f"{name}: {cost:.1f} ms a second of sound; log-mel distance {distance:.3f} on {len(pairs)} equally long")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
