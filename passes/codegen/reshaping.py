"""Rewrites that change at most the order of a float sum, and give the kernels better shapes."""

import numpy as np

from ir import Builder, Node, Rule
from ir.dims import ceil_div, highest, maximum
from ir.ops import Concat, Convolution, QConv, Reduce
from ir.tensors import FLOAT
from passes.codegen.layout import PANEL

WORTHWHILE = 0.4  # of the steps; shifted weights are no longer narrow, and the epilogue becomes a step of its own
LEAST_POOLED, MOST_STRIPES = 128, 32


def nest_concats() -> Rule:
    """A Concat that begins with all of an earlier one, as in DenseNet, reads that: then one lies inside the other."""
    earlier: dict[tuple[Concat, tuple[str, ...]], str] = {}

    def rule(builder: Builder, node: Node) -> str | None:
        if not isinstance(node.op, Concat):
            return None
        earlier[node.op, node.inputs] = node.output
        start = earlier.get((node.op, node.inputs[:-1]))
        return builder.emit(node.op, start, node.inputs[-1]) if start in builder.types else None

    return rule


def fill_panel(builder: Builder, node: Node) -> str | None:
    """A layer with few filters leaves most lanes idle. Shifted copies of them compute neighbouring outputs there."""
    op = node.op
    if not isinstance(op, Convolution) or op.groups > 1 or not set(node.inputs[1:]) <= builder.constants.keys():
        return None
    x = node.inputs[0]
    weights, *per_filter = (builder.constants[name] for name in node.inputs[1 : 4 if isinstance(op, QConv) else 3])
    copies, width, stride = PANEL // len(weights), op.kernel[1], op.strides[1]
    wider = width + (copies - 1) * stride
    if op.dilations[1] > 1 or wider > WORTHWHILE * copies * width or copies < 2:
        return None
    images, height, positions = op.positions(builder.shape(x))
    if highest(positions) < 2 * copies:
        return None
    shifts = ([(0, 0), (0, 0), (copy * stride, wider - width - copy * stride), (0, 0)] for copy in range(copies))
    shifted = np.concatenate([np.pad(weights, pads) for pads in shifts])
    whole = ceil_div(positions, copies) * copies
    right = maximum(0, (whole - 1) * stride + width - op.pads[1] - builder.shape(x)[2])
    wide = type(op)((op.kernel[0], wider), (op.strides[0], copies * stride), (*op.pads[:3], right), op.dilations)
    result = builder.emit(wide, x, shifted, *(np.tile(each, copies) for each in per_filter), *node.inputs[4:])
    return builder.slice(builder.reshape(result, (images, height, whole, len(weights))), 2, 0, positions)


def pool_in_stripes(builder: Builder, node: Node) -> str | None:
    """The mean of a map, as the mean of its stripes' means. Each thread can then sum the rows that it wrote."""
    if node.op != Reduce("mean", 1) or (kind := builder.types[node.inputs[0]]).dtype != FLOAT or kind.rank != 3:
        return None
    images, positions, channels = kind.shape
    if not isinstance(positions, int) or positions < LEAST_POOLED or highest(channels) < PANEL:
        return None
    stripes = max(count for count in range(1, MOST_STRIPES + 1) if positions % count == 0)
    striped = builder.reshape(node.inputs[0], (images * stripes, positions // stripes, channels))
    return builder.emit(node.op, builder.reshape(builder.emit(node.op, striped), (images, stripes, channels)))
