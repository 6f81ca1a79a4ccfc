"""Random operators: their distributions, and what the seed decides."""

import math

import numpy as np
import pytest

import runtime
from ir import interpret
from ir.graph import SEED
from ir.onnx.export import to_onnx
from passes import bundle
from runtime.binding import ffi
from tests.support.onnx_text import imported, one_node, oracle, parse
from tests.support.sketches import simplify

COUNT = 40_000
NOISY = """(float[n] x) => (float[n] a, float[n] b, float[3, 5] c) {
    a = RandomNormalLike(x)  b = RandomNormalLike(x)  c = RandomUniform <shape = [3, 5]> ()
}"""


def drawn(operator, inputs, seed=1, **attributes):
    model, feeds = one_node(operator, inputs, **attributes)
    return interpret(imported(model, feeds), feeds | {SEED: np.int64(seed)})["y0"]


def distance(values, cdf):
    """Kolmogorov's statistic, which exceeds 1.95 once in a thousand."""
    return np.abs(np.vectorize(cdf)(np.sort(values)) - np.arange(len(values)) / len(values)).max() * len(values) ** 0.5


def test_uniform():
    values = drawn("RandomUniform", [], shape=[COUNT], low=-1.0, high=3.0)
    assert distance(values, lambda x: (x + 1) / 4) < 1.95


def test_normal():
    values = drawn("RandomNormalLike", [np.zeros(COUNT, np.int32)], mean=2.0, scale=0.5, dtype=1)
    assert distance(values, lambda x: math.erfc((2 - x) / 0.5 / math.sqrt(2)) / 2) < 1.95
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.02


def test_bernoulli():
    hits = drawn("Bernoulli", [np.float32([[0], [0.3], [1]]).repeat(COUNT, 1)], dtype=9)
    assert hits.dtype == bool
    np.testing.assert_allclose(hits.mean(1), [0, 0.3, 1], rtol=0.03)


def test_multinomial():
    classes = drawn("Multinomial", [np.float32([[-np.inf, 0, np.log(3), -np.inf]])], sample_size=COUNT)
    assert (classes.dtype, classes.shape) == (np.int32, (1, COUNT))
    np.testing.assert_allclose(np.bincount(classes[0], minlength=4) / COUNT, [0, 0.25, 0.75, 0], rtol=0.03)


def test_nodes_and_neighbouring_seeds_draw_apart():
    feeds = {"x": np.zeros(COUNT, np.float32)}
    graph = imported(parse(NOISY), feeds)
    draws = [interpret(graph, feeds | {SEED: np.int64(seed)})[name] for seed in (0, 1) for name in "ab"]
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.02


@pytest.mark.parametrize("count", ["n", "four"])
@pytest.mark.parametrize("attribute", ["", ", seed = 3.0"])
def test_each_iteration_of_a_loop_draws_anew(count, attribute):
    text = f"""(int64 n) => (float y) {{
        y = Loop <body = b(int64 i, bool c) => (bool c, float[2] r) {{
            r = RandomUniform <shape = [2]{attribute}> ()
        }}> ({count}, yes)
    }}"""
    feeds = {"n": np.array(4)}
    graph = imported(parse(text, four=4, yes=True), feeds)
    assert len(np.unique(interpret(graph, feeds | {SEED: np.int64(0)})["y"])) == 8


@pytest.fixture(scope="module")
def noisy():
    feeds = {"x": np.zeros(COUNT, np.float32)}
    graph = simplify(imported(parse(NOISY), feeds, {"x": [(1, COUNT)]}))
    return graph, feeds, bundle.load_graph(graph, threads=2)


def test_a_seed_gives_the_same_bytes_everywhere(noisy):
    graph, feeds, model = noisy
    expected = interpret(graph, feeds | {SEED: np.int64(-7)})
    for each in (model, bundle.load_graph(graph, target="generic")):
        assert all(array.tobytes() == expected[name].tobytes() for name, array in each.run(feeds, seed=-7).items())
    for exported, array in zip(oracle(to_onnx(graph), feeds | {SEED: np.array(-7)}), expected.values()):
        np.testing.assert_allclose(exported, array, atol=1e-4)


def test_runs_differ_unless_a_seed_is_given(noisy):
    _, feeds, model = noisy
    assert model.is_random and [each.name for each in model.inputs] == ["x"]
    assert not np.array_equal(model.run(feeds)["c"], model.run(feeds)["c"])
    with pytest.raises(runtime.InputError, match="whole number"):
        model.run(feeds, seed=0.5)


def test_c_may_leave_the_seed_out(noisy):
    _, feeds, model = noisy
    outputs, draws = model.run(feeds), set()  # the call keeps pointing at these arrays
    call = model._idle[-1]
    call.sources[1] = ffi.NULL
    for _ in range(3):
        assert not call.library.run(call.handle, call.sources, call.targets, call.sizes, call.context)
        draws.add(outputs["c"].tobytes())
    assert len(draws) == 3
