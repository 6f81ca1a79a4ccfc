"""Bad models and bad `shapes` get a UserError that names the cause; large ones are refused before they cost much."""

import tracemalloc

import numpy as np
import onnx
import pytest

from ir import UserError, interpret
from ir.onnx import external_files, import_model, model_inputs, read_model
from tests.support.onnx_text import normal, one_node, parse

WEIGHTS = normal(4, 3)
DENSE = parse("(float[2, 4] x) => (float[2, 3] y) { y = MatMul(x, w) }", w=WEIGHTS)
DYNAMIC = parse("(float[n, 3] a, float[n, ?] b) => (float[n, m] y) { y = Concat<axis = 1>(a, b) }")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "cannot be read"),
        (b"", "empty"),
        (DENSE.SerializeToString()[:-60], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS"),
        (b"PK\x03\x04" + bytes(60), "PyTorch"),
        (b"\x1c\x00\x00\x00TFL3" + bytes(60), "TFLite"),
        (b"model: resnet.onnx\n", "not an ONNX model"),
    ],
)
def test_files_that_are_not_models(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(UserError, match=cause) as caught:
        read_model(tmp_path / "m.onnx")
    assert caught.value.place == str(tmp_path / "m.onnx")


def save_external(folder, location="w.bin", weights=WEIGHTS, **more):
    """A dense layer whose weights are in the folder's w.bin, whatever the model says."""
    folder.mkdir(exist_ok=True)
    weights.tofile(folder / "w.bin")
    model = parse(f"(float[2, {len(weights)}] x) => (float[2, n] y) {{ y = MatMul(x, w) }}")
    tensor = model.graph.initializer.add(name="w", dims=weights.shape, data_type=1, data_location=1)
    for key, value in {"location": location, "length": weights.nbytes, **more}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_behind_symbolic_links(tmp_path):
    save_external(tmp_path / "blobs", "data", basepath="elsewhere")
    (snapshot := tmp_path / "snäp shot").mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/m.onnx")
    (snapshot / "data").symlink_to("../blobs/w.bin")
    model, x = read_model(snapshot / "model.onnx"), normal(2, 4)
    assert external_files(model) == [snapshot / "data"]
    np.testing.assert_allclose(interpret(import_model(model), {"x": x})["y"], x @ WEIGHTS, atol=1e-5)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "other.bin"}, "missing"),
        ({"location": "../inner/w.bin"}, "outside the model's folder"),
        ({"location": "{folder}/w.bin"}, "outside the model's folder"),
        ({"offset": "4"}, "truncated"),
        ({"offset": "-4"}, "damaged"),
    ],
)
def test_bad_external_data(tmp_path, entries, cause):
    folder = tmp_path / "inner"
    with pytest.raises(UserError, match=cause):
        read_model(save_external(folder, **{key: value.format(folder=folder) for key, value in entries.items()}))


def test_external_weights_are_in_memory_once(tmp_path):
    path = save_external(tmp_path, weights=np.zeros((2048, 2048), np.float32))
    tracemalloc.start()
    import_model(read_model(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1 <= peak / (2048 * 2048 * 4) < 1.2


def test_inputs_name_their_symbols():
    assert [(each.name, each.dims) for each in model_inputs(DYNAMIC)] == [("a", ("n", 3)), ("b", ("n", "b[1]"))]
    graph = import_model(DYNAMIC, {"b": [(1, 8), 2]})
    assert [(each.name, each.low, each.high) for each in graph.symbols] == [("n", 1, 8)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, r"shapes:\n +a: \[1, 3\]\n +b: \[1, 1\]"),
        ({"a": [(1, 8), 3]}, r"no size for 'b\[1\]'(.|\n)*shapes:\n +b: \[1..8, 1\]"),
        ({"aa": [1, 3]}, "no input named 'aa'(.|\n)*'a'"),
        ({"a": [1]}, "is given 1 sizes"),
        ({"a": [1, 4]}, "axis 1 cannot be 4"),
        ({"a": [(8, 1), 3]}, "8..1 is no size"),
        ({"b": [(1, 1 << 40), 1]}, "too large"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(UserError, match=message):
        import_model(DYNAMIC, shapes)


def test_one_error_lists_every_unsupported_operator():
    model = parse("(float[2, 2] x) => (float y) { a = Det(x) b = local.Mine(a) c = Det(b) y = MaxRoiPool(c) }")
    with pytest.raises(UserError) as caught:
        import_model(model)
    assert caught.value.cause.splitlines()[1:] == [
        "Det: node 'Det_a' and 1 more",
        "MaxRoiPool: node 'MaxRoiPool_y'",
        "local.Mine: node 'Mine_b'",
    ]


def doubling(operator, count):
    return " ".join(f"t{index + 1} = {operator}(t{index}, t{index})" for index in range(count))


def nested_branches(depth):
    inner = nested_branches(depth - 1) if depth else "y = Neg(x)"
    return f"y = If<then_branch = t() => (float y) {{ {inner} }}, else_branch = e() => (float x) {{}}>(yes)"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle through 2 nodes"),
        ("y = Add(x, ghost)", "reads 'ghost', which nothing computes"),
        ("a = Neg(x)", "reads 'y', which nothing computes"),
        ("y = Neg(x) y = Abs(x)", "defined twice"),
        ("y = Add(x)", "missing a required argument"),
        ("y = Relu<slope = 2>(x)", "slope"),
        ("y, z = Relu(x)", "2 outputs"),
        ("y = Softmax<axis = 7>(x)", "no axis 7"),
        ("y = Transpose<perm = [0, 0, 1]>(x)", "no order"),
        ("y = Add(x, huge)", "types differ"),
        ("y = Shape(x)", "declared as float32"),
        ("y = Gather(x, huge)", "outside an axis"),
        ("y = MaxPool<kernel_shape = [2], strides = [0]>(x)", "must be positive"),
        ("y = MaxPool<kernel_shape = [99]>(x)", "larger than the padded input"),
        ('y = Concat<axis = "last">(x, x)', "not valid"),
        ("y = Cast<to = 8>(x)", "not supported"),
        ("y = ConstantOfShape(huge)", "too large"),
        (f"t0 = Identity(x) {doubling('Concat<axis = 0>', 40)} y = Neg(t40)", "too large"),
        (nested_branches(26), "nesting"),
    ],
)
def test_bad_graphs(body, cause):
    model = parse(f"(float[1, 2, 3] x) => (float[a] y) {{ {body} }}", huge=[1 << 40], many=1 << 40, yes=True)
    with pytest.raises(UserError, match=cause):
        import_model(model)


def test_folding_has_a_budget(monkeypatch):
    monkeypatch.setattr("ir.limits.FOLDED_BYTES", 1 << 20)
    model = parse(f"() => (float[a] t28) {{ {doubling('Concat<axis = 0>', 28)} }}", t0=np.float32([1]))
    with pytest.raises(UserError, match="constant folding"):
        import_model(model)


def test_functions_that_multiply_or_call_themselves():
    def calling(callees):
        header = '<domain: "local", opset_import: ["local": 1, "": 18]>'
        bodies = (
            f"{header} F{i}(a) => (e) {{ b = {x}(a) c = {x}(b) d = {x}(c) e = {x}(d) }}" for i, x in enumerate(callees)
        )
        return parse(f"(float x) => (float y) {{ y = local.F0(x) }} {' '.join(bodies)}")

    with pytest.raises(UserError, match="number of nodes"):
        import_model(calling([*(f"local.F{index}" for index in range(1, 20)), "Neg"]))
    with pytest.raises(UserError, match="calls itself"):
        import_model(calling(["local.F1", "local.F0"]))


@pytest.mark.parametrize("opset", [6, 99])
def test_opsets_out_of_range(opset):
    with pytest.raises(UserError, match=f"opset {opset}"):
        import_model(parse("(float x) => (float y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Conv", [normal(1, 2, 4, 4, 4), normal(2, 2, 1, 1, 1)], ["group", "strides", "dilations", "pads"]),
        ("ConvTranspose", [normal(1, 2, 4, 4), normal(2, 2, 1, 1)], ["group", "strides", "dilations", "output_shape"]),
        ("MaxPool", [normal(1, 2, 4, 4)], ["kernel_shape"]),
        ("LRN", [normal(1, 2, 4, 4)], ["size"]),
        ("DepthToSpace", [normal(1, 4, 4, 4)], ["blocksize"]),
        ("RoiAlign", [normal(1, 2, 4, 4), normal(1, 4), np.array([0])], ["sampling_ratio"]),
        ("LSTM", [normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 1)], ["layout", "direction", "activations"]),
        ("Einsum", [normal(2, 2)], ["equation"]),
    ],
)
def test_absurd_attributes(operator, inputs, attributes):
    for name in attributes:
        for value in (-7, 1 << 62, "text", [-1, 0], [1 << 62] * 2, [1 << 62] * 3, [0.5] * 6):
            model, feeds = one_node(operator, inputs, **{name: value})
            with pytest.raises(UserError):
                import_model(model, {key: array.shape for key, array in feeds.items()})


def test_damaged_bytes_never_give_a_traceback(tmp_path):
    text = (
        "(float[1, 2, 4, 4] x) => (float[1, 8] y) { c = Conv<strides = [2, 2]>(x, w) s = Celu(c) y = Reshape(s, to) }"
    )
    data, random = parse(text, w=normal(2, 2, 1, 1), to=[1, -1]).SerializeToString(), np.random.default_rng(0)
    refused = 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            import_model(read_model(tmp_path / "m.onnx"))
        except UserError:
            refused += 1
    assert refused > 300


def test_a_chain_of_20000_nodes():
    model = parse("(float[2] t0) => (float[2] t20000) {}")
    model.graph.node.extend(onnx.helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(20_000))
    assert len(import_model(model).nodes) == 20_000
