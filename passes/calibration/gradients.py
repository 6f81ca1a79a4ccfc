"""Gradients of the core operators, good enough to tell which layers matter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ir import Array, Graph, Node, ops
from ir.dims import value_of
from ir.tensors import FLOAT
from passes.calibration.watch import Run

TABLE = 2048  # the points at which the slope of a costly function is worked out
MOVES = (ops.Concat, ops.Gather, ops.GatherAlong, ops.Pad, ops.Slice, ops.Trim)
LINEAR = ("Add", "Sub", "Neg", "Reshape", "Transpose", "Expand", "Concat", "Slice", "Pad", "AveragePool")


def needs(node: Node) -> Sequence[str]:
    """The tensors whose values the gradient depends on."""
    if node.kind in LINEAR or (isinstance(node.op, ops.Reduce) and node.op.function in ("sum", "mean")):
        return ()
    if node.kind == "Conv":
        return node.inputs[1:2]
    if node.kind in ("Relu", "Clip", "Softmax"):
        return (*node.inputs[1:], node.output)
    return node.inputs if isinstance(node.op, ops.Map | ops.MatMul | ops.Attention) else (*node.inputs, node.output)


def shape_in(run: Run, graph: Graph, tensor: str) -> tuple[int, ...]:
    return tuple(value_of(dim, run.sizes) for dim in graph.types[tensor].shape)


def pull_back(
    graph: Graph, node: Node, run: Run, gradient: Array, wanted: Sequence[bool], rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """The gradient at each wanted float input of a node, from that at its output."""

    def value(name: str) -> Array:
        """Where it was not needed, only its shape is right."""
        known = run.values.get(name)
        return np.broadcast_to(np.float32(0), shape_in(run, graph, name)) if known is None else known

    op, inputs, output = node.op.at(run.sizes), [value(name) for name in node.inputs], value(node.output)
    moves = isinstance(op, MOVES) or (isinstance(op, ops.Scatter) and op.function == "Replace")
    rule = _moved if moves else _RULES.get(type(op))
    for index, (name, x) in enumerate(zip(node.inputs, inputs)):
        if wanted[index] and graph.types[name].dtype == FLOAT:
            if not x.size or not gradient.size:
                yield name, np.zeros(x.shape, FLOAT)
            elif (pulled := rule(op, index, gradient, inputs, output) if rule else None) is None:
                yield name, _guess(gradient, x, output, rng)
            else:
                yield name, _summed_to(x.shape, np.asarray(pulled, FLOAT))


def _guess(gradient: Array, x: Array, output: Array, rng: np.random.Generator) -> Array:
    """With no rule for an operator, suppose that it keeps the ratio of noise to signal."""
    gain = np.mean(np.square(output)) / (np.mean(np.square(x)) + 1e-30) if x.any() else 1
    return rng.standard_normal(x.shape, FLOAT) * np.float32(np.sqrt(np.square(gradient).sum() * gain / x.size))


def _summed_to(shape: tuple[int, ...], gradient: Array) -> Array:
    """Undo broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


def _map(op: ops.Map, index: int, g: Array, inputs: list[Array], y: Array) -> Array:
    match op.function:
        case "Add" | "Sub" | "Neg":
            return -g if op.function == "Neg" or (op.function, index) == ("Sub", 1) else g
        case "Mul" | "Fma":
            return g if index == 2 else g * inputs[1 - index]
        case "Relu":
            return g * (y > 0)
        case "Clip":
            return g * ((y > inputs[1]) & (y < inputs[2]) if index == 0 else y == inputs[index])
        case "Where":
            return g * (inputs[0] == (index == 1))

    def slope(x: Array, step: Array) -> Array:
        above, below = (op.evaluate(*inputs[:index], x + d, *inputs[index + 1 :]) for d in (step, -step))
        return np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)

    x = inputs[index]
    if x.size > TABLE and sum(each.size > 1 for each in inputs) == 1:
        low, step = x.min(), np.ptp(x) / TABLE
        if 0 < step < 0.1:
            slopes = slope(low + step * (np.arange(TABLE + 1, dtype=FLOAT) + 0.5), step / 2).ravel()
            return g * slopes.take(((x - low) * (1 / step)).astype(np.int32), mode="clip")
    return g * slope(x, np.abs(x) / 128 + np.float32(1e-4))


def _moved(op: ops.Op, index: int, g: Array, inputs: list[Array], y: Array) -> Array:
    """Move the elements' numbers as the operator moves them, and see where each went."""
    x = inputs[index]
    others = [np.zeros(each.shape, np.int32) if each.dtype == FLOAT else each for each in inputs]
    others[index] = np.arange(1, x.size + 1, dtype=np.int32).reshape(x.shape)
    return np.bincount(op.evaluate(*others).ravel(), g.ravel(), x.size + 1)[1:].reshape(x.shape)


def _scattered(op: ops.Window, shape: tuple[int, ...], part: Callable[[int], Array]) -> Array:
    """The sum of what each cell of the kernel hands back to the inputs that it met."""
    if op.is_pointwise:
        return part(0)
    (batch, height, width, channels), (top, left, bottom, right) = shape, ops.base.numbers(op.pads)
    total = np.zeros((batch, top + height + bottom, left + width + right, channels), FLOAT)
    for cell, view in enumerate(replace(op, pads=(0, 0, 0, 0)).taps(total)):
        view += part(cell)
    return total[:, top : top + height, left : left + width]


def _conv(op: ops.Conv, index: int, g: Array, inputs: list[Array], y: Array) -> Array | None:
    if index:
        return None
    x, weights, _ = inputs
    cells = weights.reshape(op.groups, len(weights) // op.groups, -1, weights.shape[3]).transpose(2, 0, 1, 3)
    if cells.shape[2:] == (1, 1):
        return _scattered(op, x.shape, lambda cell: g * cells[cell].ravel())
    rows = g.reshape(-1, *cells.shape[1:3]).transpose(1, 0, 2)
    return _scattered(op, x.shape, lambda cell: (rows @ cells[cell]).transpose(1, 0, 2).reshape(*g.shape[:-1], -1))


def _max_pool(op: ops.MaxPool, index: int, g: Array, inputs: list[Array], y: Array) -> Array:
    winners = [tap == y for tap in op.taps(inputs[0], -np.inf)]
    return _scattered(op, inputs[0].shape, lambda cell: g * winners[cell])


def _average_pool(op: ops.AveragePool, index: int, g: Array, inputs: list[Array], y: Array) -> Array:
    share = g / (op.kernel[0] * op.kernel[1])
    return _scattered(op, inputs[0].shape, lambda _: share)


def _reduce(op: ops.Reduce, index: int, g: Array, inputs: list[Array], y: Array) -> Array | None:
    x = inputs[0]
    if op.function in ("sum", "mean"):
        return np.broadcast_to(g / x.shape[op.axis] if op.function == "mean" else g, x.shape)
    return g * (x == y) if op.function in ("min", "max") else None


def _normalize(op: ops.Normalize, index: int, g: Array, inputs: list[Array], y: Array) -> Array:
    x = inputs[0]
    if op.centred:
        x, g = x - x.mean(-1, keepdims=True), g - g.mean(-1, keepdims=True)
    return (g - y * (g * y).mean(-1, keepdims=True)) / np.sqrt((x * x).mean(-1, keepdims=True) + op.epsilon)


def _softmax(g: Array, y: Array) -> Array:
    return y * (g - (g * y).sum(-1, keepdims=True))


def _attention(op: ops.Attention, index: int, g: Array, inputs: list[Array], y: Array) -> Array:
    q, k, v, g = (each.transpose(0, 2, 1, 3) for each in (*inputs[:3], g))
    scores = sum(inputs[3:], q @ k.mT * op.scale)
    weights = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), -30))  # subnormal numbers are slow
    weights /= weights.sum(-1, keepdims=True)
    if index == 2:
        return (weights.mT @ g).transpose(0, 2, 1, 3)
    at_scores = _softmax(g @ v.mT, weights)
    if index == 3:
        return at_scores
    return (at_scores.mT @ q if index else at_scores @ k).transpose(0, 2, 1, 3) * op.scale


_RULES: dict[type[ops.Op], Callable[[Any, int, Array, list[Array], Array], Array | None]] = {
    ops.Attention: _attention,
    ops.AveragePool: _average_pool,
    ops.Conv: _conv,
    ops.Expand: lambda op, index, g, inputs, y: g,
    ops.Map: _map,
    ops.MatMul: lambda op, index, g, inputs, y: inputs[0].mT @ g if index else g @ inputs[1].mT,
    ops.MaxPool: _max_pool,
    ops.Normalize: _normalize,
    ops.Reduce: _reduce,
    ops.Reshape: lambda op, index, g, inputs, y: g.reshape(inputs[0].shape),
    ops.Softmax: lambda op, index, g, inputs, y: _softmax(g, y),
    ops.Transpose: lambda op, index, g, inputs, y: g.transpose(np.argsort(op.perm)),
}
