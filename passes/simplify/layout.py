"""Choosing the order of axes in which each node works, so that few Transposes are left.

The importer puts every convolution and pool between Transposes. A sweep carries each one forward as a view, past
the nodes that can work in any order, until it cancels against the next.
"""

from dataclasses import dataclass, replace

from ir import Builder, Graph, Node, rewrite
from ir.dims import product
from ir.ops import ELEMENTWISE, Convolution, Reshape
from passes.context import Context
from passes.simplify.identities import tidy
from passes.simplify.instance_norms import NormalizeDownColumns
from passes.simplify.matching import fusion_rank, private_producer, result_of, works_on_rows
from passes.simplify.ordering import WorkInCheapestOrder, wanted_orders
from passes.simplify.views import View, argsort, before_reshape, merge_views, reshape


@dataclass(frozen=True)
class ChooseLayouts:
    """Cancel Transposes, and keep Reshapes from coming between a layer and the elementwise nodes after it."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        return choose_layouts(graph)


def choose_layouts(graph: Graph) -> Graph:
    graph = rewrite(rewrite(graph, merge_views), unflatten_dense)
    wanted = wanted_orders(graph)
    by_wish = NormalizeDownColumns(wanted), WorkInCheapestOrder(wanted)
    return tidy(rewrite(graph, merge_views, sink_past_elementwise, sink_past_rows, shuffle_weights, *by_wish))


def unflatten_dense(builder: Builder, node: Node) -> str | None:
    """Gemm takes only matrices, so exporters flatten the rows before it and restore them after it."""
    if not isinstance(node.op, Reshape) or not (layer := private_producer(builder, node.inputs[0])):
        return None
    shape, flat = node.op.shape, builder.shape(layer.output)
    if not works_on_rows(layer.op) or len(shape) <= len(flat) or shape[-1] != flat[-1]:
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
    lead, view = max(views.items(), key=lambda item: (fusion_rank(builder, item[1].source), item[0] == item[1].source))
    if lead == view.source or not fusion_rank(builder, view.source):
        return None
    operands = [view.source if name == lead else view.align(builder, name) for name in node.inputs]
    aligned = [name for name in operands if name is not None]
    if len(aligned) < len(operands):
        return None
    return replace(view, source=builder.emit(node.op, *aligned)).emit(builder)


def sink_past_rows(builder: Builder, node: Node) -> str | None:
    """A node that takes each row alone does not mind their shape. It keeps the one with more axes, as convs need."""
    if not works_on_rows(node.op):
        return None
    x, *others = node.inputs
    source, shape = before_reshape(builder, x), builder.shape(x)
    if source == x or builder.types[source].rank < len(shape) or builder.shape(source)[-1] != shape[-1]:
        return None
    if builder.producer(source, "Transpose"):
        return None
    return builder.reshape(builder.emit(node.op, source, *others), result_of(builder, node).shape)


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
    order = argsort(channels)

    def shuffled(tensor: str) -> str:
        split = builder.reshape(tensor, (product(builder.shape(tensor)[:-1]), *(digit.size for digit in channels)))
        return builder.reshape(builder.transpose(split, (0, *(axis + 1 for axis in order))), builder.shape(tensor))

    if node.kind == "QConv":
        others[-1] = shuffled(others[-1])
    return builder.emit(node.op, builder.reshape(view.source, view.shape), shuffled(weights), *others)
