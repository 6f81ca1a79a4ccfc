"""Models that come quantized: they reach the int8 kernels, and compute what ONNX says."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from ir import interpret
from tests.support.onnx_text import assert_matches, imported, kinds, normal, one_node, oracle, parse

F = np.float32
TYPES = [np.uint8, np.int8]
NETWORK = """(float[1, 3, 12, 12] x) => (float[1, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1], group = 8>(c, w2)
    e = Sigmoid(d)
    f = Mul(d, e)
    g = Add(f, c)
    h = LeakyRelu(g)
    i = AveragePool<kernel_shape = [3, 3]>(h)
    j = Concat<axis = 1>(i, i)
    k = GlobalAveragePool(j)
    l = Flatten(k)
    m = Gemm<transB = 1>(l, w3, b3)
    n = MatMul(m, w4)
    y = Softmax(n)
}"""


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


@pytest.fixture
def network(tmp_path):
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (6, 16), "b3": (6,), "w4": (6, 5)}
    onnx.save(parse(NETWORK, **{name: normal(*shape) / 4 for name, shape in shapes.items()}), tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = ({"x": normal(1, 3, 12, 12, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("form", quantization.QuantFormat)
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("activations", "weights"), [("QUInt8", "QInt8"), ("QUInt8", "QUInt8"), ("QInt8", "QInt8")])
def test_what_onnx_runtime_quantizes_runs_on_the_int8_kernels(network, form, per_channel, activations, weights):
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    path = network.with_name("int8.onnx")
    # reduce_range keeps ONNX Runtime's own kernels from saturating.
    quantization.quantize_static(network, path, Samples(), form, per_channel=per_channel, reduce_range=True, **types)
    graph = assert_matches(onnx.load(path), {"x": normal(1, 3, 12, 12)}, tolerance=0.005)
    assert kinds(graph).count("QConv") >= 4
    assert not {"Conv", "MatMul", "Cast", "Xor"} & set(kinds(graph))
    assert all(
        graph.types[node.inputs[0]].dtype == np.uint8 for node in graph.nodes if node.kind in ("QConv", "MaxPool")
    )


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_dynamic_quantization_runs_on_the_int8_kernels(network, weights):
    path = network.with_name("int8.onnx")
    quantization.quantize_dynamic(network, path, reduce_range=True, weight_type=quantization.QuantType[weights])
    graph = assert_matches(onnx.load(path), {"x": normal(1, 3, 12, 12)})
    assert kinds(graph).count("QConv") >= 4
    assert not {"Conv", "MatMul"} & set(kinds(graph))


@pytest.mark.parametrize("a_type", TYPES)
@pytest.mark.parametrize("b_type", TYPES)
@pytest.mark.parametrize("constants", [[1, 2, 3], [1, 3], []])
@pytest.mark.parametrize("depth", [7, 3001])
def test_integer_sums_are_exact_beyond_float32(a_type, b_type, constants, depth):
    a, b, a_zero = integers(a_type, 3, depth), integers(b_type, depth, 4), a_type(np.iinfo(a_type).min + 2)
    b_zero = np.array([0, 1, 128, 255]).astype(b_type)
    a[0], b[:, :2] = np.iinfo(a_type).max, np.iinfo(b_type).max
    exact = ((a.astype(int) - a_zero) @ (b.astype(int) - b_zero)).astype(np.int32)
    graph = assert_matches(*one_node("MatMulInteger", [a, b, a_zero, b_zero], constants=constants), expected=[exact])
    assert ("QConv" in kinds(graph)) == bool(constants)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("constants", [[1, 2, 3], [1, 3]])
def test_padding_is_the_zero_point_and_weights_may_have_their_own(groups, rank, constants):
    inputs = [
        integers(np.uint8, 1, 4, *[5] * rank),
        integers(np.uint8, 4, 4 // groups, *[3] * rank),
        *np.uint8([77, 3]),
    ]
    model, feeds = one_node("ConvInteger", inputs, constants=constants, group=groups, pads=[1] * 2 * rank)
    assert "Conv" not in kinds(assert_matches(model, feeds))


@pytest.mark.parametrize("zero", [np.uint8(7), np.int8(-3), np.int16(5)])
def test_ties_round_to_even_before_the_zero_point_is_added(zero):
    inputs = [np.arange(-300, 300, dtype=F) * F(0.25), F(0.5), zero]
    assert_matches(*one_node("QuantizeLinear", inputs, opset=21, constants=[1, 2]))


def test_a_transposed_convolution_between_pairs_is_quantized_too():
    text = """(uint8[1, 4, 3, 3] x) => (float[1, 2, 7, 7] y) {
        a = DequantizeLinear(x, scale, zero)
        w = DequantizeLinear<axis = 1>(codes, scales)
        y = ConvTranspose<strides = [2, 2]>(a, w)
    }"""
    model = parse(text, scale=F(0.01), zero=np.uint8(9), codes=integers(np.int8, 4, 2, 3, 3), scales=F([0.01, 0.03]))
    assert "QConv" in kinds(assert_matches(model, {"x": integers(np.uint8, 1, 4, 3, 3)}))


def test_scales_along_the_sum_stay_in_float():
    text = """(uint8[2, 3] x) => (float[2, 4] y) {
        a = DequantizeLinear(x, scale)
        w = DequantizeLinear<axis = 0>(codes, scales)
        y = MatMul(a, w)
    }"""
    model = parse(text, scale=F(0.01), codes=integers(np.int8, 3, 4), scales=F([0.011, 0.03, 0.07]))
    assert "QConv" not in kinds(assert_matches(model, {"x": integers(np.uint8, 2, 3)}))


def test_four_bit_weights_in_blocks():
    text = (
        "(float[2, 4] x) => (float[2, 3] y) { w = DequantizeLinear<axis = 0, block_size = 2>(q, s) y = MatMul(x, w) }"
    )
    model, feeds = parse(text, 21, s=abs(normal(2, 3))), {"x": normal(2, 4)}
    model.graph.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [4, 3], range(-6, 6)))
    assert_matches(model, feeds, expected=ReferenceEvaluator(model).run(None, feeds))


def test_onnx_runtimes_fused_products():
    a, b, scales, bias = normal(2, 3, 8), integers(np.int8, 8, 4) // 2, abs(normal(4)) / 50, normal(4)
    model, feeds = one_node("com.microsoft.DynamicQuantizeMatMul", [a, b, scales, None, bias], constants=[1, 2, 4])
    assert "QConv" in kinds(assert_matches(model, feeds))
    inputs = [integers(np.uint8, 3, 8), b, F([0.1]), scales, np.uint8([5]), None, bias]
    model, feeds = one_node("com.microsoft.MatMulIntegerToFloat", inputs, constants=[1, 3, 6])
    np.testing.assert_allclose(interpret(imported(model, feeds), feeds)["y0"], oracle(model, feeds)[0], atol=1e-3)
