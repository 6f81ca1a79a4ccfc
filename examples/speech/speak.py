"""Say phonemes in a Piper voice: speak.py BUNDLE PHONEMES OUTPUT.wav"""

import json
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import runtime

FOLDER = Path(__file__).parent
START, GAP, END = "^", "_", "$"


def read_voice() -> dict[str, Any]:
    return json.loads((FOLDER / "voice.onnx.json").read_text(encoding="utf-8"))


def inputs_for(phonemes: str, voice: dict[str, Any]) -> dict[str, np.ndarray]:
    table, settings = voice["phoneme_id_map"], voice["inference"]
    phonemes = " ".join(phonemes.split())
    if unknown := sorted(set(phonemes) - table.keys()):
        sys.exit(f"the voice has no phoneme {unknown[0]!r}; give IPA, as `espeak-ng -q --ipa` prints it")
    ids = [number for symbol in GAP.join([START, *phonemes, END]) for number in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([settings[key] for key in ("noise_scale", "length_scale", "noise_w")], np.float32),
    }


def samples() -> Iterator[dict[str, np.ndarray]]:
    """What config.yaml calibrates on."""
    voice = read_voice()
    for line in (FOLDER / "phonemes.txt").read_text(encoding="utf-8").splitlines():
        yield inputs_for(line, voice)


def main(bundle: str, phonemes: str, destination: str) -> None:
    voice = read_voice()
    sound = runtime.load(bundle).run(inputs_for(phonemes, voice))["output"].ravel()
    with wave.open(str(destination), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(voice["audio"]["sample_rate"])
        file.writeframes(np.rint(sound.clip(-1, 1) * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
