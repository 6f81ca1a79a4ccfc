"""The engines that are compared, and how each loads a model.

An engine's package is imported only on loading, so that start-up can be measured and unused peers need no installing.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

Runner = Callable[[dict[str, np.ndarray]], np.ndarray]  # from the inputs to the first output


def load_octavo(bundle: Path, threads: int) -> Runner:
    import runtime

    model = runtime.load(bundle, threads=threads)
    return lambda feed: next(iter(model.run(feed).values()))


def load_onnxruntime(file: Path, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def load_openvino(file: Path, threads: int, **settings: object) -> Runner:
    """By default it computes in bfloat16 where the CPU has that, also what an int8 model leaves in float."""
    import openvino

    settings |= {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True)[0]


def load_openvino_in_float32(file: Path, threads: int) -> Runner:
    return load_openvino(file, threads, INFERENCE_PRECISION_HINT="f32")


class Engine(NamedTuple):
    name: str
    load: Callable[[Path, int], Runner]
    int8: bool = True
    transformers_only: bool = False
    model_of: str = ""  # the engine whose quantized model it runs, if not its own

    @property
    def is_peer(self) -> bool:
        return self.load is not load_octavo


ENGINES = {
    engine.name: engine
    for engine in [
        Engine("octavo", load_octavo),
        Engine("octavo-float", load_octavo, int8=False),
        Engine("ort-float", load_onnxruntime, int8=False),
        Engine("ort-int8", load_onnxruntime),
        Engine("ort-int8-reduced", load_onnxruntime),
        Engine("ort-dynamic", load_onnxruntime, transformers_only=True),
        Engine("ort-dynamic-reduced", load_onnxruntime, transformers_only=True),
        Engine("ov-float", load_openvino_in_float32, int8=False),
        Engine("ov-default", load_openvino, int8=False),
        Engine("ov-int8", load_openvino_in_float32),
        Engine("ov-int8-default", load_openvino, model_of="ov-int8"),
    ]
}
