"""Functions' default attributes, and subgraphs with names of their own."""

import numpy as np
import onnx
import pytest

from tests.support.onnx_text import assert_matches, normal, parse

X = normal(3, 4)
LEAK = """<domain: "local", opset_import: ["": 18]>
    Leak<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""


def leaky(slope):
    return np.where(X < 0, X * np.float32(slope), X)


def test_a_call_gets_the_defaults_that_it_does_not_override():
    text = "(float[3, 4] x) => (float[3, 4] y, float[3, 4] z) { y = local.Leak(x) z = local.Leak<slope = 0.25>(x) }"
    assert_matches(parse(text + LEAK), {"x": X}, expected=[leaky(0.5), leaky(0.25)])


@pytest.mark.parametrize(("declared", "slope"), [("gain", 0.5), ("gain: float = 0.125", 0.125)])
def test_an_attribute_that_is_handed_on_falls_back_on_the_first_default(declared, slope):
    text = f"""(float[3, 4] x) => (float[3, 4] y, float[3, 4] z) {{ y = local.Outer(x) z = local.Outer<gain = 2.0>(x) }}
        <domain: "local", opset_import: ["local": 1]>
        Outer<{declared}>(a) => (b) {{ b = local.Leak<slope: float = @gain>(a) }}"""
    assert_matches(parse(text + LEAK), {"x": X}, expected=[leaky(slope), leaky(2)])


def test_a_call_in_a_branch_gets_its_defaults():
    text = """(float[3, 4] x, bool c) => (float[3, 4] y) {
        y = If<then_branch = t() => (float[3, 4] r) { r = local.Leak(x) },
               else_branch = e() => (float[3, 4] r) { r = Neg(x) }>(c)
    }"""
    assert_matches(parse(text + LEAK), {"x": X, "c": np.array(True)}, expected=[leaky(0.5)])


@pytest.mark.parametrize("name", ["stored", "earlier", "later", "x", "y"])
@pytest.mark.parametrize("condition", [True, False])
def test_a_branch_reads_its_own_initializer(name, condition):
    text = f"""(float[3, 4] x, bool c) => (float[3, 4] y) {{
        earlier = Mul(x, stored)
        source = Neg(earlier)
        chosen = If<then_branch = t() => (float[3, 4] r) {{ r = Add(source, {name}) }},
                    else_branch = e() => (float[3, 4] r) {{ r = Add(source, stored) }}>(c)
        later = Neg(chosen)
        y = Identity(later)
    }}"""
    model = parse(text, stored=np.float32(2))
    model.graph.node[2].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(np.float32(7), name))
    before = model.SerializeToString()
    assert_matches(model, {"x": X, "c": np.array(condition)}, expected=[2 * X - (7 if condition else 2)])
    assert model.SerializeToString() == before


def test_a_nested_body_sees_the_nearest_definition():
    text = """(float[3, 4] x, bool c) => (float[3, 4] y) {
        y = Loop<body = b(int64 i, bool go, float[3, 4] v) => (bool again, float[3, 4] next) <float w = {3}> {
            again = Identity(go)
            next = If<then_branch = t() => (float[3, 4] r) { r = Mul(v, w) },
                      else_branch = e() => (float[3, 4] r) <float w = {5}> { r = Mul(v, w) }>(c)
        }>(two, , start)
        start = Mul(x, w)
    }"""
    model = parse(text, two=2, w=np.float32(2))
    for condition, gain in ((True, 18), (False, 50)):
        assert_matches(model, {"x": X, "c": np.array(condition)}, expected=[X * gain])
