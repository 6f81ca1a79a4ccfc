"""Every provoking model, through the whole compiler, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import runtime
from passes import Config, compile_model
from tests.cases import ALL_CASES, CASES


def outcome(folder, **settings):
    """The case's demands, and for each output what ONNX Runtime and our build give on the test samples."""
    facts = json.loads((folder / "case.json").read_text())
    config = Config(
        model=folder / "model.onnx",
        output=folder / "bundle",
        shapes=facts.get("shapes", {}),
        calibration={"data": folder / "calibration.npz"},
        disable=["report"],
        **settings,
    )
    model, session = runtime.load(compile_model(config)), onnxruntime.InferenceSession(folder / "model.onnx")
    arrays = dict(np.load(folder / "test.npz"))
    samples = [dict(zip(arrays, values)) for values in zip(*arrays.values())]
    expected, actual = zip(*(session.run(None, each) for each in samples)), [model.run(each) for each in samples]
    names = [output.name for output in session.get_outputs()]
    assert list(actual[0]) == names
    return facts, {name: (np.array(e), np.array([each[name] for each in actual])) for name, e in zip(names, expected)}


def decibels(expected, actual):
    noise = np.square(actual - expected, dtype=np.float64).sum()
    return 10 * np.log10(np.square(expected, dtype=np.float64).sum() / (noise + 1e-300))


@pytest.mark.parametrize("name", ALL_CASES)
def test_float32(name, tmp_path):
    facts, outputs = outcome(ALL_CASES[name].write(tmp_path), precision="float32")
    for expected, actual in outputs.values():
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() <= facts["float_tolerance"] * np.abs(expected).max()


@pytest.mark.parametrize("name", ALL_CASES)
def test_default_int8(name, tmp_path):
    facts, outputs = outcome(ALL_CASES[name].write(tmp_path))
    parts = list(outputs.values())
    for part in facts.get("slices", []):
        span = range(part["start"], part["stop"])
        parts.append([each.take(span, part["axis"] + 1) for each in outputs[part["output"]]])
    assert min(decibels(*part) for part in parts) >= facts["int8_min_db"]
    if name in CASES:
        stored = onnx.load(tmp_path / name / "bundle" / "quantized.onnx").graph
        assert any(node.op_type == "QuantizeLinear" for node in stored.node), "ordinary layers must be int8"
