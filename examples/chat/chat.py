"""Chat with a language model from Hugging Face, in int8. The first run exports and compiles it."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from transformers import AutoTokenizer

import runtime

CONTEXT = 2048  # tokens that a stream has room for, unless `shapes` says otherwise
SAMPLES, SAMPLE_TOKENS = 32, 128


def inputs_for(tokens: list[int], before: int, names: list[str]) -> dict[str, np.ndarray]:
    """All that a decoder takes beside its cache, which holds `before` tokens."""
    end = before + len(tokens)
    parts = {"input_ids": tokens, "attention_mask": [1] * end, "position_ids": range(before, end)}
    return {name: np.array([parts[name]], np.int64) for name in names}


def build(name: str, folder: Path, tokenizer: Any, text: str) -> None:
    from optimum.exporters.onnx import main_export

    from passes import Config, compile_model

    def samples() -> Iterator[dict[str, np.ndarray]]:
        """Pieces of the text, as things that a user says. The compiler supplies the empty cache."""
        for start in range(0, len(text), max(1, len(text) // SAMPLES)):
            tokens = encode(tokenizer, [{"role": "user", "content": text[start : start + 8 * SAMPLE_TOKENS]}])
            yield inputs_for(tokens[:SAMPLE_TOKENS], 0, ["input_ids", "attention_mask", "position_ids"])

    main_export(name, folder / "onnx", task="text-generation-with-past", do_validation=False)
    config = Config(model=folder / "onnx/model.onnx", output=folder / "int8", keep_last={"logits": 1}, target="host")
    compile_model(config, samples=samples)


def encode(tokenizer: Any, messages: list[dict[str, str]]) -> list[int]:
    """A model with no chat template just goes on from the text."""
    if not tokenizer.chat_template:
        return tokenizer.encode("".join(message["content"] for message in messages))
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)


class Writer:
    """A stream, and the tokens that it has read."""

    def __init__(self, model: runtime.Model, temperature: float) -> None:
        self.stream, self.temperature, self.random = model.stream(), temperature, np.random.default_rng()
        self.read: list[int] = []

    def next_token(self, tokens: list[int]) -> int:
        """Only the tokens that the stream has not read are run."""
        if len(self.read) >= len(tokens) or tokens[: len(self.read)] != self.read:
            self.stream.reset()
            self.read = []
        names = [tensor.name for tensor in self.stream.inputs]
        logits = self.stream.run(inputs_for(tokens[len(self.read) :], len(self.read), names))["logits"][0, -1]
        self.read = list(tokens)
        # The largest of the logits plus Gumbel noise is a draw from their softmax.
        return int(np.argmax(logits + self.temperature * self.random.gumbel(size=len(logits))))


def answer(writer: Writer, tokenizer: Any, prompt: list[int], most_tokens: int) -> str:
    """Prints it as it comes."""
    reply, shown = list[int](), ""
    while len(reply) < most_tokens and (token := writer.next_token(prompt + reply)) != tokenizer.eos_token_id:
        reply.append(token)
        text = tokenizer.decode(reply).rstrip("\N{REPLACEMENT CHARACTER}")  # a character may take several tokens
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--calibration", type=Path, help="a text file like your prompts; by default Python's manual")
    parser.add_argument("--build", type=Path, default=Path("build"), help="where compiled models are kept")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    arguments = parser.parse_args()

    folder, tokenizer = arguments.build / Path(arguments.model).name, AutoTokenizer.from_pretrained(arguments.model)
    if arguments.calibration or not (folder / "int8").exists():
        text = arguments.calibration.read_text("utf-8") if arguments.calibration else " ".join(topics.values())
        build(arguments.model, folder, tokenizer, " ".join(text.split()))
    writer, messages = Writer(runtime.load(folder / "int8"), arguments.temperature), []
    print("Say something. Ctrl-D ends the chat.", file=sys.stderr)
    for line in filter(str.strip, sys.stdin):
        messages.append({"role": "user", "content": line.strip()})
        while len(prompt := encode(tokenizer, messages)) + arguments.tokens > CONTEXT and len(messages) > 1:
            del messages[:2]  # the oldest exchange
        try:
            messages.append({"role": "assistant", "content": answer(writer, tokenizer, prompt, arguments.tokens)})
        except runtime.InputError as error:
            print(f"\nThat is too long for the model, so the chat starts again ({error}).", file=sys.stderr)
            messages.clear()


if __name__ == "__main__":
    main()
