"""What benchmarks.operators times: each family's operators, in the shapes that take different paths."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir import Array


@dataclass(frozen=True)
class Input:
    """Values drawn evenly from low up to high."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    constant: bool = False

    def draw(self, rng: np.random.Generator) -> Array:
        values = rng.uniform(self.low, self.high, self.shape)
        return (values if self.dtype.startswith("float") else np.floor(values)).astype(self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype} ".removeprefix("float32 ") + "x".join(map(str, self.shape))


class Case:
    """One node. Its operands are Inputs, constants as Python values, or None where one is left out."""

    def __init__(self, operator: str, *operands: object, results: int = 1, **attributes: Any) -> None:
        self.operator, self.operands, self.results, self.attributes = operator, operands, results, attributes

    def __str__(self) -> str:
        attributes = (f"{name}={value}" for name, value in self.attributes.items())
        return f"{self.operator}({', '.join([*(str(x) for x in self.operands if x is not None), *attributes])})"


def floats(*shape: int) -> Input:
    return Input(shape)


def weights(*shape: int) -> Input:
    return Input(shape, low=-0.05, high=0.05, constant=True)


def indices(size: int, *shape: int) -> Input:
    return Input(shape, "int64", 0, size)


MAP, PICTURE, SMALL_MAP = floats(1, 64, 112, 112), floats(1, 3, 512, 512), floats(1, 64, 56, 56)
MATRIX, TOKENS, CUBE = floats(1000, 1000), floats(4, 256, 768), floats(1, 16, 16, 32, 32)
POSITIVE, FRACTIONS = replace(MATRIX, low=0.1), replace(MATRIX, low=-0.9, high=0.9)
CODES, INTEGERS, FLAGS = (
    Input(MAP.shape, "uint8", 0, 256),
    Input(MATRIX.shape, "int32", 1, 999),
    Input(MATRIX.shape, "bool", 0, 2),
)
SAME = {"kernel_shape": [3, 3], "pads": [1] * 4}

FAMILIES = {
    "arithmetic": [
        Case("Add", MAP, MAP),
        Case("Mul", MAP, floats(64, 1, 1)),
        Case("Div", floats(1000, 1), floats(1000)),
        Case("Sub", floats(300_000, 3), floats(3)),
        Case("Add", floats(4, 12, 128, 128), floats(4, 1, 1, 128)),
        Case("Pow", POSITIVE, MATRIX),
        Case("Pow", MATRIX, 3.0),
        Case("Mod", MATRIX, POSITIVE, fmod=1),
        Case("Less", MATRIX, MATRIX),
        Case("Where", FLAGS, MATRIX, MATRIX),
        Case("And", FLAGS, FLAGS),
        Case("Add", INTEGERS, INTEGERS),
        Case("Div", INTEGERS, INTEGERS),
        Case("Equal", indices(9, 1000, 1000), 3),
        Case("Cast", CODES, to=1),
        Case("Cast", MATRIX, to=6),
        Case("Cast", MATRIX, to=10),
        Case("QuantizeLinear", MAP, 0.02),
        Case("DequantizeLinear", CODES, 0.02),
    ],
    "functions": [
        *(Case(name, MATRIX) for name in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "Softplus", "Elu")),
        *(Case(name, MATRIX) for name in ("Exp", "Sin", "Tan", "Atan", "Sinh", "Asinh")),
        *(Case(name, POSITIVE) for name in ("Log", "Sqrt")),
        Case("Asin", FRACTIONS),
    ],
    "movement": [
        Case("Transpose", MAP, perm=[0, 2, 3, 1]),
        Case("Transpose", floats(1, 112, 112, 64), perm=[0, 3, 1, 2]),
        Case("Transpose", PICTURE, perm=[0, 2, 3, 1]),
        Case("Transpose", Input((1, 512, 512, 3), "uint8", 0, 256), perm=[0, 3, 1, 2]),
        Case("Transpose", floats(1024, 1024)),
        Case("Transpose", indices(9, 700, 700)),
        Case("Transpose", floats(4, 256, 12, 64), perm=[0, 2, 1, 3]),
        Case("Transpose", floats(8000, 2, 58), perm=[0, 2, 1]),
        Case("DepthToSpace", MAP, blocksize=2, mode="CRD"),
        Case("SpaceToDepth", PICTURE, blocksize=2),
        Case("Concat", MAP, MAP, axis=1),
        Case("Concat", floats(200_000, 4), floats(200_000, 1), axis=1),
        Case("Split", TOKENS, results=3, axis=2, num_outputs=3),
        Case("Slice", MAP, [1, 1], [112, 112], [2, 3], [2, 2]),
        Case("Slice", MATRIX, [-1], [-1001], [1], [-1]),
        Case("Expand", floats(1000, 1), [1000, 1000]),
        Case("Tile", floats(250, 250), [4, 4]),
        *(Case("Pad", MAP, [0, 0, 2, 2] * 2, mode=mode) for mode in ("constant", "reflect", "edge")),
        Case("Trilu", MATRIX),
    ],
    "indexing": [
        Case("Gather", floats(5000, 768), indices(5000, 1024)),
        Case("Gather", MATRIX, indices(1000, 1000), axis=1),
        Case("GatherElements", MATRIX, indices(1000, 1000, 500), axis=1),
        Case("GatherElements", MATRIX, indices(1000, 500, 1000), axis=0),
        Case("GatherND", MAP, indices(1, 5000, 3)),
        Case("GatherND", MATRIX, indices(1000, 200_000, 2)),
        Case("ScatterElements", MATRIX, indices(1000, 1000, 200), floats(1000, 200), axis=1, reduction="add"),
        Case("ScatterND", MATRIX, indices(1000, 500, 1), floats(500, 1000)),
        Case("OneHot", indices(1000, 1000), 1000, [0.0, 1.0]),
    ],
    "reductions": [
        Case("ReduceSum", MATRIX, [0]),
        Case("ReduceSum", MATRIX, [1]),
        Case("ReduceSum", floats(300_000, 3), [0]),
        Case("ReduceSum", floats(250_000, 4), [1]),
        Case("ReduceSum", INTEGERS, [0]),
        Case("ReduceMax", INTEGERS, [1]),
        Case("ReduceMax", MATRIX),
        Case("ReduceMean", floats(16, 64, 28, 28), [0, 2, 3]),
        Case("ReduceL2", TOKENS, [2]),
        Case("ReduceLogSumExp", MATRIX, [1]),
        Case("ArgMax", MATRIX, axis=1),
        Case("ArgMax", MAP, axis=1),
        Case("CumSum", MATRIX, 0),
        Case("CumSum", MATRIX, 1),
    ],
    "pools": [
        Case("MaxPool", MAP, strides=[2, 2], **SAME),
        Case("MaxPool", CODES, strides=[2, 2], **SAME),
        Case("MaxPool", PICTURE, kernel_shape=[2, 2], strides=[2, 2]),
        Case("MaxPool", floats(1, 256, 20, 20), kernel_shape=[5, 5], pads=[2] * 4),
        Case("MaxPool", floats(1, 64, 16000), kernel_shape=[4], strides=[4]),
        Case("MaxPool", CUBE, kernel_shape=[2, 2, 2], strides=[2, 2, 2]),
        Case("AveragePool", MAP, **SAME),
        Case("GlobalAveragePool", MAP),
        Case("GlobalAveragePool", floats(8, 2048, 7, 7)),
    ],
    "resizing": [
        *(Case("Resize", SMALL_MAP, None, [1.0, 1, 2, 2], mode=mode) for mode in ("nearest", "linear", "cubic")),
        Case("Resize", PICTURE, None, None, [1, 3, 700, 700], mode="nearest"),
        Case("Resize", PICTURE, None, None, [1, 3, 224, 224], mode="linear"),
        Case("Resize", PICTURE, None, None, [1, 3, 224, 224], mode="linear", antialias=1),
        Case("GridSample", SMALL_MAP, Input((1, 100, 100, 2), low=-1, high=1)),
        Case("GridSample", PICTURE, Input((1, 256, 256, 2), low=-1, high=1)),
    ],
    "selection": [
        Case("TopK", MATRIX, [5], results=2),
        Case("TopK", floats(4, 100_000), [1000], results=2),
        Case("TopK", floats(100, 1000), [1000], results=2),
        Case("NonZero", FLAGS),
        Case("Compress", floats(1_000_000), Input((1_000_000,), "bool", 0, 2)),
        Case("NonMaxSuppression", floats(1, 8000, 4), floats(1, 20, 8000), [100], [0.5], [1.0]),
    ],
    "normalization": [
        Case("Softmax", MATRIX),
        Case("Softmax", MAP, axis=1),
        Case("Softmax", floats(250_000, 4)),
        Case("LogSoftmax", MATRIX),
        Case("LayerNormalization", TOKENS, weights(768), weights(768)),
        Case("InstanceNormalization", MAP, weights(64), weights(64)),
        Case("BatchNormalization", MAP, *[replace(weights(64), low=1, high=2)] * 4),
        Case("LRN", SMALL_MAP, size=5),
    ],
    "products": [
        Case("MatMul", floats(512, 512), floats(512, 512)),
        Case("MatMul", floats(48, 128, 64), floats(48, 64, 128)),
        Case("MatMul", floats(1, 2048), weights(2048, 2048)),
        Case("MatMul", MATRIX, floats(1000)),
        Case("Gemm", floats(256, 768), weights(768, 768), weights(768), transB=1),
        Case("Einsum", floats(16, 128, 64), floats(16, 128, 64), equation="bid,bjd->bij"),
    ],
    "convolutions": [
        Case("Conv", SMALL_MAP, weights(64, 64, 3, 3), **SAME),
        Case("Conv", MAP, weights(64, 1, 3, 3), group=64, **SAME),
        Case("Conv", SMALL_MAP, weights(64, 4, 3, 3), group=16, **SAME),
        Case("Conv", PICTURE, weights(16, 3, 3, 3), strides=[2, 2], **SAME),
        Case("Conv", PICTURE, weights(1, 3, 3, 3), **SAME),
        Case("Conv", floats(1, 64, 4000), weights(64, 64, 5), dilations=[2]),
        Case("Conv", CUBE, weights(16, 16, 3, 3, 3), pads=[1] * 6),
        Case("ConvTranspose", SMALL_MAP, weights(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4),
    ],
    "recurrent": [
        Case(name, floats(50, batch, 128), weights(1, gates * 256, 128), weights(1, gates * 256, 256), hidden_size=256)
        for name, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1))
        for batch in (1, 16)
    ],
}
