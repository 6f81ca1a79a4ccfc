"""Whisper from features to tokens, beside ONNX Runtime.

FOLDER is what examples/transcriber built. FEATURES is a .npy file of [clips, bands, frames], which it was not
calibrated on.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

import runtime
from benchmarks.generation.engines import SessionStream, quantize_dynamically, session

FILES = ("encoder_model.onnx", "decoder_model_merged.onnx")
MOST_TOKENS = 200


class Whisper(NamedTuple):
    encode: Callable[[np.ndarray], np.ndarray]
    new_stream: Callable[[], Any]

    def predict(self, features: np.ndarray, prefix: list[int], end: int, forced: Sequence[int] = ()) -> list[int]:
        """The likeliest token at each step. The decoder is fed those, unless it is `forced` to read others."""
        heard, stream, chosen, unread = self.encode(features[None]), self.new_stream(), list[int](), prefix
        while len(chosen) < (len(forced) or MOST_TOKENS) and (forced or chosen[-1:] != [end]):
            inputs = {"encoder_hidden_states": heard, "use_cache_branch": np.array([bool(chosen)])}
            logits = stream.run(inputs | {"input_ids": np.array([unread], np.int64)})["logits"]
            chosen.append(int(logits[0, -1, : end + 1].argmax()))
            unread = [(forced or chosen)[len(chosen) - 1]]
        return chosen


def with_onnx_runtime(encoder_file: Path, decoder_file: Path, threads: int) -> Whisper:
    encoder, decoder = session(encoder_file, threads), session(decoder_file, threads)
    return Whisper(lambda x: encoder.run(None, {"input_features": x})[0], lambda: SessionStream(decoder))


def engines(folder: Path, threads: int) -> dict[str, Whisper]:
    plain, dynamic = [folder / "onnx" / name for name in FILES], [folder / f"dynamic_{name}" for name in FILES]
    for source, target in zip(plain, dynamic):
        quantize_dynamically(source, target)
    encoder, decoder = (runtime.load(folder / "int8" / part, threads) for part in ("encoder", "decoder"))
    return {
        "ort-float": with_onnx_runtime(plain[0], plain[1], threads),
        "ort-dynamic": with_onnx_runtime(dynamic[0], dynamic[1], threads),
        "octavo": Whisper(lambda x: encoder.run({"input_features": x})["last_hidden_state"], decoder.stream),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation.speech", description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("features", metavar="FEATURES", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    settings = json.loads((arguments.folder / "onnx/generation_config.json").read_text())
    language, task = settings["lang_to_id"]["<|en|>"], settings["task_to_id"]["transcribe"]
    prefix = [settings["decoder_start_token_id"], language, task, settings["no_timestamps_token_id"]]
    clips, end, models = (
        np.load(arguments.features),
        settings["eos_token_id"],
        engines(arguments.folder, arguments.threads),
    )
    wanted = [models["ort-float"].predict(clip, prefix, end) for clip in clips]
    times: dict[str, list[float]] = {name: [] for name in models}
    found: dict[str, list[int]] = {name: [] for name in models}
    for clip, tokens in zip(clips, wanted):  # the engines take turns, and all decode float's tokens
        for name, model in models.items():
            began = time.perf_counter()
            found[name] += model.predict(clip, prefix, end, tokens)
            times[name].append(time.perf_counter() - began)
    same = {name: 100 * np.mean(np.concatenate(wanted) == tokens) for name, tokens in found.items()}
    print(f"{len(clips)} clips, {sum(map(len, wanted))} tokens")
    rows = [[name, 1e3 * statistics.median(times[name]), same[name]] for name in models]
    print(tabulate(rows, ["engine", "ms a clip", "float's next token, %"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
