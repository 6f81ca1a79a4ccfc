"""Folding, recognising and trimming. `simplified` checks every graph against numpy and ONNX Runtime."""

import math

import numpy as np
import pytest

from ir.dims import highest, product
from ir.ops import (
    Attention,
    AveragePool,
    Concat,
    Conv,
    Dequantize,
    Expand,
    Gather,
    Iota,
    MatMul,
    MaxPool,
    Normalize,
    Pad,
    Quantize,
    Reduce,
    Resample,
    Softmax,
)
from tests.support.sketches import BATCH, LENGTH, Sketch, kinds, simplified

LOWEST = float(np.finfo(np.float32).min)


class Term:
    """Lets a test spell a formula with Python's operators."""

    __array_ufunc__ = None  # so that an array on the left leaves the operation to us

    def __init__(self, sketch, name):
        self.sketch, self.name = sketch, name

    def __call__(self, function, *others, swap=False):
        operands = [self.name, *(x.name if isinstance(x, Term) else x for x in others)]
        return Term(self.sketch, self.sketch.map(function, *operands[:: -1 if swap else 1]))

    def reduced(self, function, axis):
        return Term(self.sketch, self.sketch.emit(Reduce(function, axis), self.name))


for method, function in {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div"}.items():
    setattr(Term, f"__{method}__", lambda x, y, function=function: x(function, y))
    setattr(Term, f"__r{method}__", lambda x, y, function=function: x(function, y, swap=True))


def kinds_of(formula, shape=(BATCH, 5, 6)):
    b = Sketch()
    return kinds(simplified(b.graph(formula(Term(b, b.data(*shape))).name)))


def macs(graph):
    return sum(highest(node.op.macs(graph.types[node.output], *graph.input_types(node))) for node in graph.nodes)


def layer_norm(x, axis=2):
    centred = x - x.reduced("mean", axis)
    return centred / ((centred * centred).reduced("mean", axis) + 1e-5)("Sqrt")


def flax_layer_norm(x):
    mean = x.reduced("mean", 2)
    variance = ((x * x).reduced("mean", 2) - mean * mean)("Max", 0.0)
    return (x - mean) * (1 / (variance + 1e-5)("Sqrt") * x.sketch.noise(6)) + x.sketch.noise(6)


def keras_layer_norm(x):
    mean = x.reduced("mean", 2)
    factor = 1 / (((x - mean) * (x - mean)).reduced("mean", 2) + 1e-5)("Sqrt") * x.sketch.noise(6)
    return x * factor + (x.sketch.noise(6) - mean * factor)


def softmax(x):
    weights = (x - x.reduced("max", 2))("Exp")
    return weights / weights.reduced("sum", 2)


ROOT = math.sqrt(2 / math.pi)
SPELT_OUT = [
    (["Silu"], lambda x: x("Sigmoid") * x),
    (["Silu", "Mul", "Mul"], lambda x: x * (1.702 * x)("Sigmoid")),
    (["HardSwish"], lambda x: x * x("HardSigmoid", 1 / 6, 0.5)),
    (["HardSwish"], lambda x: x * (x + 3)("Clip", 0.0, 6.0) / 6),
    (["HardSwish"], lambda x: x * ((x + 3)("Relu")("Min", 6.0) * 0.16666667)),
    (["HardSigmoid"], lambda x: (x + 3)("Min", 6.0)("Max", 0.0) / 6),
    (["Gelu"], lambda x: x * ((x / math.sqrt(2))("Erf") + 1) * 0.5),
    (["Gelu"], lambda x: (0.5 * x) * (1 + (x * math.sqrt(0.5))("Erf"))),
    (["GeluTanh"], lambda x: x * (0.5 * (1 + (ROOT * (x + 0.044715 * (x * (x * x))))("Tanh")))),
    (["GeluTanh"], lambda x: 0.5 * x * (1 + (x * ROOT * (1 + 0.044715 * x * x))("Tanh"))),
    (["Mish"], lambda x: x * x("Softplus")("Tanh")),
    (["Mish"], lambda x: x * (x("Exp") + 1)("Log")("Tanh")),
    (["Normalize", "Fma"], lambda x: layer_norm(x) * x.sketch.noise(6) + x.sketch.noise(6)),
    (["Normalize", "Fma"], flax_layer_norm),
    (["Normalize", "Fma"], keras_layer_norm),
    (["Normalize", "Transpose", "Transpose"], lambda x: layer_norm(x, 1)),
    (["Normalize", "Mul"], lambda x: x * (1 / ((x * x).reduced("mean", 2) + 1e-6)("Sqrt")) * x.sketch.noise(6)),
    (["Softmax"], softmax),
    (["Fma"], lambda x: (2 - x / 3) * x.sketch.noise(6) + 1),
    (["Fma", "Relu"], lambda x: x * x("Relu") + x("Relu")),
    ([], lambda x: (x * 1 + np.zeros((5, 6), np.float32))("Neg")("Neg")),
]
LOOKALIKES = [
    lambda x: x * (x + 1)("Sigmoid"),
    lambda x: x * x("HardSigmoid", 0.2, 0.5),
    lambda x: x * (x + 3)("Clip", 0.0, 5.0) / 6,
    lambda x: x * ((x / 1.4)("Erf") + 1),
    lambda x: x * ((x / math.sqrt(2))("Erf") + 2),
    lambda x: x * (1 + (ROOT * (x + 0.05 * x * x * x))("Tanh")),
    lambda x: x("Exp") / x("Exp").reduced("max", 2),
    lambda x: x / ((x * x).reduced("sum", 2) + 1e-5)("Sqrt"),
    lambda x: (x - x.reduced("mean", 2)) / ((x * x).reduced("mean", 2) + 1e-5)("Sqrt"),
]


@pytest.mark.parametrize(("wanted", "formula"), SPELT_OUT)
def test_formulas_are_recognised(wanted, formula):
    assert sorted(kinds_of(formula).elements()) == sorted(wanted)


@pytest.mark.parametrize("formula", LOOKALIKES)
def test_lookalikes_are_left_alone(formula):
    assert not kinds_of(formula).keys() & {"Silu", "HardSwish", "Gelu", "GeluTanh", "Softmax", "Normalize"}


def test_the_last_bit_is_kept_where_it_counts():
    b = Sketch()
    x = Term(b, b.data(3000))
    graph = b.graph((x / 49)("Floor").name, b.cast((x / 41).name, np.int32), (x / 7 + 1.5 * 2**23 - 1.5 * 2**23).name)
    assert kinds(simplified(graph, [{"x0": np.arange(3000, dtype=np.float32)}], tolerance=0))["Div"] == 2


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_affine_nodes_and_padding_fold_into_convs(groups):
    b = Sketch()
    x = b.conv(b.batch_norm(b.map("Relu", b.data(BATCH, 4, 5, 6))), 4, groups=groups, pad=0)
    x = b.map("Mul", b.map("Relu", b.map("Div", b.batch_norm(x), 3.0)), b.noise(4, 1, 1))
    x = b.conv(b.emit(Pad((0, 0, 0, 2), (0, 0, 1, 0)), b.map("Tanh", b.conv(x, 4)), np.float32(0)), 4)
    x = b.window(MaxPool((3, 3)), b.emit(Pad((0, 0, 1, 1), (0, 0, 1, 1)), b.map("Relu", x), np.float32(0)))
    graph = simplified(b.graph(b.batch_norm(b.quantized_conv(x, 2))))
    assert kinds(graph).keys() == {"Transpose", "Conv", "Relu", "Tanh", "MaxPool", "Quantize", "QConv"}


def test_what_padding_would_change_does_not_fold():
    b = Sketch()
    x, margin = b.data(1, 4, 5, 6), Pad((0, 0, 1, 1), (0, 0, 1, 1))
    pooled = b.window(MaxPool((2, 2)), b.emit(margin, x, np.float32(0)))
    graph = simplified(b.graph(b.conv(b.batch_norm(x), 4), b.conv(b.emit(margin, x, np.float32(1)), 4), pooled))
    assert (kinds(graph)["Fma"], kinds(graph)["Pad"]) == (1, 2)


def test_shared_weights_and_results_stay_as_they_are():
    b = Sketch()
    weights, bias = b.constant(b.weights(4, 1, 1, 4)), b.constant(b.noise(4))
    first, second = (b.emit(Conv(), b.data(2, 4), weights, bias) for _ in "ab")
    own = b.dense(first, 4)
    graph = simplified(b.graph(b.map("Mul", second, b.noise(4)), b.map("Mul", own, 2.0), own))
    assert kinds(graph) == {"Conv": 3, "Mul": 2}
    assert graph.constants[weights] is b.constants[weights]


def test_needless_nodes_go():
    b = Sketch()
    x, codes = b.data(BATCH, 6), b.data(4, dtype=np.uint8)
    joined = b.emit(Concat(1), b.emit(Concat(1), b.map("Exp", x), b.slice(x, 1, 0, 0)), b.map("Exp", x))
    part = b.emit(Gather(1), b.slice(joined, 1, 7, 4), np.array([1, 2]))
    total = b.map("Add", b.emit(Expand((BATCH, 2)), b.data(2)), part)
    values = b.emit(Dequantize(), codes, np.float32(0.1), np.float32(7))
    same, other = (b.emit(Quantize(), values, np.float32(gain), np.float32(7)) for gain in (10, 10.1))
    graph = simplified(b.graph(total, same, other))
    assert kinds(graph) == {"Exp": 1, "Slice": 1, "Add": 1, "Dequantize": 1, "Quantize": 1}


def attend(b, x, mask, *, folded=False, scaled="scores", guarded=False, heads=2):
    """Self-attention over [batch, tokens, 8], with the heads on an axis of their own or folded into the batch."""
    batch, tokens, width = b.shape(x)
    split, leading = (batch, tokens, heads, width // heads), (batch * heads,) if folded else (batch, heads)
    q, k, v = (b.rearrange(b.dense(x, width), split, (0, 2, 1, 3), (*leading, tokens, split[3])) for _ in "qkv")
    q, k = (b.map("Mul", each, 0.7) if name in scaled.split() else each for name, each in zip("qk", (q, k)))
    scores = b.emit(MatMul(), q, b.transpose(k, (0, 2, 1) if folded else (0, 1, 3, 2)))
    scores = b.map("Div", scores, 2.0) if scaled == "scores" else scores
    weights = b.emit(Softmax(), b.reshape(mask(b.reshape(scores, (batch, heads, tokens, tokens))), b.shape(scores)))
    if guarded:
        weights = b.map("Where", b.map("Not", b.map("Equal", weights, weights)), 0.0, weights)
    return b.rearrange(b.emit(MatMul(), weights, v), (batch, heads, tokens, split[3]), (0, 2, 1, 3), b.shape(x))


def padding(b):
    return b.reshape(b.data(BATCH, LENGTH, dtype=bool), (BATCH, 1, 1, LENGTH))


def widened_padding(b):
    """As the transformers library builds it."""
    every = b.map("LessOrEqual", 0, b.reshape(b.emit(Iota(LENGTH)), (LENGTH, 1)))
    return b.emit(Expand((BATCH, 1, LENGTH, LENGTH)), b.map("And", every, padding(b)))


MASKS = {
    "none": lambda b, scores: scores,
    "added": lambda b, scores: b.map("Add", scores, b.map("Where", widened_padding(b), 0.0, LOWEST)),
    "bias and padding": lambda b, scores: b.map("Where", padding(b), b.map("Add", b.noise(2, 1, 1), scores), LOWEST),
    "filled": lambda b, scores: b.map("Where", padding(b), -1e4, scores),
    "scaled after": lambda b, scores: b.map("Mul", b.map("Where", padding(b), scores, -1e9), 0.5),
}


def masked_samples():
    """The first sentence is masked wholly, the second in part, and the third not at all."""
    x = np.random.default_rng(0).standard_normal((3, 5, 8)).astype(np.float32)
    return [{"x0": x, "x1": np.arange(5) < np.array([[0], [3], [5]])}]


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(("mask", "scaled"), list(zip(MASKS, ["q", "scores", "q k", "k", "scores"])))
def test_attention(mask, scaled, folded):
    b = Sketch()
    y = attend(b, b.data(BATCH, LENGTH, 8), lambda scores: MASKS[mask](b, scores), folded=folded, scaled=scaled)
    graph = b.graph(b.dense(y, 8))
    graph = simplified(graph, [{name: sample[name] for name in graph.inputs} for sample in masked_samples()])
    assert kinds(graph).keys() <= {"Conv", "Attention", "Where", "Mul"}
    [attention] = [node for node in graph.nodes if node.kind == "Attention"]
    assert all(graph.types[name].shape[2] == 1 for name in attention.inputs[3:])


def test_rows_that_attend_to_nothing_give_zeros_if_the_model_says_so():
    b = Sketch()
    x, mask = b.data(BATCH, LENGTH, 8), b.map("Where", padding(b), 0.0, -np.inf)
    graph = simplified(b.graph(attend(b, x, lambda scores: b.map("Add", scores, mask), guarded=True)), masked_samples())
    assert kinds(graph)["Attention"] == 1


@pytest.mark.parametrize("fill", [0.0, -5.0])
def test_a_mild_fill_is_not_a_mask(fill):
    b = Sketch()
    y = attend(b, b.data(BATCH, LENGTH, 8), lambda scores: b.map("Where", padding(b), scores, fill))
    assert not kinds(simplified(b.graph(y), masked_samples()))["Attention"]


@pytest.mark.parametrize("turned", [False, True])
def test_attention_with_one_head(turned):
    b = Sketch()
    q, k, v = b.dense(b.data(3, 4), 4), b.dense(b.data(LENGTH, 4), 4), b.dense(b.data(LENGTH, 4), 6)
    weights = b.emit(Softmax(), b.emit(MatMul(), q, b.transpose(k, (1, 0))))
    if turned:
        y = b.transpose(b.emit(MatMul(), b.transpose(v, (1, 0)), b.transpose(weights, (1, 0))), (1, 0))
    else:
        y = b.emit(MatMul(), weights, v)
    assert kinds(simplified(b.graph(y))) == {"Conv": 3, "Attention": 1}


def test_a_joint_projection_is_split():
    b = Sketch()
    joint = b.transpose(b.reshape(b.dense(b.data(BATCH, LENGTH, 8), 192), (BATCH, LENGTH, 3, 4, 16)), (2, 0, 1, 3, 4))
    y = b.emit(Attention(0.25), *(b.emit(Gather(0), joint, np.int64(index)) for index in range(3)))
    assert kinds(simplified(b.graph(y))) == {"Conv": 3, "Attention": 1}


@pytest.mark.parametrize("token", [0, -1])
def test_a_classifier_computes_only_the_token_that_it_reads(token):
    b = Sketch()
    x, mask = b.data(BATCH, 40, 8), b.data(BATCH, 1, 40, 40)
    x = b.map("Add", x, b.dense(attend(b, b.emit(Normalize(1e-5), x), lambda scores: b.map("Add", scores, mask)), 8))
    x = b.map("Add", x, b.dense(b.map("Gelu", b.dense(x, 16)), 8))
    graph = simplified(b.graph(b.dense(b.emit(Gather(1), x, np.int64(token)), 2)))
    assert {product(graph.types[node.output].shape[:-1]) for node in graph.nodes if node.kind == "Conv"} == {BATCH}


def test_a_slice_stays_behind_a_conv_and_its_activation():
    b = Sketch()
    graph = simplified(b.graph(b.slice(b.map("Relu", b.conv(b.data(1, 3, 8, 8), 4)), 2, 0, 2)))
    assert [node.kind for node in graph.nodes][1:4] == ["Conv", "Relu", "Slice"]


def interpolated(b, x, total=1):
    return b.emit(Resample(2), x, np.arange(16).reshape(8, 2) // 4, np.float32([[0.25, total - 0.25]] * 8))


SHORTCUTS = [
    (4, lambda b, x: b.window(AveragePool((2, 2), (2, 2)), b.conv(x, 6, 1))),
    (16, lambda b, x: b.global_pool(b.conv(x, 6, 1))),
    (4, lambda b, x: b.conv(b.emit(Gather(3), interpolated(b, x), np.arange(8) // 2), 6, 1)),
    (1, lambda b, x: b.conv(interpolated(b, x, total=2), 6, 1)),
    (3, lambda b, x: b.slice(b.map("Relu", b.conv(x, 6)), 1, 2, 2)),
]


@pytest.mark.parametrize(("saving", "model"), SHORTCUTS)
def test_layers_do_no_more_work_than_they_must(saving, model):
    b = Sketch()
    graph = b.graph(model(b, b.data(BATCH, 3, 4, 4)))
    assert macs(graph) == saving * macs(simplified(graph))


@pytest.mark.parametrize(("padding", "channels"), [(None, 2), (0, 2), (1, 5)])
def test_a_pool_that_keeps_the_size_follows_a_narrowing_layer(padding, channels):
    b = Sketch()
    x, pool = b.map("Relu", b.conv(b.data(BATCH, 3, 4, 4), 5)), AveragePool((3, 3), pads=(1, 1, 1, 1))
    if padding is not None:
        x, pool = b.emit(Pad((0, 0, 1, 1), (0, 0, 1, 1)), x, np.float32(padding)), AveragePool((3, 3))
    graph = simplified(b.graph(b.conv(b.window(pool, x), 2, 1)))
    assert [graph.types[node.output].channels for node in graph.nodes if node.kind == "AveragePool"] == [channels]


def test_one_hot_rows_are_looked_up():
    b = Sketch()
    hot = b.cast(b.map("Equal", b.data(9, 1, dtype=np.int32), np.arange(5, dtype=np.int32)), np.float32)
    ids = np.int32([-7, -2, -1, 0, 1, 4, 5, 6, 2**31 - 1])[:, None]
    graph = simplified(b.graph(b.map("Tanh", b.dense(hot, 3))), [{"x0": ids}])
    assert kinds(graph).keys() == {"Cast", "Max", "Min", "Gather"}


def test_a_column_is_convolved_as_a_row():
    b = Sketch()
    op = Conv((3, 1), (2, 1), (2, 0, 1, 0), (2, 1))
    graph = simplified(b.graph(b.emit(op, b.data(BATCH, 9, 1, 4), b.weights(5, 3, 1, 4), b.noise(5))))
    assert [node.op.kernel for node in graph.nodes if node.kind == "Conv"] == [(1, 3)]
