"""The accuracy budget: met at little cost, repeatable without the search, and refused when out of reach."""

import re

import numpy as np
import pytest
from ruamel.yaml import YAML

from tests.support.reports import Study, classifier

SAMPLES = {"data": "samples.npz"}
SABOTAGE = {"ranges": {"map2": [0, 200]}}
METRIC = """
def closeness(outputs, float_outputs):
    return -max(abs(a["logits"] - b["logits"]).max() for a, b in zip(outputs, float_outputs))

def broken(outputs, float_outputs):
    return outputs[0]["missing"]

def wordy(outputs, float_outputs):
    return "good"
"""


def printed_settings(outcome):
    return YAML(typ="safe").load(re.search(r"without the search:\n((?:  .*\n)+)", outcome.out)[1])


def wide_layers(study):
    return [layer["name"] for layer in study.report()["layers"] if layer["precision"] == "float32"]


def test_a_loose_budget_changes_nothing(tmp_path):
    study = Study(tmp_path, classifier)
    study.build().succeeded()
    weights = (study.output / "weights.bin").read_bytes()
    assert "no change" in study.configure(validation={"min_db": 10}).build().succeeded().out
    assert (study.output / "weights.bin").read_bytes() == weights


def test_a_tight_budget_holds_on_other_samples_and_its_settings_repeat_it(tmp_path):
    validation = {"data": "validation.npz"}
    study = Study(tmp_path, classifier, validation=validation)
    study.build().succeeded()
    wanted = float(study.db("validation")) + 4
    settings = printed_settings(study.configure(validation=validation | {"min_db": wanted}).build().succeeded())
    assert study.db("validation") >= wanted and study.db("unseen") >= wanted - 1
    assert study.report()["sizes"]["int8_work"] > 0
    searched = (study.output / "quantized.onnx").read_bytes()

    settings["calibration"] = SAMPLES | settings.get("calibration", {})
    assert "accuracy budget" not in study.configure(validation=validation, **settings).build().succeeded().out
    assert (study.output / "quantized.onnx").read_bytes() == searched


def test_another_threshold_comes_before_any_cost_in_time(tmp_path):
    study = Study(tmp_path, classifier, calibration=SAMPLES | {"method": "minmax"}, validation={"min_db": 20})
    samples = dict(np.load(tmp_path / "samples.npz"))
    samples["x"][0] *= 100
    np.savez(tmp_path / "samples.npz", **samples)
    assert printed_settings(study.build().succeeded()) == {"calibration": {"method": "percentile", "percentile": 99.5}}


def test_only_the_layer_that_does_the_harm_is_widened(tmp_path):
    study = Study(tmp_path, classifier, quantization=SABOTAGE, validation={"min_db": 22})
    assert printed_settings(study.build().succeeded())["quantization"]["skip"] == ["node4"]
    assert wide_layers(study) == ["node4"] and study.db("unseen") > 21


def test_top1_is_kept(tmp_path):
    validation = {"data": "validation.npz", "labels": "labels.txt", "max_drop": 0}
    study = Study(tmp_path, classifier, quantization={"ranges": {"map2": [0, 2000]}}, validation=validation)
    study.balance()
    study.keep_clear_cases()
    labels = study.label()
    study.build().succeeded()
    assert study.outputs("validation")[1][:, 0].argmax(1).tolist() == labels.tolist() and len(set(labels)) > 4
    assert "node4" in wide_layers(study)


def test_the_users_metric_is_kept(tmp_path):
    validation = {"data": "validation.npz", "metric": "metric.py:closeness", "max_drop": 0.05}
    study = Study(tmp_path, classifier, quantization=SABOTAGE, validation=validation)
    study.write("metric.py", METRIC)
    study.build().succeeded()
    expected, found = study.outputs("validation")
    assert abs(expected - found).max() <= 0.05
    assert study.report()["verdict"]["score"]["int8"] == pytest.approx(-abs(expected - found).max(), abs=1e-4)


@pytest.mark.parametrize(
    ("validation", "words"),
    [
        ({"min_db": 120}, ["cannot be met", "the closest was", "dB on 'logits'", "120"]),
        ({"max_drop": 1}, ["validation.max_drop", "labels"]),
        ({"metric": "metric.py:broken"}, ["KeyError", "metric.py"]),
        ({"metric": "metric.py:wordy"}, ["'good'", "not a finite number"]),
    ],
)
def test_refusals_leave_no_bundle(tmp_path, validation, words):
    study = Study(tmp_path, classifier, validation=validation)
    study.write("metric.py", METRIC)
    study.build().refused(*words)
    assert not study.output.exists()


def test_a_later_pass_cannot_break_the_budget_unnoticed(tmp_path):
    passes = [{"use": "spoil.py:spoil", "after": "quantize_weights"}]
    study = Study(tmp_path, classifier, validation={"min_db": 10}, passes=passes)
    study.write(
        "spoil.py",
        "import ir\n"
        "def spoil(graph, context):\n"
        "    return ir.rewrite(graph, lambda b, node: b.map('Neg', *node.inputs) if node.kind == 'Relu' else None)\n",
    )
    study.build().refused("misses the accuracy budget")
