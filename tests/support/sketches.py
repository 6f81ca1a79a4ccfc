"""Small graphs in the forms that the importer gives, by hand or at random, and ways to run them."""

import contextlib
from collections import Counter

import numpy as np
import onnxruntime

from ir import Builder, GraphError, TensorType, interpret, to_text, verify
from ir.dims import assumptions, highest, lowest, product, symbol, value_of
from ir.onnx.export import to_onnx
from ir.ops import (
    Accumulate,
    AveragePool,
    Concat,
    Conv,
    Dequantize,
    Expand,
    Gather,
    MatMul,
    MaxPool,
    Normalize,
    Pad,
    QConv,
    Quantize,
    Reduce,
    Resample,
    Softmax,
)
from passes.simplify import SIMPLIFICATIONS, InferShapes

BATCH, LENGTH = symbol("batch", 1, 3), symbol("length", 2, 7)


class Sketch(Builder):
    """Maps are channels first, as in ONNX."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def data(self, *shape, dtype=np.float32):
        return self.input(f"x{len(self.inputs)}", TensorType(dtype, shape))

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def weights(self, *shape):
        return self.noise(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))

    def window(self, op, x, *operands):
        return self.transpose(self.emit(op, self.transpose(x, (0, 2, 3, 1)), *operands), (0, 3, 1, 2))

    def conv(self, x, outputs, size=3, stride=1, groups=1, pad=None):
        op = Conv((size, size), (stride, stride), (size // 2 if pad is None else pad,) * 4, groups=groups)
        return self.window(op, x, self.weights(outputs, size, size, self.shape(x)[1] // groups), self.noise(outputs))

    def conv1d(self, x, outputs, size=3, pad=1):
        batch, channels, length = self.shape(x)
        op, weights = Conv((1, size), pads=(0, pad, 0, pad)), self.weights(outputs, 1, size, channels)
        y = self.window(op, self.reshape(x, (batch, channels, 1, length)), weights, self.noise(outputs))
        return self.reshape(y, (batch, outputs, self.shape(y)[3]))

    def quantized_conv(self, x, outputs):
        channels = self.shape(x)[1]
        codes = self.emit(Quantize(), x, np.float32(20), np.float32(128))
        weights = self.rng.integers(-127, 128, (outputs, 3, 3, channels), np.int8)
        settings = np.full(outputs, 1e-4, np.float32), self.noise(outputs), np.full(channels, 128, np.uint8)
        return self.window(QConv((3, 3), pads=(1,) * 4), codes, weights, *settings)

    def dense(self, x, outputs):
        y = self.emit(Conv(), x, self.weights(outputs, 1, 1, self.shape(x)[-1]), np.zeros(outputs, np.float32))
        return self.map("Add", y, self.noise(outputs))

    def batch_norm(self, x):
        shape = (self.shape(x)[1], *[1] * (self.types[x].rank - 2))
        return self.map("Add", self.map("Mul", x, self.noise(*shape)), self.noise(*shape))

    def global_pool(self, x):
        batch, channels, *positions = self.shape(x)
        mean = self.emit(Reduce("mean", 2), self.reshape(x, (batch, channels, product(positions))))
        return self.reshape(mean, (batch, channels, *[1] * len(positions)))

    def rearrange(self, x, split, perm, shape):
        return self.reshape(self.transpose(self.reshape(x, split), perm), shape)

    def graph(self, *outputs):
        return self.finish({f"y{index}": name for index, name in enumerate(outputs)})


def simplify(graph):
    for kind in (InferShapes, *SIMPLIFICATIONS):
        graph = kind()(graph, None)
        verify(graph)
    return graph


def kinds(graph):
    """How many nodes there are of each kind, but for Reshapes, which are free."""
    return Counter(node.kind for node in graph.nodes if node.kind != "Reshape")


def samples(graph, seed=0):
    """Inputs with the symbols at their largest, and at their smallest."""
    rng = np.random.default_rng(seed)
    for sizes in ({s.name: s.high for s in graph.symbols}, {s.name: s.low for s in graph.symbols})[
        : 1 + bool(graph.symbols)
    ]:
        shapes = {name: [value_of(dim, sizes) for dim in graph.types[name].shape] for name in graph.inputs}
        yield {
            name: np.asarray(rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape), dtype)
            for name, shape in shapes.items()
            for dtype in [graph.types[name].dtype]
        }


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options)


def assert_close(actual, wanted, tolerance=2e-5, label=""):
    for result, expected in zip(actual, wanted, strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), label
        largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
        np.testing.assert_allclose(result.astype(float), expected, rtol=0, atol=tolerance * largest, err_msg=label)


def simplified(graph, inputs=None, tolerance=2e-5):
    """The simplified graph, once it is seen to compute what ONNX Runtime and numpy make of the original."""
    result, session = simplify(graph), session_of(to_onnx(graph))
    for sample in inputs or samples(graph):
        actual = list(interpret(result, sample).values())
        assert_close(actual, interpret(graph, sample).values(), tolerance, to_text(graph) + to_text(result))
        assert_close(actual, session.run(None, sample), tolerance, to_text(graph))
    return result


def random_graph(seed, steps=12):
    """Layers, views and elementwise nodes in any order, with shared tensors and several outputs."""
    b = Sketch(seed)

    def pick(*options):
        return options[b.rng.integers(len(options))]

    def axis_of(x):
        return int(b.rng.integers(b.types[x].rank))

    def shuffled(x):
        return b.transpose(x, b.rng.permutation(b.types[x].rank))

    def broadcastable(x):
        shape = [dim if isinstance(dim, int) and pick(0, 0, 1) else 1 for dim in b.shape(x)]
        return b.noise(*shape[pick(0, 0, 1, len(shape)) :])

    def partner(x):
        return pick(
            *(
                name
                for name in made
                if all(a in (1, full) for a, full in zip(b.shape(name), b.shape(x), strict=False))
                and b.types[name].rank == b.types[x].rank
            )
        )

    def regrouped(x):
        shape, axis, part = list(b.shape(x)), axis_of(x), pick(1, 2, 3)
        if pick(0, 1):
            shape[axis : axis + 2] = [product(shape[axis : axis + 2])]
        elif shape[axis] % part == 0 and len(shape) < 6:
            shape[axis : axis + 1] = pick([part, shape[axis] // part], [shape[axis] // part, part])
        return b.reshape(x, shape)

    def sliced(x):
        axis = axis_of(x)
        size = lowest(b.shape(x)[axis])
        return b.slice(
            x,
            axis,
            *pick((0, 1), (size - 1, 1), (size // 2, size - size // 2), (size - 1, size, -1), (0, (size + 1) // 2, 2)),
        )

    def indices(x, axis, *shape):
        return b.rng.integers(-lowest(b.shape(x)[axis]), lowest(b.shape(x)[axis]), shape)

    def padded(x):
        amounts = [[int(pick(0, 1)) if axis > 1 else pick(0, 0, 0, 1) for axis in range(b.types[x].rank)] for _ in "ab"]
        return b.emit(Pad(*map(tuple, amounts)), x, np.float32(pick(0, 0, 1)))

    def attended(x):
        last = b.types[x].rank - 1
        scores = b.emit(MatMul(), b.map("Tanh", x), b.transpose(b.map("Tanh", x), (*range(last - 1), last, last - 1)))
        scores = b.map("Add", b.map("Mul", scores, 0.25), broadcastable(scores))
        return b.emit(MatMul(), b.emit(Softmax(), scores), x)

    def static(x, axis):
        if b.types[x].rank <= axis or not isinstance(b.shape(x)[axis], int):
            raise GraphError("weights need a fixed size")
        return x

    moves = [
        *[lambda x: b.conv(static(x, 1), pick(4, 6, 12), pick(1, 3), pick(1, 1, 2), pad=pick(None, None, 1))] * 3,
        lambda x: b.conv(static(x, 1), b.shape(x)[1], groups=b.shape(x)[1]),
        lambda x: b.window(pick(MaxPool, AveragePool)((2, 2), pads=(0, 1, 1, 0)), x),
        *[lambda x: b.dense(static(x, -1), pick(2, 6))] * 2,
        *[lambda x: b.map(pick("Add", "Mul", "Sub"), *pick(list, reversed)([x, broadcastable(x)]))] * 3,
        *[lambda x: b.map(pick("Add", "Mul", "Max"), x, partner(x))] * 3,
        lambda x: b.map(pick("Relu", "Neg", "Sigmoid"), x),
        lambda x: b.map("Div", x, pick(3.0, -0.5)),
        lambda x: b.map("Mul", x, b.map("Sigmoid", x)),
        lambda x: b.emit(Dequantize(), x, np.float32(0.5), broadcastable(x)),
        lambda x: b.emit(Concat(axis_of(x)), x, partner(x)),
        lambda x: b.emit(Reduce(pick("mean", "max"), axis_of(x)), x),
        lambda x: b.emit(Accumulate("sum", axis_of(x)), x),
        lambda x: b.emit(Gather(axis := axis_of(x)), x, indices(x, axis, *pick((), (2,), (3,), (2, 2)))),
        lambda x: b.emit(Resample(axis := axis_of(x)), x, indices(x, axis, 3, 2), b.noise(3, 2)),
        lambda x: b.emit(Expand(tuple(pick(1, 2) if dim == 1 else dim for dim in b.shape(x))), x),
        lambda x: b.emit(pick(Softmax(), Normalize(0.5)), x),
        *[shuffled, regrouped, regrouped, sliced] * 2,
        padded,
        attended,
    ]
    made = [b.data(pick(1, 2, BATCH), pick(1, 4, 6), pick(1, 4, LENGTH), pick(4, 6))]
    if BATCH in b.shape(made[0]):  # exporters often give one size several names, which only the run shows to be equal
        made.append(b.map("Add", b.data(symbol("images", 1, 3), *b.shape(made[0])[1:]), 1.0))
    while len(made) <= steps:
        with contextlib.suppress(GraphError), assumptions() as trusted:  # this move does not fit that tensor
            result = pick(*moves)(pick(*made[-1:] * 8, *made))
            holds = all(lowest(x) == lowest(y) and highest(x) == highest(y) for x, y in trusted)
            if holds and b.types[result].rank and highest(b.types[result].size) < 5000:
                made.append(result)
    return b.graph(made[-1], *(pick(*made[1:]) for _ in range(pick(0, 0, 1, 2))))
