"""The ways in which a random graph grows. Each takes the model and a float tensor, and returns another."""

import math

import numpy as np
from onnx import TensorProto

from ir.onnx.interpolation import CENTRED, ROUNDINGS
from tests.cases.builder import ints
from tests.support.random_models import need

RECIPES = []
ACTIVATIONS = ("Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Gelu", "Elu", "Mish")
FUNCTIONS = (
    "Abs",
    "Neg",
    "Exp",
    "Erf",
    "Sin",
    "Cos",
    "Atan",
    "Softplus",
    "Softsign",
    "Selu",
    "Floor",
    "Sign",
    "Identity",
)
REDUCTIONS = ("Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp", "Prod")


def recipe(weight):
    def register(function):
        RECIPES.extend([function] * weight)
        return function

    return register


def any_axis(g, x):
    return g.between(-len(g.shape(x)), len(g.shape(x)) - 1)


def divisor(g, size):
    return g.pick(*(each for each in range(1, size + 1) if size % each == 0))


def sides(g, x):
    """The spatial sizes of a map."""
    need(3 <= len(g.shape(x)) <= 5)
    return g.shape(x)[2:]


def window(g, x):
    rank, side = len(sides(g, x)), g.pick(1, 1, 2, 3, 3, 3, 5)
    kernel = g.pick([side] * rank, [side] * rank, [g.between(1, 4) for _ in range(rank)])
    pads = g.pick([k // 2 for k in kernel * 2], [g.between(0, k - 1) for k in kernel * 2])
    dilations = [g.pick(1, 1, 1, 2)] * rank
    need(all(size > (k - 1) * d - pad for size, k, d, pad in zip(sides(g, x), kernel, dilations, pads)))
    strides = g.pick([1] * rank, [1] * rank, [2] * rank, [g.between(1, 3) for _ in range(rank)])
    return {"kernel_shape": kernel, "pads": pads, "strides": strides, "dilations": dilations}


def partner(g, x):
    """An operand that broadcasts with x: an earlier tensor, a new input, or a constant."""
    shape = [g.pick(size, 1) for size in g.shape(x)][g.pick(0, 0, 1) :]
    twins = [each for each in g.pool if g.shape(each) == g.shape(x)] or [x]
    return g.pick(lambda: g.pick(*twins), lambda: g.fresh(shape), lambda: g.bias(*shape) * 5, lambda: g.bias() * 9)()


@recipe(5)
def activation(g, x):
    if g.rng.random() < 0.3:
        return g.op("Mul", x, g.op("Sigmoid", x)) if g.pick(False, True) else g.op("Clip", x, 0.0, 6.0)
    if g.rng.random() < 0.1:
        return g.op("PRelu", x, g.bias(*(g.pick(size, 1) for size in g.shape(x))))
    return g.op(g.pick(*ACTIVATIONS), x)


@recipe(2)
def function(g, x):
    if g.rng.random() < 0.3:
        positive = g.op("Add", g.op("Abs", x), 0.5)
        return g.op(*g.pick(("Log", positive), ("Sqrt", positive), ("Div", x, positive), ("Pow", positive, 1.7)))
    return g.op(g.pick(*FUNCTIONS), x)


@recipe(6)
def arithmetic(g, x):
    operands = [x, partner(g, x)][:: g.pick(1, -1)]
    return g.op(g.pick("Add", "Add", "Mul", "Mul", "Sub", "Max", "Min"), *operands)


@recipe(1)
def select(g, x):
    return g.op("Where", g.op(g.pick("Less", "GreaterOrEqual"), x, partner(g, x)), x, partner(g, x))


@recipe(1)
def integers(g, x):
    whole = g.op("Cast", g.op("Mul", x, 4.0), to=TensorProto.INT64)
    return g.op("Cast", g.op(g.pick("Add", "Mul", "Div", "Mod"), whole, ints(g.pick(-3, 2, 5))), to=TensorProto.FLOAT)


@recipe(10)
def convolution(g, x):
    geometry, channels = window(g, x), g.shape(x)[1]
    groups = g.pick(1, 1, 1, channels, divisor(g, channels))
    outputs = groups * (g.pick(1, 4, 8, 16, 24, 35) if groups == 1 else g.pick(1, 1, 2))
    weights = g.weights(outputs, channels // groups, *geometry["kernel_shape"])
    y = g.op("Conv", x, weights, *[g.bias(outputs)] * g.pick(0, 1), group=groups, **geometry)
    return g.pick(activation, activation, batch_norm, lambda g, y: y)(g, y)


@recipe(1)
def transposed_convolution(g, x):
    geometry, channels, outputs = window(g, x), g.shape(x)[1], g.pick(1, 3, 8)
    groups = g.pick(1, divisor(g, channels))
    weights = g.weights(channels, outputs, *geometry["kernel_shape"], fan_in=channels)
    return g.op("ConvTranspose", x, weights, g.bias(outputs * groups), group=groups, **geometry)


@recipe(2)
def inverted_residual(g, x):
    need(len(sides(g, x)) == 2)
    channels, wide = g.shape(x)[1], g.pick(16, 24, 40)
    y = activation(g, g.conv(x, channels, wide, (1, 1)))
    y = activation(g, g.conv(y, wide, wide, g.pick((3, 3), (5, 5)), group=wide))
    if g.pick(False, True):
        y = g.op("Mul", y, g.op("Sigmoid", g.conv(g.op("GlobalAveragePool", y), wide, wide, (1, 1))))
    return g.op("Add", x, g.conv(y, wide, channels, (1, 1)))


@recipe(4)
def dense(g, x):
    channels, outputs = g.shape(x)[-1], g.pick(1, 5, 16, 40)
    if len(g.shape(x)) == 2 and g.pick(False, True):
        return g.op("Gemm", x, g.weights(outputs, channels), g.bias(outputs), transB=1, alpha=g.pick(1.0, 0.5))
    y = g.project(x, channels, outputs)
    return g.op("Add", y, g.bias(outputs)) if g.pick(False, True) else y


@recipe(1)
def product(g, x):
    *leading, depth = g.shape(x)
    return g.op("MatMul", x, g.fresh([*(g.pick(size, 1) for size in leading[:-1]), depth, g.between(1, 20)]))


@recipe(2)
def attention(g, x):
    need(len(g.shape(x)) == 3)
    (batch, tokens, channels), heads, depth = g.shape(x), g.pick(1, 2, 3), g.pick(4, 16)

    def split(*perm):
        return g.op(
            "Transpose", g.op("Reshape", g.project(x, channels, heads * depth), ints(0, 0, heads, depth)), perm=perm
        )

    scores = g.op("Div", g.op("MatMul", split(0, 2, 1, 3), split(0, 2, 3, 1)), math.sqrt(depth))
    if g.pick(False, True):
        scores = g.op("Add", scores, g.fresh(g.pick((batch, 1, 1, tokens), (tokens, tokens))))
    mixed = g.op("MatMul", g.op("Softmax", scores), split(0, 2, 1, 3))
    return g.op("Reshape", g.op("Transpose", mixed, perm=(0, 2, 1, 3)), ints(0, 0, -1))


@recipe(1)
def recurrent(g, x):
    need(len(g.shape(x)) == 3)
    (name, gates), hidden, ways = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick(3, 16), g.pick(1, 2)
    weights = [g.weights(ways, gates * hidden, depth, fan_in=depth) for depth in (g.shape(x)[2], hidden)]
    options = {"direction": "bidirectional" if ways == 2 else g.pick("forward", "reverse"), "hidden_size": hidden}
    options |= {"linear_before_reset": g.pick(0, 1)} if name == "GRU" else {}
    results = [f"{each}{len(g.nodes)}" for each in ("steps", "last")]
    return g.pick(*g.node(name, [x, *weights, g.bias(ways, 2 * gates * hidden)], results, **options))


@recipe(3)
def pool(g, x):
    geometry = window(g, x) | {"ceil_mode": g.pick(0, 0, 1)}
    if g.rng.random() < 0.2:
        return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if g.pick(False, True):
        return g.op("MaxPool", x, **geometry)
    count_include_pad = g.pick(0, 1)
    need(not (count_include_pad and geometry["ceil_mode"] and max(geometry["dilations"]) > 1))  # Octavo refuses it
    return g.op("AveragePool", x, count_include_pad=count_include_pad, **geometry)


@recipe(1)
def batch_norm(g, x):
    need(len(g.shape(x)) > 1)
    channels = g.shape(x)[1]
    return g.op("BatchNormalization", x, g.bias(channels) * 5, g.bias(channels), g.bias(channels), g.bias(channels) + 1)


@recipe(3)
def normalization(g, x):
    shape, axis, kind = g.shape(x), any_axis(g, x), g.pick("layer", "instance", "spelt out", "Softmax", "LogSoftmax")
    if kind == "layer":
        return g.op("LayerNormalization", x, g.bias(*shape[axis:]) + 1, g.bias(*shape[axis:]), axis=axis)
    if kind == "instance":
        need(math.prod(sides(g, x)) > 1)  # of one element the answer is the bias, which ONNX Runtime misses
        return g.op("InstanceNormalization", x, g.bias(shape[1]) + 1, g.bias(shape[1]))
    if kind == "spelt out":
        centred = g.op("Sub", x, g.op("ReduceMean", x, ints(axis))) if g.pick(False, True) else x
        variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), ints(g.pick(axis, axis, -1)))
        return g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-3)))
    return g.op(kind, x, axis=axis)


@recipe(3)
def reduction(g, x):
    axes = g.rng.permutation(len(g.shape(x)))[: g.pick(1, 1, 2, 3)]
    return g.op("Reduce" + g.pick(*REDUCTIONS), x, ints(*axes), keepdims=g.pick(0, 1, 1))


@recipe(2)
def ranking(g, x):
    axis, kind = any_axis(g, x), g.pick("ArgMax", "ArgMin", "TopK", "CumSum")
    if kind == "CumSum":
        return g.op(kind, x, np.int64(axis), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))
    if kind == "TopK":
        results = [f"{each}{len(g.nodes)}" for each in ("best", "places")]
        return g.node(kind, [x, ints(g.between(1, g.shape(x)[axis]))], results, axis=axis, largest=g.pick(0, 1))[0]
    return g.op("GatherElements", x, g.op(kind, x, axis=axis), axis=axis)


@recipe(4)
def transpose(g, x):
    rank = len(g.shape(x))
    return g.op("Transpose", x, perm=g.pick(g.rng.permutation(rank).tolist(), [0, *range(2, rank), 1][:rank]))


@recipe(4)
def reshape(g, x):
    shape, axis = g.shape(x), g.between(0, len(g.shape(x)) - 1)
    split, merge = (
        ints(*[0] * axis, divisor(g, shape[axis]), -1, *shape[axis + 1 :]),
        ints(*[0] * axis, -1, *shape[axis + 2 :]),
    )
    if g.rng.random() < 0.2:
        return g.op("Flatten", x, axis=axis)
    return g.op(*g.pick(("Reshape", x, split), ("Reshape", x, merge), ("Unsqueeze", x, ints(axis))))


@recipe(2)
def shuffle(g, x):
    need(len(sides(g, x)) == 2)
    if g.pick(False, True):
        kind, options = g.pick(("SpaceToDepth", {}), ("DepthToSpace", {"mode": g.pick("DCR", "CRD")}))
        return g.op(kind, x, blocksize=2, **options)
    grouped = g.op("Reshape", x, ints(0, divisor(g, g.shape(x)[1]), -1, *sides(g, x)))
    return g.op("Reshape", g.op("Transpose", grouped, perm=(0, 2, 1, 3, 4)), g.op("Shape", x))


@recipe(4)
def concat(g, x):
    axis = g.pick(1, any_axis(g, x)) % len(g.shape(x))
    frames = {
        each: np.delete(g.shape(each), axis).tolist() for each in [x, *g.pool] if len(g.shape(each)) == len(g.shape(x))
    }
    fitting = [each for each, frame in frames.items() if frame == frames[x]]
    others = [g.pick(lambda: g.pick(*fitting), lambda: activation(g, x))() for _ in range(g.pick(1, 1, 2))]
    return g.op("Concat", *g.rng.permutation([x, *others]).tolist(), axis=axis)


@recipe(4)
def part(g, x):
    axis = g.pick(1, any_axis(g, x)) % len(g.shape(x))
    size = g.shape(x)[axis]
    if g.rng.random() < 0.4:
        cut, halves = g.between(0, size), [f"{each}{len(g.nodes)}" for each in ("head", "tail")]
        g.pool.append(g.node("Split", [x, ints(cut, size - cut)], halves, axis=axis)[0])
        return halves[1]
    ends = [g.between(-size - 2, size + 2) for _ in range(2)]
    return g.op("Slice", x, *map(ints, ends), ints(axis), ints(g.pick(1, 1, 1, 2, -1, -3)))


@recipe(2)
def grow(g, x):
    shape = g.shape(x)
    if g.rng.random() < 0.3:
        wider = ints(*(g.pick(1, 4) if size == 1 else 1 for size in shape))
        return g.op(*g.pick(("Expand", x, wider), ("Tile", x, ints(*(g.pick(1, 1, 2) for _ in shape)))))
    pads = ints(*(g.pick(0, 0, 0, 1, 2, -1) if size > 3 else 0 for size in shape * 2))
    return g.op("Pad", x, pads, g.pick(0.0, 0.0, -1.5), mode=g.pick("constant", "constant", "reflect", "edge"))


@recipe(4)
def resize(g, x):
    need(len(sides(g, x)) == 2)
    sizes = ints(*g.shape(x)[:2], *(g.between(2, 20) for _ in range(2)))
    options = {
        "mode": g.pick("nearest", "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": g.pick(*CENTRED, "asymmetric", "align_corners"),
        "nearest_mode": g.pick(*ROUNDINGS),
    }
    if g.pick(False, True):
        return g.op("Resize", x, "", np.float32([1, 1, *(g.pick(2, 2, 3, 1.5, 0.6) for _ in range(2))]), **options)
    return g.op("Resize", x, "", "", sizes, **options)


@recipe(2)
def index(g, x):
    shape, axis = g.shape(x), any_axis(g, x)
    if g.rng.random() < 0.3:
        rows = g.rng.permutation(shape[0])[: g.between(1, shape[0]), None]
        return g.op("ScatterND", x, rows, g.fresh((len(rows), *shape[1:])), reduction=g.pick("none", "add", "max"))
    return g.op("Gather", x, g.rng.integers(-shape[axis], shape[axis], g.pick((), (3,), (2, 2), (20,))), axis=axis)
