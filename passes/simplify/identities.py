"""Nodes that compute nothing new."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ir import Builder, Graph, Node, rewrite
from ir.dims import lowest
from ir.ops import ELEMENTWISE, Cast, Concat, Dequantize, Expand, Gather, Map, Pad, Quantize, Slice
from ir.ops.base import numbers
from ir.tensors import BOOL, CODE
from passes.context import Context
from passes.simplify.matching import both_ways, private_producer, result_of, scalar
from passes.simplify.views import before_reshape, merge_views

MOST_PARTS = 32  # of a Concat that its readers look into, which keeps the work linear
SMALL_BYTES = 1 << 14  # constants up to this size are compared by value; larger ones are weights, and by name


@dataclass(frozen=True)
class RemoveIdentities:
    """Drop what changes nothing, leave broadcasting to the last moment, and compute each value once."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        graph = rewrite(graph, drop_empty, merge_views, gather_as_slice, drop_neutral, delay_broadcast)
        return tidy(
            rewrite(graph, merge_views, drop_movement, merge_slices, merge_concats, drop_neutral, drop_requantization)
        )


def tidy(graph: Graph) -> Graph:
    """Merge the views and the repeated nodes that other rules leave behind."""
    return rewrite(rewrite(graph, merge_views), ReuseResults())


@dataclass(frozen=True)
class ReuseResults:
    """A rule that remembers the nodes of one sweep."""

    seen: dict[Hashable, str] = field(default_factory=dict)

    def __call__(self, builder: Builder, node: Node) -> str | None:
        if all(name in builder.constants for name in node.inputs) and node.inputs:
            return None  # it is about to be folded
        first = self.seen.setdefault((node.op, *(_identity(builder, name) for name in node.inputs)), node.output)
        return first if first != node.output and first in builder.types else None


def _identity(builder: Builder, tensor: str) -> Hashable:
    value = builder.constants.get(tensor)
    return tensor if value is None or value.nbytes > SMALL_BYTES else (builder.types[tensor], value.tobytes())


def gather_as_slice(builder: Builder, node: Node) -> str | None:
    """Constant indices that are evenly spaced."""
    if not isinstance(node.op, Gather) or node.inputs[1] not in builder.constants:
        return None
    x, indices, axis = node.inputs[0], builder.constants[node.inputs[1]].ravel(), node.op.axis
    size, steps = builder.shape(x)[axis], np.diff(indices)
    if not indices.size or not steps.all() or np.any(steps != steps[:1]):
        return None
    low, high = int(indices.min()), int(indices.max())
    if low < 0 <= high or low < -lowest(size) or high >= lowest(size):
        return None
    start = int(indices[0]) + (size if low < 0 else 0)
    taken = builder.slice(x, axis, start, indices.size, int(steps[0]) if steps.size else 1)
    return builder.reshape(taken, result_of(builder, node).shape)


def delay_broadcast(builder: Builder, node: Node) -> str | None:
    """Compute before repeating: f(Expand(x)) is Expand(f(x)), and often no Expand is left."""
    if not isinstance(node.op, (*ELEMENTWISE, Expand)):
        return None
    operands = [unexpanded(builder, name) for name in node.inputs]
    if (plain := _decided(builder, node, operands)) is None and operands == list(node.inputs):
        return None
    return builder.emit(Expand(result_of(builder, node).shape), plain or builder.emit(node.op, *operands))


def unexpanded(builder: Builder, tensor: str) -> str:
    """The least tensor that broadcasts to this one."""
    if node := builder.producer(tensor, "Expand"):
        tensor = node.inputs[0]
    if (value := builder.constants.get(tensor)) is None or value.size <= 1:
        return tensor
    for axis in range(value.ndim):
        first = value.take([0], axis)
        value = first if np.array_equal(value.take([-1], axis), first) and np.all(value == first) else value
    return tensor if value.shape == builder.shape(tensor) else builder.constant(value, value.dtype)


def _decided(builder: Builder, node: Node, operands: list[str]) -> str | None:
    """The value of a logical node that one operand settles. Attention masks are built from many such."""
    known = [scalar(builder, name) for name in operands]
    if node.kind == "Where" and known[0] is not None:
        return operands[1 if known[0] else 2]
    if node.kind in ("And", "Or") and builder.dtype(operands[0]) == BOOL:
        for index, value in enumerate(known):
            if value is not None:
                return operands[1 - index if value == (node.kind == "And") else index]
    if node.kind == "LessOrEqual" and known[0] == 0 and builder.producer(before_reshape(builder, operands[1]), "Iota"):
        return builder.constant(True)
    return None


def drop_empty(builder: Builder, node: Node) -> str | None:
    result = result_of(builder, node)
    empty = result.is_static and result.size == 0
    return builder.constant(np.zeros(numbers(result.shape)), result.dtype) if empty else None


def drop_movement(builder: Builder, node: Node) -> str | None:
    """Movement that leaves every element where it was."""
    match node.op:
        case Concat(axis):
            parts = [name for name in node.inputs if builder.shape(name)[axis] != 0] or [node.inputs[0]]
            if len(parts) == 1:
                return parts[0]
            return builder.emit(node.op, *parts) if len(parts) < len(node.inputs) else None
        case Expand() if (result := result_of(builder, node)).size == builder.types[node.inputs[0]].size != 0:
            return builder.reshape(node.inputs[0], result.shape)
        case Pad() | Cast() | Slice(start=0, step=1) if result_of(builder, node) == builder.types[node.inputs[0]]:
            return node.inputs[0]
    return None


def merge_slices(builder: Builder, node: Node) -> str | None:
    """A Slice of a Slice, or of one part of a Concat."""
    if not isinstance(op := node.op, Slice) or not (inner := builder.producer(node.inputs[0])):
        return None
    if isinstance(inner.op, Slice) and inner.op.axis == op.axis:
        start, step = inner.op.start + op.start * inner.op.step, inner.op.step * op.step
        return builder.slice(inner.inputs[0], op.axis, start, op.count, step)
    if inner.op == Concat(op.axis) and op.step > 0 and len(inner.inputs) < MOST_PARTS:
        start = op.start
        for part in inner.inputs:
            size = builder.shape(part)[op.axis]
            if lowest(start) >= 0 and lowest(size - start - (op.count - 1) * op.step) > 0:
                return builder.slice(part, op.axis, start, op.count, op.step)
            start -= size
    return None


def merge_concats(builder: Builder, node: Node) -> str | None:
    if not isinstance(node.op, Concat):
        return None
    parts: list[str] = []
    for name in node.inputs:
        inner = private_producer(builder, name)
        parts += inner.inputs if inner and inner.op == node.op and len(inner.inputs) < MOST_PARTS else [name]
    return builder.emit(node.op, *parts) if len(parts) > len(node.inputs) else None


NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Max": -np.inf, "Min": np.inf}


def drop_neutral(builder: Builder, node: Node) -> str | None:
    """x + 0, x * 1 and their like, and functions that undo or repeat themselves."""
    if node.kind in NEUTRAL:
        for x, other in both_ways(node)[: 1 if node.kind in ("Sub", "Div") else 2]:
            if scalar(builder, other) == NEUTRAL[node.kind] and builder.types[x] == result_of(builder, node):
                return x
    if isinstance(node.op, Map) and (inner := builder.producer(node.inputs[0], node.kind)):
        return {"Not": inner.inputs[0], "Neg": inner.inputs[0], "Relu": inner.output}.get(node.kind)
    return None


def drop_requantization(builder: Builder, node: Node) -> str | None:
    """A Quantize that gives back every code of the Dequantize before it."""
    if not isinstance(node.op, Quantize) or not (inner := builder.producer(node.inputs[0], "Dequantize")):
        return None
    codes, names = inner.inputs[0], (*inner.inputs[1:], *node.inputs[1:])
    settings = [builder.constants[name] for name in names if name in builder.constants]
    if len(settings) < len(names) or builder.types[codes] != result_of(builder, node):
        return None
    if np.broadcast(*settings).size * 4 > SMALL_BYTES:
        return None
    scale, zero, gain, new_zero = (each.ravel() for each in np.broadcast_arrays(*settings))
    every = np.arange(256, dtype=CODE)[:, None]
    again = node.op.evaluate(Dequantize().evaluate(every, scale, zero), gain, new_zero)
    return codes if np.all(again == every) else None
