"""Compiles models that ONNX Runtime has quantized, in both of its forms, and scores them against float.

    python -m benchmarks.prequantized DATA WORK

The yardstick is ONNX Runtime's run of the QDQ form with its int8 fusion off, since its fused kernels saturate.
"""

import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
from onnxruntime import quantization

from benchmarks.engines import ENGINES, Runner, load_octavo
from benchmarks.models import SELECTIONS, Places
from benchmarks.parts import score
from benchmarks.workbench import Workbench
from passes import compile_model
from passes.config.settings import Config

VALIDATION_SAMPLES = 200


def quantized(bench: Workbench, form: str) -> Path:
    file = bench.folder / f"prequantized-{form}.onnx"
    file.parent.mkdir(parents=True, exist_ok=True)
    feeds = bench.feeds("calibration", bench.model.calibration)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(bench.onnx_file(), file, reader, quantization.QuantFormat[form], per_channel=True)
    return file


def unfused(file: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(file, options)
    return lambda feed: session.run(None, feed)[0]


def compiled(file: Path) -> Runner:
    return load_octavo(compile_model(Config(model=file, output=file.with_suffix(""))), threads=1)


def main(data: str, work: str) -> None:
    logging.disable(logging.WARNING)  # ONNX Runtime's quantizer makes all logs print
    print("| dB against float | ONNX Runtime, QDQ unfused | Octavo, QDQ | Octavo, operator form |")
    print("| --- | --- | --- | --- |")
    for model in (*SELECTIONS["resnet18"], *SELECTIONS["mobilenetv2"]):
        bench = Workbench(model, Places(Path(data).resolve(), Path(work).resolve(), sys.executable))
        expected = bench.outputs(ENGINES["ort-float"], VALIDATION_SAMPLES, threads=1)
        pairs, operators = quantized(bench, "QDQ"), quantized(bench, "QOperator")
        runners = (unfused(pairs), compiled(pairs), compiled(operators))
        found = (list(map(run, bench.feeds("validation", VALIDATION_SAMPLES))) for run in runners)
        print("|", " | ".join([model.name, *(f"{score(expected, each, None)['db']:.2f}" for each in found)]), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
