"""Models that hold the operators of ONNX Runtime's own tools, or of scikit-learn's converter."""

from typing import Any

import numpy as np

from tests.cases.builder import INT32, INT64, Array, Graph, Suite, always, integers, ints, padding_mask

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"

suite = Suite(min_db=25)


# ONNX Runtime's own operators


@suite.case()
def fused_layer(g: Graph) -> list[str]:
    """A CNN saved after ONNX Runtime's graph optimisation holds FusedConv, whose attributes name
    the activation. Each must compile as the convolution and activation that it stands for."""

    def fused(x: str, cin: int, cout: int, group: int = 1, **attrs: Any) -> str:
        w = g.weights(cout, cin // group, 3, 3)
        return g.op("FusedConv", x, w, g.bias(cout), domain=MICROSOFT, group=group, pads=[1] * 4, **attrs)

    h = fused(g.input("x", (1, 3, 12, 12)), 3, 16, activation="Relu")
    h = fused(h, 16, 16, 16, activation="Clip", activation_params=[0.0, 6.0])
    return [g.declare(fused(h, 16, 8, activation="LeakyRelu", activation_params=[0.1]), [1, 8, 12, 12])]


@suite.case()
def optimised_encoder(g: Graph) -> list[str]:
    """The transformer optimiser rewrites a BERT as EmbedLayerNormalization and its own Attention,
    with packed weights and a count of live tokens as the mask. Both must be understood."""
    ids = g.input("input_ids", (2, 12), integers(0, 200), np.int32)
    segments = g.input("token_type_ids", (2, 12), integers(0, 2), np.int32)
    mask = g.input("attention_mask", (2, 12), padding_mask, np.int32)
    tables = [g.rng.standard_normal((rows, 32)) for rows in (200, 16, 2)]
    operands = [ids, segments, *tables, np.ones(32), g.bias(32), mask]
    h, counts = g.node("EmbedLayerNormalization", operands, ["embedded", "counts"], domain=MICROSOFT)
    h = g.op("Attention", h, g.weights(96, 32).T, g.bias(96), counts, domain=MICROSOFT, num_heads=4)
    return [g.declare(g.project(h, 32, 16, out="y"), [2, 12, 16])]


def rotations(positions: int, pairs: int) -> list[Array]:
    angles = np.outer(np.arange(positions), 1e4 ** -(np.arange(pairs) / pairs))
    return [np.cos(angles), np.sin(angles)]


@suite.case()
def optimised_decoder(g: Graph) -> list[str]:
    """Small language models are published with GroupQueryAttention, which rotates, appends to the
    cache and attends in one node. One step after six cached tokens must match, cache included."""
    x = g.input("x", (1, 1, 32))
    keys, values = (g.input(name, (1, 2, 6, 16), symbols={2: "past"}) for name in ("past_key", "past_value"))
    mask = g.input("attention_mask", (1, 7), always(1), np.int64, {1: "total"})
    last = g.op("Cast", g.op("Sub", g.op("ReduceSum", mask, ints(1), keepdims=0), ints(1)), to=INT32)
    total = g.op("Cast", g.size(mask, 1), to=INT32)
    operands = [g.project(x, 32, 64), g.project(x, 32, 32), g.project(x, 32, 32), keys, values, last, total]
    attrs = {"domain": MICROSOFT, "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    h, *cache = g.node("GroupQueryAttention", operands + rotations(16, 8), ["attended", "key", "value"], **attrs)
    y = g.declare(g.project(h, 64, 32, out="y"), [1, 1, 32])
    return [y, *(g.declare(each, [1, 2, "total", 16]) for each in cache)]


def four_bit_layer(g: Graph, x: str, cin: int, cout: int, block: int, zero_points: bool = False) -> str:
    blocks = -(-cin // block)
    operands = [g.rng.integers(0, 256, (cout, blocks, block // 2), np.uint8), g.rng.uniform(0.02, 0.04, cout * blocks)]
    if zero_points:
        operands.append(g.rng.choice(np.uint8([0x78, 0x87, 0x88, 0x97]), cout * -(-blocks // 2)))
    return g.op("MatMulNBits", x, *operands, domain=MICROSOFT, K=cin, N=cout, bits=4, block_size=block)


@suite.case()
def four_bit_weights(g: Graph) -> list[str]:
    """A model published with 4-bit weights holds MatMulNBits: two codes to a byte and a scale for
    each block of 32. With no zero points given, the code 8 means zero."""
    h = g.op("Relu", four_bit_layer(g, g.input("x", (1, 6, 64)), 64, 96, 32))
    return [g.declare(four_bit_layer(g, h, 96, 24, 32), [1, 6, 24])]


def codes(g: Graph, *shape: int) -> Array:
    return g.rng.integers(-63, 64, shape, np.int8)  # 7 bits, so that the reference cannot saturate


@suite.case()
def dynamic_int8(g: Graph) -> list[str]:
    """ONNX Runtime's dynamic quantizer turns every LSTM into DynamicQuantizeLSTM, with transposed
    int8 weights. Such a model must compile, as its dynamic MatMuls already do."""
    g.tolerance = 0.03
    x, scale, zero = g.input("x", (10, 1, 16)), np.full(1, 0.006), np.zeros(1, np.int8)
    operands = [x, codes(g, 1, 16, 96), codes(g, 1, 24, 96), g.bias(1, 192), "", "", "", "", scale, zero, scale, zero]
    h = g.op("DynamicQuantizeLSTM", *operands, domain=MICROSOFT, hidden_size=24)
    return [g.declare(g.project(h, 24, 8, out="y"), [10, 1, 1, 8])]


# scikit-learn


@suite.case()
def sklearn_pipeline(g: Graph) -> list[str]:
    """A scikit-learn scaler and neural network is standard ONNX but for a Scaler at the start and
    an ArrayFeatureExtractor that looks up the label. Neither is more than arithmetic or a Gather."""
    centres, offset, scale = g.rng.uniform(0, 50, (3, 12)), g.rng.uniform(20, 30, 12), g.rng.uniform(0.05, 0.1, 12)
    x = g.input("x", (1, 12), lambda rng, dims: rng.normal(centres[rng.integers(3)], 2, dims))
    first = g.weights(32, 12).T
    last = np.linalg.pinv(np.maximum((centres - offset) * scale @ first, 0)) * 3  # each centre wins clearly
    h = g.op("Scaler", x, domain=ML, offset=offset.tolist(), scale=scale.tolist())
    h = g.op("MatMul", g.op("Relu", g.op("MatMul", h, first)), last)
    probabilities = g.op("Softmax", h, out="probabilities")
    label = g.op("ArrayFeatureExtractor", np.int32([3, 5, 9]), g.op("ArgMax", probabilities, axis=1), domain=ML)
    label = g.op("Cast", g.op("Reshape", label, ints(-1)), to=INT64, out="label")
    return [g.declare(label, [1], INT64), g.declare(probabilities, [1, 3])]
