"""The report's figures against independent ones, and its sense for every kind of build."""

import numpy as np
import pytest

from tests.support.reports import Study, classifier

VALIDATION = {"data": "validation.npz", "labels": "labels.txt"}


def test_the_verdict_is_what_the_bundle_does(tmp_path):
    study = Study(tmp_path, classifier, validation=VALIDATION)
    labels = study.label(wrong=6)
    outcome = study.build().succeeded()
    report, (expected, found) = study.report(), (each[:, 0] for each in study.outputs("validation"))
    verdict, [output] = report["verdict"], report["verdict"]["outputs"]
    signals, errors = (each - each.mean(1, keepdims=True) for each in (expected, expected - found))
    channels = 10 * np.log10(np.square(signals).sum(0) / np.square(errors).sum(0))

    assert (verdict["samples"], verdict["source"]) == (24, "validation")
    assert output["db"] == pytest.approx(study.db("validation"), abs=0.01)
    assert output["worst_channel"] == {"axis": 1, "index": channels.argmin(), "db": pytest.approx(channels.min(), 1e-3)}
    assert output["agreement"] == pytest.approx(np.mean(expected.argmax(1) == found.argmax(1)), 1e-4)
    top1 = pytest.approx(100 * np.mean(found.argmax(1) == labels), 1e-4)
    assert verdict["score"] == {"measure": "top-1", "float32": 75, "int8": top1}
    assert f"logits: {output['db']:.1f} dB" in outcome.out

    layers = report["layers"]
    assert [layer["name"] for layer in layers] == ["node0", "node2", "node4", "node6", "node8", "node11"]
    assert all(layer["kernel"] and layer["db"] > 15 and layer["cosine"] > 0.99 for layer in layers)
    assert layers[0]["work"] == pytest.approx(9 * layers[1]["work"], 1e-4)
    assert sum(layer["harm"] for layer in layers) == pytest.approx(1, 1e-4)
    assert report["sizes"]["weight_bytes"] == pytest.approx((study.output / "weights.bin").stat().st_size, abs=64)
    assert report["sizes"]["float_bytes"] == sum(len(each.raw_data) for each in study.model.graph.initializer)
    assert str(tmp_path) not in (study.output / "report.html").read_text("utf-8") + str(report)


@pytest.mark.parametrize(
    ("tensor", "bounds", "reader"),
    [("map1", [0, 0.1], "node2"), ("map2", [0, 200], "node4"), ("map4", [0, 0.1], "node8")],
)
def test_a_sabotaged_layer_ranks_first(tmp_path, tensor, bounds, reader):
    study = Study(tmp_path, classifier, quantization={"ranges": {tensor: bounds}})
    lines = study.build().succeeded().out.splitlines()
    report = study.report()
    worst = max(report["layers"], key=lambda layer: layer["harm"])
    assert (worst["name"], worst["input"]) == (reader, tensor)
    assert worst["harm"] > 0.8
    assert (worst["clamped"] > 0.2) == (bounds[1] < 1)
    assert f"{reader} (reads {tensor}" in lines[1 + next(i for i, line in enumerate(lines) if "Most harmful" in line)]
    before = report["layers"][report["layers"].index(worst) - 1]
    assert before["db"] > worst["db"] + 10
    [shown] = [each for each in report["tensors"] if each["name"] == tensor]
    assert shown["range"] == pytest.approx(bounds)


def test_skipped_layers_are_listed_with_the_reason(tmp_path):
    study = Study(tmp_path, classifier, quantization={"skip": ["node4"]})
    assert "quantization.skip" in study.build().succeeded().out
    report = study.report()
    assert [layer["name"] for layer in report["layers"] if layer["precision"] == "float32"] == ["node4"]
    assert [each["name"] for each in report["decisions"] if "skip" in each["reason"]] == ["node4"]


@pytest.mark.parametrize(("limit", "samples", "source"), [(32, 4, "held-back"), (3, 3, "calibration")])
def test_it_says_which_samples_it_used(tmp_path, limit, samples, source):
    study = Study(tmp_path, classifier, calibration={"data": "samples.npz", "limit": limit})
    study.build().succeeded()
    assert (study.report()["verdict"]["samples"], study.report()["verdict"]["source"]) == (samples, source)
    assert study.report()["verdict"]["is_uncertain"]


def test_many_samples_all_count(tmp_path):
    study = Study(tmp_path, classifier, validation={"data": "many.npz"})
    np.savez(tmp_path / "many.npz", x=np.random.default_rng(1).uniform(-1, 1, (70, 1, 16, 8, 8)).astype(np.float32))
    study.build().succeeded()
    verdict = study.report()["verdict"]
    assert (verdict["samples"], verdict["outputs"][0]["db"]) == (70, pytest.approx(study.db("many"), abs=0.01))


def test_builds_with_nothing_to_compare_still_list_their_layers(tmp_path):
    study = Study(tmp_path, classifier, precision="float32", calibration=None)
    study.build().succeeded()
    report = study.report()
    assert report["verdict"] is None and "float32" in report["note"]
    assert {(layer["precision"], layer["db"]) for layer in report["layers"]} == {("float32", None)}

    study.configure(output="first").build().succeeded()
    study.configure(model="first/quantized.onnx", calibration=None).build().succeeded()
    assert study.report()["verdict"] is None and study.report()["sizes"]["int8_work"] > 0.9


def test_an_integer_output_is_judged_by_equality(tmp_path):
    study = Study(tmp_path, lambda g: [g.op("ArgMax", *classifier(g), axis=1, out="class")], validation=VALIDATION)
    study.label(wrong=12)
    assert "equal" in study.build().succeeded().out
    verdict, (expected, found) = study.report()["verdict"], study.outputs("validation")
    assert verdict["outputs"][0]["db"] is None
    assert verdict["outputs"][0]["agreement"] == pytest.approx(np.mean(expected == found), 1e-4)
    assert verdict["score"]["float32"] == 50


def test_labels_that_fit_no_output_are_refused(tmp_path):
    study = Study(tmp_path, lambda g: [g.conv(g.input("x", (1, 16, 8, 8)), 16, 16)], validation=VALIDATION)
    study.write("labels.txt", "1\n" * 24)
    study.build().refused("validation.labels", "validation.metric")


def test_sizes_may_vary_with_the_sample_and_with_the_data(tmp_path):
    def detector(graph):
        y = graph.conv(graph.input("x", (1, 16, 8, 8), symbols={2: "height"}), 16, 16)
        return [y, graph.op("NonZero", graph.op("Greater", y, 1.0), out="found")]

    study = Study(tmp_path, detector, calibration={"data": "mixed"})
    (tmp_path / "mixed").mkdir()
    for index, x in enumerate(np.load(tmp_path / "samples.npz")["x"]):
        np.save(tmp_path / "mixed" / f"{index:02}.npy", x[:, :, : 4 + index % 5])
    study.build().succeeded()
    values, found = study.report()["verdict"]["outputs"]
    assert values["db"] > 25 and values["worst_channel"]["axis"] == 1
    assert 0.25 <= found["agreement"] <= 1


def test_a_layers_width_may_differ_between_samples(tmp_path):
    def pairs(graph):
        tokens = graph.project(graph.input("x", (1, 8, 16), symbols={1: "tokens"}), 16, 16)
        return [graph.op("MatMul", tokens, graph.op("Transpose", tokens, perm=[0, 2, 1]))]

    study = Study(tmp_path, pairs, calibration={"data": "mixed"})
    (tmp_path / "mixed").mkdir()
    for index, x in enumerate(np.load(tmp_path / "samples.npz")["x"]):
        np.save(tmp_path / "mixed" / f"{index:02}.npy", x[:, : 4 + index % 5])
    study.build().succeeded()
    assert [layer["db"] > 25 for layer in study.report()["layers"]] == [True, True]


def test_token_logits_are_judged_at_every_position_and_the_summary_fits_a_screen(tmp_path):
    def decoder(graph):
        states = graph.op("Relu", graph.project(graph.input("x", (1, 12, 32)), 32, 32))
        caches = [graph.op("Mul", states, 1.0 + layer) for layer in range(30)]
        return [graph.project(states, 32, 50, out="logits"), *caches]

    study = Study(tmp_path, decoder, validation={"data": "validation.npz"})
    lines = study.build().succeeded().out.splitlines()
    assert len(lines) <= 24 and any("logits" in line and "KL" in line for line in lines)
    assert all(
        word in "".join(lines)
        for word in ("and 27 more", "worst sample", "time_per_db", study.manifest()["library"]["platform"])
    )
    expected, found = (each.astype(np.float64).reshape(24, 12, 50) for each in study.outputs("validation"))
    p, q = (np.exp(each) / np.exp(each).sum(-1, keepdims=True) for each in (expected, found))
    output = study.report()["verdict"]["outputs"][0]
    assert (output["positions"], output["kl"]) == (24 * 12, pytest.approx((p * np.log(p / q)).sum(-1).mean(), 0.01))
    assert output["agreement"] == pytest.approx(np.mean(p.argmax(-1) == q.argmax(-1)), 1e-4)
    each_db = 10 * np.log10(expected.var(-1).sum(1) / (expected - found).var(-1).sum(1))
    assert output["worst_sample"] == {"name": f"sample {each_db.argmin()}", "db": pytest.approx(each_db.min(), 1e-3)}
    assert not study.report()["verdict"]["is_uncertain"]
