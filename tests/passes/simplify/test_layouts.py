"""Transposes and Reshapes leave the graph, and the results stay."""

import cProfile
import pstats
from dataclasses import replace

import numpy as np
import pytest

from ir import GraphError, TensorType, interpret
from ir.dims import product, symbol
from ir.onnx import import_model, read_model
from ir.ops import Concat, Dequantize, Expand, Gather, MaxPool, Normalize, Pad, Quantize, Reduce, Resample
from passes.simplify import InferShapes
from tests.cases import CASES
from tests.support.sketches import (
    BATCH,
    LENGTH,
    Sketch,
    assert_close,
    kinds,
    random_graph,
    session_of,
    simplified,
    simplify,
)


def residual(b, x):
    return b.map("Relu", b.map("Add", b.batch_norm(b.conv(x, 8)), x))


def squeeze_and_excite(b, x):
    return b.map("Mul", x, b.map("Sigmoid", b.conv(b.map("Relu", b.conv(b.global_pool(x), 2, 1)), 8, 1)))


def dense_gate(b, x):
    gate = b.map("Sigmoid", b.dense(b.reshape(b.global_pool(x), (BATCH, 8)), 8))
    return b.map("Mul", x, b.emit(Expand(b.shape(x)), b.reshape(gate, (BATCH, 8, 1, 1))))


def spatial_gate(b, x):
    pooled = b.emit(Concat(1), *(b.emit(Reduce(function, 1), x) for function in ("mean", "max")))
    return b.map("Mul", x, b.map("Sigmoid", b.conv(pooled, 1)))


def split_and_join(b, x):
    return b.emit(Concat(1), b.slice(x, 1, 0, 4), b.conv(b.slice(x, 1, 4, 4), 3), b.window(MaxPool(), x))


def resized(b, x):
    rows = b.emit(Gather(2), b.emit(Pad((0, 0, 1, 0), (0, 0, 0, 2)), x, np.float32(1)), np.array([0, 0, 1, 3, 3]))
    return b.emit(Resample(3), rows, np.array([[0, 1], [1, 0], [1, 1]]), b.noise(3, 2))


def upsampled(b, x):
    batch, channels, height, width = b.shape(x)
    spread = b.emit(Expand((1, 1, 1, 2, 1, 2)), b.reshape(x, (batch, channels, height, 1, width, 1)))
    return b.reshape(spread, (batch, channels, 2 * height, 2 * width))


def convnext(b, x):
    rows = b.emit(Normalize(1e-6), b.transpose(b.conv(x, 8, groups=8), (0, 2, 3, 1)))
    rows = b.dense(b.map("Gelu", b.dense(rows, 16)), 8)
    return b.map("Add", x, b.map("Mul", b.transpose(rows, (0, 3, 1, 2)), b.noise(8, 1, 1)))


def quantized(b, x):
    codes = b.emit(Quantize(), b.quantized_conv(x, 8), np.abs(b.noise(8, 1, 1)), np.float32(3))
    return b.map("Add", x, b.emit(Dequantize(), b.window(MaxPool(), codes), np.float32(0.5), np.float32(3)))


BLOCKS = [
    residual,
    squeeze_and_excite,
    dense_gate,
    spatial_gate,
    split_and_join,
    resized,
    upsampled,
    convnext,
    quantized,
]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_cnn_has_one_transpose_at_each_end(block):
    b = Sketch()
    x = b.map("Relu", b.map("Sub", b.data(BATCH, 3, 4, LENGTH), b.noise(3, 1, 1)))
    graph = simplified(b.graph(b.conv(block(b, b.map("Tanh", b.conv(x, 8))), 2)))
    assert kinds(graph)["Transpose"] == 2
    assert graph.nodes[0].kind == graph.nodes[-1].kind == "Transpose"


def test_a_channel_shuffle_is_one_copy():
    b = Sketch()
    x = b.emit(Concat(1), *(b.conv(b.data(2, 3, 4, 5), 6) for _ in "ab"))
    shuffled = b.rearrange(x, (2, 2, 6, 4, 5), (0, 2, 1, 3, 4), (2, 12, 4, 5))
    halves = (b.conv(b.slice(shuffled, 1, start, 6), 6, groups=6) for start in (0, 6))
    assert kinds(simplified(b.graph(b.global_pool(b.map("Mul", *halves)))))["Transpose"] == 2 + 1


@pytest.mark.parametrize("layer", ["conv", "quantized_conv"])
def test_a_channel_shuffle_before_a_layer_goes_into_its_weights(layer):
    b = Sketch()
    shuffled = b.rearrange(b.conv(b.data(2, 3, 4, 5), 12), (2, 2, 6, 4, 5), (0, 2, 1, 3, 4), (2, 12, 4, 5))
    assert kinds(simplified(b.graph(b.global_pool(getattr(b, layer)(shuffled, 4)))))["Transpose"] == 1


def test_flattening_goes_into_the_classifier():
    b = Sketch()
    x = b.map("Relu", b.slice(b.conv(b.data(BATCH, 3, 4, 5), 6), 2, 1, 3))
    assert kinds(simplified(b.graph(b.dense(b.reshape(x, (BATCH, 90)), 4))))["Transpose"] == 1


@pytest.mark.parametrize(("split", "perm"), [((3, 2, 2), (0, 1, 4, 2, 5, 3)), ((2, 2, 3), (0, 3, 4, 1, 5, 2))])
def test_what_follows_depth_to_space_joins_the_conv(split, perm):
    b = Sketch()
    x = b.rearrange(b.conv(b.data(1, 3, 4, LENGTH), 12), (1, *split, 4, LENGTH), perm, (1, 3, 8, 2 * LENGTH))
    graph = simplified(b.graph(b.map("Relu", b.batch_norm(x))))
    assert [node.kind for node in graph.nodes if node.kind != "Reshape"] == ["Transpose", "Conv", "Relu", "Transpose"]


def test_sequences_stay_maps_between_convs():
    b = Sketch()
    x = b.map("Relu", b.batch_norm(b.conv1d(b.data(BATCH, 3, LENGTH), 4)))
    y = b.conv1d(b.emit(Pad((0, 0, 2), (0, 0, 0)), b.map("Tanh", b.conv1d(x, 6, 1, 0)), np.float32(0)), 4, pad=0)
    graph = simplified(b.graph(b.map("Add", y, x)))
    assert [node.kind for node in graph.nodes][2:8] == ["Conv", "Relu", "Conv", "Tanh", "Conv", "Add"]


def test_gemm_works_on_tokens():
    b = Sketch()
    x = b.data(BATCH, LENGTH, 4)
    y = b.reshape(b.dense(b.reshape(x, (BATCH * LENGTH, 4)), 4), (BATCH, LENGTH, 4))
    assert [node.kind for node in simplified(b.graph(b.map("Add", x, y))).nodes] == ["Conv", "Add"]


def test_axes_of_size_one_move_for_free():
    b = Sketch()
    assert not kinds(simplified(b.graph(b.transpose(b.data(BATCH, 1, 5, 1), (3, 0, 2, 1)))))


def test_layers_keep_their_names():
    b = Sketch()
    b.begin("conv")
    x = b.name(b.conv(b.data(1, 3, 4, 4), 8), "features")
    b.begin("norm")
    x = b.name(b.batch_norm(x), "normed")
    b.begin("relu")
    graph = simplified(b.graph(b.name(b.map("Relu", x), "active")))
    assert [(node.name, node.output) for node in graph.nodes[1:3]] == [("conv", "normed'"), ("relu", "active'")]


def test_types_are_derived_afresh():
    graph = random_graph(1)
    stale = replace(graph, types={name: graph.types[name] for name in graph.inputs})
    assert InferShapes()(stale, None).types == graph.types
    b = Sketch()
    graph = b.graph(b.dense(b.data(2, 4), 3))
    wider = InferShapes()(replace(graph, types={"x0": TensorType("float32", (7, 4))}), None)
    assert wider.types[wider.outputs["y0"]].shape == (7, 3)
    with pytest.raises(GraphError, match=r"node 'node' \(Conv\): the channels"):
        InferShapes()(replace(graph, types={"x0": TensorType("float32", (2, 5))}), None)


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs(seed):
    simplified(random_graph(seed), tolerance=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_cases_match_onnx_runtime(name, tmp_path):
    folder = CASES[name].write(tmp_path)
    with np.load(folder / "test.npz") as arrays:
        sample = {key: arrays[key][0] for key in arrays}
    graph = simplify(import_model(read_model(folder / "model.onnx"), {key: x.shape for key, x in sample.items()}))
    assert_close(interpret(graph, sample).values(), session_of(str(folder / "model.onnx")).run(None, sample), 1e-3)


def test_work_grows_linearly():
    def calls(length):
        b = Sketch()
        x = b.data(1, 4, 2, symbol("width", 8, 9))
        for _ in range(length):
            x = b.batch_norm(b.map("Relu", b.conv(x, 4, 1)))
            x = b.reshape(b.map("Mul", b.reshape(x, (product(b.shape(x)),)), 0.5), b.shape(x))
            x = b.emit(Concat(1), b.slice(x, 1, 1, 3), b.slice(x, 1, 0, 1))
        with cProfile.Profile() as profile:
            simplify(b.graph(b.slice(x, 3, 0, 1)))
        return pstats.Stats(profile).total_calls

    assert calls(20) < 4.4 * calls(5)


def test_an_instance_norm_between_layers_takes_no_transpose():
    b = Sketch()
    x = b.conv(b.data(BATCH, 3, 6, 5), 16)
    normalized = b.reshape(b.emit(Normalize(1e-5), b.reshape(x, (BATCH, 16, 30))), b.shape(x))
    graph = simplified(b.graph(b.global_pool(b.conv(b.map("Relu", normalized), 4))))
    assert kinds(graph)["Transpose"] == 1 and "Normalize" not in kinds(graph)
