"""What the rules ask about the nodes around them."""

import math

import numpy as np

from ir import Builder, Node, Shape, TensorType
from ir.ops import ELEMENTWISE, Convolution, Normalize, Op, Softmax
from ir.tensors import FLOAT

TOLERANCE = 2e-5  # models spell 1/6 and sqrt(2) to five digits or more


def result_of(builder: Builder, node: Node) -> TensorType:
    return node.op.infer(*(builder.types[name] for name in node.inputs))


def private_producer(builder: Builder, tensor: str, *kinds: str) -> Node | None:
    """The producer of a tensor that has one reader, which may therefore take over its work."""
    return builder.producer(tensor, *kinds) if builder.uses[tensor] == 1 else None


def works_on_rows(op: Op) -> bool:
    """Whether each row of the result comes from the same row of the first input alone."""
    return isinstance(op, Normalize | Softmax) or (isinstance(op, Convolution) and op.is_pointwise)


def fusion_rank(builder: Builder, tensor: str) -> int:
    """How much is gained when elementwise nodes read a tensor just as it is computed."""
    op = node.op if (node := builder.producer(tensor)) else None
    return 2 if isinstance(op, Convolution) else isinstance(op, (Normalize, *ELEMENTWISE))


def both_ways(node: Node) -> list[tuple[str, str]]:
    """The operands of a commutative node, in either order."""
    first, second = node.inputs
    return [(first, second), (second, first)]


def scalar(builder: Builder, tensor: str) -> float | None:
    value = builder.constants.get(tensor)
    return value.item() if value is not None and value.size == 1 else None


def is_close(value: float | None, wanted: float) -> bool:
    return value is not None and math.isclose(value, wanted, rel_tol=TOLERANCE)


def padded(shape: Shape, rank: int) -> Shape:
    """A shape as broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


def peel_gain(builder: Builder, tensor: str) -> tuple[str, float] | None:
    """x and the gain, if a float tensor is x times one finite number other than 0."""
    node = builder.producer(tensor, "Mul", "Div")
    if not node or builder.dtype(tensor) != FLOAT:
        return None
    for x, other in both_ways(node)[: 2 if node.kind == "Mul" else 1]:
        if (value := scalar(builder, other)) and np.isfinite(value) and builder.shape(x) == builder.shape(tensor):
            return x, value if node.kind == "Mul" else 1 / value
    return None
