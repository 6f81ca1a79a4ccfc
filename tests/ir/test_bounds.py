"""The interval analysis is sound: no value that the interpreter computes leaves its proved bounds."""

import contextlib
import os

import numpy as np
import pytest

from ir import Builder, GraphError, TensorType, interpret, ops
from ir.bounds import proved_bounds
from ir.intervals import Interval
from ir.ops.formula import FORMULAS
from ir.ops.primitives import PRIMITIVES
from tests.support.layers import convolve
from tests.support.sweeps import extreme

INTEGERS = ["uint8", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64"]
STORED = ["bool", "float16", "float64"]
FLOATS = [0, -0.0, 0.1, 0.5, -0.7, 1, -1, 3, -3, 6, 127, 128, -129, 255.5, 256, 7e4, 2**31, -(2**31), 2**53, 2**63]
FLOATS += [2**64, 1e-40, 1e20, 3e38, -3e38, np.inf, -np.inf, np.nan]
SHAPE = (1, 4, 4, 6)
SEEDS = range(*map(int, os.environ.get("OCTAVO_SEEDS", "0:150").split(":")))


class RandomGraph(Builder):
    """Most tensors have one shape, so that any two can meet. Clamps keep bringing bounds back to be broken."""

    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.maps = [self.input(dtype, TensorType(dtype, SHAPE)) for dtype in ("float32", "uint8", self.pick(INTEGERS))]
        steps = [self.clamp, self.clamp, self.convert, self.convert, self.primitive, self.primitive, self.primitive]
        steps += [self.function, self.move, self.pool, self.rounding, self.layer]
        for _ in range(60):
            with contextlib.suppress(GraphError):  # the operator does not take this type
                result = self.pick(steps)(self.pick(self.maps[-6:] if self.rng.random() < 0.7 else self.maps))
                if self.shape(result) == SHAPE:
                    self.maps.append(result)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def numbers(self, dtype, shape=()):
        if dtype.kind == "f":
            values = self.rng.choice(FLOATS[: self.pick([8, 15, len(FLOATS)])], shape)
        elif self.rng.random() < 0.8:
            values = self.rng.choice([0, 1, 2, 3, 7, 100, 127, 128, -1, -3, -128], shape)
        else:
            values = extreme(self.rng, dtype, shape)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(dtype)

    def like(self, x):
        if self.rng.random() < 0.5:
            return self.numbers(self.dtype(x), self.pick([(), SHAPE[-1:]]))
        return self.pick([name for name in self.maps if self.dtype(name) == self.dtype(x)])

    def clamp(self, x):
        low, high = np.sort(self.numbers(self.dtype(x), (2,)))
        if self.pick([False, True]):  # in this order, the constants win over NaN
            return self.map("Min", self.map("Max", x, low), high)
        return self.map("Min", high, self.map("Max", low, x))

    def convert(self, x):
        return self.cast(x, self.pick(self.pick([INTEGERS[:2], INTEGERS, STORED, ["float32"], ["float32"]])))

    def primitive(self, x):
        op = ops.Map(self.pick(self.pick([list(PRIMITIVES), ["Add", "Sub", "Mul", "Div", "Fma", "Abs", "Neg"]])))
        operands = [x, *(self.like(x) for _ in range(op.arity - 1))]
        operands = [operands[index] for index in self.rng.permutation(len(operands))]
        if op.function == "Where":
            operands[0] = self.map("Less", x, self.like(x))
        return self.emit(op, *operands)

    def function(self, x):
        op = ops.Map(self.pick(list(FORMULAS)))
        return self.emit(op, x, *(self.like(x) for _ in range(op.arity - 1)))

    def move(self, x):
        axis, other = self.pick([1, 2, 3]), self.emit(ops.Expand(SHAPE), self.like(x))
        size, rest = SHAPE[axis], self.slice(x, axis, 1, SHAPE[axis] - 1)
        indices = self.rng.integers(size, size=SHAPE)
        pad = ops.Pad(tuple(int(each == axis) for each in range(4)), (0, 0, 0, 0))
        moves = [
            lambda: self.emit(ops.Concat(axis), self.slice(other, axis, 0, 1), rest),
            lambda: self.emit(pad, rest, self.numbers(self.dtype(x))),
            lambda: self.emit(ops.Gather(axis), x, self.rng.permutation(size)),
            lambda: self.emit(ops.GatherAlong(axis), x, indices),
            lambda: self.emit(ops.Scatter(axis, self.pick(["Replace", "Add", "Max"])), x, indices, other),
            lambda: self.reshape(self.transpose(x, self.rng.permutation(4)), SHAPE),
        ]
        return self.pick(moves)()

    def pool(self, x):
        padded = {"kernel": (2, 2), "pads": self.pick([(0, 0, 1, 1), (2, 0, 0, 2), (0, 0, 0, 0)])}
        reduce = ops.Reduce(self.pick(["sum", "mean", "max", "min", "product", "peak"]), self.pick([1, 3]))
        pools = [ops.MaxPool(**padded), ops.AveragePool(**padded), reduce, ops.Softmax(), ops.Normalize(0)]
        return self.emit(self.pick(pools), x)

    def rounding(self, x):
        gain, zero = self.numbers(np.dtype("float32"), (2,))
        op = ops.Dequantize() if self.dtype(x) == np.uint8 else ops.Quantize(self.pick([127, 181, 255]))
        return self.emit(op, x, gain, zero)

    def layer(self, x):
        return convolve(self, self.rng, x, SHAPE[-1], run=0, kernel=(3, 3), pads=(1, 1, 1, 1))

    def sample(self):
        def values(dtype):
            kinds = [extreme(self.rng, dtype, SHAPE), self.numbers(dtype, SHAPE), self.numbers(dtype)]
            return np.broadcast_to(self.pick(kinds), SHAPE).astype(dtype)

        return {name: values(self.dtype(name)) for name in self.inputs}


def holds(interval, values):
    exact = values.astype(object)  # Python compares an integer with a float exactly
    with np.errstate(invalid="ignore"):
        inside = (exact >= interval.low.astype(object)) & (exact <= interval.high.astype(object))
    return np.where(np.isnan(values), interval.may_be_nan, inside).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_value_leaves_its_bounds(seed):
    builder = RandomGraph(seed)
    graph = builder.finish({name: name for name in builder.nodes})
    bounds = proved_bounds(graph)
    for _ in range(4):
        for name, values in interpret(graph, builder.sample()).items():
            node = graph.producer(name)
            assert holds(bounds[name], values), (node.op, [bounds[x] for x in node.inputs], bounds[name])


@pytest.mark.parametrize("name", [name for name, each in FORMULAS.items() if each.span or each.floor is not None])
def test_what_a_formula_declares_is_true(name):
    formula = FORMULAS[name]
    everywhere = np.arange(0, 2**32, 2**14 + 1).astype(np.uint32).view(np.float32)
    lowest = everywhere[np.nanargmin(ops.Map(name).evaluate(everywhere))]
    neighbours = (lowest.view(np.uint32) + np.arange(-(2**15), 2**15)).astype(np.uint32).view(np.float32)
    x = np.concatenate([everywhere, neighbours])
    x = x[np.isfinite(x)]
    y = ops.Map(name).evaluate(x).astype(np.float64)
    low, high = formula.span or (np.clip(x.astype(np.float64), formula.floor, 0), np.maximum(x, 0))
    assert np.all((low <= y) & (y <= high))


@pytest.mark.parametrize(
    ("ends", "casts", "expected"),
    [
        ((-3, 3), ["int8"], (-3, 3)),
        ((-3, 3), ["int8", "uint8"], (0, 255)),
        ((-3, 100.9), ["uint8"], (0, 100)),
        ((5, 100), ["int32", "uint8"], (0, 100)),  # NaN gives 0
        ((0, 300), ["int32", "uint8"], (0, 255)),
        ((0, 7e4), ["float16", "float32"], (0, np.inf)),
    ],
)
def test_casts_keep_what_can_be_known(ends, casts, expected):
    builder = Builder()
    y = builder.map("Clip", builder.input("x", TensorType("float32", [4])), *ends)
    for dtype in casts:
        y = builder.cast(y, dtype)
    found = proved_bounds(builder.finish({y: y}))[y]
    assert (*found.low, *found.high) == expected


def test_integers_that_a_float_cannot_hold_are_not_rounded_inwards():
    values = np.int64([2**53 + 1, 2**60 + 1])
    assert holds(Interval.of_values(values), values)
