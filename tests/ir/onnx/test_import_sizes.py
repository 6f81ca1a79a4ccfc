"""Sizes that values decide, and symbolic sizes as ONNX Runtime treats them."""

import numpy as np
import pytest

from ir import GraphError, UserError, interpret, verify
from ir.dims import highest, typical
from ir.onnx import Usage, import_model
from tests.support.onnx_text import kinds, normal, oracle, parse

X = normal(2, 6)
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "two": 2,
    "first": [0],
    "second": [1],
    "pair": [2],
    "both": [0, 1],
    "nothing": [0, 0, 0],
}


def check(model, graph, feeds):
    verify(graph)
    for result, wanted in zip(interpret(graph, feeds).values(), oracle(model, feeds), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5, strict=True)


def counting(steps):
    """A model with a count `n`, which is also the vector `v`."""
    model = parse(f"(float[2, 6] x, int64 n) => (float y) {{ v = Unsqueeze(n, first) {steps} }}", **CONSTANTS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def counts(*values):
    return [{"x": X, "n": np.array(value)} for value in values]


RANGE = "r = Range(zero, n, one) y = Cast<to = 1>(r)"


@pytest.mark.parametrize(
    ("steps", "others"),
    [
        (RANGE, [-2, 0, 1, 20]),
        ("r = Range(n, zero, one) y = Cast<to = 1>(r)", [-5, 0]),
        ("nine = Constant<value_int = 9>() r = Range(zero, nine, n) y = Cast<to = 1>(r)", [1, 4, -1]),
        ("f = Cast<to = 1>(n) h = Constant<value_float = 0.3>() y = Range(h, f, h)", [0, 7]),
        ("s = Concat<axis = 0>(v, pair, second) y = Expand(x, s)", [0, 1, 20]),
        ("s = Concat<axis = 0>(pair, v) y = Tile(x, s)", [0, 1, 20]),
        ("s = Concat<axis = 0>(pair, v) y = ConstantOfShape(s)", [0, 20]),
        ('s = Concat<axis = 0>(pair, v) y = Resize<mode = "linear">(x, , , s)', [20]),
        ("s = Concat<axis = 0>(second, v) f = Cast<to = 1>(s) y = Resize(x, , f)", [1, 5]),
        ("s = Concat<axis = 0>(nothing, v) y = Pad(x, s)", [-3, 0, 20]),
        ("l = Constant<value_ints = [-1]>() s = Concat<axis = 0>(v, l) y = Reshape(x, s)", [0, 1, 12]),
        ("t = Constant<value_ints = [12]>() q = Div(t, v) s = Concat<axis = 0>(v, q) y = Reshape(x, s)", [1, 12]),
        ("r = Slice(x, first, v, second) s = Shape(r) y = ConstantOfShape(s)", [0, 1, 20]),
        ("u = Cast<to = 1>(both) y = OneHot(second, n, u)", [2, 20]),
    ],
)
def test_values_decide_sizes(steps, others):
    model = counting(steps)
    graph = import_model(model, usage=Usage(counts(2, 3, 6)))
    for feeds in counts(3, *others):
        check(model, graph, feeds)


def test_a_bound_from_the_samples_has_room_is_told_and_is_checked():
    told = []
    graph = import_model(counting(RANGE), usage=Usage(counts(20, 24, 100), tell=told.append))
    [size] = graph.types[graph.outputs["y"]].shape
    assert (highest(size), typical(size)) == (512, 24)
    assert told == ["The size 'Range_r' may be 0..512, as the samples reach 100. `bounds` can set another."]
    with pytest.raises(GraphError, match=r"'Range_r' outside 0\.\.512"):
        interpret(graph, counts(513)[0])


def test_a_bound_may_be_set_or_proved_and_otherwise_needs_samples():
    assert import_model(counting(RANGE), usage=Usage(bounds={"Range_r": 7})).symbols[0].high == 7
    proved = "m = Greater(x, x) c = Cast<to = 7>(m) t = ReduceSum<keepdims = 0>(c) r = Range(zero, t, one)"
    assert import_model(counting(proved + " y = Cast<to = 1>(r)")).symbols[0].high == X.size
    clipped = counting("m = Clip(n, zero, two) r = Range(zero, m, one) y = Cast<to = 1>(r)")
    assert import_model(clipped).symbols[0].high == 2
    with pytest.raises(UserError, match=r"bounds: \{'Range_r': 1000\}"):
        import_model(counting(RANGE))
    with pytest.raises(UserError, match="such as 'Range_r'"):
        import_model(counting(RANGE), usage=Usage(counts(1, 2), bounds={"range": 7}))


def test_sizes_inside_a_loop_are_bounded_by_every_iteration():
    body = """b(int64 i, bool c, float t) => (bool d, float u) {
        d = Identity(c) k = Mul(i, i) r = Range(zero, k, one) f = Cast<to = 1>(r) s = ReduceSum<keepdims = 0>(f)
        u = Add(t, s)
    }"""
    model = counting(f"start = ReduceSum<keepdims = 0>(x) y = Loop<body = {body}>(n, , start)")
    graph = import_model(model, usage=Usage(counts(3, 11)))
    assert [each.high for each in graph.symbols] == [512]
    check(model, graph, counts(20)[0])


def test_a_loop_may_grow_a_value_by_a_computed_size():
    body = """b(int64 i, bool c, float[k] t) => (bool d, float[l] u) {
        d = Identity(c) r = Range(zero, i, one) f = Cast<to = 1>(r) u = Concat<axis = 0>(t, f)
    }"""
    model = counting(f"start = Cast<to = 1>(v) y = Loop<body = {body}>(n, , start)")
    told = []
    check(model, import_model(model, usage=Usage(counts(3, 5), tell=told.append)), counts(9)[0])
    assert "as the samples reach 4" in told[0]


def test_positions_from_any_start_have_a_known_count():
    graph = import_model(counting("e = Add(n, two) r = Range(n, e, one) y = Cast<to = 1>(r)"))
    assert graph.types[graph.outputs["y"]].shape == (2,)


@pytest.mark.parametrize("steps", [RANGE, "y = ReduceSum(x, v)"])
def test_an_input_that_decides_a_shape_and_never_varies_is_fixed_and_checked(steps):
    model = counting(steps)
    graph = import_model(model, usage=Usage(counts(1, 1)))
    assert not graph.symbols
    check(model, graph, counts(1)[0])
    with pytest.raises(GraphError, match="input 'n' must be 1"):
        interpret(graph, counts(0)[0])


def test_a_length_that_follows_a_symbolic_axis_is_not_fixed():
    model = parse(f"(float[2, t] x, int64 n) => (float[k] y) {{ {RANGE} }}", zero=0, one=1)
    graph = import_model(model, {"x": [2, (1, 9)]}, Usage(counts(6, 6)))
    check(model, graph, counts(9)[0])


def test_a_constant_is_no_input():
    graph = import_model(counting(RANGE), usage=Usage(constants={"n": 3}))
    assert graph.inputs == ("x",)
    assert interpret(graph, {"x": X})["y"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("constants", "message"),
    [({"m": 1}, "no input named 'm'"), ({"n": 0.5}, "cannot hold"), ({"n": [1, 2]}, "shape"), ({"n": "a"}, "no array")],
)
def test_a_constant_must_fit(constants, message):
    with pytest.raises(UserError, match=message):
        import_model(counting(RANGE), usage=Usage(constants=constants))


@pytest.mark.parametrize("value", [None, "0.25", [1, [2]], 10**30])
def test_a_float_constant_must_be_numbers(value):
    model = parse("(float[2] x, float[1] ratio) => (float y) { y = Mul(x, ratio) }")
    with pytest.raises(UserError, match="no array of numbers"):
        import_model(model, usage=Usage(constants={"ratio": value}))


@pytest.mark.parametrize("kind", [1, 11])
@pytest.mark.parametrize(
    "steps",
    ["q = Div(k, n) r = Mul(n, q)", "q = Div(n, k) r = Mul(q, k)", "q = Reciprocal(k) r = Mul(n, q)", "r = Div(n, k)"],
)
@pytest.mark.parametrize("k", [800, 49])
def test_float_arithmetic_on_sizes_rounds_as_the_model_does(steps, kind, k):
    text = f"""(float[t] x) => (float[u] y) {{
        s = Shape(x) n = Cast<to = {kind}>(s) k = Cast<to = {kind}>(whole) {steps}
        f = Floor(r) i = Cast<to = 7>(f) y = ConstantOfShape(i)
    }}"""
    model = parse(text, whole=[k])
    graph = import_model(model, {"x": [(1, 400)]})
    for size in (1, 27, 49, 53, 98, 99, 309, 400):
        check(model, graph, {"x": np.zeros(size, np.float32)})


@pytest.mark.parametrize(
    "step", ["y = Add(a, b)", "c = Less(a, b) y = Where(c, a, b)", "s = Shape(b) y = Expand(a, s)"]
)
def test_an_axis_that_is_1_at_run_time_broadcasts(step):
    model = parse(f"(float[m, 3] a, float[n, 3] b) => (float[k, 3] y) {{ {step} }}")
    graph = import_model(model, {"a": [(0, 4), 3], "b": [(0, 4), 3]})
    for m, n in [(1, 4), (4, 1), (1, 1), (3, 3), (0, 1), (1, 0)]:
        check(model, graph, {"a": normal(m, 3), "b": normal(n, 3, seed=1)})
    with pytest.raises(GraphError, match="must be 1 or"):
        interpret(graph, {"a": normal(2, 3), "b": normal(3, 3)})


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_of_symbolic_sizes(policy):
    step = f'y = Resize<keep_aspect_ratio_policy = "{policy}", mode = "linear">(x, , , sizes)'
    model = parse(f"(float[h, w] x) => (float[a, b] y) {{ {step} }}", sizes=[7, 8])
    graph = import_model(model, {"x": [(2, 12), (2, 12)]})
    for shape in [(2, 12), (11, 3), (5, 5)]:
        check(model, graph, {"x": normal(*shape)})


@pytest.mark.parametrize(("pads", "expected"), [([-4, 2], [0]), ([2, -4], [0]), ([-1, 1], [2, 3, 0])])
def test_a_crop_may_go_past_a_symbolic_axis(pads, expected):
    graph = import_model(parse("(float[n] x) => (float[m] y) { y = Pad(x, pads) }", pads=pads), {"x": [(2, 9)]})
    assert interpret(graph, {"x": np.float32([1, 2, 3])})["y"].tolist() == expected


def test_an_empty_tensor_takes_a_computed_shape():
    model = parse("(float[n, 3] x, int64[2] s) => (float[a, b] y) { y = Reshape<allowzero = 1>(x, s) }")
    samples = [{"x": normal(2, 3), "s": np.array([3, 2])}, {"x": normal(0, 3), "s": np.array([5, 0])}]
    check(model, import_model(model, {"x": [(0, 4), 3]}, Usage(samples)), samples[1])


def test_the_batch_of_a_product_broadcasts():
    model = parse("(float[m, 2, 3] a, float[n, 3, 2] b) => (float[k, 2, 2] y) { y = MatMul(a, b) }")
    graph = import_model(model, {"a": [(1, 4), 2, 3], "b": [(1, 4), 3, 2]})
    check(model, graph, {"a": normal(1, 2, 3), "b": normal(4, 3, 2)})


def test_sizes_that_are_equal_by_name_cost_no_copy():
    model = parse("(float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Add(a, b) }")
    assert kinds(import_model(model, {"a": [(1, 4), 3]})) == ["Add"]


@pytest.mark.parametrize("spans", [[(1, 4), (2, 8)], [(1, 8), (1, 8)]])
def test_axes_of_one_name_differ_if_their_ranges_or_samples_do(spans):
    model = parse("(float[n] a, float[n] b) => (float[k] y) { y = Concat<axis = 0>(a, b) }")
    samples = [{"a": normal(size), "b": normal(2 * size)} for size in (2, 3, 4)]
    graph = import_model(model, {"a": spans[:1], "b": spans[1:]}, Usage(samples))
    assert [each.typical for each in graph.symbols] == [3, 6]
    check(model, graph, {"a": normal(1), "b": normal(7)})


def test_a_squeezed_symbol_stays_where_the_rank_does_not_matter():
    model = parse("(float[n, 4, 1] x) => (float[n, 4] y) { s = Squeeze(x) y = Softmax(s) }")
    graph, one = import_model(model, {"x": [(1, 3), 4, 1]}), {"x": normal(1, 4, 1)}
    check(model, graph, {"x": normal(3, 4, 1)})
    np.testing.assert_allclose(interpret(graph, one)["y"][0], oracle(model, one)[0], atol=1e-6)


def test_where_the_rank_matters_it_is_that_of_the_samples():
    model = parse("(float[n, 4, 1] x) => (float y) { s = Squeeze(x) y = Softmax<axis = 0>(s) }")
    one, three = {"x": normal(1, 4, 1)}, {"x": normal(3, 4, 1)}
    check(model, import_model(model, {"x": [(1, 3), 4, 1]}, Usage([one])), one)
    graph = import_model(model, {"x": [(1, 3), 4, 1]}, Usage([three]))
    check(model, graph, three)
    with pytest.raises(GraphError, match="must not be 1"):
        interpret(graph, one)


def test_an_optional_input_stays_one_only_if_the_samples_supply_it():
    model = parse("(float[2, 6] x, float gain) => (float[2, 6] y) { y = Mul(x, gain) }", gain=np.float32(2))
    assert import_model(model, usage=Usage([{"x": X}])).inputs == ("x",)
    feeds = {"x": X, "gain": np.array(5, np.float32)}
    check(model, import_model(model, usage=Usage([feeds])), feeds)
