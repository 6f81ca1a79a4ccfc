"""Cheaper ways to the same result, by the linearity of dense layers."""

from dataclasses import dataclass, replace

import numpy as np

from ir import Builder, Graph, Node, rewrite
from ir.dims import highest, lowest
from ir.ops import Attention, AveragePool, Conv, Convolution, Expand, Gather, Map, Reduce, Resample, Reshape
from ir.tensors import FLOAT, INDEX
from passes.context import Context
from passes.simplify.layout import choose_layouts
from passes.simplify.matching import both_ways, private_producer, result_of, scalar
from passes.simplify.views import reshape

LONGEST_UPSAMPLING = 4  # nodes


@dataclass(frozen=True)
class TakeShortcuts:
    """Apply each dense layer where it has the fewest rows."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        shorter = rewrite(
            graph, pool_first, pool_last, upsample_last, look_up_one_hot, lay_column_flat, project_lone_query
        )
        shorter = rewrite(shorter, map_table, scale_lone_channel)
        return graph if shorter.nodes == graph.nodes else choose_layouts(shorter)


def pool_first(builder: Builder, node: Node) -> str | None:
    """The average of a dense layer's results is its result for the average, as in DenseNet's transitions."""
    x = node.inputs[0] if node.inputs else ""
    if isinstance(node.op, AveragePool):
        layer = _dense_layer(builder, x)
    elif isinstance(node.op, Reduce) and node.op.function == "mean" and node.op.axis < builder.types[x].rank - 1:
        view = private_producer(builder, x, "Reshape")
        layer = _dense_layer(builder, view.inputs[0] if view else x)
    else:
        return None
    if not layer or builder.shape(layer.output)[-1] != builder.shape(x)[-1]:
        return None
    if lowest(builder.types[x].size - result_of(builder, node).size) < 0:
        return None
    source, *settings = layer.inputs
    pooled = builder.emit(node.op, reshape(builder, source, (*builder.shape(x)[:-1], builder.shape(source)[-1])))
    builder.origin = layer.name
    return builder.emit(layer.op, pooled, *settings)


def pool_last(builder: Builder, node: Node) -> str | None:
    """But a pool that keeps the map's size, as in Inception, is cheaper after a layer that narrows the map.

    Padding may take part in the average, so the bias comes last.
    """
    pool = private_producer(builder, node.inputs[0], "AveragePool") if node.op == Conv() else None
    if not pool:
        return None
    _, weights, bias = node.inputs
    pad = private_producer(builder, pool.inputs[0], "Pad")
    if pad and (
        scalar(builder, pad.inputs[1]) != 0 or builder.shape(pad.inputs[0])[-1] != builder.shape(pad.output)[-1]
    ):
        return None
    x = (pad or pool).inputs[0]
    narrows = highest(builder.shape(weights)[0]) < lowest(builder.shape(x)[-1])
    if not narrows or builder.types[x] != builder.types[pool.output] or bias not in builder.constants:
        return None
    y = builder.emit(node.op, x, weights, np.zeros_like(builder.constants[bias]))
    builder.origin = pool.name
    padded = builder.emit(pad.op, y, pad.inputs[1]) if pad else y
    return builder.map("Add", builder.emit(pool.op, padded), bias)


def upsample_last(builder: Builder, node: Node) -> str | None:
    """Likewise, a dense layer can go before nodes that repeat or interpolate its rows."""
    if not isinstance(node.op, Conv) or not node.op.is_pointwise:
        return None
    x, *settings = node.inputs
    steps: list[Node] = []
    while len(steps) < LONGEST_UPSAMPLING and (step := private_producer(builder, x)) and _blends_rows(builder, step):
        x = step.inputs[0]
        steps.append(step)
    if x in builder.constants or 2 * highest(builder.types[x].rows) > highest(builder.types[node.inputs[0]].rows):
        return None
    y = builder.emit(node.op, x, *settings)
    for step in reversed(steps):
        shape = (*builder.shape(step.output)[:-1], builder.shape(y)[-1])
        op = replace(step.op, shape=shape) if isinstance(step.op, Reshape | Expand) else step.op
        y = builder.emit(op, y, *step.inputs[1:])
    return y


def _blends_rows(builder: Builder, node: Node) -> bool:
    """Whether each row of the result is a weighted mean of the input's rows."""
    if not isinstance(node.op, Reshape | Expand | Gather | Resample):
        return False
    shape = builder.shape(node.inputs[0])
    if isinstance(node.op, Reshape | Expand):
        return shape[-1:] == builder.shape(node.output)[-1:]
    if isinstance(node.op, Resample):
        shares = builder.constants.get(node.inputs[2])
        if shares is None or not np.allclose(shares.sum(1), 1, rtol=0, atol=1e-6):
            return False
    return node.op.axis < len(shape) - 1


def look_up_one_hot(builder: Builder, node: Node) -> str | None:
    """A dense layer of one-hot rows is an embedding."""
    if node.op != Conv() or not all(name in builder.constants for name in node.inputs[1:]):
        return None
    cast = builder.producer(node.inputs[0], "Cast")
    equal = builder.producer(cast.inputs[0], "Equal") if cast else None
    weights, bias = (builder.constants[name] for name in node.inputs[1:])
    count = weights.shape[-1]
    for ids, classes in both_ways(equal) if equal else ():
        known = builder.constants.get(classes)
        if known is None or known.dtype.kind != "i" or builder.shape(ids) != (*builder.shape(node.inputs[0])[:-1], 1):
            continue
        if np.array_equal(known.ravel(), np.arange(count)):
            table = np.vstack([weights.reshape(-1, count).T + bias, bias])  # the last row is for every other number
            ids = builder.cast(reshape(builder, ids, builder.shape(ids)[:-1]), INDEX)
            return builder.emit(Gather(0), table, builder.map("Min", builder.map("Max", ids, -1), count))
    return None


def map_table(builder: Builder, node: Node) -> str | None:
    """A function of what is looked up in a small table can be applied to the table."""
    if not isinstance(node.op, Map) or len(node.inputs) != 1:
        return None
    lookup = private_producer(builder, node.inputs[0], "Gather")
    if not lookup or (table := lookup.inputs[0]) not in builder.constants or builder.uses[table] > 1:
        return None
    if highest(builder.types[table].size) > highest(builder.types[lookup.output].size):
        return None
    return builder.emit(lookup.op, builder.emit(node.op, table), lookup.inputs[1])


def lay_column_flat(builder: Builder, node: Node) -> str | None:
    """A map of width 1 is the same in memory as one of height 1, and kernels run along the width."""
    if not isinstance(op := node.op, Convolution) or op.is_pointwise:
        return None
    x, weights, *others = node.inputs
    (batch, height, width, channels), (outputs, taps, _, inputs) = builder.shape(x), builder.shape(weights)
    if width != 1 or height == 1 or op.kernel[1] != 1 or any(op.pads[1::2]):
        return None
    flat = replace(op, kernel=op.kernel[::-1], strides=(1, op.strides[0]), dilations=(1, op.dilations[0]))
    row, filters = (
        reshape(builder, x, (batch, 1, height, channels)),
        builder.reshape(weights, (outputs, 1, taps, inputs)),
    )
    y = builder.emit(replace(flat, pads=(0, op.pads[0], 0, op.pads[2])), row, filters, *others)
    return builder.reshape(y, result_of(builder, node).shape)


def project_lone_query(builder: Builder, node: Node) -> str | None:
    """For one query, take it back through the keys' weights, and apply the values' weights after attending.

    The tokens themselves are then the keys and the values, and each head is a query. The keys' bias adds the same to
    every score, so it drops out.
    """
    if not isinstance(node.op, Attention) or builder.shape(node.inputs[0])[1] != 1:
        return None
    queries, keys, values, *mask = node.inputs
    views = [private_producer(builder, name, "Reshape") for name in (keys, values)]
    of_keys, of_values = (view and _dense_layer(builder, view.inputs[0]) for view in views)
    (batch, count, heads, depth), value_depth = builder.shape(keys), builder.shape(values)[3]
    if not of_keys or not of_values or not isinstance(heads, int) or highest(count) < 4 * heads:
        return None
    for layer, each in ((of_keys, depth), (of_values, value_depth)):
        if layer.op != Conv() or builder.shape(layer.output)[-1] != heads * each or builder.uses[layer.inputs[1]] > 1:
            return None

    def tokens(layer: Node) -> str:
        return reshape(builder, layer.inputs[0], (batch, count, 1, builder.shape(layer.inputs[0])[-1]))

    width = builder.shape(of_keys.inputs[0])[-1]
    backwards = builder.transpose(builder.reshape(of_keys.inputs[1], (heads, depth, width)), (0, 2, 1))
    filters, no_bias = builder.reshape(backwards, (heads * width, 1, 1, depth)), np.zeros(highest(heads * width), FLOAT)
    builder.origin = of_keys.name
    wide = builder.emit(Conv(groups=heads), reshape(builder, queries, (batch, 1, heads * depth)), filters, no_bias)
    builder.origin = node.name
    masks = [reshape(builder, x, (builder.shape(x)[0], 1, builder.shape(x)[1], builder.shape(x)[3])) for x in mask]
    mixed = builder.emit(
        node.op, builder.reshape(wide, (batch, heads, 1, width)), tokens(of_keys), tokens(of_values), *masks
    )
    builder.origin = of_values.name
    joined = builder.reshape(mixed, (batch, 1, heads * builder.shape(mixed)[3]))
    return builder.reshape(
        builder.emit(Conv(groups=heads), joined, *of_values.inputs[1:]), (batch, 1, heads, value_depth)
    )


def _dense_layer(builder: Builder, tensor: str) -> Node | None:
    node = private_producer(builder, tensor)
    return node if node and isinstance(node.op, Conv) and node.op.is_pointwise else None


def scale_lone_channel(builder: Builder, node: Node) -> str | None:
    """A dense layer on one channel only scales it, as rotary embeddings do with positions.

    Left a layer, it could have its input rounded, and a position far beyond the samples' would be lost.
    """
    if not isinstance(node.op, Conv) or not node.op.is_pointwise or node.inputs[1] not in builder.constants:
        return None
    x, weights, bias = node.inputs
    return builder.map("Fma", x, builder.constants[weights].ravel(), bias) if builder.shape(x)[-1] == 1 else None
