"""The operators on float64, against numpy."""

import numpy as np

from ir.ops import Accumulate, ArgReduce, Map, Reduce, Scatter, TopK
from ir.ops.primitives import ON_DOUBLES, arity
from tests.support.sweeps import Sweep, extreme


def wide_ranging(rng, dtype, shape):
    """Halves, huge and tiny numbers, and the special ones."""
    plain = rng.integers(-9, 9, shape) / 2 * rng.choice([1, 1, 0.1, 2.0**51, 1e300, 1e-320], shape)
    return np.where(rng.random(shape) < 0.2, extreme(rng, dtype, shape), plain)


def test_elementwise_functions():
    sweep = Sweep()
    for function in ON_DOUBLES:
        dtypes = ["bool", "float64", "float64"] if function == "Where" else ["float64"] * arity(function)
        operands = [sweep.data(dtype, (300,), wide_ranging) for dtype in dtypes]
        sweep.expect(sweep.emit(Map(function), *operands))
    sweep.check(threads=(1,))


def test_reductions_and_rankings():
    sweep = Sweep()
    for axis in (0, 1):
        for op in (Reduce("sum", axis), Reduce("product", axis), Accumulate("sum", axis)):
            sweep.expect(sweep.emit(op, sweep.data("float64", (20, 33))), 1e-14)
        for op in (Reduce("max", axis), Reduce("min", axis), ArgReduce("max", axis), ArgReduce("min", axis, True)):
            sweep.expect(sweep.emit(op, sweep.data("float64", (20, 33), wide_ranging)))
    for largest in (True, False):
        sweep.expect(sweep.emit(TopK(30, largest), sweep.data("float64", (5, 33), wide_ranging)))
    sweep.expect(
        sweep.emit(Scatter(0, "Add"), sweep.data("float64", (3,)), np.int64([2, 0, 2]), sweep.data("float64", (3,)))
    )
    sweep.check(threads=(1,))
