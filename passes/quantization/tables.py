"""Embedding tables in 8 bits."""

import numpy as np

from ir import Builder, Graph, Node, ops
from ir.formats import UINT8_CODES
from ir.tensors import FLOAT
from passes.calibration.balance import LEAST_SCALE

LEAST_ROWS, LEAST_COLUMNS = 512, 16  # a smaller table would add noise to save a few kilobytes
ROWS_AT_ONCE = 1024  # so that no float copy of a whole vocabulary is made


def is_embedding(graph: Graph, node: Node) -> bool:
    """Whether the node looks up rows of a large table that has no other use."""
    table = graph.constants.get(node.inputs[0]) if node.op == ops.Gather(0) else None
    if table is None or table.dtype != FLOAT or table.ndim != 2:
        return False
    if table.shape[0] < LEAST_ROWS or table.shape[1] < LEAST_COLUMNS:
        return False
    return all(each.op == node.op for each in graph.consumers(node.inputs[0])) and bool(np.isfinite(table.sum()))


def emit_lookup(builder: Builder, node: Node) -> str:
    """value = (code - its row's zero point) * its row's scale * its column's root mean square"""
    table, top = builder.constants[node.inputs[0]], UINT8_CODES.top
    columns = np.sqrt(np.einsum("rc,rc->c", table, table) / len(table)) + np.float32(LEAST_SCALE)
    codes = np.empty(table.shape, UINT8_CODES.dtype)
    scales, zero_points = np.empty((2, len(table), 1), FLOAT)
    for start in range(0, len(table), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        rows = table[part] / columns
        low, high = rows.min(1, keepdims=True, initial=0), rows.max(1, keepdims=True, initial=0)
        scales[part] = np.maximum((high - low) / top, LEAST_SCALE)
        zero_points[part] = np.rint(-low / scales[part])
        codes[part] = np.clip(np.rint(rows / scales[part]) + zero_points[part], 0, top)
    picked = (builder.emit(node.op, each, node.inputs[1]) for each in (codes, scales, zero_points))
    return builder.map("Mul", builder.emit(ops.Dequantize(), *picked), columns)
