"""Ties, infinities, empty sequences and defaults: where an operator's meaning is easy to miss."""

import numpy as np
import onnx
import pytest

from passes.bundle import load_graph
from tests.support.onnx_text import assert_matches, normal, one_node, parse

F = np.float32


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize(
    "transform", ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
)
def test_nearest_resize_at_ties(transform, rounding):
    for before, after in [(14, 19), (14, 1), (7, 18), (6, 26), (26, 22), (10, 4), (224, 299), (13, 26), (2, 23)]:
        inputs = [np.arange(before, dtype=F), None, None, np.array([after])]
        options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        assert_matches(*one_node("Resize", inputs, 19, constants=[3], **options), tolerance=0)


@pytest.mark.parametrize("mask", [normal(2, 1), np.ones((2, 1), bool)])
def test_attention_broadcasts_a_mask_of_one_column_at_opset_23(mask):
    operands = [normal(1, 1, 2, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 2)]
    scores = np.exp(operands[0] @ operands[1].swapaxes(2, 3) / 2)
    expected = scores / scores.sum(3, keepdims=True) @ operands[2]
    assert_matches(*one_node("Attention", [*operands, mask], 23), expected=[expected])


@pytest.mark.parametrize(
    "steps",
    [
        "p = Softmax(x)",
        "p = Softmax<axis = 0>(x)",
        "all = Softmax(x) p = Gather<axis = 1>(all, picks)",
        "p = Exp(x)",
        "all = Exp(x) p = ReduceSum(all, last)",
    ],
)
def test_logarithms_of_tiny_exponentials(steps):
    model = parse(f"(float[3, 2] x) => (float[a, b] y) {{ {steps} y = Log(p) }}", picks=[1, 0, 1], last=[1])
    assert_matches(model, {"x": F([[0, -90], [-89, -91], [-200, 1]])}, tolerance=1e-3)


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_sequence_of_length_0_ends_in_zeros(operator, gates, direction):
    weights, states = [normal(1, 2 * gates, 3), normal(1, 2 * gates, 2)], [normal(1, 2, 2)] * (2 if gates == 4 else 1)
    inputs = [normal(2, 2, 3), *weights, None, np.int32([2, 0]), *states]
    assert_matches(*one_node(operator, inputs, outputs=1 + len(states), hidden_size=2, direction=direction))


@pytest.mark.parametrize("opset", [11, 13])
def test_quantized_softmax_takes_the_last_axis_by_default(opset):
    inputs = [np.arange(24, dtype=np.uint8).reshape(2, 3, 4), F(0.3), np.uint8(0), F(1 / 256), np.uint8(0)]
    model, feeds = one_node("com.microsoft.QLinearSoftmax", inputs, constants=range(1, 5))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_matches(model, feeds, tolerance=1)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_sampling_outside_a_picture_with_an_infinite_edge(mode):
    inputs = [F([[[[np.inf, 1], [2, -np.inf]]]]), F([[[[-5, -5], [5, 5], [-5, 0]]]])]
    assert_matches(*one_node("GridSample", inputs, 20, mode=mode))


@pytest.mark.parametrize("step", ["ReduceMax(x)", "ReduceMin(x)", "GlobalMaxPool(x)", "MaxPool<kernel_shape = [2]>(x)"])
def test_an_extreme_of_nans_is_nan(step):
    model = parse(f"(float[1, 1, 2] x) => (float[1, 1, 1] y) {{ peak = {step} y = Relu(peak) }}")
    for x in ([np.nan, np.nan], [np.nan, 1], [1, np.nan]):
        assert_matches(model, {"x": F([[x]])}, expected=[F([[[np.nan]]])])


def test_the_phase_of_a_steady_signal_is_no_nan():
    """Vocoders take it as atan(imaginary / real), and so count on a spectrum that is never exactly zero."""
    levels, window = normal(500, 1, 1), (0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10)).astype(F)
    model, feeds = one_node("STFT", [levels * np.ones((20, 1), F), np.array(5), window], constants=[1, 2])
    [spectra] = load_graph(assert_matches(model, feeds)).run(feeds).values()
    assert spectra.any(-1).all()
