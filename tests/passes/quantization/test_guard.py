"""A default build mends what it measures as ruined, or fails."""

import json

import numpy as np
import onnx
import pytest

import runtime
from tests.support.onnx_text import oracle, parse
from tests.support.projects import Project, contents, noise
from tests.support.reports import Study, classifier
from tests.support.trials import decibels


def project_of(folder, model, samples, **settings):
    project = Project(folder).configure(**settings)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "samples.npz", x=np.float32(samples))
    return project


def report_of(project):
    return json.loads((project.output / "report.json").read_text())


def true_db(project, model, inputs):
    bundle, feeds = runtime.load(project.output), [{"x": np.float32(x)} for x in inputs]
    return decibels(np.array([oracle(model, x)[0] for x in feeds]), np.array([bundle.run(x)["y"] for x in feeds]))


def test_a_nan_is_traced_to_its_layers_even_where_the_outputs_length_changes(tmp_path):
    """As in a vocoder: durations set the length, and a phase is 0 / 0 once a faint source is rounded to nothing."""
    text = """(float[1, 8, 64] x) => (float[1, 16, n] y) {
        real = Conv<pads = [1, 1]>(x, u)  imaginary = Conv<pads = [1, 1]>(x, v)  ratio = Div(imaginary, real)
        phase = Atan(ratio)  faint = Mul(phase, slight)
        h = Conv(x, w)  sound = Add(h, faint)
        d = Conv(x, z)  e = Abs(d)  durations = Ceil(e)  total = ReduceSum<keepdims = 0>(durations)
        count = Cast<to = 7>(total)  steps = Range(zero, count, one)  places = Mod(steps, length)
        y = Gather<axis = 2>(sound, places)
    }"""
    weights = {"u": noise(16, 8, 3), "v": noise(16, 8, 3, seed=1), "w": noise(16, 8, 1), "z": noise(16, 8, 1, seed=1)}
    model = parse(text, **weights, slight=np.float32(1e-9), zero=0, one=1, length=64)
    inputs = noise(25, 1, 8, 64) * np.repeat(np.float32([1, 1e-30]), 32)
    project = project_of(tmp_path, model, inputs[1:], quantization={"weights": "max_abs"})
    project.build().succeeded()
    assert np.isfinite(runtime.load(project.output).run({"x": inputs[0]})["y"]).all()
    report = report_of(project)
    assert ["NaNs" in each["reason"] for each in report["decisions"]] == [True, True]
    assert [layer["precision"] for layer in report["layers"]].count("int8") == 2
    [output], inner = report["verdict"]["outputs"], {each["name"]: each["db"] for each in report["verdict"]["inner"]}
    assert not output["is_comparable"] and inner.keys() == {"e", "sound"} and inner["e"] > 30


def test_a_denoiser_keeps_its_precision_at_other_levels(tmp_path):
    text = """(float[1, 1, 1024] x) => (float[1, 1, 1024] y) {
        a = Conv<strides = [8]>(x, u)  b = Relu(a)  y = ConvTranspose<strides = [8]>(b, v)
    }"""
    model, waves = parse(text, u=noise(32, 1, 16), v=noise(32, 1, 16, seed=1)), noise(28, 1, 1, 1024)
    project = project_of(tmp_path, model, waves[4:])
    project.build().succeeded()
    assert min(true_db(project, model, gain * waves[:4]) for gain in (2, 1, 0.01)) > 15


def test_what_only_the_validation_samples_show_is_mended(tmp_path):
    study = Study(tmp_path, classifier, validation={"data": "validation.npz"})
    study.balance()
    np.savez(tmp_path / "samples.npz", x=np.load(tmp_path / "samples.npz")["x"] / 10)
    outcome = study.build().succeeded()
    assert "on the validation samples" in outcome.out and "Calibrate on samples like them" in outcome.err
    assert study.db("unseen") > 18


def test_ruin_that_cannot_be_mended_fails_and_leaves_the_old_bundle(tmp_path, monkeypatch):
    validation = {"data": "validation.npz"}
    study = Study(tmp_path, classifier, validation=validation)
    study.balance()
    study.build().succeeded()
    before = contents(study.output)
    np.savez(tmp_path / "samples.npz", x=np.load(tmp_path / "samples.npz")["x"] / 11)
    monkeypatch.setattr("passes.quantization.guard.ROUNDS", 0)
    study.build().refused("ruins", "'logits'", "validation samples", "min_db")
    assert contents(study.output) == before
    study.configure(validation=validation | {"min_db": -20}).build("--stop-after", "report").succeeded()
    assert study.db("validation") < 10


def test_a_masked_class_does_not_hide_the_others_noise(tmp_path):
    text = "(float[4, 64] x) => (float[4, 16] y) { a = MatMul(x, w)  b = Add(a, mask)  y = Softmax(b) }"
    weights = noise(64, 16) - noise(64, 16).mean(0)
    model = parse(text, w=weights, mask=np.float32([-1e4] * 4 + [0] * 12))
    inputs = noise(36, 4, 64) + 300 * noise(36, 4, 1)
    project = project_of(tmp_path, model, inputs[4:])
    project.build().succeeded()
    assert true_db(project, model, inputs[:4]) > 20


@pytest.mark.parametrize("shift", [1, -1])
def test_labels_that_float_does_not_fit_are_refused(tmp_path, shift):
    validation = {"data": "validation.npz", "labels": "labels.txt", "max_drop": 1}
    study = Study(tmp_path, classifier, validation=validation)
    study.balance()
    np.savetxt(tmp_path / "labels.txt", np.maximum(study.label() + shift, 0), "%d")
    study.build().refused("do not fit", "Subtract 1" if shift > 0 else "Add 1")
