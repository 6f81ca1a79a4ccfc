"""ONNX Runtime's own operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

from ir import UserError, interpret
from ir.errors import GraphError
from tests.support.onnx_text import assert_matches, imported, kinds, normal, one_node


def check(operator, inputs, tolerance=1e-4, **settings):
    return assert_matches(*one_node(f"com.microsoft.{operator}", inputs, **settings), tolerance=tolerance)


def codes(*shape, low=0, high=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    ("activation", "params"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("residual", [None, normal(1, 4, 5, 5)])
def test_fused_conv(activation, params, residual):
    settings = {"activation": activation} | ({"activation_params": np.float32(params)} if params else {})
    inputs = [normal(1, 3, 5, 5), normal(4, 3, 3, 3), normal(4), *([] if residual is None else [residual])]
    check("FusedConv", inputs, constants=[1, 2], pads=[1] * 4, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "Relu"},
        {"activation": "Softplus", "alpha": 0.5},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 0.9},
    ],
)
def test_fused_gemm(settings):
    check("FusedGemm", [normal(3, 5), normal(4, 5), normal(4)], constants=[1, 2], transB=1, **settings)


def test_layers_with_channels_last():
    x, scale, zero = codes(1, 6, 6, 4), np.float32(0.02), np.uint8(120)
    check("NhwcMaxPool", [x], kernel_shape=[2, 2], strides=[2, 2])
    weights = codes(5, 4, 3, 3, low=-60, high=60, dtype=np.int8)
    inputs = [x, scale, zero, weights, scale, np.int8(0), np.float32(0.5), zero]
    assert "QConv" in kinds(check("QLinearConv", inputs, 1, constants=range(1, 8), channels_last=1))


def test_skip_rms_norm():
    model, feeds = one_node(
        "com.microsoft.SkipSimplifiedLayerNormalization",
        [normal(2, 3, 8), normal(2, 3, 8, seed=1), normal(8), normal(8, seed=1)],
        outputs=4,
        constants=[2, 3],
        epsilon=1e-5,
    )
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    assert_matches(model, feeds)


PADDINGS = {
    "none": None,
    "ends": np.int32([5, 3]),
    "ends and starts": np.int32([5, 4, 1, 0]),
    "by key": np.int32([[1, 1, 1, 1, 0], [1, 0, 1, 1, 1]]),
    "by query": np.int32(np.tri(5) + np.zeros((2, 1, 1))),
}


@pytest.mark.parametrize("padding", PADDINGS)
def test_attention(padding):
    inputs = [normal(2, 5, 8), normal(8, 28) / 3, normal(28), PADDINGS[padding], None, normal(1, 2, 5, 5)]
    graph = check("Attention", inputs, constants=[1, 2], num_heads=2, qkv_hidden_sizes=[8, 8, 12])
    assert (kinds(graph).count("Conv"), kinds(graph).count("Attention")) == (3, 1)


def test_attention_with_a_past():
    inputs = [normal(2, 3, 8), normal(8, 24) / 3, normal(24), PADDINGS["by key"], normal(2, 2, 2, 2, 4)]
    check("Attention", inputs, outputs=2, constants=[1, 2], num_heads=2, unidirectional=1, scale=0.3)


@pytest.mark.parametrize("scale", [np.float32(0.01), np.abs(normal(24)) / 100])
def test_quantized_attention(scale):
    weights, zero = codes(8, 24, low=-60, high=60, dtype=np.int8), np.zeros(scale.shape, np.int8)
    inputs = [codes(2, 5, 8), weights, normal(24), np.float32(0.01), scale, PADDINGS["ends"], np.uint8(128), zero]
    assert kinds(check("QAttention", inputs, constants=[1, 2, 4, 7], num_heads=2)).count("QConv") == 3


@pytest.mark.parametrize("padding", ["none", "ends", "by key"])
@pytest.mark.parametrize("keys", [(2, 5, 8), (2, 2, 5, 4)])
def test_cross_attention(padding, keys):
    bias = normal(24) if len(keys) == 3 else np.r_[normal(8), np.zeros(16, np.float32)]
    check(
        "MultiHeadAttention",
        [normal(2, 3, 8), normal(*keys), normal(*keys, seed=1), bias, PADDINGS[padding]],
        num_heads=2,
    )


def test_multi_head_attention_with_a_past():
    new, past = [normal(2, 3, 8, seed=i) for i in range(3)], [normal(2, 2, 2, 4, seed=i) for i in range(2)]
    inputs = [*new, normal(24), None, normal(2, 1, 3, 5), *past]
    check("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1)


def grouped(lengths, tokens, cached, total=None, packed=False, more=(), constants=(), **attributes):
    batch = len(lengths)
    new = [normal(batch, tokens, width, seed=i) for i, width in enumerate((64, 32, 32))]
    new = [np.concatenate(new, 2), None, None] if packed else new
    past = [normal(batch, 2, cached, 16, seed=i) for i in range(2)]
    inputs = [*new, *past, np.int32(lengths) - 1, np.int32(total or max(lengths)), normal(12, 8), normal(12, 8, seed=1)]
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1} | attributes
    return one_node("com.microsoft.GroupQueryAttention", [*inputs, *more], 18, 3, [7, 8, *constants], **settings)


GROUPED = {
    "a prompt": grouped([4], 4, 0),
    "padded prompts": grouped([4, 2], 4, 0),
    "a step": grouped([6], 1, 5),
    "a later prompt": grouped([6], 3, 3, rotary_interleaved=1),
    "packed": grouped([6], 1, 5, packed=True, scale=0.1),
    "a step after padded prompts": grouped([6, 3], 1, 5),
    "a cache with room": grouped([4, 3], 1, 8, constants=[6]),
    "a window": grouped([6], 6, 0, local_window_size=2),
    "a soft cap": grouped([6], 3, 3, softcap=1.5),
    "a smooth softmax": grouped([6], 1, 5, smooth_softmax=1),
    "positions, a bias and sinks": grouped([6], 1, 5, more=[np.int64([[9]]), normal(1, 4, 1, 6), normal(4)]),
    "no rotation": grouped([3, 3], 3, 0, do_rotary=0),
}


@pytest.mark.parametrize("form", GROUPED)
def test_group_query_attention(form):
    assert_matches(*GROUPED[form])


def test_a_cache_that_is_not_as_long_as_the_lengths_say_fails_the_run():
    model, feeds = grouped([4], 1, 8)
    with pytest.raises(GraphError, match="spare room"):
        interpret(imported(model, feeds), feeds)


def test_what_is_not_supported_is_named():
    with pytest.raises(UserError, match="sliding_window_cache"):
        imported(*grouped([6], 1, 5, sliding_window_cache=1))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "settings"),
    [
        ((2, 3, 16), [[4, 0, 2], [1, 2, 3]], {}),
        ((2, 2, 3, 8), [2], {}),
        ((2, 3, 24), [1], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, positions, settings, interleaved):
    inputs = [normal(*shape), np.int64(positions), normal(6, 4), normal(6, 4, seed=1)]
    check("RotaryEmbedding", inputs, constants=[2, 3], interleaved=interleaved, **settings)


IDS, SEGMENTS = codes(2, 5, high=9, dtype=np.int32), codes(2, 5, high=2, dtype=np.int32)


@pytest.mark.parametrize("has_all", [False, True])
def test_embed_layer_norm(has_all):
    inputs = [IDS, SEGMENTS, normal(9, 8), normal(7, 8), normal(2, 8), normal(8), normal(8, seed=1)]
    if has_all:
        inputs += [PADDINGS["by key"], np.int32([[4, 3, 2, 1, 6]])]
    else:
        inputs[1] = inputs[4] = None
    check("EmbedLayerNormalization", inputs, outputs=3, constants=range(2, 7))


def test_quantized_embed_layer_norm():
    tables = [codes(9, 8), codes(7, 8), codes(2, 8), codes(8), codes(8)[::-1].copy()]
    inputs = [IDS, SEGMENTS, *tables, PADDINGS["by key"], *np.float32([1, 2, 3, 4, 5]) / 100, *np.uint8([120] * 5)]
    check("QEmbedLayerNormalization", inputs, outputs=2, constants=[*range(2, 7), *range(8, 18)])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_n_bits(bits, has_zeros):
    zeros = codes(6, -(-3 * bits // 8)) if has_zeros else None
    inputs = [normal(2, 3, 40), codes(6, 3, 2 * bits), normal(6, 3) / 2**bits, zeros, None, normal(6)]
    graph = check("MatMulNBits", inputs, constants=[1, 2, 3, 5], K=40, N=6, bits=bits, block_size=16)
    assert kinds(graph) == ["Conv"]


def test_matmul_n_bits_with_float_zero_points():
    inputs = [normal(3, 32), codes(6, 2, 8), normal(6, 2) / 16, normal(6, 2, seed=1) + 8]
    check("MatMulNBits", inputs, constants=[1, 2, 3], K=32, N=6, block_size=16)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "dtype"), [(4, np.uint8), (8, np.uint8), (4, ml_dtypes.int4), (4, ml_dtypes.uint4)])
def test_gather_block_quantized(bits, dtype, has_zeros):
    if dtype == np.uint8:
        table, zeros = codes(7, 6 * bits), codes(7, -(-3 * bits // 8))
    else:
        table, zeros = codes(7, 48, high=16).astype(dtype), codes(7, 3, high=16).astype(dtype)
    inputs = [table, np.int64([[6, 0, -2], [1, 7, 1]]), normal(7, 3), *([zeros] if has_zeros else [])]
    check("GatherBlockQuantized", inputs, constants=[0, 2, 3][: len(inputs) - 1], bits=bits, block_size=16)


@pytest.mark.parametrize("scales", [(2,), (2, 32)])
def test_dynamic_lstm(scales):
    weights = [codes(2, size, 32, low=-60, high=60, dtype=np.int8) for size in (6, 8)]
    grid = [np.abs(normal(*scales)) / 400 + 0.002, np.zeros(scales, np.int8)]
    inputs = [normal(5, 2, 6), *weights, normal(2, 64), None, None, None, None, *grid, *grid]
    settings = {"hidden_size": 8, "direction": "bidirectional", "outputs": 3, "constants": [1, 2, 3, 8, 9, 10, 11]}
    assert kinds(check("DynamicQuantizeLSTM", inputs, 0.01, **settings)).count("QConv") == 2
