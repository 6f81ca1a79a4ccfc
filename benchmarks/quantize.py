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
    from onnxruntime import quantization

    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        prepared, result = Path(scratch, "prepared.onnx"), folder / "model.onnx"
        # ONNX's own shape inference serves these models; the symbolic kind rejects several of them.
        quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
        reduced = engine.endswith("-reduced")
        if engine.startswith("ort-dynamic"):
            # Its dynamic convolution is slower than its float one, so only the dense layers and embeddings change.
            operators = ["MatMul", "Gather"]
            quantization.quantize_dynamic(prepared, result, operators, per_channel=True, reduce_range=reduced)
        else:
            feeds = (dict(np.load(file)) for file in samples)
            quantization.quantize_static(
                prepared,
                result,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                per_channel=True,
                reduce_range=reduced,
                activation_type=quantization.QuantType.QUInt8,  # what its x86 kernels take
            )
    return time.perf_counter() - start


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
