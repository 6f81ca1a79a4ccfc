"""Models with loops, branches and functions of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tests.cases.builder import (
    BOOL,
    FLOAT,
    INT64,
    Array,
    Graph,
    Suite,
    always,
    ints,
)

suite = Suite(min_db=25)


@suite.case()
def loop_over_time(g: Graph) -> list[str]:
    """A Keras recurrent layer that the exporter does not recognise becomes a Loop whose trip count
    is the number of frames. That size has bounds, so any length within them must run."""
    x = g.input("x", (1, 10, 8), symbols={1: "frames"})
    g.spans[x] = [1, "1..16", 8]

    def step(index: str, going: str, state: str) -> list[tuple[str, int]]:
        frame = g.op("Gather", x, index, axis=1)
        state = g.op("Tanh", g.op("Add", g.gemm(frame, 8, 16), g.project(state, 16, 16)))
        return [(going, BOOL), (state, FLOAT), (state, FLOAT)]

    body = g.body(step, index=(INT64, []), going=(BOOL, []), state=(FLOAT, [1, 16]))
    g.node("Loop", [g.size(x, 1), np.array(True), np.zeros((1, 16))], ["last", "states"], body=body)
    return [g.declare(g.project("states", 16, 4, out="y"), ["frames", 1, 4])]


@suite.case()
def merged_decoder(g: Graph) -> list[str]:
    """A merged decoder chooses by a flag between a branch that starts the cache and one that
    extends it. The two caches differ along axis 2, and the one that the flag picks must come out."""
    x, past = g.input("x", (1, 1, 32)), g.input("past", (1, 2, 5, 16), symbols={2: "past_length"})
    flag = g.input("use_cache_branch", (1,), always(True), bool)
    g.spans[past] = [1, 2, "0..8", 16]
    wq, wk = g.const(g.weights(32, 32)), g.const(g.weights(32, 32))

    def decode(cached: bool) -> list[tuple[str, int]]:
        q, new = (g.op("Reshape", g.op("MatMul", x, w), ints(1, 2, 1, 16)) for w in (wq, wk))
        cache = g.op("Concat", past, new, axis=2) if cached else new
        weights = g.op("Softmax", g.op("MatMul", q, g.op("Transpose", cache, perm=[0, 1, 3, 2])))
        return [(g.op("Reshape", g.op("MatMul", weights, cache), ints(1, 1, 32)), FLOAT), (cache, FLOAT)]

    branches = {"then_branch": g.body(lambda: decode(True)), "else_branch": g.body(lambda: decode(False))}
    g.node("If", [flag], ["y", "present"], **branches)
    return [g.declare("y", [1, 1, 32]), g.declare("present", [1, 2, "total", 16])]


def bounded_while(g: Graph, x: str, goes_on: Callable[[str, str], str], most: Any) -> list[str]:
    def step(index: str, going: str, count: str, state: str) -> list[tuple[str, int]]:
        state, count = g.op("Tanh", g.gemm(state, 16, 16)), g.op("Add", count, np.array(1))
        return [(goes_on(count, state), BOOL), (count, INT64), (state, FLOAT)]

    body = g.body(step, index=(INT64, []), going=(BOOL, []), count=(INT64, []), state=(FLOAT, [1, 16]))
    g.node("Loop", [most, np.array(True), np.array(0), x], ["steps", "y"], body=body)
    return [g.declare("y", [1, 16])]


@suite.case()
def bound_in_condition(g: Graph) -> list[str]:
    """An exported `while i < 4 and not done` has the greatest int64 as its trip count.
    The counter in the condition bounds the loop all the same."""

    def goes_on(count: str, state: str) -> str:
        unfinished = g.op("Less", g.op("ReduceMax", state, keepdims=0), 2.0)
        return g.op("And", g.op("Less", count, np.array(4)), unfinished)

    return bounded_while(g, g.input("x", (1, 16)), goes_on, np.array(2**63 - 1))


@suite.case()
def function_default(g: Graph) -> list[str]:
    """A model's own function gives its attribute a default, and the call leaves it out.
    The operator inside must get that default, not the one of its own schema."""
    inner = helper.make_node("LeakyRelu", ["x"], ["y"])
    inner.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    return [g.project(g.call(inner, g.input("x", (4, 16)), alpha=0.5), 16, 8, out="y")]


def branch_with_own(g: Graph, x: str, name: str, value: Array) -> onnx.GraphProto:
    branch = g.body(lambda: [(g.op("Add", x, name), FLOAT)])
    branch.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    return branch


@suite.case()
def inner_initializer(g: Graph) -> list[str]:
    """A branch has an initializer with the name of one outside it. The inner one must be used."""
    x, flag = g.input("x", (4, 16)), g.input("flag", (1,), always(True), bool)
    outer = g.op("Mul", x, g.const(np.ones(16), "w"))
    branches = {"then_branch": branch_with_own(g, outer, "w", g.rng.normal(0, 9, 16))}
    h = g.op("If", flag, else_branch=g.body(lambda: [(outer, FLOAT)]), **branches)
    return [g.declare(g.project(h, 16, 8, out="y"), [4, 8])]
