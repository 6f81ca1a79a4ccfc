"""What each release stored still opens, and gives the bytes that it gave then."""

import dataclasses
import json
import platform
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import runtime
from ir.onnx import read_model
from ir.onnx.export import attributes, locked_graph, names, to_onnx, upgrades
from ir.onnx.reading import all_nodes
from ir.ops import Map, Op, formula, primitives
from passes import Config, compile_model
from passes.config.file import load_config

RELEASES = sorted((Path(__file__).parents[1] / "fixtures" / "releases").iterdir())
MADE_BY_CODEGEN = {"PlainNan"}  # after the lock is written
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_same_bytes(bundle, release):
    outputs = runtime.load(bundle).run(dict(np.load(release / "inputs.npz")))
    kept = np.load(release / "outputs.npz")
    assert list(outputs) == list(kept)
    for name, array in outputs.items():
        assert (array.shape, array.tobytes()) == (kept[name].shape, kept[name].tobytes()), name


@each_release
def test_its_lock_builds_the_same_results(release, tmp_path):
    assert_same_bytes(compile_model(Config(model=release / "quantized.onnx", output=tmp_path / "bundle")), release)


@each_release
@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="they are for x86-64 Linux")
def test_its_bundle_loads(release, tmp_path):
    with tarfile.open(release / "bundle.tar.xz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    assert_same_bytes(tmp_path, release)


@each_release
def test_its_config_with_every_key_loads(release):
    config = load_config(release / "config.json")
    assert (config.model, config.target) == (release / "quantized.onnx", ("generic",))
    assert config.shapes["image"] == ((1, 2), 3, 8, (6, 10))


@each_release
def test_its_stored_names_are_kept(release):
    kept = json.loads((release / "names.json").read_text())
    assert set(kept["functions"]) <= names.FUNCTIONS.keys()
    for operator, fields in kept["operators"].items():
        assert set(fields) <= names.OPERATORS[operator].fields.keys()


@each_release
@pytest.mark.parametrize("rewritten", [False, True])
def test_annotations_keep_its_lock(release, rewritten):
    model = read_model(release / "quantized.onnx")
    graph = locked_graph(model)
    model = onnx.shape_inference.infer_shapes(to_onnx(graph) if rewritten else model)
    assert any(attribute.g.value_info for node in model.graph.node for attribute in node.attribute)
    for part in (*all_nodes(model.graph.node), *model.graph.input, *model.graph.output):
        part.doc_string = "notes"
        part.metadata_props.add(key="reviewed", value="yes")
    if rewritten:
        model.graph.output[0].type.tensor_type.shape.dim[2].dim_param = "height"
    assert locked_graph(model).nodes == graph.nodes


def test_every_core_operator_field_and_function_has_a_stored_name():
    """If this fails, add the name to ir/onnx/export/names.py."""
    core = [op for op in Op.classes.values() if op.__module__.startswith("ir.ops.") and hasattr(op, "infer")]
    fields = {op: {field.name for field in dataclasses.fields(op)} for op in core}
    assert {stored.operator: set(stored.fields.values()) for stored in names.OPERATORS.values()} == fields
    assert set(names.FUNCTIONS.values()) == {*primitives.PRIMITIVES, *formula.FORMULAS} - MADE_BY_CODEGEN


def test_stored_names_outlive_pythons(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Renamed(Op):
        formula: str

    monkeypatch.setitem(names.OPERATORS, "Map", names.Stored(Renamed, {"function": "formula"}))
    monkeypatch.setitem(names.FUNCTIONS, "Silu", "Swish")
    stored = attributes.encode_op(Map("Silu"))
    assert attributes.decode_op(stored["op"], stored["attributes"], "") == Renamed("Swish")


def test_an_old_plug_in_is_not_taken_for_a_later_core_operator():
    description = {"nodes": [{"op": "Loop", "attributes": {}}, {"op": "Quantize", "attributes": {}}]}
    upgrades.upgrade(description, 1)
    assert description["nodes"] == [
        {"op": "custom.Loop", "attributes": {}},
        {"op": "Quantize", "attributes": {"top": 255}},
    ]
