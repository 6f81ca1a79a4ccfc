"""Normalisation, softmax, products and attention against their numpy meaning."""

from dataclasses import replace

import numpy as np
import pytest

from ir import interpret
from ir.dims import symbol
from ir.ops import Attention, MatMul, Normalize, Quantize, Reduce, Softmax
from passes.bundle import load_graph
from tests.support.sweeps import Sweep, extreme, ordinary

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


def rounded_by_rows(sweep, x, top=255):
    """The nodes that `insert_scales` writes. Returns the codes and the rows' scales."""
    evened = sweep.map("Fma", x, sweep.data("float32", sweep.shape(x)[-1:]), 0.25)
    peak = sweep.map("Max", sweep.emit(Reduce("peak", sweep.types[x].rank - 1), evened), 1e-30)
    codes = sweep.emit(Quantize(top), evened, sweep.map("Div", top // 2, peak), float(top // 2 + 1))
    return codes, sweep.map("Mul", peak, 1 / 127)


def rounding_sweep(seed):
    sweep = Sweep(seed)
    for columns in (5, 64, 100, 777, 5000, symbol("channels", 0, 90)):
        x = sweep.strided_data(
            "float32", (sweep.pick(1, 2), sweep.pick(*SIZES), columns), sweep.pick(ordinary, extreme)
        )
        for result in rounded_by_rows(sweep, x, sweep.pick(255, 127, 4095)):
            sweep.expect_strided(result)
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
@pytest.mark.parametrize("make", [row_sweep, rounding_sweep, product_sweep, attention_sweep])
def test_kernels_agree_with_their_meaning(make, seed):
    make(seed).check()


@pytest.mark.parametrize("centred", [True, False])
def test_a_norm_and_its_rounding_are_one_step_with_the_bytes_of_separate_ones(centred):
    sweep = Sweep()
    total = sweep.map("Add", *(sweep.data("float32", (3, 47, 200)) for _ in range(2)))
    normal = sweep.emit(Normalize(1e-5, centred), total)
    codes, scales = rounded_by_rows(sweep, normal)
    graph, (inputs,) = sweep.finish({"codes": codes, "scales": scales}), sweep.samples()
    model = load_graph(graph)
    assert model.profile(inputs, 1)[0].kernel == "Add+normalize+peak+Quantize"
    shown = load_graph(graph.with_outputs({"normal": normal})).run(inputs)["normal"]
    rest = replace(graph, inputs=(*graph.inputs, normal), nodes=graph.nodes[2:])
    for name, wanted in interpret(rest, {**inputs, normal: shown}).items():
        np.testing.assert_array_equal(model.run(inputs)[name], wanted)
