"""Transcribe speech with a Whisper model from Hugging Face, in int8. The first run exports and compiles it."""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from transformers import WhisperConfig, WhisperProcessor

import runtime

MOST_TOKENS = 448  # that Whisper has positions for
MOST_SAMPLES = 16


def windows(path: Path, processor: Any) -> Iterator[np.ndarray]:
    """The features of each 30 seconds of a recording."""
    extract = processor.feature_extractor
    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    audio = soxr.resample(audio.mean(1), rate, extract.sampling_rate)
    for start in range(0, len(audio), extract.n_samples):
        piece = audio[start : start + extract.n_samples]
        yield extract(piece, sampling_rate=extract.sampling_rate, return_tensors="np").input_features


class Whisper:
    def __init__(self, folder: Path, tokenizer: Any) -> None:
        self.encoder, self.stream = runtime.load(folder / "encoder"), runtime.load(folder / "decoder").stream()
        self.prefix, self.end = tokenizer.prefix_tokens, tokenizer.eos_token_id

    def encode(self, features: np.ndarray) -> np.ndarray:
        return self.encoder.run({"input_features": features})["last_hidden_state"]

    def decode(self, heard: np.ndarray) -> list[int]:
        """The likeliest token each time, after the prefix."""
        tokens, unread = list(self.prefix), self.prefix
        while len(tokens) < MOST_TOKENS:
            # With the flag off, the decoder starts its caches: that of the text, and that of the audio.
            flag = np.array([len(tokens) > len(self.prefix)])
            inputs = {
                "input_ids": np.array([unread], np.int64),
                "encoder_hidden_states": heard,
                "use_cache_branch": flag,
            }
            logits = self.stream.run(inputs)["logits"][0, -1]
            token = int(logits[: self.end + 1].argmax())  # the tokens after `end` are markers and timestamps
            if token == self.end:
                break
            tokens.append(token)
            unread = [token]
        return tokens


def build(name: str, folder: Path, tokenizer: Any, clips: list[np.ndarray]) -> None:
    """The float model transcribes the clips, and the int8 one is calibrated on them and on those transcripts."""
    from optimum.exporters.onnx import main_export

    from passes import Config, compile_model

    def compile_both(precision: Any, prompts: list[dict[str, np.ndarray]]) -> None:
        parts = {"encoder": [{"input_features": clip} for clip in clips], "decoder": prompts}
        for part, file in (("encoder", "encoder_model.onnx"), ("decoder", "decoder_model_merged.onnx")):
            output = folder / precision / part
            config = Config(model=folder / "onnx" / file, output=output, precision=precision, target="host")
            compile_model(config, samples=parts[part])

    main_export(name, folder / "onnx", task="automatic-speech-recognition-with-past", do_validation=False)
    width = WhisperConfig.from_pretrained(name).d_model
    silence = np.zeros((1, clips[0].shape[2] // 2, width), np.float32)
    compile_both("float32", [{"input_ids": np.array([tokenizer.prefix_tokens]), "encoder_hidden_states": silence}])
    exact = Whisper(folder / "float32", tokenizer)
    heard = map(exact.encode, clips)
    compile_both("int8", [{"input_ids": np.array([exact.decode(x)]), "encoder_hidden_states": x} for x in heard])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name such as openai/whisper-tiny, or a folder")
    parser.add_argument("recordings", nargs="+", type=Path, help="WAV, FLAC, OGG or MP3 files")
    parser.add_argument("--language", default="en")
    parser.add_argument("--build", type=Path, default=Path("build"), help="where compiled models are kept")
    arguments = parser.parse_args()

    folder, processor = arguments.build / Path(arguments.model).name, WhisperProcessor.from_pretrained(arguments.model)
    tokenizer = processor.tokenizer
    if not arguments.model.endswith(".en"):  # those take neither a language nor a task
        tokenizer.set_prefix_tokens(language=arguments.language, task="transcribe")
    if not (folder / "int8/decoder").exists():
        clips = (clip for path in arguments.recordings for clip in windows(path, processor))
        build(arguments.model, folder, tokenizer, list(islice(clips, MOST_SAMPLES)))
    whisper = Whisper(folder / "int8", tokenizer)
    for path in arguments.recordings:
        tokens = [token for clip in windows(path, processor) for token in whisper.decode(whisper.encode(clip))]
        print(f"{path}:{tokenizer.decode(tokens, skip_special_tokens=True)}")


if __name__ == "__main__":
    main()
