"""Rounding, the plan, the settings and the guard, on small graphs whose int8 forms run in numpy."""

from dataclasses import replace

import numpy as np
import pytest

from ir import Range, UserError, interpret, ops
from ir.formats import INT8_WEIGHTS, UINT8_CODES
from passes.calibration.hessian import Covariance
from passes.calibration.profile import Sensitivity
from passes.codegen import lower
from passes.codegen.runs import largest_sums, longest_safe_run
from passes.codegen.targets import REFERENCE, TARGETS
from passes.quantization.damage import Damage
from passes.quantization.rounding import round_filters
from tests.support.trials import Trial, admm, decibels, form_of, layer, weights


def correlated(rng, rows, depth):
    return (rng.standard_normal((rows, 8)) @ weights(8, depth) + 0.1 * rng.standard_normal((rows, depth))).astype("f")


def hessian_of(rows):
    covariance = Covariance(ops.Conv(), rows.shape[1])
    covariance.add(rows[None])
    return covariance.factor()


@pytest.mark.parametrize("run", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("depth", [3, 27, 130, 900])
@pytest.mark.parametrize("top", [255, 127])
def test_runs_cannot_overflow(depth, run, top):
    rng = np.random.default_rng([depth, run])
    filters = np.float32([*rng.standard_t(2, (12, depth)), np.ones(depth), -rng.random(depth), np.zeros(depth)])
    seen = hessian_of(correlated(rng, 500, depth))
    [codes], [scales] = round_filters(
        filters[None], np.ones((1, depth), np.float32), seen, INT8_WEIGHTS.with_run(run), UINT8_CODES.up_to(top)
    )
    assert longest_safe_run(codes, top) >= min(run, -(-depth // 4))
    assert decibels(filters, codes * scales[:, None]) > 12


def test_feedback_beats_nearest_rounding_on_fresh_inputs():
    rng = np.random.default_rng(0)
    filters, steps = weights(32, 300).astype(np.float32), rng.uniform(0.5, 1, (1, 300)).astype(np.float32)
    [codes], [scales] = round_filters(
        (filters * steps)[None], steps, hessian_of(correlated(rng, 2000, 300)), INT8_WEIGHTS.with_run(8), UINT8_CODES
    )
    x, nearest = correlated(rng, 200, 300), np.rint(filters * steps / scales[:, None])
    ours, theirs = (decibels(x @ filters.T, x / steps @ (each * scales[:, None]).T) for each in (codes, nearest))
    assert ours > theirs + 3


def test_sums_fit_32_bits():
    assert INT8_WEIGHTS.summable(1000, UINT8_CODES).limit == 127
    assert 255 * 98304 * INT8_WEIGHTS.summable(98304, UINT8_CODES).limit < 2**31


def small_cnn(b, x):
    stem = b.emit(ops.MaxPool((2, 2), (2, 2)), b.map("Relu", layer(b, "stem", x, 32, 3)))
    mixed = b.map("Relu", layer(b, "depthwise", layer(b, "expand", stem, 64), 64, 3, groups=64))
    return layer(b, "head", b.emit(ops.Concat(3), mixed, b.map("Relu", layer(b, "side", stem, 16))), 24)


def picture(rng):
    return {"x": ((rng.integers(0, 256, (1, 16, 16, 3)) / 255 - [0.485, 0.456, 0.406]) / 0.225).astype(np.float32)}


@pytest.fixture(scope="module")
def cnn():
    return Trial(small_cnn, picture)


def nodes_of(graph, kind):
    return [node for node in graph.nodes if node.kind == kind]


def constants_of(graph, name):
    """A QConv's weights, scales, biases and zero points."""
    return [graph.constants[each] for each in graph.producer(f"{name}.out").inputs[1:]]


def test_default(cnn):
    quantized = cnn.quantize(guard=True)
    assert (len(nodes_of(cnn.instrumented, "Observe")), nodes_of(cnn.graph, "Observe")) == (3, [])
    assert len(nodes_of(quantized, "QConv")) == 5
    assert [form_of(choice) for choice in cnn.plan.values()] == ["static", "static", "weights", "static", "static"]
    measured, predicted = cnn.decibels(quantized), -10 * np.log10(sum(choice.harm for choice in cnn.plan.values()))
    assert measured > 35
    assert predicted == pytest.approx(measured, abs=6)


def test_pools_and_joins_move_bytes(cnn):
    quantized = cnn.quantize()
    assert {
        quantized.types[node.output].dtype.name for k in ("MaxPool", "Concat") for node in nodes_of(quantized, k)
    } == {"uint8"}


def test_pictures_lose_nothing(cnn):
    cnn.quantize()
    assert np.sqrt(cnn.plan["stem"].input_noise.max()) < 1e-5


@pytest.mark.parametrize("samples", [1, 3])
def test_few_samples(samples):
    trial = Trial(small_cnn, picture, samples)
    assert trial.decibels(trial.quantize()) > 28


def test_an_input_seen_as_one_row_is_not_rounded():
    def draw(rng):
        return {"x": rng.standard_normal((1, 512), np.float32)}

    for samples, precision in ((1, "weights"), (8, "per-row")):
        trial = Trial(lambda b, x: layer(b, "dense", x, 512), draw, samples)
        assert trial.decibels(trial.quantize()) > 28
        assert form_of(trial.plan["dense"]) == precision
        assert ["fewer than 4 rows" in each.reason for each in trial.decisions] == [True] * (samples == 1)


def test_skip(cnn):
    quantized = cnn.quantize(skip=["expand", "he*"])
    assert [node.name for node in nodes_of(quantized, "Conv")] == ["expand", "head"]
    assert [(each.name, each.choice) for each in cnn.decisions] == [(n, "kept in float") for n in ("expand", "head")]
    assert cnn.decibels(quantized) > 35


@pytest.mark.parametrize("settings", [{"skip": ["haed"]}, {"runs": {"haed": 4}}, {"ranges": {"haed.out": (0, 1)}}])
def test_a_name_that_matches_nothing(cnn, settings):
    with pytest.raises(UserError, match="nearest are 'head"):
        cnn.quantize(**settings)


def test_runs(cnn):
    assert longest_safe_run(constants_of(cnn.quantize(runs={"head": 16}), "head")[0].reshape(24, -1)) >= 16
    cnn.quantize(time_per_db=1e-3)
    assert cnn.plan["head"].weights.run >= 8
    cnn.quantize(time_per_db=1e-3, narrow_sums=False)
    assert not any(choice.weights.run for choice in cnn.plan.values())


def test_a_range_is_carried_through_clamp_and_pool(cnn):
    cnn.quantize(ranges={"stem.out": (-5, 51)})
    span = cnn.ranged.ranges[cnn.plan["expand"].source]
    np.testing.assert_allclose([span.low, span.high], [[0], [51]])


def test_a_range_from_a_pass_is_used_and_its_damage_told(cnn, caplog):
    def narrow(graph):
        return graph.with_ranges(graph.ranges | {"x": Range(np.array(0), np.array(0.01))})

    assert cnn.decibels(cnn.quantize(edit=narrow, guard=True)) < 10
    assert max(cnn.plan.values(), key=lambda choice: choice.harm).name == "stem"
    assert "ruins" in caplog.text


def test_a_tensor_without_a_range_stays_in_float(cnn):
    quantized = cnn.quantize(edit=lambda graph: graph.with_ranges({}))
    assert not nodes_of(quantized, "Quantize")
    assert cnn.decibels(quantized) > 35


def test_one_minmax_scale(cnn):
    quantized = cnn.quantize({"method": "minmax"}, granularity="tensor")
    pixels = np.array([sample["x"] for sample in cnn.samples[4:]])
    gains = [quantized.constants[node.inputs[1]] for node in nodes_of(quantized, "Quantize")]
    assert gains[0] == pytest.approx(255 / np.ptp(pixels))
    assert all(gain.ndim == 0 for gain in gains)


@pytest.mark.parametrize("method", ["minmax", "percentile", "kl", "admm", "ema"])
def test_every_method_builds(method):
    trial = Trial(small_cnn, picture, method=method)
    quantized = trial.quantize({"method": method})
    assert trial.decibels(quantized) > 20
    assert np.all(constants_of(quantized, "head")[3] == 128) == (method in ("kl", "admm"))


@pytest.mark.parametrize("symmetric", [False, True])
def test_clamps(cnn, symmetric):
    quantized = cnn.quantize(activation_clamp=31, weight_clamp=15, symmetric=symmetric)
    codes = quantized.with_outputs({node.output: node.output for node in nodes_of(quantized, "Quantize")})
    values = np.concatenate([each.ravel() for each in interpret(codes, {"x": 9 * cnn.samples[0]["x"]}).values()])
    assert (values.min(), values.max()) == (128 - 31, 128 + 31)
    assert np.abs(constants_of(quantized, "head")[0]).max() == 15
    assert np.all(constants_of(quantized, "head")[3] == 128) == symmetric


@pytest.mark.parametrize("method", ["max_abs", "admm"])
def test_classic_weights(cnn, method):
    codes, scales, _, _ = constants_of(cnn.quantize(weights=method), "depthwise")
    for row, ours, scale in zip(weights(64, 3, 3, 1).astype(np.float32).reshape(64, 9), codes, scales):
        expected = np.abs(row).max() / 127
        expected = admm(row, expected / 1.25, 127, 1000) if method == "admm" else expected
        assert scale == pytest.approx(expected, rel=1e-4)
        assert ours.ravel().tolist() == np.clip(np.round(row / expected), -127, 127).tolist()


def test_unchanged_layers_are_reused(cnn):
    first = cnn.quantize(runs={"stem": 2})
    second = cnn.quantize(runs={"stem": 2, "head": 16})
    assert constants_of(first, "stem")[0] is constants_of(second, "stem")[0]
    assert constants_of(first, "head")[0] is not constants_of(second, "head")[0]


def test_tokens_of_any_strength_and_their_table():
    def build(b, ids, strength):
        return layer(b, "dense", b.map("Mul", b.emit(ops.Gather(0), weights(600, 32), ids), strength), 32)

    def draw(rng):
        return {"ids": rng.integers(0, 600, (1, 8)), "strength": np.float32(10 ** rng.uniform(-3, 0, (1, 8, 1)))}

    trial = Trial(build, draw)
    trial.samples[0]["strength"] *= 1000
    quantized = trial.quantize()
    assert form_of(trial.plan["dense"]) == "per-row"
    assert max(value.nbytes for value in quantized.constants.values()) == 600 * 32
    assert trial.decibels(quantized) > 33


@pytest.mark.parametrize("geometry", [{}, {"strides": (2, 1), "pads": (1, 0, 2, 1), "dilations": (1, 2)}])
def test_a_window_on_heavy_tails_gets_a_scale_for_each_patch(geometry):
    def build(b, x):
        b.begin("window")
        return b.map("Tanh", b.emit(ops.Conv((2, 3), **geometry), x, weights(64, 2, 3, 16), np.zeros(64)))

    def draw(rng):
        strength = np.where(rng.random((1, 9, 12, 1)) < 0.02, 300, 1)
        return {"x": np.float32(rng.standard_normal((1, 9, 12, 16)) * strength)}

    trial = Trial(build, draw)
    fixed = trial.decibels(trial.quantize(granularity="tensor"))
    quantized = trial.quantize(runs={"window": 1})
    assert form_of(trial.plan["window"]) == "per-row"
    assert trial.decibels(quantized) > fixed + 6


def test_codes_give_up_a_bit_where_narrow_weights_do_more_harm(monkeypatch):
    trial = Trial(lambda b, x: layer(b, "deep", x, 256), lambda rng: {"x": np.float32(rng.random((1, 8, 8, 512)))})
    quantized = trial.quantize(time_per_db=0.2)
    assert (trial.plan["deep"].weights.run, nodes_of(quantized, "Quantize")[0].op.top) == (16, 127)
    assert "gemm int8, runs of 16" in [step.kernel for step in lower(quantized, REFERENCE).steps]
    monkeypatch.setattr("passes.quantization.options.LOWER_TOPS", ())
    assert trial.decibels(quantized) > trial.decibels(trial.quantize(time_per_db=0.2)) + 3


def test_a_layer_on_mostly_zeros_is_told_so():
    def build(b, x):
        return layer(b, "late", b.map("Relu", b.map("Sub", x, 1.3)), 256, 3)

    trial = Trial(build, lambda rng: {"x": np.float32(rng.standard_normal((1, 7, 7, 128)))})
    quantized = trial.quantize()
    assert nodes_of(quantized, "QConv")[0].op.density == pytest.approx(0.1, abs=0.02)
    assert "sparse int8" in [step.kernel for step in lower(quantized, REFERENCE).steps]


def test_every_reader_of_a_large_map_takes_its_codes():
    def build(b, x):
        wide = b.map("Relu", layer(b, "first", x, 40))
        pooled = b.emit(ops.AveragePool((3, 3), pads=(1,) * 4), wide)
        return b.map("Add", b.map("Add", layer(b, "second", wide, 40), wide), pooled)

    trial = Trial(build, lambda rng: {"x": rng.random((1, 64, 64, 4), np.float32)}, 8)
    quantized = trial.quantize()
    assert quantized.only_consumer(trial.plan["second"].source).kind == "Quantize"
    assert trial.decibels(quantized) > 35


def differences(b, x):
    """Output 0 of 200 is the small difference between two channels that are nearly equal."""
    filters = weights(200, 1, 1, 8)
    filters[0] = [1, -1, 0, 0, 0, 0, 0, 0]
    b.begin("difference")
    delicate = b.emit(ops.Conv(), x, filters, np.zeros(200))
    return b.emit(ops.Concat(3), delicate, layer(b, "ordinary", b.map("Relu", x), 8))


def twins(rng, side=8, difference=1e-3):
    x = rng.uniform(-1, 1, (1, side, side, 8)).astype(np.float32)
    x[..., 1] = x[..., 0] + difference * x[..., 1]
    return {"x": x}


def test_a_ruined_channel_is_widened_and_reported():
    trial = Trial(differences, twins)
    assert trial.decibels(trial.quantize(guard=True), np.s_[..., 0]) > 30
    assert [decision.name for decision in trial.decisions] == ["difference"]
    assert form_of(trial.plan["ordinary"]) == "static"


def blind(trial):
    """Make every layer seem harmless."""
    profile = trial.calibrated.statistics
    slight = {name: Sensitivity(x.inputs * 1e-9, x.outputs * 1e-9) for name, x in profile.sensitivities.items()}
    trial.with_profile(replace(profile, sensitivities=slight))


def test_the_guard_tries_16_bits_first_and_undoes_what_does_not_help(monkeypatch):
    trial = Trial(differences, lambda rng: twins(rng, 64, 6e-3))
    blind(trial)
    assert trial.decibels(trial.quantize(guard=True), np.s_[..., 0]) > 20
    assert [(each.name, each.choice) for each in trial.decisions] == [("difference", "computed in 16 bits")]
    stubborn = Damage(trial.graph.outputs["y"], 0, "in one channel", {0: np.array(1e6)})
    monkeypatch.setattr("passes.quantization.guard.find_damage", lambda *given: [stubborn])
    trial.quantize(guard=True)
    assert trial.decisions == []


def test_a_range_of_the_users_leaves_the_guard_free_elsewhere():
    trial = Trial(differences, twins)
    blind(trial)
    tensor = trial.graph.producer("ordinary.out").inputs[0]
    quantized = trial.quantize(guard=True, ranges={tensor: (0, 1)})
    assert trial.decibels(quantized, np.s_[..., 0]) > 30 and form_of(trial.plan["ordinary"]) == "static"


def test_the_guard_catches_what_the_plan_misses():
    trial = Trial(differences, twins)
    blind(trial)
    assert trial.decibels(trial.quantize(), np.s_[..., 0]) < 3
    assert trial.decibels(trial.quantize(guard=True), np.s_[..., 0]) > 30
    assert [each.name for each in trial.decisions if "in one channel" in each.reason] == ["difference"]


def thresholded(values):
    """The rows of `values` whose score passes, as a detector returns its boxes."""

    def build(b, x):
        scores = b.reshape(layer(b, "scores", b.map("Relu", x), 1), (1024,))
        places = b.emit(ops.NonZero(), b.map("Less", 0.1, scores))
        rows = values(b, x)
        return b.emit(ops.Gather(0), b.reshape(rows, (1024, b.shape(rows)[-1])), places)

    return Trial(build, lambda rng: twins(rng, 32))


def test_rows_that_a_threshold_shifts_are_not_taken_for_damage():
    trial = thresholded(lambda b, x: layer(b, "boxes", x, 4))
    trial.quantize(guard=True)
    assert trial.decisions == []


def test_what_a_threshold_picks_among_is_guarded():
    trial = thresholded(differences)
    trial.quantize(guard=True)
    assert [decision.name for decision in trial.decisions] == ["difference"]


def test_infinite_values_keep_a_layer_in_float():
    def build(b, x):
        return b.map("Relu", layer(b, "masked", b.map("Where", b.map("Less", x, 0.9), x, -np.inf), 4))

    trial = Trial(build, lambda rng: {"x": rng.random((1, 8, 8, 4), np.float32)}, 4)
    assert not nodes_of(trial.quantize(), "QConv")
    assert "not finite" in trial.decisions[0].reason


def on_a_level(rng):
    """Faint detail on a level that differs between samples, and that `edges` ignores."""
    return {"x": (rng.uniform(-1, 1) + 0.02 * rng.standard_normal((1, 32, 32, 32))).astype(np.float32)}


def edges(b, x):
    filters = weights(64, 3, 3, 32)
    b.begin("edges")
    return b.emit(ops.Conv((3, 3)), x, filters - filters.mean((1, 2, 3), keepdims=True), np.zeros(64))


def test_a_layer_that_8_bits_would_harm_takes_16_and_cannot_overflow():
    trial = Trial(edges, on_a_level)
    quantized = trial.quantize(time_per_db=0.5)
    [node] = [node for node in quantized.nodes if node.kind == "QConv"]
    integers, zero_points = (quantized.constants[node.inputs[index]] for index in (1, 4))
    assert [decision.choice for decision in trial.decisions] == ["computed in 16 bits"]
    assert trial.decibels(quantized) > 30
    sums = largest_sums(integers.reshape(64, -1), np.tile(zero_points, 9), trial.plan["edges"].codes.top)
    assert sums.max() <= trial.plan["edges"].weights.largest_sum


def test_layers_are_made_pairable_where_time_is_dear():
    trial = Trial(lambda b, x: layer(b, "wide", x, 256), lambda rng: {"x": rng.random((1, 16, 16, 256), np.float32)})
    steps = lower(trial.quantize(time_per_db=0.1), TARGETS["avx512-vnni"]).steps
    assert "gemm int8, paired" in [step.kernel for step in steps]
