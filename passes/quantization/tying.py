"""An embedding table that is also a layer's weights keeps no integers of its own."""

from collections.abc import Iterable

import numpy as np

from ir import Array, Builder, Graph, Node
from ir.tensors import FLOAT
from passes.quantization.tables import is_embedding


def tied_tables(graph: Graph, layers: Iterable[Node]) -> dict[str, Node]:
    """For each lookup in such a table, by its output: the layer."""
    tied, layers = {}, list(layers)
    for node in (node for node in graph.nodes if is_embedding(graph, node)):
        table = graph.constants[node.inputs[0]]
        for layer in layers:
            weights = graph.constants[layer.inputs[1]]
            if weights.shape == (len(table), 1, 1, table.shape[1]) and np.array_equal(weights[:, 0, 0], table):
                tied[node.output] = layer
    return tied


def emit_tied_lookup(builder: Builder, node: Node, integers: str, filter_scales: Array, input_scales: Array) -> str:
    """The layer's weights hold its input's scales, so: value = integer * its filter's scale / its channel's scale"""
    indices, shape = node.inputs[1], node.op.infer(*(builder.types[name] for name in node.inputs)).shape
    rows = builder.cast(builder.reshape(builder.emit(node.op, integers, indices), shape), FLOAT)
    scales = builder.emit(node.op, filter_scales.astype(FLOAT)[:, None], indices)
    return builder.map("Mul", builder.map("Mul", rows, scales), (1 / input_scales).astype(FLOAT))
