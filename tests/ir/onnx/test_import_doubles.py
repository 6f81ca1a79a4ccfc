"""float64, and integers whose operators go through it."""

import numpy as np
import pytest

from ir import UserError, interpret
from ir.tensors import DOUBLE
from tests.support.onnx_text import assert_matches, imported, normal, one_node, oracle, parse

TIMES = 1.7e9 + np.array([[0.25, 7.5, 3.125], [86399.5, 1.5, 7.75]])
EXACTLY = 1e-14


@pytest.mark.parametrize(
    "steps",
    [
        "r = Sub(x, start)",
        "a = Floor(x) r = Sub(x, a)",
        "a = Ceil(x) b = Round(x) r = Sub(a, b)",
        "r = Mod<fmod = 1>(x, day)",
        "a = ReduceMin(x) r = Sub(x, a)",
        "a = ReduceMean(x) r = Sub(x, a)",
        "a = CumSum(x, axis) r = Mod<fmod = 1>(a, day)",
        "a = ArgMax<axis = 1>(x) r = Cast<to = 11>(a)",
        "a, b = TopK(x, two) r = Sub(a, start)",
        "a = Transpose(x) b = Max(a, start) c = Clip(b, start) r = Sub(c, start)",
        "a = Greater(x, start) r = Where(a, day, start)",
        "a = Sub(x, start) b = Mul(a, a) r = Sqrt(b)",
        "a = MatMul(x, differences) r = Abs(a)",
    ],
)
def test_float64_decides_integers_exactly(steps):
    text = f"(double[2, 3] x) => (int64[a, b] y) {{ {steps} scaled = Mul(r, day) y = Cast<to = 7>(scaled) }}"
    constants = {"start": 1.7e9 + 1, "day": 86400.0, "axis": 1, "two": [2], "differences": [[1.0], [-1], [0]]}
    assert_matches(parse(text, **constants), {"x": TIMES}, tolerance=0)


def test_a_range_of_float64_has_its_own_count():
    assert_matches(*one_node("Range", [0.0, 1.0, 0.01], constants=range(3)), tolerance=EXACTLY)


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [
        ("Pow", [np.int64([31, -7, 10, 16, 3]), np.float32([5, 9, 15, 0.25, 0])]),
        ("Pow", [np.float64([10, 2, -2, 1000]), np.float64([22, -3, 65, 2.5])]),
        ("ReduceL2", [np.int32([30000, 40000])]),
        ("ReduceL2", [np.int64([3 * 10**9 + 3, 4 * 10**9 + 4])]),
        ("ReduceMean", [np.int32([2**30 + 1] * 4)]),
        ("ReduceLogSumExp", [np.int32([2**30 + 1, 5])]),
    ],
)
def test_whole_results_are_exact(operator, inputs):
    assert_matches(*one_node(operator, inputs), tolerance=EXACTLY)


@pytest.mark.parametrize("operator", ["Exp", "Log"])
def test_exp_and_log_have_the_precision_of_float64(operator):
    rng = np.random.default_rng(0)
    x = rng.uniform(-700, 700, 500) if operator == "Exp" else np.exp(rng.uniform(-740, 700, 500))
    x = np.r_[x, rng.uniform(0.5, 2, 500), 0, 1, -1, -800, 800, np.inf, -np.inf, np.nan]
    model, feeds = one_node(operator, [x])
    with np.errstate(all="ignore"):
        expected = getattr(np, operator.lower())(x)
    np.testing.assert_allclose(interpret(imported(model, feeds), feeds)["y0"], expected, rtol=1e-15)


def test_layers_and_what_follows_them_compute_in_float32():
    text = "(double[2, 16] x) => (double[2, 4] y) { a = MatMul(x, w) b = Add(a, bias) c = Relu(b) y = Softmax(c) }"
    model = parse(text, w=np.float64(normal(16, 4)), bias=np.float64(normal(4)))
    graph = assert_matches(model, {"x": np.float64(normal(2, 16))})
    assert [node.kind for node in graph.nodes if graph.types[node.output].dtype == DOUBLE] == ["Cast"]


def test_integers_from_a_function_that_lacks_the_digits_are_refused():
    model = parse("(double[2, 3] x) => (int64[2, 3] y) { a = Sin(x) b = Mul(a, big) y = Cast<to = 7>(b) }", big=1e12)
    assert oracle(model, {"x": TIMES})
    with pytest.raises(UserError, match="not computed in float64"):
        imported(model, {"x": TIMES})
