"""Quantizes one model with one peer, in a process of its own so that its time and memory can be measured.

    python -m benchmarks.quantize ENGINE MODEL.onnx SAMPLES FOLDER [--transformer]

Writes the quantized model into FOLDER and prints the seconds that quantization took, imports and files aside.
"""

import argparse
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def with_onnxruntime(engine: str, model: Path, samples: list[Path], folder: Path) -> float:
    from onnxruntime import InferenceSession, quantization

    result = folder / "model.onnx"
    # With scales per channel and the full range, the dynamic form's sums saturate on AVX2 and ruin the result.
    settings = {"per_channel": engine != "ort-dynamic", "reduce_range": engine.endswith("-reduced")}

    def quantize(source: Path) -> None:
        if engine.startswith("ort-dynamic"):
            quantization.quantize_dynamic(source, result, ["MatMul", "Gather"], **settings)
        else:
            feeds = (dict(np.load(file)) for file in samples)
            reader = SimpleNamespace(get_next=lambda: next(feeds, None))
            codes = quantization.QuantType.QUInt8  # what its x86 kernels take
            quantization.quantize_static(source, result, reader, activation_type=codes, **settings)

    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quant_pre_process(model, prepared := Path(scratch, "prepared.onnx"), skip_symbolic_shape=True)
        try:
            quantize(prepared)
        except ValueError:  # its preprocessing can make a Gemm whose bias its quantizer rejects
            quantize(model)
    seconds = time.perf_counter() - start
    InferenceSession(result)  # a model that it cannot load again is a failure too
    return seconds


def with_nncf(model: Path, samples: list[Path], folder: Path, transformer: bool) -> float:
    import nncf
    import openvino

    original = openvino.Core().read_model(model)
    start = time.perf_counter()
    quantized = nncf.quantize(
        original,
        nncf.Dataset(samples, lambda file: dict(np.load(file))),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
    )
    seconds = time.perf_counter() - start
    openvino.save_model(quantized, folder / "model.xml", compress_to_fp16=False)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    for name in ("model", "samples", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--transformer", action="store_true")
    options = parser.parse_args()
    samples = sorted(options.samples.glob("*.npz"))
    if options.engine == "ov-int8":
        print(with_nncf(options.model, samples, options.folder, options.transformer))
    else:
        print(with_onnxruntime(options.engine, options.model, samples, options.folder))


if __name__ == "__main__":
    main()
