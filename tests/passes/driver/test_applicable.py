"""A setting that cannot apply is an error."""

import numpy as np
import onnx
import pytest
from PIL import Image

import passes
from ir import UserError
from tests.support.onnx_text import parse
from tests.support.projects import Project, noise


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.configure(output="first").build().succeeded()
    bodies = {
        "quantized": ("float", "q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale)"),
        "bytes": ("uint8", "y = Cast<to = 1>(x)"),
    }
    for name, (dtype, body) in bodies.items():
        model = parse(f"({dtype}[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) {{ {body} }}", scale=np.float32(0.1))
        onnx.save(model, project.folder / f"{name}.onnx")
    Image.new("RGB", (8, 8)).save(project.folder / "a.png")
    return project


LOCK = {"model": "first/quantized.onnx", "calibration": None}
QUANTIZED = {"model": "quantized.onnx"}


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        (LOCK | {"shapes": {"x": ["1..4", 3, 8, 8]}}, "shapes"),
        (LOCK | {"calibration": {"data": "samples.npz"}}, "calibration.data"),
        (LOCK | {"validation": {"min_db": 0}}, "validation.min_db"),
        (LOCK | {"image": {"embed": True}}, "image.embed"),
        (QUANTIZED | {"validation": {"min_db": 90}}, "validation.min_db"),
        (QUANTIZED | {"quantization": {"skip": "*"}}, "quantization.skip"),
        ({"precision": "float32", "quantization": {"weight_clamp": 63}}, "quantization.weight_clamp"),
        ({"calibration": {"data": "samples.npz", "percentile": 99}}, "calibration.percentile"),
        ({"precision": "float32", "calibration": {"limit": 3}}, "calibration.limit"),
        ({"image": {"mean": 0.5}}, "image.mean"),
        ({"text": {"tokenizer": "tokenizer.json"}}, "text.tokenizer"),
        ({"image": {"embed": True, "resize": 8}}, "image.resize"),
        ({"model": "bytes.onnx", "calibration": {"data": "a.png"}, "image": {"std": 0.5}}, "image.std"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_refused_by_name(project, settings, key):
    project.configure(**settings).build().refused(f"{key} cannot apply", f"Remove {key}, or")
    assert not project.output.exists()


def test_samples_from_python_cannot_apply_to_a_lock(project):
    with pytest.raises(UserError, match="the samples cannot apply"):
        passes.compile_model(project.configure(**LOCK).config, samples=[noise(3, 8, 8)])


def test_a_default_that_is_written_out_is_no_error(project):
    project.configure(**LOCK, output="again", quantization={"narrow_sums": True}).build().succeeded()


def test_a_range_for_a_tensor_that_is_never_rounded_is_refused(project):
    project.configure(quantization={"ranges": {"y": [0, 1]}}).build().refused("the range for 'y' cannot apply")
