"""Choosing the order of axes in which each node works, so that few Transposes are left.

The importer puts every convolution and pool between Transposes. A sweep carries each one forward as a view, past
the nodes that can work in any order, until it cancels against the next.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ir import Builder, Graph, Node, Shape, TensorType, rewrite
from ir.dims import highest, product
from ir.ops import (
    ELEMENTWISE,
    Accumulate,
    ArgReduce,
    Concat,
    Convolution,
    Expand,
    Gather,
    Normalize,
    Op,
    Pad,
    Reduce,
    Resample,
    Reshape,
    Slice,
    Softmax,
    Transpose,
)
from passes.context import Context
from passes.simplify.identities import tidy
from passes.simplify.matching import padded, private_producer, result_of
from passes.simplify.views import View, before_reshape, inverse, merge_views, reshape, transpose, transposed_view

Order: TypeAlias = tuple[int, ...]
Demands: TypeAlias = dict[str, set[Order | None]]  # the orders in which a tensor is read; None is some other order
ALONG_AN_AXIS = (Slice, Concat, Reduce, ArgReduce, Accumulate, Gather, Resample)


@dataclass(frozen=True)
class ChooseLayouts:
    """Cancel Transposes, and keep Reshapes from coming between a layer and the elementwise nodes after it."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        return choose_layouts(graph)


def choose_layouts(graph: Graph) -> Graph:
    graph = rewrite(rewrite(graph, merge_views), unflatten_dense)
    reorder = partial(work_in_cheapest_order, _demands(graph))
    return tidy(rewrite(graph, merge_views, sink_past_elementwise, sink_past_rows, shuffle_weights, reorder))


def unflatten_dense(builder: Builder, node: Node) -> str | None:
    """Gemm takes only matrices, so exporters flatten the rows before it and restore them after it."""
    if not isinstance(node.op, Reshape) or not (layer := private_producer(builder, node.inputs[0])):
        return None
    shape, flat = node.op.shape, builder.shape(layer.output)
    if not _works_on_rows(layer.op) or len(shape) <= len(flat) or shape[-1] != flat[-1]:
        return None
    builder.begin(layer.name)
    x, *others = layer.inputs
    return builder.emit(layer.op, reshape(builder, x, (*shape[:-1], builder.shape(x)[-1])), *others)


def sink_past_elementwise(builder: Builder, node: Node) -> str | None:
    """f(view of x) is the view of f(x), where f can be computed along with x."""
    if not isinstance(node.op, ELEMENTWISE):
        return None
    shape = result_of(builder, node).shape
    views = {name: View.of(builder, name) for name in node.inputs if builder.shape(name) == shape}
    if not views:
        return None
    lead, view = max(views.items(), key=lambda item: (_fusion_rank(builder, item[1].source), item[0] == item[1].source))
    if lead == view.source or not _fusion_rank(builder, view.source):
        return None
    operands = [view.source if name == lead else view.align(builder, name) for name in node.inputs]
    aligned = [name for name in operands if name is not None]
    if len(aligned) < len(operands):
        return None
    return replace(view, source=builder.emit(node.op, *aligned)).emit(builder)


def _fusion_rank(builder: Builder, tensor: str) -> int:
    """How much is gained when elementwise nodes read a tensor just as it is computed."""
    op = node.op if (node := builder.producer(tensor)) else None
    return 2 if isinstance(op, Convolution) else isinstance(op, (Normalize, *ELEMENTWISE))


def sink_past_rows(builder: Builder, node: Node) -> str | None:
    """A node that takes each row alone does not mind how the rows are arranged."""
    if not _works_on_rows(node.op):
        return None
    x, *others = node.inputs
    view = View.of(builder, x)
    frame, shape = builder.shape(view.source), result_of(builder, node).shape
    if view.source == x or len(frame) < len(shape) or frame[-1] != view.shape[-1]:
        return None
    if not view.moves:
        return builder.reshape(builder.emit(node.op, view.source, *others), shape)
    moved = builder.producer(x)
    if not moved or not isinstance(moved.op, Transpose) or moved.inputs[0] != view.source:
        return None
    if moved.op.perm[-1] != len(frame) - 1:
        return None
    return builder.transpose(builder.emit(node.op, view.source, *others), moved.op.perm)


def _works_on_rows(op: Op) -> bool:
    return isinstance(op, Normalize | Softmax) or (isinstance(op, Convolution) and op.is_pointwise)


def shuffle_weights(builder: Builder, node: Node) -> str | None:
    """Where a layer's input channels were shuffled, as by flattening a map, shuffle its weights instead."""
    if not isinstance(node.op, Convolution) or node.op.groups > 1:
        return None
    x, weights, *others = node.inputs
    view = View.of(builder, x)
    if not view.moves or weights not in builder.constants or builder.uses[weights] > 1:
        return None
    rows_and_channels = view.reshaped((product(view.shape[:-1]), view.shape[-1])).axes()
    if rows_and_channels is None:
        return None
    rows, channels = rows_and_channels
    if rows != sorted(rows + channels)[: len(rows)]:
        return None
    order = sorted(range(len(channels)), key=channels.__getitem__)

    def shuffled(tensor: str) -> str:
        split = builder.reshape(tensor, (product(builder.shape(tensor)[:-1]), *(digit.size for digit in channels)))
        return builder.reshape(builder.transpose(split, (0, *(axis + 1 for axis in order))), builder.shape(tensor))

    if node.kind == "QConv":
        others[-1] = shuffled(others[-1])
    return builder.emit(node.op, builder.reshape(view.source, view.shape), shuffled(weights), *others)


def work_in_cheapest_order(demands: Demands, builder: Builder, node: Node) -> str | None:
    """Of the orders in which the operands lie and the result is read, take the one that moves the fewest elements."""
    result = result_of(builder, node)
    operands = [name for name in _reorderable(node, builder.types) if name not in builder.constants]
    if not operands or result.rank < 2:
        return None
    given, wanted = tuple(range(result.rank)), demands[node.output]
    views = [View.of(builder, name).reshaped(padded(builder.shape(name), result.rank)) for name in operands]
    arriving = [view.memory_order() for view in views if view.moves]
    orders = [order for order in (*sorted(filter(None, wanted)), *arriving) if order != given]
    if not orders:
        return None

    def cost(order: Order) -> int:
        """Elements copied, and one more for each copy. One that another reader needs anyway is free."""
        copied = [name for name in operands if _takes_copy(builder, name, order)]
        sizes = [builder.types[name].size for name in copied if order != given or not _is_shared(builder, name)]
        sizes += [result.size for each in wanted if each != order and (each is not None or order == given)]
        return sum(highest(size) + 1 for size in sizes)

    order = min(orders, key=cost)
    # On a tie, a Transpose that is not holding up a fused loop goes first, out of the way of the layer after it.
    goes_first = order in wanted and not any(_fusion_rank(builder, view.source) for view in views)
    if cost(order) >= cost(given) + goes_first:
        return None
    count = len(_reorderable(node, builder.types))
    inputs = [name if builder.shape(name) == () else transpose(builder, name, order) for name in node.inputs[:count]]
    op = _reordered(node.op, order, result.shape)
    return transpose(builder, builder.emit(op, *inputs, *node.inputs[count:]), inverse(order))


def _takes_copy(builder: Builder, tensor: str, order: Order) -> bool:
    view = transposed_view(builder, tensor, order)
    return view is None or view.moves


def _is_shared(builder: Builder, view: str) -> bool:
    return builder.uses[view] > 1 or builder.uses[before_reshape(builder, view)] > 1


def _reorderable(node: Node, types: Mapping[str, TensorType]) -> tuple[str, ...]:
    """The leading inputs whose axes are those of the result, if the node can work in any order of them."""
    if isinstance(node.op, (*ELEMENTWISE, Concat)):
        return node.inputs
    if isinstance(node.op, Gather) and types[node.inputs[1]].rank != 1:
        return ()
    return node.inputs[:1] if isinstance(node.op, (*ALONG_AN_AXIS, Pad, Expand)) else ()


def _reordered(op: Op, order: Order, result: Shape) -> Op:
    if isinstance(op, ALONG_AN_AXIS):
        return replace(op, axis=order.index(op.axis))
    if isinstance(op, Pad):
        return Pad(tuple(op.before[axis] for axis in order), tuple(op.after[axis] for axis in order))
    return Expand(tuple(result[axis] for axis in order)) if isinstance(op, Expand) else op


def _demands(graph: Graph) -> Demands:
    """Look ahead from each tensor, past the nodes that can work in any order."""
    demands: Demands = defaultdict(set)

    def given(tensor: str) -> Order:
        return tuple(range(graph.types[tensor].rank))

    for name in graph.returned:
        demands[name].add(given(name))
    for node in reversed(graph.nodes):
        later, free = demands[node.output], _reorderable(node, graph.types)
        for name in node.inputs:
            if isinstance(node.op, Transpose):
                demands[name].add(node.op.perm)
            elif name in free and given(name) == given(node.output):
                demands[name] |= later
            elif name in free or isinstance(node.op, Reshape):
                demands[name] |= {given(name) if order == given(node.output) else None for order in later}
            else:
                demands[name].add(given(name))
    return demands
