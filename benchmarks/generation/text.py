"""A language model's speed and error, beside ONNX Runtime and llama.cpp.

EXPORT is what `optimum-cli export onnx --task text-generation-with-past` wrote. The text is Python's manual.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from scipy.special import log_softmax
from tabulate import tabulate

import runtime
from benchmarks import stopwatch
from benchmarks.generation.engines import (
    Decode,
    SessionStream,
    llama_reader,
    quantize_dynamically,
    reader,
    session,
    text_inputs,
)
from passes.samples.sentences import TextInputs
from passes.samples.slots import Axis, Slot

PROMPT, SAMPLES, HELD_OUT = 128, 32, 8
ROUNDS, DECODED = 5, 8  # the engines take turns, and decode so many tokens in each


class Language:
    def __init__(self, export: Path, work: Path, gguf: Path | None, threads: int) -> None:
        self.export, self.work, self.gguf, self.threads = export, work, gguf, threads
        text = " ".join(" ".join(topics.values()).split())
        ids = Slot("input_ids", np.dtype(np.int64), (Axis(1, len(text)),))
        tokens = TextInputs([ids], export / "tokenizer.json", "the text").encode(text, "the text")["input_ids"].tolist()
        self.seen, self.unseen = tokens[: len(tokens) // 2], tokens[len(tokens) // 2 :]
        config = json.loads((export / "config.json").read_text())
        self.longest = min(1900, config.get("n_positions", 2048) - 100)

    def build(self) -> None:
        """With the default settings, and only the last logits."""
        self.work.mkdir(parents=True, exist_ok=True)
        samples = [text_inputs(piece) for piece in pieces(self.seen, SAMPLES)]
        np.savez(self.work / "samples.npz", **{name: [each[name] for each in samples] for name in samples[0]})
        settings = {"model": str(self.export / "model.onnx"), "calibration": {"data": "samples.npz"}}
        (self.work / "config.yaml").write_text(json.dumps(settings | {"output": "int8", "keep_last": {"logits": 1}}))
        cost = stopwatch.measure([sys.executable, "-m", "passes.pipeline", self.work / "config.yaml"])
        weights = (self.work / "int8" / "weights.bin").stat().st_size / 1e6
        print(f"compiled in {cost.seconds:.0f} s and {cost.megabytes:.0f} MB, to {weights:.1f} MB of weights")
        quantize_dynamically(self.export / "model.onnx", self.work / "dynamic.onnx")

    def engines(self) -> dict[str, Callable[[], Decode]]:
        """Each starts a new text."""
        ours, dynamic = (
            runtime.load(self.work / "int8", self.threads),
            session(self.work / "dynamic.onnx", self.threads),
        )
        found = {"octavo": lambda: reader(ours.stream()), "ort-dynamic": lambda: reader(SessionStream(dynamic))}
        return found | ({"llama.cpp": partial(llama_reader, self.gguf, self.threads)} if self.gguf else {})

    def accuracy(self) -> None:
        """Over every position of the held-out text, one token at a time, as generation runs."""
        exact, texts = session(self.export / "model.onnx", self.threads), pieces(self.unseen, HELD_OUT)
        wanted = np.concatenate([log_softmax(reader(SessionStream(exact))(text), -1) for text in texts])
        rows = []
        for name, start in self.engines().items():
            logits = [decode([token])[-1].copy() for text in texts for decode in [start()] for token in text]
            found = log_softmax(np.array(logits), -1)
            divergence = np.mean(np.sum(np.exp(wanted) * (wanted - found), -1, np.float64))
            rows.append([name, divergence, 100 * np.mean(found.argmax(-1) == wanted.argmax(-1))])
        print(tabulate(rows, ["engine", "KL from float", "same token, %"], floatfmt=["", ".4f", ".1f"]))

    def speed(self) -> None:
        engines, tokens = self.engines(), self.unseen
        jobs: dict[str, list[Callable[[], float]]] = {}
        for name, start in engines.items():
            jobs[name] = [partial(prompt_rate, start, tokens[:PROMPT])]
            for length in (PROMPT, self.longest):
                decode = start()
                for first in range(0, length, 2 * PROMPT):
                    decode(tokens[first : min(length, first + 2 * PROMPT)])
                jobs[name].append(partial(decoding_rate, decode, tokens[length : length + DECODED]))
        rounds = [{name: [job() for job in own] for name, own in jobs.items()} for _ in range(ROUNDS)]
        rows = [[name, *map(statistics.median, zip(*(each[name] for each in rounds)))] for name in jobs]
        headers = ["tokens a second", f"prompt of {PROMPT}", f"after {PROMPT}", f"after {self.longest}"]
        print(tabulate(rows, headers, floatfmt=".0f"))


def pieces(tokens: list[int], count: int) -> list[list[int]]:
    return [tokens[start : start + PROMPT] for start in np.linspace(0, len(tokens) - PROMPT, count, dtype=int)]


def prompt_rate(start: Callable[[], Decode], tokens: list[int]) -> float:
    decode = start()
    began = time.perf_counter()
    decode(tokens)
    return len(tokens) / (time.perf_counter() - began)


def decoding_rate(decode: Decode, tokens: list[int]) -> float:
    began = time.perf_counter()
    for token in tokens:
        decode([token])
    return len(tokens) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation.text", description=__doc__)
    parser.add_argument("export", metavar="EXPORT", type=Path)
    parser.add_argument("work", metavar="WORK", type=Path, help="a folder for the quantized models")
    parser.add_argument("--gguf", type=Path, help="the same model for llama.cpp, such as its Q8_0")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--parts", nargs="+", choices=(parts := ["build", "accuracy", "speed"]), default=parts)
    arguments = parser.parse_args()
    model = Language(arguments.export.absolute(), arguments.work, arguments.gguf, arguments.threads)
    for part in arguments.parts:
        getattr(model, part)()


if __name__ == "__main__":
    main()
