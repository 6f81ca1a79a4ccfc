"""The convolution kernels against their numpy meaning."""

import numpy as np
import pytest

import passes.bundle
from ir import TensorType, interpret
from ir.dims import symbol
from ir.ops import Concat, Conv, MaxPool, QConv, Quantize, Reduce
from passes.bundle import load_graph
from passes.codegen import convolution, lower
from passes.codegen.legalize import legalize
from passes.codegen.runs import lane_limit, lanes, longest_safe_run
from passes.codegen.targets import TARGETS
from tests.machines import MACHINES, Machine
from tests.support.layers import convolve, int8_weights, pairable
from tests.support.sweeps import Sweep, extreme, ordinary

FLOAT_SUMS = 1e-5
PADDED = {"kernel": (3, 3), "pads": (1, 1, 1, 1)}


def window(sweep):
    return {
        "kernel": (sweep.pick(1, 2, 3, 3, 5), sweep.pick(1, 2, 3, 3, 5)),
        "strides": (sweep.pick(1, 1, 2, 3), sweep.pick(1, 1, 2, 3)),
        "dilations": (sweep.pick(1, 1, 2), sweep.pick(1, 1, 2)),
        "pads": tuple(sweep.pick(0, 1, 1, 2, 4) for _ in range(4)),
    }


def picture(sweep, channels, dtype="uint8"):
    height = sweep.pick(9, 12, 23, symbol("height", 9, 30))
    width = sweep.pick(9, 14, 17, 59, symbol("width", 9, 20))
    values = sweep.pick(ordinary, extreme) if dtype == "uint8" else ordinary
    return sweep.strided_data(dtype, (sweep.pick(1, 1, 2), height, width, channels), values)


def kernels_of(sweep, target="avx2"):
    return [step.kernel for step in lower(sweep.finish(sweep.results), TARGETS[target]).steps]


def dense_sweep(seed):
    sweep = Sweep(seed)
    for run in [None, 0, 1, 2, 5, 16] * 4:
        groups = sweep.pick(1, 1, 1, 2, 6)
        x = picture(sweep, groups * sweep.pick(1, 3, 4, 16, 37), "float32" if run is None else "uint8")
        geometry = sweep.pick({}, window(sweep), window(sweep))
        y = convolve(sweep, sweep.rng, x, groups * sweep.pick(2, 4, 16, 24, 35), run, groups=groups, **geometry)
        sweep.expect_strided(y, FLOAT_SUMS if run is None else 0)
    for _ in range(6):  # these may skip rows of padding
        sweep.expect(convolve(sweep, sweep.rng, picture(sweep, 16), 24, 4, zero_points=False, **window(sweep)))
    for rows in (*range(14), 97, 300):
        sweep.expect(convolve(sweep, sweep.rng, sweep.data("uint8", (rows, sweep.pick(64, 1030)), extreme), 32, 8))
    sweep.expect(convolve(sweep, sweep.rng, sweep.data("float32", (2, 3, 21)), 19, 0), FLOAT_SUMS)  # int8 weights only
    for rows in (1, 3, 4):
        sweep.expect(convolve(sweep, sweep.rng, sweep.data("float32", (rows, 52)), 45, 0), FLOAT_SUMS)
    return sweep


def winograd_sweep(seed):
    sweep = Sweep(seed)
    for dtype, run in [("uint8", 0), ("uint8", 0), ("float32", None), ("float32", 0)] * 3:
        x, pads = picture(sweep, sweep.pick(32, 40, 48, 80), dtype), tuple(sweep.pick(0, 1, 1, 3) for _ in range(4))
        y = convolve(sweep, sweep.rng, x, sweep.pick(32, 41, 64), run, kernel=(3, 3), pads=pads)
        sweep.expect_strided(y, 0 if dtype == "uint8" else FLOAT_SUMS)
    return sweep


def taps_sweep(seed):
    """Small maps and wide dilations, where most taps meet padding."""
    sweep = Sweep(seed)
    for run, top in [(0, 0), (4, 0), (8, 0), (0, 127), (0, 9000)] * 2:
        dilation, width = sweep.pick(3, 6, 11), sweep.pick(7, 10, symbol("width", 2, 12))
        pads = (dilation, dilation, dilation, dilation + sweep.pick(0, 3))
        geometry = {"kernel": (3, 3), "dilations": (dilation,) * 2, "strides": (1, sweep.pick(1, 2)), "pads": pads}
        shape, outputs = (sweep.pick(1, 2), 9, width, sweep.pick(128, 224)), sweep.pick(64, 75)
        if top:
            sweep.expect(pairable(sweep, shape, top, outputs, **geometry))
        else:
            x = sweep.strided_data("uint8", shape, extreme)
            sweep.expect_strided(convolve(sweep, sweep.rng, x, outputs, run, sweep.pick(False, True), **geometry))
    return sweep


def mostly_zero(rng, dtype, shape):
    return extreme(rng, dtype, shape) // rng.choice([1, 8]) * (rng.random(shape) < rng.choice([0.02, 0.3, 1]))


def sparse_sweep(seed):
    """The density is only a promise, which the inputs often break."""
    sweep = Sweep(seed)
    for run in [0, 2, 16] * 4:
        shape = (sweep.pick(1, 2), sweep.pick(9, symbol("height", 9, 12)), sweep.pick(9, 14), sweep.pick(64, 96, 288))
        x, geometry = sweep.strided_data("uint8", shape, mostly_zero), sweep.pick({}, PADDED, window(sweep))
        y = convolve(sweep, sweep.rng, x, sweep.pick(128, 250, 360), run, sweep.pick(False, True), 0.02, **geometry)
        sweep.expect_strided(y)
    brightest = sweep.data("uint8", (300, 544), lambda rng, dtype, shape: np.full(shape, 255))  # overflows the room
    weights = np.repeat(np.int8([-128, 127]), 64 * 544).reshape(128, 1, 1, 544)
    sweep.expect(sweep.emit(QConv(density=0.02), brightest, weights, np.ones(128), np.zeros(128), np.uint8([0] * 544)))
    return sweep


def depthwise_sweep(seed):
    sweep = Sweep(seed)
    for _ in range(16):
        channels, source = sweep.pick(2, 16, 24, 53), sweep.pick("uint8", "float32", "fused", "fused")
        x = picture(sweep, sweep.pick(3, 24) if source == "fused" else channels, source.replace("fused", "uint8"))
        if source == "fused":
            x = sweep.map("Relu", convolve(sweep, sweep.rng, x, channels, sweep.pick(0, 4), **sweep.pick({}, PADDED)))
        run = 0 if source == "uint8" else sweep.pick(None, 0)
        y = convolve(sweep, sweep.rng, x, channels, run, groups=channels, **sweep.pick({}, *[window(sweep)] * 7))
        sweep.expect_strided(sweep.pick(y, sweep.emit(Quantize(), y, 50.0, 100.0)))
    tall = convolve(sweep, sweep.rng, sweep.data("uint8", (1, 70, 200, 8)), 48, 2)  # several bands
    sweep.expect(convolve(sweep, sweep.rng, tall, 48, 0, groups=48, **PADDED))
    return sweep


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("make", "kernels"),
    [
        (dense_sweep, ["gemm float", "gemm float, int8 weights", "gemm int16", "gemm int8, runs"]),
        (winograd_sweep, ["winograd int16", "winograd float"]),
        (taps_sweep, ["taps int8", "taps int16"]),
        (sparse_sweep, ["sparse"]),
        (depthwise_sweep, ["depthwise", "+ depthwise"]),
    ],
)
def test_kernels_equal_their_meaning(make, kernels, seed):
    sweep = make(seed)
    sweep.check()
    used = kernels_of(sweep)
    assert all(any(kernel in each for each in used) for kernel in kernels)


@pytest.mark.parametrize("seed", range(2))
def test_paired_products_and_16_bit_codes_are_exact_at_their_limits(seed):
    sweep = Sweep(seed)
    for top in (127, 181, 4095, 16383):
        sweep.expect(pairable(sweep, (sweep.size(1, 30), sweep.pick(76, 130, 192)), top, sweep.pick(70, 96)))
        sweep.expect(pairable(sweep, (sweep.pick(49, 101), sweep.pick(900, 1283)), top, sweep.pick(64, 112)))
        sweep.expect(pairable(sweep, (1, 9, 11, 2 * 28), top, 2 * 64, groups=2, **window(sweep)))
        sweep.expect(pairable(sweep, (1, sweep.pick(29, 32), 30, sweep.pick(64, 72)), top, 80, **PADDED))
    expanded = sweep.map("Relu", pairable(sweep, (1, 14, 14, 96), 127, 112))
    sweep.expect(convolve(sweep, sweep.rng, expanded, 112, 0, groups=112, **PADDED))
    sweep.check()
    paired = {"gemm int8, paired", "gemm int16, paired", "winograd int16, paired", "gemm int8, paired + depthwise 3x3"}
    assert paired <= set(kernels_of(sweep, "avx512-vnni"))


@pytest.mark.parametrize("name", ["neon-dot", "neon-i8mm", "neon-dot-zig"])
def test_limbs_are_exact_at_the_ends_of_int16(name):
    sweep = Sweep()
    for rows, depth, limit in [(12, 32, 32639), (61, 46, 32639), (25, 530, 32639), (7, 64, 32639), (30, 64, 32767)]:
        x = sweep.data(
            "float32", (rows, depth), lambda rng, _, shape: rng.choice([0, 127, 128, 255, 256, 32767], shape)
        )
        weights = sweep.rng.choice([-129, -128, -1, 0, 127, 128], (40, 1, 1, depth)).astype(np.int16)
        weights[:, 0, 0, 5] = sweep.rng.choice([limit, -limit], 40)
        codes, zeros = sweep.emit(Quantize(32767), x, 1.0, 0.0), np.full(depth, sweep.pick(0, 900), np.int16)
        sweep.expect(sweep.emit(QConv(), codes, weights, np.ones(40), np.zeros(40), zeros))
    sweep.expect(pairable(sweep, (1, 20, 20, 40), 4095, 48, **PADDED))  # whose transformed codes have both signs
    graph, inputs = sweep.finish(sweep.results), next(sweep.samples())
    program = lower(graph, TARGETS[MACHINES[name].target])
    assert program.schedule.count("multiply_int16_by_limbs") == 5
    assert any("winograd" in step.kernel for step in program.steps)
    np.testing.assert_equal(MACHINES[name].load(graph).run(inputs), interpret(graph, inputs))


@pytest.mark.parametrize("choice", [0, 1])
def test_pairing_changes_no_byte(choice):
    sweep = Sweep()
    sweep.expect(pairable(sweep, (1, 12, 12, 64), 127, 64, **PADDED))
    sweep.expect(pairable(sweep, (20, 200), 127, 64))
    graph, inputs = sweep.finish(sweep.results), next(sweep.samples())
    model = Machine("avx512-vnni", f"gcc -DOCTAVO_PAIRED={choice}").load(graph)
    for name, wanted in interpret(graph, inputs).items():
        np.testing.assert_array_equal(model.run(inputs)[name], wanted)


def test_one_weight_or_code_too_large_rules_pairing_out():
    sweep = Sweep()
    for top, weight in [(127, 64), (127, -65), (128, 64)]:
        codes, weights = (
            sweep.emit(Quantize(top), sweep.data("float32", (9, 256)), 500.0, 0.0),
            np.ones((64, 1, 1, 256)),
        )
        weights[5, 0, 0, 3] = weight
        sweep.expect(sweep.emit(QConv(), codes, np.int8(weights), np.ones(64), np.zeros(64), np.zeros(256, np.uint8)))
    sweep.check()
    used = [kernel for kernel in kernels_of(sweep, "avx512-vnni") if "gemm" in kernel]
    assert used == ["gemm int8, paired", "gemm int8", "gemm int8"]


@pytest.mark.parametrize("seed", range(2))
def test_small_groups_share_their_products(seed):
    sweep = Sweep(seed)
    for groups, width in [(32, 4), (20, 4), (18, 8), (9, 16), (4, 16), (4, 32)]:
        x, geometry = picture(sweep, groups * width), sweep.pick(PADDED, window(sweep) | {"kernel": (2, 3)})
        sweep.expect_strided(convolve(sweep, sweep.rng, x, groups * width, 0, groups=groups, **geometry))
    sweep.check()
    assert kernels_of(sweep, "avx512-vnni").count("grouped int8") >= 4


def test_a_large_shortcut_is_computed_beside_the_layer_that_adds_it():
    sweep = Sweep()
    for stride, outputs in [(1, 72), (2, 80)]:
        shortcut = pairable(sweep, (1, 45 * stride, 45 * stride, 96), 127, outputs, strides=(stride, stride))
        main = convolve(sweep, sweep.rng, sweep.data("uint8", (1, 45, 45, 20), extreme), outputs, sweep.pick(0, 5))
        sweep.expect(sweep.emit(Quantize(), sweep.map("Add", main, sweep.map("Mul", shortcut, 1e-5)), 30.0, 128.0))
    sweep.check()
    assert sum(" + gemm" in kernel for kernel in kernels_of(sweep)) == 2


@pytest.mark.parametrize("seed", range(2))
def test_winograd_takes_dilated_layers(seed, monkeypatch):
    monkeypatch.setattr(convolution, "KERNELS", [convolution.WINOGRAD])
    sweep = Sweep(seed)
    for dilations in [(2, 2), (1, 3), (4, 1), (5, 8), (3, 2)]:
        pads = tuple(sweep.pick(each, each, each + 2, 0) for each in dilations * 2)
        geometry = {"kernel": (3, 3), "dilations": dilations, "pads": pads}
        shape = (sweep.pick(1, 2), sweep.pick(11, 20, symbol("height", 11, 25)), sweep.pick(17, 32, 71), 40)
        sweep.expect_strided(convolve(sweep, sweep.rng, sweep.strided_data("uint8", shape, extreme), 72, 0, **geometry))
        sweep.expect(pairable(sweep, shape, 4095, 80, **geometry))
    sweep.check()


@pytest.mark.parametrize("zero_point, layers", [(0, 0), (128, 1)])
def test_winograds_bound_is_on_codes_less_their_zero_point(zero_point, layers):
    sweep = Sweep()
    weights = np.repeat(np.int8([127, -127]), 16 * 9 * 224).reshape(32, 3, 3, 224)
    x = sweep.data("uint8", (1, 16, 16, 224), lambda rng, _, shape: np.indices(shape)[1] // 8 * 255)
    zeros = np.full(224, zero_point, np.uint8)
    sweep.expect(sweep.emit(QConv(kernel=(3, 3)), x, weights, np.ones(32), np.zeros(32), zeros))
    sweep.check()
    assert kernels_of(sweep).count("winograd int16") == layers


def test_the_largest_sums_neither_saturate_nor_overflow():
    sweep = Sweep()
    # At the limits of a 16-bit lane and of Winograd's 2^25, and just beyond each.
    for channels, weight, side in [(128, 8, 1), (128, 9, 1), (128, 64, 1), (128, 65, 1), (112, 127, 3), (128, 127, 3)]:
        x = sweep.data("uint8", (1, 16, 16, channels), lambda rng, dtype, shape: np.full(shape, 255))
        weights = np.full((32, side, side, channels), weight, np.int8)
        weights[1::2] *= -1
        zero = np.zeros(channels, np.uint8)
        sweep.expect(sweep.emit(QConv(kernel=(side, side)), x, weights, np.ones(32), np.zeros(32), zero))
    sweep.check()
    assert kernels_of(sweep).count("winograd int16") == 1


def loaded_to_the_limit(sweep, top):
    """A layer whose lanes are as full as codes up to `top` allow, on inputs that reach both ends of the codes."""
    wild = sweep.data(
        "float32", (1, 6, 6, 64), lambda rng, _, shape: rng.choice([-1e9, 1e9], (1, 6, 6, 1)).repeat(64, 3)
    )
    codes = sweep.emit(MaxPool(), sweep.emit(Quantize(top), wild, 1.0, 0.0))
    weights = int8_weights(sweep.rng, (32, 1, 1, 64), 8, top)
    weights[:2] = np.reshape([1, -1], (2, 1, 1, 1)) * (lane_limit(top) // 16)
    return sweep.emit(QConv(), codes, weights, np.ones(32), np.zeros(32), np.zeros(64, np.uint8))


def test_codes_with_a_lower_top_allow_longer_runs():
    sweep = Sweep()
    for top in (255, 181, 127, 60):
        sweep.expect(loaded_to_the_limit(sweep, top))
    sweep.check()
    assert [kernel for kernel in kernels_of(sweep) if "gemm" in kernel] == ["gemm int8, runs of 8"] * 4


def test_padding_above_the_top_shortens_the_runs():
    sweep = Sweep()
    codes = sweep.emit(Quantize(127), sweep.data("float32", (1, 5, 5, 16)), 100.0, 0.0)
    weights, zeros = np.full((16, 3, 3, 16), 15, np.int8), np.full(16, 255, np.uint8)
    sweep.expect(sweep.emit(QConv(**PADDED), codes, weights, np.ones(16), np.zeros(16), zeros))
    sweep.check()
    assert kernels_of(sweep)[-1] == "gemm int8, runs of 4"


def test_filters_may_be_computed_at_run_time():
    sweep = Sweep()
    for groups, inputs, outputs in [(1, 5, 19), (3, 2, 6), (20, 1, 20)]:
        shapes = (2, 7, 8, groups * inputs), (outputs, 3, 2, inputs), (outputs,)
        sweep.expect(sweep.emit(Conv((3, 2), groups=groups), *(sweep.data("float32", x) for x in shapes)), FLOAT_SUMS)
    sweep.check()


def test_a_layer_without_inputs_gives_its_bias():
    sweep = Sweep()
    weights, bias, zeros = np.zeros((5, 1, 1, 0), np.int8), np.arange(5.0), np.zeros(0, np.uint8)
    graph = sweep.finish({"y": sweep.emit(QConv(), sweep.data("uint8", (3, 0)), weights, np.ones(5), bias, zeros)})
    assert load_graph(graph).run(next(sweep.samples()))["y"].tolist() == [bias.tolist()] * 3


def test_few_filters_are_shifted_to_fill_a_panel():
    sweep = Sweep()
    for outputs, run, width in [(1, None, 100), (1, 4, 97), (3, 0, symbol("width", 30, 70)), (2, None, 64)]:
        x = sweep.data("float32" if run is None else "uint8", (2, 4, width, 3))
        geometry = {"kernel": (2, 27), "strides": (1, sweep.pick(1, 2)), "pads": (1, 5, 0, sweep.pick(0, 9))}
        sweep.expect(convolve(sweep, sweep.rng, x, outputs, run, **geometry), FLOAT_SUMS if run is None else 0)
    sweep.check()
    graph = legalize(sweep.finish(sweep.results))
    assert [graph.types[node.output].channels for node in graph.nodes if "Conv" in node.kind] == [16, 16, 15, 16]


def test_large_maps_are_pooled_in_stripes():
    sweep = Sweep()
    for positions in (196, 131, 1000):
        sweep.expect(sweep.emit(Reduce("mean", 1), sweep.data("float32", (2, positions, 24))), FLOAT_SUMS)
    sweep.check()
    assert len(kernels_of(sweep)) > 3


def test_growing_concats_lie_inside_each_other():
    sweep = Sweep()
    parts = [sweep.map("Relu", sweep.data("float32", (1, 5, 5, 8)))]
    for _ in range(4):
        parts.append(convolve(sweep, sweep.rng, sweep.emit(Concat(3), *parts), 8))
    sweep.expect(parts[-1], FLOAT_SUMS)
    sweep.check()
    assert kernels_of(sweep) == ["Relu", *["gemm float"] * 4]


def test_layers_write_straight_into_a_concat():
    sweep = Sweep()
    x = sweep.data("uint8", (1, 12, 12, 32))
    parts = [convolve(sweep, sweep.rng, x, 32, 0, **each) for each in ({}, PADDED, {"groups": 32, **PADDED})]
    sweep.expect(sweep.emit(Concat(3), *parts, sweep.map("Add", parts[0], parts[1])))
    sweep.check()
    assert len(kernels_of(sweep)) == 3


@pytest.mark.parametrize("run", [0, 1, 3, 8, 32])
def test_the_run_that_codegen_derives_is_the_longest_safe_one(run):
    weights = int8_weights(np.random.default_rng(run), (40, 150), run).astype(int)

    def is_safe(length):
        member = lanes(150, length)[:, None] == np.arange(80)
        return max((np.maximum(sign * weights, 0) @ member).max() for sign in (1, -1)) <= lane_limit(255)

    assert longest_safe_run(weights.astype(np.int8)) == max(filter(is_safe, range(1, 33)), default=0) >= run


def test_a_symbolic_count_of_channels_must_be_that_of_the_weights():
    sweep = Sweep()
    x = sweep.input("x", TensorType("float32", (1, 4, 4, symbol("channels", 4, 8))))
    graph = sweep.finish({"y": sweep.emit(Conv(kernel=(2, 2)), x, np.ones((3, 2, 2, 5)), np.zeros(3))})
    assert np.all(passes.bundle.load_graph(graph).run({"x": np.ones((1, 4, 4, 5), np.float32)})["y"] == 20)
