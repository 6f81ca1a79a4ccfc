"""Recognising LayerNorm, RMSNorm and Softmax in reductions and elementwise nodes."""

from collections.abc import Iterator
from dataclasses import dataclass

from ir import Builder, Graph, Node, rewrite
from ir.dims import product
from ir.ops import Normalize, Op, Reduce, Softmax
from ir.tensors import FLOAT
from passes.context import Context
from passes.simplify.matching import both_ways, padded, scalar
from passes.simplify.views import before_reshape, inverse, reshape, transpose


@dataclass(frozen=True)
class RecognizeNorms:
    """Make one Normalize or Softmax of each. A norm's gain and bias stay behind it as elementwise nodes."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        return rewrite(graph, normalize, keras_normalize, softmax)


def normalize(builder: Builder, node: Node) -> str | None:
    """x / sqrt(mean(x^2) + epsilon), where x may have had its mean taken off."""
    for x, spread, gain in _quotients(builder, node):
        for variance, epsilon, axes in _variances(builder, spread, x):
            source = _less_its(builder, "mean", x, axes)
            if _square_averaged(builder, variance, axes) == x or (
                source and _is_variance(builder, variance, source, axes)
            ):
                result = _along(builder, Normalize(epsilon, centred=source is not None), source or x, axes)
                return builder.map("Mul", result, gain) if gain else result
    return None


def keras_normalize(builder: Builder, node: Node) -> str | None:
    """x * factor + (bias - mean(x) * factor), where the factor is gain / sqrt(variance + epsilon)."""
    for scaled, shift in both_ways(node) if node.kind == "Add" else ():
        first, difference = builder.producer(scaled, "Mul"), builder.producer(shift, "Sub")
        if not first or not difference or not (second := builder.producer(difference.inputs[1], "Mul")):
            continue
        for x, spread, gain in _quotients(builder, first):
            means = [mean for mean, factor in both_ways(second) if (x, factor) in both_ways(first)]
            for variance, epsilon, axes in _variances(builder, spread, x) if means else ():
                if _operand_of(builder, "mean", means[0], axes) == x and _is_variance(builder, variance, x, axes):
                    result = builder.map("Mul", _along(builder, Normalize(epsilon), x, axes), gain or 1.0)
                    return builder.map("Add", result, difference.inputs[0])
    return None


def softmax(builder: Builder, node: Node) -> str | None:
    """exp(x) / sum(exp(x)), where x may have had its maximum taken off."""
    for weights, total, gain in _quotients(builder, node):
        exp, axes = builder.producer(weights, "Exp"), _reduced_axes(builder, total, weights)
        if exp and not gain and axes and _operand_of(builder, "sum", total, axes) == weights:
            x = exp.inputs[0]
            return _along(builder, Softmax(), _less_its(builder, "max", x, axes) or x, axes)
    return None


def _quotients(builder: Builder, node: Node) -> list[tuple[str, str, str | None]]:
    """The ways to read a node as x / divisor, or as x * (1 / divisor * gain)."""
    if node.kind not in ("Mul", "Div") or builder.dtype(node.inputs[0]) != FLOAT:
        return []
    if node.kind == "Div":
        return [(node.inputs[0], node.inputs[1], None)]
    found = []
    for x, factor in both_ways(node):
        scaled = builder.producer(factor, "Mul")
        for reciprocal, gain in both_ways(scaled) if scaled else [(factor, None)]:
            if (divide := builder.producer(reciprocal, "Div")) and scalar(builder, divide.inputs[0]) == 1:
                found.append((x, divide.inputs[1], gain))
    return found


def _variances(builder: Builder, spread: str, x: str) -> Iterator[tuple[str, float, range]]:
    """The ways to read a divisor of x as sqrt(variance + epsilon), with the axes that the variance would be over."""
    root = builder.producer(spread, "Sqrt")
    total = builder.producer(root.inputs[0], "Add") if root else None
    for variance, small in both_ways(total) if total else ():
        epsilon, axes = scalar(builder, small), _reduced_axes(builder, variance, x)
        if epsilon is not None and epsilon >= 0 and axes and builder.types[small].rank <= builder.types[x].rank:
            yield variance, epsilon, axes


def _reduced_axes(builder: Builder, statistic: str, x: str) -> range | None:
    """The run of axes along which a statistic broadcasts against x, if it is of the same size along the others."""
    shape = builder.shape(x)
    if builder.types[statistic].rank > len(shape):
        return None
    small = padded(builder.shape(statistic), len(shape))
    differing = [axis for axis, size in enumerate(shape) if size != small[axis]]
    axes = range(differing[0], differing[-1] + 1) if differing else None
    return axes if axes and all(small[axis] == 1 for axis in axes) else None


def _operand_of(builder: Builder, function: str, statistic: str, axes: range) -> str | None:
    """The tensor that gives a statistic when these of its axes are reduced, as one."""
    node = builder.producer(before_reshape(builder, statistic))
    if not node or not isinstance(node.op, Reduce) or node.op.function != function:
        return None
    flat, axis = builder.shape(node.inputs[0]), node.op.axis
    for x in (node.inputs[0], before_reshape(builder, node.inputs[0])):
        shape = builder.shape(x)
        alike = (product(flat[:axis]), flat[axis]) == (
            product(shape[: axes.start]),
            product(shape[axes.start : axes.stop]),
        )
        if alike and _reduced_axes(builder, statistic, x) == axes:
            return x
    return None


def _less_its(builder: Builder, function: str, tensor: str, axes: range) -> str | None:
    """x, if the tensor is x less its own mean or max."""
    node = builder.producer(tensor, "Sub")
    return node.inputs[0] if node and _operand_of(builder, function, node.inputs[1], axes) == node.inputs[0] else None


def _squared(builder: Builder, tensor: str | None) -> str | None:
    node = builder.producer(tensor, "Mul", "Pow") if tensor else None
    if not node:
        return None
    x, other = node.inputs
    return x if (other == x if node.kind == "Mul" else scalar(builder, other) == 2) else None


def _square_averaged(builder: Builder, statistic: str, axes: range) -> str | None:
    """x, if the statistic is mean(x^2)."""
    return _squared(builder, _operand_of(builder, "mean", statistic, axes))


def _is_variance(builder: Builder, statistic: str, x: str, axes: range) -> bool:
    """mean((x - mean(x))^2); or mean(x^2) - mean(x)^2, which may be kept from going below 0."""
    if deviation := _square_averaged(builder, statistic, axes):
        return _less_its(builder, "mean", deviation, axes) == x
    if floor := builder.producer(statistic, "Relu"):
        statistic = floor.inputs[0]
    if not (node := builder.producer(statistic, "Sub")) or not (mean := _squared(builder, node.inputs[1])):
        return False
    return _square_averaged(builder, node.inputs[0], axes) == x == _operand_of(builder, "mean", mean, axes)


def _along(builder: Builder, op: Op, x: str, axes: range) -> str:
    """Apply an operator on rows to a run of axes."""
    shape = builder.shape(x)
    joined = (*shape[: axes.start], product(shape[axes.start : axes.stop]), *shape[axes.stop :])
    order = (*(axis for axis in range(len(joined)) if axis != axes.start), axes.start)
    rows = builder.emit(op, transpose(builder, reshape(builder, x, joined), order))
    return reshape(builder, transpose(builder, rows, inverse(order)), shape)
