"""Outputs in the caller's arrays, and in memory that is used again."""

import numpy as np
import pytest

import runtime
from ir.onnx import import_model
from passes.bundle import load_graph
from tests.support.onnx_text import normal, parse

SIZE = 100_000
X = normal(SIZE)


@pytest.fixture(scope="module")
def model():
    text = """(float[n] x) => (float[n] y, float[m] positive) {
        y = Neg(x)  keep = Greater(x, zero)  positive = Compress(x, keep)
    }"""
    return load_graph(import_model(parse(text, zero=np.float32(0)), {"x": [(1, SIZE)]}))


def test_a_run_writes_into_the_arrays_that_it_is_given(model):
    out = {"y": np.empty_like(X), "positive": np.empty_like(X)}
    results = model.run({"x": X}, out=out)
    assert results["y"] is out["y"] and np.array_equal(out["y"], -X)
    assert np.shares_memory(results["positive"], out["positive"]) and np.array_equal(results["positive"], X[X > 0])
    assert list(model.run({"x": X}, out={"positive": out["positive"]})) == ["y", "positive"]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"z": X.copy()}, "not an output"),
        ({"y": np.empty(SIZE)}, "must be float32"),
        ({"y": np.empty(SIZE + 1, np.float32)}, r"must be float32\[100000\]"),
        ({"y": np.empty(2 * SIZE, np.float32)[::2]}, "contiguous"),
        ({"y": np.frombuffer(bytes(4 * SIZE), np.float32)}, "writable"),
        ({"y": X}, "overlaps"),
        ({"positive": np.empty(3, np.float32)}, "has 3 elements"),
        ([X], "must be a dict"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(model, out, message):
    with pytest.raises(runtime.InputError, match=message):
        model.run({"x": X}, out=out)


def test_arrays_in_the_place_of_the_seed_are_refused(model):
    with pytest.raises(runtime.InputError, match="as out="):
        model.run({"x": X}, {"y": np.empty_like(X)})


def test_the_memory_of_a_result_is_used_again_only_when_nothing_views_it(model):
    addresses = set()
    for _ in range(10):
        y = model.run({"x": X})["y"]
        addresses.add(y.ctypes.data)
    assert len(addresses) <= 3
    views = [model.run({"x": X + np.float32(turn)})["y"][::-1][:5].reshape(5, 1) for turn in range(10)]
    assert all(np.array_equal(view.ravel(), -(X + np.float32(turn))[::-1][:5]) for turn, view in enumerate(views))
