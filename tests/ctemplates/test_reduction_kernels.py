"""Reductions and pools, against numpy."""

import numpy as np
import pytest

import passes.bundle
from ir import Builder, TensorType
from ir.dims import symbol
from ir.ops import Accumulate, ArgReduce, AveragePool, MaxPool, Reduce
from tests.support.sweeps import Sweep, extreme, ordinary

INTEGERS = ("uint8", "int8", "int16", "uint32", "int32", "int64", "uint64")


def near_one(rng, dtype, shape):
    return rng.uniform(0.95, 1.05, shape) * rng.choice([-1, 1], shape)


def all_full(rng, dtype, shape):
    return np.full(shape, 255)


def shape_and_axis(sweep):
    """The reduced axis and the last one are long, about the lengths at which kernels change their way."""
    rank = sweep.pick(1, 2, 3, 3, 4)
    axis = int(sweep.rng.integers(rank))
    long = ((0, 3), (4, 17), (15, 33), (60, 140), (250, 300))
    return tuple(sweep.size(*sweep.pick(*long) if each in (axis, rank - 1) else (1, 3)) for each in range(rank)), axis


def test_float_reductions():
    sweep = Sweep(1)
    for function in ("sum", "mean", "product", "max", "min", "peak") * 25:
        (shape, axis), rounds = shape_and_axis(sweep), function in ("sum", "mean", "product")
        values = near_one if function == "product" else ordinary if rounds else sweep.pick(ordinary, extreme)
        sweep.expect_strided(
            sweep.emit(Reduce(function, axis), sweep.strided_data("float32", shape, values)), rounds * 4e-6
        )
    sweep.check()


def test_integer_reductions():
    sweep = Sweep(2)
    kinds = [(function, dtype) for function in ("sum", "product", "max", "min") for dtype in INTEGERS]
    for function, dtype in kinds + [("mean", "uint8"), ("max", "uint8")] * 30:
        shape, axis = shape_and_axis(sweep)
        x = sweep.strided_data(dtype, shape, sweep.pick(ordinary, extreme))
        sweep.expect_strided(sweep.emit(Reduce(function, axis), x))
    sweep.expect(sweep.emit(Reduce("mean", 0), sweep.data("uint8", (3000, 88), all_full)))
    sweep.check()


def test_a_long_sum_stays_accurate():
    sweep = Sweep()
    for shape in ((200_000,), (20_000, 16)):
        x = sweep.data("float32", shape, lambda rng, dtype, shape: rng.uniform(1, 2, shape))
        sweep.expect(sweep.emit(Reduce("mean", 0), x), 3e-6)
    sweep.check()


def test_arg_reduce():
    sweep = Sweep(3)
    for dtype in ("float32",) * 90 + INTEGERS * 3:
        shape, axis = shape_and_axis(sweep)
        op = ArgReduce(sweep.pick("max", "min"), axis, sweep.pick(False, True))
        sweep.expect_strided(sweep.emit(op, sweep.strided_data(dtype, shape, sweep.pick(ordinary, extreme, extreme))))
    sweep.check()


def test_accumulate():
    sweep = Sweep(4)
    for dtype in ("float32",) * 40 + INTEGERS * 2:
        shape, axis = shape_and_axis(sweep)
        x = sweep.strided_data(dtype, shape, sweep.pick(ordinary, extreme))
        sweep.expect_strided(sweep.emit(Accumulate(sweep.pick("sum", "product"), axis), x))
    sweep.check()


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("pool", [MaxPool, AveragePool])
def test_pools(pool, dtype):
    sweep = Sweep(5)
    for kernel in ((1, 3), (2, 2), (3, 3), (5, 4)) * 12:
        strides, dilations = ((sweep.pick(*each), sweep.pick(*each)) for each in ((1, 2, 3), (1, 1, 2)))
        pads = tuple(sweep.pick(0, 0, 1, 2, 6) for _ in range(4))  # the widest leave windows with no cell inside
        shape = (sweep.size(1, 2), sweep.size(9, 14), sweep.size(9, 20), sweep.pick(1, 3, 8, 17, 32, 40, 70))
        x = sweep.strided_data(dtype, shape, sweep.pick(ordinary, extreme))
        sweep.expect_strided(sweep.emit(pool(kernel, strides, pads, dilations), x))
    sweep.check(threads=(1, 2, 3))


def test_an_average_of_codes_counts_only_cells_inside_and_sums_past_16_bits():
    builder = Builder()
    x = builder.input("x", TensorType("uint8", (1, symbol("side", 20, 40), 40, 5)))
    graph = builder.finish({"y": builder.emit(AveragePool(kernel=(33, 33), pads=(16, 16, 16, 16)), x)})
    assert np.all(passes.bundle.load_graph(graph).run({"x": np.full((1, 40, 40, 5), 255, np.uint8)})["y"] == 255)
