"""Which order of axes a node should work in, if it can work in any: a look ahead, and a rule that counts copies."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

from ir import Builder, Graph, Node, Shape, TensorType
from ir.dims import highest
from ir.ops import (
    ELEMENTWISE,
    Accumulate,
    ArgReduce,
    Concat,
    Convolution,
    Expand,
    Gather,
    MatMul,
    Op,
    Pad,
    Reduce,
    Resample,
    Reshape,
    Slice,
    Transpose,
)
from passes.simplify.matching import fusion_rank, padded, result_of, works_on_rows
from passes.simplify.views import Digit, View, inverse, transpose, transposed_view

Order: TypeAlias = tuple[int, ...]  # a tensor's axes, from the slowest in memory to the fastest
ALONG_AN_AXIS = (Slice, Concat, Reduce, ArgReduce, Accumulate, Gather, Resample)


@dataclass(frozen=True)
class WorkInCheapestOrder:
    """A rule. Of the orders in which the operands lie and the result is wanted, it takes the one that copies least."""

    wanted: Mapping[str, set[Order]]

    def __call__(self, builder: Builder, node: Node) -> str | None:
        free = _reorderable(node, builder.types)
        if not (operands := [name for name in free if name not in builder.constants]):
            return None
        result, wanted = result_of(builder, node), self.wanted[node.output]
        given = tuple(range(result.rank))
        views = [View.of(builder, name).reshaped(padded(builder.shape(name), result.rank)) for name in operands]
        candidates = dict.fromkeys([*sorted(wanted), *(view.memory_order() for view in views if view.moves)])
        if not (orders := [order for order in candidates if order != given and _allows(node.op, order)]):
            return None
        destinations = {essence(order, result.shape) for order in wanted}
        readers = {name: max(builder.uses[name], 1) if view.moves else 1 for name, view in zip(operands, views)}

        def cost(order: Order) -> Fraction:
            """Elements copied, and one more for each copy. The readers of a Transpose share its cost."""
            copied = (name for name in readers if _takes_copy(builder, name, order))
            before = sum(Fraction(highest(builder.types[name].size) + 1, readers[name]) for name in copied)
            return before + Fraction(highest(result.size) + 1) * len(destinations - {essence(order, result.shape)})

        order = min(orders, key=cost)
        # On a tie, a Transpose goes as early as it can without breaking a fused loop, out of the next layer's way.
        goes_first = order in wanted and essence(order, result.shape) != essence(given, result.shape)
        goes_first &= not any(fusion_rank(builder, view.source) for view in views)
        if cost(order) > cost(given) or (cost(order) == cost(given) and not goes_first):
            return None
        inputs = [transpose(builder, name, order) if builder.shape(name) else name for name in free]
        moved = builder.emit(_reordered(node.op, order, result.shape), *inputs, *node.inputs[len(free) :])
        return transpose(builder, moved, inverse(order))


def wanted_orders(graph: Graph) -> Mapping[str, set[Order]]:
    """For each tensor, the orders that would spare a copy to the first nodes after it that need a certain one."""
    wanted: dict[str, set[Order]] = defaultdict(set)
    for name in graph.returned:
        wanted[name].add(tuple(range(graph.types[name].rank)))
    for node in reversed(graph.nodes):
        shape, later, free = graph.types[node.output].shape, wanted[node.output], _reorderable(node, graph.types)
        if sum(size != 1 for size in shape) <= 1 or _is_flattened_for_a_layer(graph, node):
            later.clear()
        for name in node.inputs:
            source = graph.types[name].shape
            given = tuple(range(len(source)))
            if isinstance(node.op, Transpose):
                wanted[name] |= {tuple(node.op.perm[axis] for axis in order) for order in later}
            elif isinstance(node.op, Reshape):
                wanted[name] |= {_before_reshape(order, shape, source) for order in later}
            elif name in free and works_on_rows(node.op):
                wanted[name] |= {order if _allows(node.op, order) else given for order in later} or {given}
            elif name in free:
                lacking = len(shape) - len(source)
                wanted[name] |= {tuple(axis - lacking for axis in order if axis >= lacking) for order in later}
            elif not isinstance(node.op, MatMul):  # which may become Attention, and want another order then
                wanted[name].add(given)
    return wanted


def _is_flattened_for_a_layer(graph: Graph, node: Node) -> bool:
    """Then the layer's weights can be shuffled to suit any order within a sample."""
    if not isinstance(node.op, Reshape) or node.op.shape[:-1] != graph.types[node.inputs[0]].shape[:1]:
        return False
    reader = graph.only_consumer(node.output)
    return reader is not None and isinstance(reader.op, Convolution)


def _before_reshape(order: Order, shape: Shape, earlier: Shape) -> Order:
    digits = tuple(Digit((order.index(axis),), size) for axis, size in enumerate(shape) if size != 1)
    return View.reading("", digits, earlier).memory_order()


def essence(order: Order, shape: Shape) -> Order:
    """Axes of size 1 can lie anywhere."""
    return tuple(axis for axis in order if shape[axis] != 1)


def _takes_copy(builder: Builder, tensor: str, order: Order) -> bool:
    view = transposed_view(builder, tensor, order)
    return view is None or view.moves


def _reorderable(node: Node, types: Mapping[str, TensorType]) -> tuple[str, ...]:
    """The leading inputs whose axes are those of the result, if the node can work in other orders of them."""
    if isinstance(node.op, (*ELEMENTWISE, Concat)):
        return node.inputs
    if isinstance(node.op, Gather) and types[node.inputs[1]].rank != 1:
        return ()
    return node.inputs[:1] if isinstance(node.op, (*ALONG_AN_AXIS, Pad, Expand)) or works_on_rows(node.op) else ()


def _allows(op: Op, order: Order) -> bool:
    return not works_on_rows(op) or order[-1] == len(order) - 1


def _reordered(op: Op, order: Order, result: Shape) -> Op:
    if isinstance(op, ALONG_AN_AXIS):
        return replace(op, axis=order.index(op.axis))
    if isinstance(op, Pad):
        return Pad(tuple(op.before[axis] for axis in order), tuple(op.after[axis] for axis in order))
    return Expand(tuple(result[axis] for axis in order)) if isinstance(op, Expand) else op
