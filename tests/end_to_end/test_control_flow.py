"""Branches and loops, as numpy, as C, as exported ONNX and through the lock, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import runtime
from ir import interpret, showing, verify
from ir.onnx import import_model
from ir.onnx.export import locked_graph, to_onnx
from passes import Config, compile_model
from passes.bundle import load_graph
from passes.context import Context
from passes.simplify import SIMPLIFICATIONS
from tests.support.onnx_text import kinds, normal, oracle, parse

W, U = normal(4, 4) / 2, normal(4, 4, seed=1) / 2
NUMBERS = {"zero": 0, "one": 1, "two": 2, "axis0": [0], "axis1": [1], "yes": True, "huge": 2**63 - 1, "w": W, "u": U}
SIGNATURE = "(float[n, 4] x, bool c, int64 k) => "

MODELS = {
    "branches of other shapes": """(float[a, b] y) {
        r = If<then_branch = t() => (float[a, b] p) { p = Relu(x) },
               else_branch = e() => (float[a, b] q) { q = Transpose(x) }>(c)
        y = Softmax(r)
    }""",
    "an index that only its branch can take": """(float[4] y) {
        n = Shape<end = 1>(x)  inside = Less(k, n)
        y = If<then_branch = t() => (float[4] p) { p = Gather(x, k) },
               else_branch = e() => (float[4] q) { q = Gather(w, zero) }>(inside)
    }""",
    "nested branches with common work": """(float[n, 4] y) {
        odd = Greater(k, two)
        y = If<then_branch = t() => (float[n, 4] p) {
                p = If<then_branch = tt() => (float[n, 4] a) { a = Exp(x) },
                       else_branch = te() => (float[n, 4] b) { b = MatMul(x, w) }>(odd) },
            else_branch = e() => (float[n, 4] q) { s = Exp(x)  q = MatMul(s, w) }>(c)
    }""",
    "branches of other ranks": """(float[a, 4] y) {
        n = Shape<end = 1>(x)  single = Equal(n, one)
        r = If<then_branch = t() => (float[] p) { p = Squeeze(x, axis0) },
               else_branch = e() => (float[] q) { q = Identity(x) }>(single)
        s = Tanh(r)  shape = Shape(s)  rank = Size(shape)  flat = Equal(rank, one)
        y = If<then_branch = t() => (float[] f) { f = Unsqueeze(s, axis0) },
               else_branch = e() => (float[] g) { g = Neg(s) }>(flat)
    }""",
    "a branch that chooses a shape": """(float[a, b] y) {
        shape = If<then_branch = t() => (int64[2] p) { p = Constant<value_ints = [-1, 2]>() },
                   else_branch = e() => (int64[2] q) { q = Constant<value_ints = [1, -1]>() }>(c)
        y = Reshape(x, shape)
    }""",
    "a scan over a symbolic length": """(float[4] last, float[4, n] y) {
        start = Gather(w, zero)
        last, y = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            body = b(float[4] h, float[4] e) => (float[4] next, float[4] o) {
                m = MatMul(h, u)  s = Add(m, e)  next = Tanh(s)  o = Mul(next, h) }>(start, x)
    }""",
    "a count from an input, and values that swap": """(float[n, 4] a, float[n, 4] b, float[m, n, 4] all) {
        start = Neg(x)
        a, b, all = Loop<body = b(int64 i, bool go, float[n, 4] p, float[n, 4] q)
            => (bool again, float[n, 4] p2, float[n, 4] q2, float[n, 4] o) {
            again = Identity(go)  p2 = Identity(q)  q2 = Identity(p)  f = Cast<to = 1>(i)  o = Mul(p, f)
        }>(k, yes, x, start)
    }""",
    "a while loop": """(int64 steps, float[n, 4] y, int64[m] seen) {
        steps, y, seen = Loop<body = b(int64 i, bool go, int64 count, float[n, 4] v)
            => (bool again, int64 more, float[n, 4] next, int64 o) {
            more = Add(count, one)  again = Less(more, k)  m = MatMul(v, w)  next = Sin(m)  o = Mul(count, i)
        }>(huge, c, zero, x)
    }""",
    "a value that grows": """(float[a, 4] y) {
        y = Loop<body = b(int64 i, bool go, float[a, 4] rows) => (bool again, float[b, 4] longer) {
            again = Identity(go)  mean = ReduceMean(rows, axis0)  new = MatMul(mean, w)
            longer = Concat<axis = 0>(rows, new)
        }>(k, yes, x)
    }""",
    "a list that is appended to": """(float[n, 4] y) {
        rows = SplitToSequence(x)  count = SequenceLength(rows)  none = SequenceEmpty()
        all = Loop<body = b(int64 i, bool go, seq(float[1, 4]) done) => (bool again, seq(float[1, 4]) more) {
            again = Identity(go)  row = SequenceAt(rows, i)  new = MatMul(row, w)  more = SequenceInsert(done, new)
        }>(count, yes, none)
        y = ConcatFromSequence<axis = 0>(all)
    }""",
    "loops in a branch, with a branch in them": """(float[n, 4] y) {
        y = If<else_branch = e() => (float[n, 4] q) { q = Abs(x) }, then_branch = t() => (float[n, 4] p) {
            p = Loop<body = outer(int64 i, bool go, float[n, 4] v) => (bool again, float[n, 4] next) {
                again = Identity(go)
                next = Loop<body = inner(int64 j, bool on, float[n, 4] z) => (bool more, float[n, 4] z2) {
                    more = Identity(on)  parity = Mod(j, two)  even = Equal(parity, zero)
                    z2 = If<then_branch = a() => (float[n, 4] r) { m = MatMul(z, w)  r = Tanh(m) },
                            else_branch = b() => (float[n, 4] s) { fixed = Cos(x)  s = Add(z, fixed) }>(even)
                }>(i, yes, v)
            }>(k, yes, x)
        }>(c)
    }""",
}


def feeds(rows, condition, count):
    return {"x": normal(rows, 4), "c": np.array(condition), "k": np.array(count)}


def simplified(text, rows=(1, 5)):
    model = parse(SIGNATURE + text, **NUMBERS)
    graph = import_model(model, {"x": [rows, 4]})
    for simplification in SIMPLIFICATIONS:
        verify(graph := simplification()(graph, Context(Config(output="unused"))))
    return model, graph


@pytest.mark.parametrize("name", MODELS)
def test_every_form_agrees_with_onnx_runtime(name):
    model, graph = simplified(MODELS[name])
    exported = to_onnx(graph)
    compiled = load_graph(locked_graph(exported), threads=2)
    for inputs in (feeds(3, True, 5), feeds(1, False, 2), feeds(5, True, 1), feeds(1, True, 0), feeds(2, False, 4)):
        for results in (interpret(graph, inputs).values(), compiled.run(inputs).values(), oracle(exported, inputs)):
            for actual, wanted in zip(results, oracle(model, inputs), strict=True):
                if wanted.size or actual.size:  # ONNX Runtime cannot know the shape of what no iteration gave
                    np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_a_long_loop_is_as_small_as_a_short_one():
    model, graph = simplified(MODELS["a scan over a symbolic length"], rows=(1, 10_000))
    assert len(graph.nodes) < 30
    inputs = feeds(10_000, True, 0)
    np.testing.assert_allclose(load_graph(graph).run(inputs)["y"], oracle(model, inputs)[1], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "message"), [("a while loop", "runs more than"), ("a value that grows", "grows past")]
)
def test_a_loop_that_outgrows_its_room_fails_the_run(name, message):
    model = load_graph(simplified(MODELS[name])[1])
    with pytest.raises(runtime.InputError, match=message):
        model.run(feeds(1, True, 100_000))
    assert model.run(feeds(1, True, 3))


def test_a_counter_in_the_condition_bounds_the_results():
    _, graph = simplified(MODELS["a while loop"].replace("Less(more, k)", "Less(more, two)"))
    assert 2 * 8 <= graph.types[graph.outputs["seen"]].max_bytes <= 4 * 8


def test_only_the_branch_taken_runs():
    model = load_graph(simplified(MODELS["nested branches with common work"])[1])
    layers = [sum(step.seconds for step in model.profile(feeds(5, True, k), 3) if step.macs) for k in (9, 0)]
    assert layers[0] == 0 < layers[1]


def test_a_layer_that_both_branches_have_is_kept_once():
    assert kinds(simplified(MODELS["nested branches with common work"])[1]).count("Conv") == 1


def test_tensors_in_branches_and_loops_can_be_watched():
    _, graph = simplified(MODELS["loops in a branch, with a branch in them"])
    watched = showing(graph, ["r"])
    model = load_graph(watched)
    for inputs, visits in ((feeds(3, True, 4), 1 + 1 + 2), (feeds(3, False, 4), 0)):
        assert model.run(inputs)["r"].shape == (3 * visits, 4)
        np.testing.assert_allclose(model.run(inputs)["r"], interpret(watched, inputs)["r"], atol=1e-5)


def in_int8(text, samples, folder, shapes=None, **constants):
    """The model, its int8 build, and how many layers that has in int8."""
    model = parse(text, **constants)
    bundle = compile_model(
        Config(output=folder / "bundle", target="host", shapes=shapes or {}, disable="report"), model, samples
    )
    return model, runtime.load(bundle), kinds(locked_graph(onnx.load(bundle / "quantized.onnx"))).count("QConv")


def relative_error(model, compiled, inputs):
    wanted = oracle(model, inputs)[-1]
    return np.linalg.norm(compiled.run(inputs)["y"] - wanted) / np.linalg.norm(wanted)


def test_a_branch_is_calibrated_on_the_samples_that_take_it(tmp_path):
    text = """(float[16, 64] x, bool loud) => (float[16, 64] y) {
        y = If<then_branch = t() => (float[16, 64] p) { p = MatMul(x, w) },
               else_branch = e() => (float[16, 64] q) { r = MatMul(x, u)  s = Relu(r)  q = MatMul(s, v) }>(loud)
    }"""

    def sample(seed, loud):
        return {"x": normal(16, 64, seed=seed) * np.float32(1 if loud else 0.001), "loud": np.array(loud)}

    weights = {"w": normal(64, 64) / 8, "u": normal(64, 64, seed=1) * 125, "v": normal(64, 64, seed=2) / 8}
    model, compiled, layers = in_int8(text, [sample(i, i % 8 != 3) for i in range(64)], tmp_path, **weights)
    assert layers == 3
    assert all(relative_error(model, compiled, sample(99, loud)) < 0.04 for loud in (True, False))


def test_a_branch_that_no_sample_takes_is_still_right(tmp_path):
    text = """(float[1, 8, 6, 6] x, bool c) => (float[1, 8, a, b] y) {
        y = If<then_branch = t() => (float[] p) { p = Conv(x, w) },
               else_branch = e() => (float[] q) { r = Conv<group = 8>(x, d)  q = Conv(r, u) }>(c)
    }"""
    weights = {"w": normal(8, 8, 3, 3), "u": normal(8, 8, 3, 3, seed=1), "d": normal(8, 1, 3, 3)}
    samples = [{"x": normal(1, 8, 6, 6, seed=seed), "c": np.array(True)} for seed in range(32)]
    model, compiled, _ = in_int8(text, samples, tmp_path, **weights)
    assert relative_error(model, compiled, {"x": 50 * normal(1, 8, 6, 6), "c": np.array(False)}) < 0.04


def test_layers_in_a_loop_are_quantized(tmp_path):
    text = """(float[n, 64] x) => (float[64] last, float[n, 64] y) {
        last, y = Scan<num_scan_inputs = 1, body = b(float[64] h, float[64] e) => (float[64] next, float[64] o) {
            a = MatMul(h, u)  b = MatMul(e, w)  s = Add(a, b)  next = Tanh(s)  o = Identity(h) }>(start, x)
    }"""
    weights = {"w": normal(64, 64) / 8, "u": normal(64, 64, seed=1) / 12, "start": np.zeros(64, np.float32)}
    samples = [{"x": normal(length, 64, seed=length)} for length in (1, *range(20, 40))]
    model, compiled, layers = in_int8(text, samples, tmp_path, {"x": ["1..10000", 64]}, **weights)
    assert layers == 2
    assert relative_error(model, compiled, {"x": normal(10_000, 64, seed=7)}) < 0.04
