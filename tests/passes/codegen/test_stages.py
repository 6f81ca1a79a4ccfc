"""Fused elementwise loops against their numpy meaning, to the bit."""

import itertools

import numpy as np
import pytest

import runtime
from ir import interpret
from ir.dims import symbol
from ir.ops import Concat, Dequantize, Map, Quantize, Reduce, primitives
from ir.ops.formula import FORMULAS
from passes.bundle import load_graph
from passes.codegen import fold_scales, lower
from passes.codegen.lower import Outline
from passes.codegen.targets import REFERENCE
from tests.support.layers import convolve
from tests.support.sweeps import SPECIAL_FLOATS, Sweep, extreme

EDGES = [*SPECIAL_FLOATS, 0.5, -1.5, 2.5, 254.5, 255.5, -88, 89, 65519, 65520, 3e9]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def awkward(rng, dtype, shape):
    if dtype.kind != "f":
        return extreme(rng, dtype, shape)
    spread = rng.standard_normal(shape) * 10.0 ** rng.integers(-7, 3, shape)
    with np.errstate(over="ignore"):
        return np.where(rng.random(shape) < 0.3, rng.choice(EDGES, shape), spread).astype(dtype)


def function_sweep(seed):
    sweep = Sweep(seed)
    for name in ["Fma", "Sqrt", "Floor", "Round", *primitives.ARITHMETIC, *primitives.COMPARISONS, *FORMULAS]:
        sweep.expect(sweep.map(name, *(sweep.data("float32", (640,), awkward) for _ in range(Map(name).arity))))
    for name in [*primitives.BITWISE, *primitives.COMPARISONS]:
        sweep.expect(sweep.map(name, *(sweep.data("bool", (37,)) for _ in range(Map(name).arity))))
    for dtype in ("float32", "bool", "int64"):
        branches = sweep.data(dtype, (21,), awkward), sweep.data(dtype, ())
        sweep.expect(sweep.map("Where", sweep.data("bool", (5, 1)), *branches))
    return sweep


def integer_sweep(seed):
    sweep = Sweep(seed)
    for dtype in INTEGERS:
        small = sweep.data(dtype, (200,), lambda rng, dtype, shape: rng.integers(-2, 70, shape).astype(dtype))
        operands = sweep.data(dtype, (200,), extreme), small
        for name in [*primitives.ARITHMETIC, *primitives.COMPARISONS, *primitives.BITWISE, *primitives.INTEGER_ONLY]:
            sweep.expect(sweep.map(name, *operands[: Map(name).arity]))
    sources = {dtype: sweep.data(dtype, (300,), awkward) for dtype in [*INTEGERS, "bool", "f2", "f4", "f8"]}
    for source, target in itertools.permutations(sources, 2):
        sweep.expect(sweep.cast(sources[source], target))
    return sweep


def broadcast_sweep(seed):
    sweep = Sweep(seed)
    for _ in range(30):
        shape = [sweep.pick(1, 2, 3, 8, 16, 19, symbol("n", 2, 18)) for _ in range(sweep.pick(0, 1, 2, 3, 4, 4))]
        y = sweep.strided_data("float32", shape)
        for _ in range(sweep.pick(1, 3)):
            part = [sweep.pick(1, size) for size in shape][sweep.pick(0, 0, 1) :]
            fixed = all(isinstance(size, int) for size in part) and sweep.pick(True, False)
            other = sweep.rng.standard_normal(part) if fixed else sweep.strided_data("float32", part)
            y = sweep.map(sweep.pick("Sub", "Div", "Max"), *sweep.pick((y, other), (other, y)))
            if sweep.pick(True, False, False):
                sweep.expect(y)
        sweep.expect_strided(y)
    return sweep


def quantize_sweep(seed):
    sweep = Sweep(seed)
    for channels, clamp in itertools.product((3, 24, 32), (None, "Relu", (0, 6), (0.5, 2), (-1, 1e6), (2, 1))):
        x = sweep.data("float32", (2, 8, channels), awkward)
        x = x if clamp is None else sweep.map("Relu", x) if clamp == "Relu" else sweep.map("Clip", x, *clamp)
        gain, zero = sweep.rng.uniform(10, 90, channels), sweep.pick(0.0, sweep.rng.uniform(0, 200, channels))
        codes = sweep.emit(Quantize(), x, sweep.pick(gain, 1.0), zero)
        sweep.expect(sweep.pick(codes, sweep.emit(Dequantize(), codes, 1 / gain, zero)))
    return sweep


@pytest.mark.parametrize("make", [function_sweep, integer_sweep, broadcast_sweep, quantize_sweep])
def test_stages_equal_their_meaning(make):
    make(0).check()


def test_a_gated_residual_block_is_one_step_for_each_convolution():
    sweep = Sweep()
    x = sweep.data("uint8", (2, 6, 6, 24))
    skip = sweep.emit(Dequantize(), x, 0.02, 100.0)
    inner = sweep.emit(Quantize(), sweep.map("Relu", convolve(sweep, sweep.rng, x, 40, 4)), 80.0, 0.0)
    gated = sweep.map("Mul", convolve(sweep, sweep.rng, inner, 24, 4), sweep.data("float32", (2, 1, 1, 24)))
    total = sweep.map("Add", gated, skip)
    sweep.expect(total)
    sweep.expect(sweep.emit(Quantize(), total, 30.0, 128.0))
    sweep.check()
    assert len(lower(sweep.finish(sweep.results), REFERENCE).steps) == 2


def test_a_residual_sum_takes_the_place_of_its_skip_only_when_that_is_spent():
    sweep = Sweep()
    stream = sweep.map("Relu", sweep.data("float32", (64, 256)))
    for _ in range(3):
        stream = sweep.map("Add", stream, convolve(sweep, sweep.rng, sweep.data("uint8", (64, 8)), 256, 2))
    sweep.expect(sweep.transpose(stream, (1, 0)))
    assert lower(sweep.finish(sweep.results), REFERENCE).arena_bytes == 64 * (256 + 16) * 4  # one map, padded
    own_input = sweep.map("Add", stream, convolve(sweep, sweep.rng, stream, 256))
    sweep.expect(sweep.transpose(own_input, (1, 0)), 1e-5)
    sweep.check()


def folding_sweep(seed):
    sweep, rng = Sweep(seed), np.random.default_rng(seed)
    for clamp, skip, gain in itertools.product((None, "Relu", "Clip"), (None, "codes", "float32"), (40, 1e12)):
        x = sweep.data("uint8", (2, 9, 9, 24), extreme)
        y = convolve(sweep, rng, x, 24, 4)
        if skip == "codes":
            y = sweep.map("Add", sweep.emit(Dequantize(), x, rng.uniform(0.005, 0.01, 24), rng.uniform(0, 255, 24)), y)
        elif skip:
            y = sweep.map("Add", y, sweep.data(skip, sweep.shape(x)))
        y = sweep.map(clamp, y, *[-0.5, 2.0] * (clamp == "Clip")) if clamp else y
        sweep.expect(sweep.emit(Quantize(), y, gain * rng.uniform(1, 2, 24), sweep.pick(0.0, rng.uniform(0, 99, 24))))
    planes = sweep.transpose(sweep.data("float32", (2, 3, 5, 7)), (0, 2, 3, 1))
    sweep.expect(sweep.emit(Quantize(), planes, np.float32([20, 50, 90]), np.float32([100, 0, 128])))
    return sweep


def test_folded_scales_move_only_a_rare_code_and_only_by_one():
    sweep = folding_sweep(0)
    sweep.check()
    graph, inputs = sweep.finish(sweep.results), next(sweep.samples())
    folded = fold_scales(graph)
    assert not {"Add", "Dequantize", "Relu"} & {node.kind for node in folded.nodes}
    before, after = (np.concatenate(list(interpret(each, inputs).values()), None) for each in (graph, folded))
    assert np.abs(before.astype(int) - after).max() <= 1
    assert np.mean(before != after) < 1e-4


def test_every_nan_leaves_with_the_same_bits():
    sweep = Sweep()
    x = sweep.data("float32", (2, 2))
    graph = sweep.finish({"y": sweep.transpose(sweep.map("Div", x, x), (1, 0))})
    result = load_graph(graph).run({x: np.float32([[0, np.inf], [-np.nan, -0.0]])})
    assert set(result["y"].view(np.uint32).flat) == {0x7FC00000}


def test_sizes_that_do_not_fit_together_fail_the_run():
    sweep, length = Sweep(), symbol("length", 2, 9)
    x = sweep.data("float32", (length,))
    model = load_graph(sweep.finish({"y": sweep.map("Add", x, sweep.slice(x, 0, 0, length // 2 * 2))}))
    assert model.run({x: np.ones(4, np.float32)})["y"].tolist() == [2] * 4
    with pytest.raises(runtime.InputError, match="cannot run at these sizes"):
        model.run({x: np.ones(5, np.float32)})


@pytest.mark.parametrize("rows", [20, symbol("rows", 17, 40)])
def test_padded_rows_hold_the_same_values(rows):
    sweep = Sweep()
    x = convolve(sweep, sweep.rng, sweep.data("uint8", (1, 2, rows, 16)), 512, 0)
    codes = sweep.emit(Quantize(), x, 40.0, 128.0)
    branches = [
        convolve(sweep, sweep.rng, codes, 256, 0, kernel=(side, side), pads=(side // 2,) * 4) for side in (1, 3)
    ]
    total = sweep.map("Add", x, sweep.emit(Concat(3), *branches))
    peak = sweep.emit(Reduce("peak", 3), total)
    sweep.expect(sweep.emit(Quantize(), sweep.slice(total, 3, 100, 300), sweep.map("Div", 100.0, peak), 128.0))
    sweep.check()
    views = Outline(sweep.finish(sweep.results), plain_nans=True).views
    assert {views.place(name).stride for name in views.graph.types} >= {512 + 16, 512 + 64}
