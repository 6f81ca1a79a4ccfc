"""An operator that only says that it moves values gets the rest from that."""

from dataclasses import dataclass

import numpy as np

from ir import Builder, TensorType
from ir.bounds import proved_bounds
from ir.dims import symbol
from ir.ops import Move, Quantize
from passes.calibration.carry import UNKNOWN, carry
from passes.codegen.legalize import with_plain_nans


@dataclass(frozen=True)
class Rotate(Move):
    def infer(self, x):
        return x

    def evaluate(self, x):
        return np.roll(x, 1, 0)


def rotated(make):
    builder = Builder()
    y = builder.emit(Rotate(), make(builder, builder.input("x", TensorType("float32", [3, 2]))))
    return builder.finish({"y": y}), y


def test_it_passes_bounds_on():
    graph, y = rotated(lambda builder, x: builder.emit(Quantize(127), x, 1.0, 0.0))
    assert proved_bounds(graph)[y].magnitude == 127


def test_it_passes_ranges_on():
    graph, y = rotated(lambda builder, x: builder.map("Relu", x))
    assert carry(graph, {"x": np.array([[-1.0], [2.0]])}, UNKNOWN)[y].tolist() == [[0], [2]]


def test_it_has_a_gradient():
    x, upstream = np.zeros(3, np.float32), np.float32([1, 2, 3])
    assert Rotate().gradient(0, upstream, [x], x).tolist() == [2, 3, 1]


def test_it_moves_sizes_at_compile_time():
    builder, n = Builder(), symbol("n", 1, 9)
    assert builder.known(builder.emit(Rotate(), builder.sizes([n, 2, 3]))).tolist() == [3, n, 2]


def test_nans_are_settled_before_it():
    graph, _ = rotated(lambda builder, x: builder.map("Sqrt", x))
    assert [node.kind for node in with_plain_nans(graph).nodes] == ["Sqrt", "PlainNan", "Rotate"]


def test_a_graph_knows_what_depends_on_what():
    graph, y = rotated(lambda builder, x: builder.map("Relu", x))
    (middle,) = graph.producer(y).inputs
    assert (graph.upstream([middle]), graph.downstream([middle])) == ({"x", middle}, {middle, y})
