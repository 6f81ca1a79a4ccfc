"""The nodes for a layer whose input has the format `Split`."""

import numpy as np

from ir import Array, Builder, Graph, Node, ops
from ir.dims import highest
from passes.quantization.activations import LEAST_PEAK, Split


def emit_split_codes(builder: Builder, x: str, form: Split) -> tuple[str, str]:
    """The codes, with an axis of 2 before the channels, and each row's scale."""
    kind, zero_point = builder.types[x], float(form.zero_point)
    evened = builder.map("Mul", x, (1 / form.scales).astype(np.float32))
    peak = builder.map("Max", builder.emit(ops.Reduce("peak", kind.rank - 1), evened), LEAST_PEAK)
    exact = builder.map("Mul", evened, builder.map("Div", form.levels, peak))
    whole = builder.map("Round", exact)
    coarse = builder.emit(ops.Quantize(), whole, 1.0, zero_point)
    fine = builder.emit(ops.Quantize(), builder.map("Sub", exact, whole), form.fineness, zero_point)
    codes = builder.reshape(builder.emit(ops.Concat(kind.rank - 1), coarse, fine), (*kind.shape[:-1], 2, kind.channels))
    return codes, builder.map("Mul", peak, 1 / form.levels)


def emit_split_layer(
    builder: Builder, op: ops.QConv, x: tuple[str, str], form: Split, weights: str, scales: Array, bias: Array
) -> str:
    """(the coarse row's sums + the fine row's / fineness) * row scale + bias"""
    (codes, row_scales), filters = x, len(bias)
    *positions, _, channels = builder.shape(codes)
    zero_points = np.full(highest(channels), form.zero_point, form.codes.dtype)
    sums = builder.emit(op, codes, weights, scales, np.zeros_like(bias), zero_points)
    joined = builder.reshape(sums, (*positions, 2 * filters))
    coarse, fine = (builder.slice(joined, len(positions), start, filters) for start in (0, filters))
    return builder.map("Fma", builder.map("Fma", fine, 1 / form.fineness, coarse), row_scales, bias)


def joined_sums(graph: Graph, layer: Node) -> str:
    """Where a split layer's two rows have become one. For any other layer, its output."""
    reshape = graph.only_consumer(layer.output)
    halves = graph.consumers(reshape.output) if reshape and reshape.kind == "Reshape" else []
    if [half.kind for half in halves] != ["Slice", "Slice"]:
        return layer.output
    first, second = (graph.only_consumer(half.output) for half in halves)
    return first.output if first and first is second and first.name == layer.name else layer.output
