"""The kernels that make or follow indices, and recurrent layers, against numpy."""

import numpy as np
import pytest

import passes.bundle
import runtime
from ir import Builder, TensorType
from ir.dims import lowest
from ir.ops import (
    Gather,
    GatherAlong,
    Locate,
    NonMaxSuppression,
    NonZero,
    Recurrent,
    Reduce,
    Resample,
    Scatter,
    TopK,
    Trim,
)
from ir.ops.recurrent import CELLS
from tests.support.sweeps import Sweep, extreme, ordinary

NUMBERS = ("float32", "float32", "uint8", "int16", "int32", "int64")


def between(low, high):
    return lambda rng, dtype, shape: rng.integers(low, high, shape)


def indices_into(size):
    return between(-lowest(size), lowest(size))


def data_and_axis(sweep, dtype, values=ordinary):
    rank = sweep.pick(1, 2, 3, 4)
    axis = int(sweep.rng.integers(rank))
    bounds = [(3, 12) if each == axis else sweep.pick((0, 2), (1, 4), (1, 4), (15, 40)) for each in range(rank)]
    return sweep.data(dtype, [sweep.size(*each) for each in bounds], values), axis


def indices_along(sweep, x, axis):
    shape = sweep.shape(x)
    after = sweep.pick(shape[axis + 1 :], (1,) * (len(shape) - axis - 1))
    return sweep.data("int64", (*shape[:axis], sweep.size(0, 15), *after), indices_into(shape[axis]))


def test_gathers():
    sweep = Sweep(1)
    for _ in range(50):
        x, axis = data_and_axis(sweep, sweep.pick(*NUMBERS, "bool"))
        shape = [sweep.size(0, 6) for _ in range(sweep.pick(0, 1, 2))]
        sweep.expect(sweep.emit(Gather(axis), x, sweep.data("int64", shape, indices_into(sweep.shape(x)[axis]))))
        sweep.expect(sweep.emit(GatherAlong(axis), x, indices_along(sweep, x, axis)))
        coordinates = sweep.data("int64", (sweep.size(0, 30), 2), between(-3, 3))
        sweep.expect(sweep.emit(Locate((3, sweep.shape(x)[axis])), coordinates))
    sweep.check()


def test_scatter():
    sweep = Sweep(2)
    for function in ("Replace", "Add", "Mul", "Min", "Max") * 12:
        dtype = sweep.pick(*NUMBERS)
        x, axis = data_and_axis(sweep, dtype, extreme)
        indices = indices_along(sweep, x, axis)
        updates = sweep.data(dtype, sweep.types[x].with_axis(axis, sweep.shape(indices)[axis]).shape, extreme)
        sweep.expect(sweep.emit(Scatter(axis, function), x, indices, updates))
    sweep.check()


def test_resample():
    sweep = Sweep(3)
    for _ in range(80):
        x, axis = data_and_axis(sweep, "float32")
        table = (sweep.size(0, 20), sweep.pick(0, 1, 2, 4, 7))
        indices = sweep.data("int64", table, indices_into(sweep.shape(x)[axis]))
        sweep.expect(sweep.emit(Resample(axis), x, indices, sweep.data("float32", table)))
    sweep.check(threads=(1, 2, 3))


def test_top_k():
    sweep = Sweep(4)
    for dtype in ("float32",) * 60 + ("int8", "uint8", "int32", "int64", "uint64") * 3:
        size = sweep.size(*sweep.pick((0, 5), (10, 40), (300, 500)))
        op = TopK(sweep.pick(size, size // 2, size // 20, min(1, lowest(size))), sweep.pick(False, True))
        sweep.expect(sweep.emit(op, sweep.data(dtype, (sweep.size(1, 4), size), sweep.pick(ordinary, extreme))))
    sweep.check()


def test_non_zero_and_trim():
    sweep = Sweep(5)
    for index in range(20):
        flags = sweep.data(
            "bool", [sweep.size(0, 50)], lambda rng, dtype, shape: rng.random(shape) < rng.choice([0, 0.4, 1])
        )
        found = sweep.emit(NonZero(), flags)
        count = sweep.reshape(sweep.emit(Reduce("sum", 0), sweep.cast(flags, "int64")), ())
        rows = sweep.data("float32", (*sweep.shape(flags), 3))
        sweep.expect(found)
        sweep.expect(sweep.emit(Gather(0), rows, sweep.emit(Trim(f"count{index}"), found, count)))
    sweep.check()


def test_non_max_suppression():
    sweep = Sweep(6)
    for _ in range(20):
        images, size = sweep.size(1, 2), sweep.size(*sweep.pick((0, 3), (40, 90)))
        boxes = sweep.data("float32", (images, size, 4), sweep.pick(ordinary, between(0, 5), extreme))
        scores = sweep.data("float32", (images, sweep.size(1, 3), size), sweep.pick(ordinary, extreme))
        op = NonMaxSuppression(sweep.pick(0, 3, 16, size))
        sweep.expect(sweep.emit(op, boxes, scores, sweep.pick(0.0, 0.25, 0.6), sweep.pick(-np.inf, 0.0)))
    sweep.check()


def test_recurrent():
    sweep = Sweep(7)
    for name, cell in [*CELLS.items()] * 12:
        steps, batch, hidden = sweep.size(0, 5), sweep.size(*sweep.pick((1, 3), (4, 20))), sweep.pick(1, 7, 32, 50)
        gate = sweep.pick(("Sigmoid",), ("HardSigmoid", 0.2, 0.5))
        op = Recurrent(
            name, (gate, ("Tanh",), ("Tanh",))[: cell.activations], sweep.pick(False, True), sweep.pick(0, 1.5)
        )
        x = sweep.data("float32", (steps, batch, cell.gates * hidden))
        shape = (hidden, cell.gates * hidden)
        weights = sweep.pick(sweep.data("float32", shape), sweep.constant(sweep.rng.standard_normal(shape)))
        start, lengths = (
            sweep.data("float32", (cell.states, batch, hidden)),
            sweep.data("int64", [batch], between(0, 9)),
        )
        extra = [sweep.data("float32", (cell.extras, hidden))] * (cell.extras > 0 and sweep.pick(False, True))
        sweep.expect(sweep.emit(op, x, sweep.map("Mul", weights, hidden**-0.5), start, lengths, *extra), 1e-5)
    sweep.check(threads=(1, 2, 3))


USES_OF_AN_INDEX = {
    "Gather": lambda b: b.emit(Gather(0), "x", "index"),
    "GatherAlong": lambda b: b.emit(GatherAlong(0), "x", "index"),
    "Scatter": lambda b: b.emit(Scatter(0), "x", "index", np.zeros((1, 3), np.float32)),
    "Resample": lambda b: b.emit(Resample(0), "x", "index", np.ones((1, 1), np.float32)),
    "Locate": lambda b: b.emit(Locate((5,)), "index"),
    "Trim": lambda b: b.emit(Trim("count"), b.slice("x", 0, 0, 4), b.reshape("index", ())),
}


@pytest.mark.parametrize("use", USES_OF_AN_INDEX)
def test_an_index_outside_fails_the_run(use):
    builder, x = Builder(), np.zeros((5, 3), np.float32)
    builder.input("x", TensorType.of(x))
    builder.input("index", TensorType("int64", (1, 1)))
    model = passes.bundle.load_graph(builder.finish({"y": USES_OF_AN_INDEX[use](builder)}))
    for index in (5, -6, 2**32, 2**63 - 1, -(2**63)):
        with pytest.raises(runtime.InputError, match=r"outside|over 4"):
            model.run({"x": x, "index": np.int64([[index]])})
    assert model.run({"x": x, "index": np.int64([[4]])})["y"].size
