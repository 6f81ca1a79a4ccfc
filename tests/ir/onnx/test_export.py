"""Graphs as standard ONNX, and the lock that gives them back."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest

from ir import TensorType, UserError, interpret, to_text
from ir.dims import maximum, minimum
from ir.onnx import import_model, read_model
from ir.onnx.export import exporter, has_lock, lock, locked_graph, save_onnx, to_onnx
from ir.onnx.export.writer import EXPORTERS
from ir.ops import (
    Accumulate,
    Attention,
    AveragePool,
    Control,
    Conv,
    Dequantize,
    MaxPool,
    Normalize,
    Observe,
    Op,
    QConv,
    Quantize,
    Reduce,
)
from ir.ops.formula import FORMULAS
from tests.node_cases import node_cases
from tests.support.sketches import BATCH, LENGTH, Sketch, assert_close, random_graph, samples, session_of, simplify

FIXTURE = Path(__file__).parents[2] / "fixtures" / "lock_v1.onnx"


def assert_identical(actual, wanted):
    assert (actual.inputs, actual.nodes, actual.types) == (wanted.inputs, wanted.nodes, wanted.types)
    assert list(actual.outputs.items()) == list(wanted.outputs.items())
    assert {k: v.tobytes() for k, v in actual.constants.items()} == {
        k: v.tobytes() for k, v in wanted.constants.items()
    }


def exported(graph):
    """The model, once it is seen to be valid and to lock the graph."""
    model = onnx.ModelProto.FromString(to_onnx(graph).SerializeToString())
    onnx.checker.check_model(model, full_check=True)
    assert_identical(locked_graph(model), graph)
    return model


def check(graph, tolerance=2e-5):
    session = session_of(exported(graph))
    for sample in samples(graph):
        assert_close(session.run(None, sample), interpret(graph, sample).values(), tolerance, to_text(graph))


def quantized_graph():
    """Scales per channel, then per row, then weights alone."""
    b = Sketch()

    def layer(op, x, outputs, zero):
        weights = b.rng.integers(-127, 128, (outputs, *op.kernel, b.shape(x)[-1] // op.groups), np.int8)
        return b.emit(op, x, weights, np.abs(b.noise(outputs)) / 4000, b.noise(outputs), np.uint8(zero))

    gain, zero = np.float32([30, 41, 17]), np.float32([100, 128, 7])
    codes = b.emit(Quantize(), b.transpose(b.data(BATCH, 3, 5, LENGTH), (0, 2, 3, 1)), gain, zero)
    maps = b.map("Relu", layer(QConv((3, 3), (2, 2), (1, 1, 1, 1)), codes, 4, zero))
    maps = layer(QConv((3, 3), pads=(1, 1, 1, 1), groups=4), maps, 4, [0] * 4)
    rows = b.reshape(maps, (BATCH, 3 * b.shape(maps)[2], 4))
    peak = b.emit(Reduce("peak", 2), rows)
    tokens = b.emit(Quantize(), rows, b.map("Div", 127.0, peak), np.float32(128))
    pooled = b.emit(Dequantize(), b.emit(MaxPool((2, 2)), codes), 1 / gain, zero)
    return b.graph(b.map("Mul", layer(QConv(), tokens, 2, [128] * 4), peak), pooled)


def test_every_core_operator_has_an_exporter():
    core = {kind for kind in Op.classes.values() if kind.__module__.startswith("ir.ops.") and hasattr(kind, "infer")}
    assert {op for op in core if not issubclass(op, Control)} <= EXPORTERS.keys()  # a loop is written whole


def test_onnx_node_cases_survive_simplifying_and_export():
    faults, seen = {}, set()
    for case in node_cases()[0]:
        forms = {(node.kind, *(x.dtype for x in case.graph.input_types(node))) for node in case.graph.nodes}
        if forms <= seen and not any(node.kind in ("Recurrent", "NonMaxSuppression") for node in case.graph.nodes):
            continue
        seen |= forms
        session = session_of(exported(simplify(case.graph)))
        case.atol = max(case.atol, 1e-6)
        if fault := case.fault(session.run(None, case.inputs)):
            faults[case.name] = fault
    assert faults == {}


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    check(simplify(random_graph(seed)))


def test_every_formula():
    b = Sketch()
    x = b.map("Add", b.map("Abs", b.data(50)), 0.01)
    for name, formula in FORMULAS.items():
        settings = [np.float32(0.25), np.float32(0.75)][: len(formula.parameters) - 1]
        for others in (settings, [np.full(50, each) for each in settings])[: 1 + bool(settings)]:
            check(b.graph(b.map(name, x, *others)), 1e-3 if name.startswith("Quick") else 2e-5)


def test_a_formula_that_takes_floats_apart():
    b = Sketch()
    x = b.data(200)
    whole = b.map("Add", b.map("Round", b.map("Mul", x, 2.0)), 1.5 * 2**23 + 127)
    check(
        b.graph(b.map("FromExponent", x), b.map("ToExponent", whole), b.map("ToExponent", b.map("Add", whole, 256.0)))
    )


def test_forms_that_onnx_lacks():
    b = Sketch()
    x, odd = b.data(BATCH, 4, LENGTH, 6), LENGTH % 2
    weights, bias = b.weights(6, 1, 1, 3), b.noise(6)
    check(
        b.graph(
            b.emit(Conv((3, 3), pads=(1, odd, 1, 1)), x, b.weights(2, 3, 3, 6), b.noise(2)),
            b.emit(Conv(groups=2), b.reshape(x, (BATCH, 4 * LENGTH, 6)), weights, bias),
            b.emit(Conv(groups=2), x, b.map("Mul", weights, b.data()), bias),
            b.emit(MaxPool((2, 2), pads=(0, odd, 0, 0)), x),
            b.emit(AveragePool((2, 2), pads=(1, odd, 0, 0)), x),
            b.emit(Attention(0.3), x, x, x, b.data(BATCH, 1, 1, 4)),
            b.emit(Normalize(1e-3, centred=False), x),
            b.emit(Accumulate("product", 2), x),
            b.emit(Observe(), b.slice(x, 2, LENGTH - 1, LENGTH, -1)),
            b.sizes([(LENGTH - 4) // 3, minimum(LENGTH, 4) * maximum(BATCH, 2), LENGTH // (BATCH - 1)]),
        )
    )


def test_a_quantized_graph_is_in_qdq_form():
    graph = quantized_graph()
    check(graph, 1e-3)
    model = to_onnx(graph)
    producers = {node.output[0]: node for node in model.graph.node}
    stored = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    filters = [producers[node.input[1]] for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    assert [(node.op_type, stored[node.input[0]]) for node in filters] == [
        ("DequantizeLinear", onnx.TensorProto.INT8)
    ] * 3


def test_names_that_clash():
    b = Sketch()
    x = b.data(3)
    relu, twice = b.name(b.map("Relu", x), "a"), b.name(b.map("Add", x, x), "node:1")
    check(b.finish({"a": twice, "b": twice, "node:1": relu, x: x, "copy": x, "fixed": b.constant([1.0])}))


def test_the_bytes_repeat(tmp_path):
    save_onnx(quantized_graph(), tmp_path / "model.onnx")
    again = locked_graph(read_model(tmp_path / "model.onnx"))
    assert to_onnx(again).SerializeToString() == (tmp_path / "model.onnx").read_bytes()


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("ir.onnx.export.model.MOST_INLINE_BYTES", 10_000)
    b, file = Sketch(), tmp_path / "model.onnx"
    graph = b.graph(b.conv(b.conv(b.data(1, 16, 4, 4), 17), 16))
    save_onnx(graph, file)
    assert file.stat().st_size < 10_000 < (tmp_path / "model.onnx.data").stat().st_size
    onnx.checker.check_model(file)
    assert_identical(locked_graph(read_model(file)), graph)
    sample = next(samples(graph))
    assert_close(session_of(str(file)).run(None, sample), interpret(graph, sample).values())


def test_the_first_version_of_the_lock_stays_readable():
    model = read_model(FIXTURE)
    graph = locked_graph(model)
    assert [(each.name, each.low, each.high) for each in graph.symbols] == [("batch", 1, 3), ("length", 2, 7)]
    for sample in samples(graph):
        assert_close(interpret(graph, sample).values(), session_of(model).run(None, sample), 1e-3)


EDITS = {
    "weights": lambda model: setattr(tensor := model.graph.initializer[0], "raw_data", bytes(len(tensor.raw_data))),
    "node": lambda model: setattr(next(x for x in model.graph.node if x.op_type == "Relu"), "op_type", "Abs"),
    "outputs": lambda model: model.graph.output.pop(),
    "description": lambda model: setattr(model.metadata_props[1], "value", "{}"),
    "no metadata": lambda model: model.ClearField("metadata_props"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_is_an_ordinary_one(edit):
    model = to_onnx(quantized_graph())
    EDITS[edit](model)
    assert locked_graph(model) is None
    assert has_lock(model) == (edit != "no metadata")
    graph = import_model(model, {"x0": (2, 3, 5, 6)})
    sample = next(samples(graph))
    assert_close(interpret(graph, sample).values(), session_of(model).run(None, sample), 1e-3)


def test_annotations_are_not_edits():
    model = onnx.shape_inference.infer_shapes(to_onnx(quantized_graph()))
    model.doc_string = "notes"
    model.metadata_props.add(key="author", value="someone")
    assert_identical(locked_graph(model), quantized_graph())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"op":"MaxPool"', '"op":"Unheard"', "'Unheard' is not known"),
        ('"op":"MaxPool"', '"op":"custom.Unheard"', "'Unheard' is not known"),
        ('"groups":4', '"teams":4', "QConv has no attribute 'teams'"),
        ('"groups":4', '"groups":"4"', "'groups' of QConv cannot be '4'"),
        ('"kernel":[2,2]', '"kernel":[2,2.5]', "'kernel' of MaxPool"),
        ('"function":"Relu"', '"function":"exit"', "no elementwise function"),
        ('["batch",1,3]', '["batch",1,30000000000]', "the limit is"),
        ('["batch",1,3]', '["batch",3,1]', "malformed"),
        ('"outputs":{', '"outputs":', "damaged"),
    ],
)
def test_a_lock_that_makes_no_sense_is_refused(old, new, cause, monkeypatch):
    dumps = json.dumps
    monkeypatch.setattr(lock.json, "dumps", lambda *given, **options: dumps(*given, **options).replace(old, new))
    with pytest.raises(UserError, match=cause):
        locked_graph(to_onnx(quantized_graph()))


def test_a_lock_from_a_later_release_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(lock, "VERSION", lock.VERSION + 1)
        model = to_onnx(quantized_graph())
    with pytest.raises(UserError, match="Upgrade"):
        locked_graph(model)


@dataclass(frozen=True)
class Lifted(Op):
    height: float

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x):
        return x + np.float32(self.height)


def test_a_custom_operator(monkeypatch):
    b = Sketch()
    graph = b.graph(b.emit(Lifted(2.5), b.data(4)))
    assert [(node.domain, node.op_type) for node in exported(graph).graph.node] == [("octavo.custom", "Lifted")]
    monkeypatch.setitem(EXPORTERS, Lifted, None)  # so that the registration is undone
    exporter(Lifted)(lambda writer, op, x: writer.node("Add", x, np.float32(op.height)))
    check(graph)
