"""Normalisation, softmax, products and attention against their numpy meaning."""

import numpy as np
import pytest

from ir.dims import symbol
from ir.ops import Attention, MatMul, Normalize, Softmax
from tests.support.sweeps import Sweep

CLOSE = 1e-5
SIZES = (1, 5, 16, 31, 64, 100, symbol("n", 1, 40))


def row_sweep(seed):
    sweep = Sweep(seed)
    for columns in (*SIZES, 777):
        x = sweep.strided_data("float32", (sweep.pick(1, 3), sweep.pick(*SIZES), columns))
        sweep.expect(sweep.emit(Softmax(), sweep.map("Mul", x, 30)), CLOSE)
        sweep.expect_strided(sweep.emit(Normalize(1e-5, centred=False), x), CLOSE)
        far_from_zero = sweep.emit(Normalize(1e-5), sweep.map("Add", x, 100))
        sweep.expect(sweep.map("Fma", far_from_zero, sweep.data("float32", (columns,)), 0.5), 100 * CLOSE)
    return sweep


def product_sweep(seed):
    sweep = Sweep(seed)
    for _ in range(12):
        batch, (m, k, n) = sweep.pick((), (3,), (2, 2)), (sweep.pick(0, *SIZES) for _ in range(3))
        a, b = sweep.strided_data("float32", (*batch, m, k)), sweep.strided_data("float32", (*batch, k, n))
        sweep.expect_strided(sweep.map("Relu", sweep.emit(MatMul(), a, b)), CLOSE)
    return sweep


def hide_some(rng, dtype, shape):
    mask = rng.choice([0, 0, -2, -3.4e38, -np.inf], shape)
    mask[..., 0] = 0
    return mask


def attention_sweep(seed):
    sweep = Sweep(seed)
    for _ in range(12):
        batch, heads, queries, keys = sweep.pick(1, 2), sweep.pick(1, 3), sweep.pick(*SIZES), sweep.pick(*SIZES)
        depth, value_depth = sweep.pick(3, 32, 64), sweep.pick(7, 32, 40)
        sizes = ((queries, depth), (keys, depth), (keys, value_depth))
        operands = [sweep.data("float32", (batch, tokens, heads, width)) for tokens, width in sizes]
        mask = sweep.data("float32", [sweep.pick(1, size) for size in (batch, heads, queries, keys)], hide_some)
        sweep.expect(sweep.emit(Attention(0.3), *operands, *sweep.pick([], [mask], [mask])), CLOSE)
    return sweep


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", [row_sweep, product_sweep, attention_sweep])
def test_kernels_agree_with_their_meaning(make, seed):
    make(seed).check()
