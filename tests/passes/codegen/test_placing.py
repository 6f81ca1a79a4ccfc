"""Buffers are placed for each run's own sizes."""

import numpy as np

import passes.bundle
from ir import Builder, TensorType, interpret
from ir.dims import symbol
from ir.ops import Concat, MatMul, Softmax, Transpose
from runtime.binding import ffi

UNTOUCHED = 0xA5


def crossing_graph():
    """Its buffers grow with n, with m, and with both, so their order of size changes from run to run."""
    builder = Builder()
    a = builder.input("a", TensorType("float32", (symbol("n", 1, 2000, 20), 8)))
    b = builder.input("b", TensorType("float32", (symbol("m", 0, 2000, 4), 8)))
    a, b = builder.emit(Softmax(), a), builder.emit(Softmax(), b)
    scores = builder.emit(Softmax(), builder.emit(MatMul(), b, builder.emit(Transpose((1, 0)), a)))
    joined = builder.emit(Concat(0), builder.emit(MatMul(), scores, a), a, b)
    return builder.finish({"y": builder.emit(Softmax(), joined)})


def test_any_sizes_are_right_and_small_ones_touch_little():
    graph, rng = crossing_graph(), np.random.default_rng(0)
    model = passes.bundle.load_graph(graph, threads=1)
    for n, m in [(300, 300), (1, 2000), (2000, 1), (5, 0), (20, 4)]:
        inputs = {"a": rng.standard_normal((n, 8), np.float32), "b": rng.standard_normal((m, 8), np.float32)}
        np.testing.assert_allclose(model.run(inputs)["y"], interpret(graph, inputs)["y"], atol=1e-6)

    [call] = model._idle
    arena = np.frombuffer(ffi.buffer(call.workspace), np.uint8)[-model._manifest.arena_bytes :]
    arena[:] = UNTOUCHED
    model.run(inputs)
    assert arena.size > 2000 * 2000 * 4
    assert np.flatnonzero(arena != UNTOUCHED).max() < 4096
