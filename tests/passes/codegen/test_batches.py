"""A large batch runs a slice at a time, and gives the same bytes."""

import numpy as np
import pytest

from ir import interpret, ops, verify
from ir.dims import symbol
from passes.bundle import load_graph
from passes.codegen import batches
from tests.support.layers import convolve
from tests.support.sweeps import Sweep

TOKENS, WIDTH = 12, 32


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    monkeypatch.setattr(batches, "SLICE_BYTES", 16_000)


def feed_forward(sweep, x):
    for outputs in (8 * WIDTH, 8 * WIDTH, WIDTH):
        x = convolve(sweep, sweep.rng, sweep.emit(ops.Quantize(), x, 40.0, 128.0), outputs, run=0)
    return x


def encoder(batch, between=lambda sweep, x: x):
    sweep = Sweep()
    ids = sweep.data("int64", (batch, TOKENS), lambda rng, _, shape: rng.integers(9, size=shape))
    x = feed_forward(sweep, sweep.emit(ops.Gather(0), sweep.rng.standard_normal((9, WIDTH)), ids))
    heads = sweep.reshape(sweep.map("Add", x, sweep.data("float32", (1, TOKENS, 1))), (batch, TOKENS, 2, WIDTH // 2))
    mixed = sweep.emit(ops.Attention(0.2), heads, heads, heads, sweep.data("float32", (batch, 1, 1, TOKENS)))
    y = feed_forward(sweep, between(sweep, sweep.reshape(mixed, (batch, TOKENS, WIDTH))))
    return sweep.finish({"y": y, "first": sweep.slice(x, 1, 0, 1)}), sweep


def loops_in(graph):
    return sum(isinstance(node.op, ops.Iteration) for node in graph.nodes)


@pytest.mark.parametrize("batch", [12, symbol("batch", 0, 5)])
def test_slices_give_the_bytes_and_the_work_of_the_whole(batch, monkeypatch):
    graph, sweep = encoder(batch)
    assert loops_in(batches.slice_batches(graph)) == 1
    sliced = load_graph(graph)
    monkeypatch.setattr(batches, "SLICE_BYTES", 1 << 30)
    whole = load_graph(graph)
    for inputs in sweep.samples():
        np.testing.assert_equal(sliced.run(inputs), whole.run(inputs))
        assert sum(step.macs for step in sliced.profile(inputs, 1)) == sum(x.macs for x in whole.profile(inputs, 1))


def one_for_each_item(sweep, x):
    return sweep.reshape(sweep.slice(sweep.slice(x, 1, 0, 1), 2, 0, 1), [TOKENS])


MIXING_ITEMS = {
    "mean": lambda sweep, x: sweep.map("Sub", x, sweep.emit(ops.Reduce("mean", 0), x)),
    "reversal": lambda sweep, x: sweep.slice(x, 0, TOKENS - 1, TOKENS, -1),
    "transposition": lambda sweep, x: sweep.transpose(x, (1, 0, 2)),
    "lookup": lambda sweep, x: sweep.emit(ops.Gather(0), x, np.arange(TOKENS)[::-1]),
    "padding": lambda sweep, x: sweep.slice(sweep.emit(ops.Pad((12, 0, 0), (0, 0, 0)), x, 1.0), 0, 6, TOKENS),
    "broadcast": lambda sweep, x: sweep.map("Add", x, sweep.reshape(one_for_each_item(sweep, x), (TOKENS, 1))),
}


@pytest.mark.parametrize("name", MIXING_ITEMS)
def test_what_mixes_the_items_runs_on_all_of_them(name):
    graph, sweep = encoder(TOKENS, MIXING_ITEMS[name])
    verify(sliced := batches.slice_batches(graph))
    assert loops_in(sliced) == 2
    (inputs,) = sweep.samples()
    np.testing.assert_equal(interpret(sliced, inputs), interpret(graph, inputs))


def test_a_small_batch_is_left_whole():
    assert loops_in(batches.slice_batches(encoder(1)[0])) == 0


def test_layers_with_heavy_transformed_weights_take_the_whole_batch():
    sweep = Sweep()
    x = feed_forward(sweep, sweep.data("float32", (12, 10, 10, WIDTH)))
    for outputs in (128, 128):
        x = convolve(sweep, sweep.rng, sweep.emit(ops.Quantize(), x, 9.0, 128.0), outputs, 0, kernel=(3, 3))
    sliced = batches.slice_batches(sweep.finish({"y": x}))
    assert [sliced.types[node.output].shape[0] for node in sliced.nodes if node.kind == "QConv"] == [1, 1, 1, 12, 12]
