"""Each engine's way to keep a decoder's cache between runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import runtime

Feed = dict[str, np.ndarray]
Decode = Callable[[Sequence[int]], np.ndarray]  # reads some more tokens, and gives the logits of at least the last


def session(file: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def quantize_dynamically(file: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    if not target.exists():
        options = {"EnableSubgraph": True}
        quantize_dynamic(file, target, ["MatMul", "Gather"], per_channel=True, extra_options=options)


class SessionStream:
    """A stream for ONNX Runtime: each `present` output is the `past_key_values` input of the next run."""

    def __init__(self, loaded: Any) -> None:
        self.session, self.outputs = loaded, [each.name for each in loaded.get_outputs()]
        self.state = {
            each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)
            for each in loaded.get_inputs()
            if each.name.startswith("past_key_values")
        }
        self.inputs = [each for each in loaded.get_inputs() if each.name not in self.state]

    def run(self, inputs: Feed) -> Feed:
        results = dict(zip(self.outputs, self.session.run(None, inputs | self.state)))
        for name in self.state:
            if len(present := results[name.replace("past_key_values", "present")]):  # an empty one is unchanged
                self.state[name] = present
        return results


def text_inputs(tokens: Sequence[int], before: int = 0) -> Feed:
    end = before + len(tokens)
    parts = {"input_ids": tokens, "attention_mask": [1] * end, "position_ids": range(before, end)}
    return {name: np.array([values], np.int64) for name, values in parts.items()}


def reader(stream: runtime.Stream | SessionStream) -> Decode:
    names, read = [each.name for each in stream.inputs], 0

    def decode(tokens: Sequence[int]) -> np.ndarray:
        nonlocal read
        inputs, read = text_inputs(tokens, read), read + len(tokens)
        return stream.run({name: inputs[name] for name in names})["logits"][0]

    return decode


def llama_reader(file: Path, threads: int) -> Decode:
    """Install llama-cpp-python from source, so that it is built for this CPU."""
    import llama_cpp

    settings = {"n_threads": threads, "n_threads_batch": threads, "verbose": False}
    model = llama_cpp.Llama(str(file), n_ctx=2048, flash_attn=True, **settings)

    def decode(tokens: Sequence[int]) -> np.ndarray:
        model.eval(list(tokens))
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (1, model.n_vocab()))

    return decode
