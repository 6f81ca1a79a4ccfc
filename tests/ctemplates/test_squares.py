"""Arm's matrix products, at every edge of their tiles and slices."""

import numpy as np

from ir import interpret
from ir.dims import symbol
from ir.ops import QConv
from tests.machines import MACHINES
from tests.support.sweeps import Sweep, extreme


def test_they_are_exact_on_extreme_values():
    sweep, rows = Sweep(), symbol("rows", 11, 101)
    for depth in (28, 32, 36, 510, 512, 516, 1100):
        outputs = sweep.pick(9, 16, 24, 41)
        weights = sweep.rng.choice(np.int8([-128, -128, 127, 127, 0, 5]), (outputs, 1, 1, depth))
        weights[0], weights[1] = -128, 127
        zeros, ones = sweep.rng.integers(sweep.pick(1, 256), size=depth, dtype=np.uint8), np.ones(outputs)
        sweep.expect(sweep.emit(QConv(), sweep.data("uint8", (rows, depth), extreme), weights, ones, 0 * ones, zeros))
    graph = sweep.finish(sweep.results)
    model = MACHINES["neon-i8mm"].load(graph)
    largest = next(sweep.samples())
    for count in (11, 12, 13, 14, 17, 101):
        inputs = {name: value[:count] for name, value in largest.items()}
        np.testing.assert_equal(model.run(inputs), interpret(graph, inputs))
