"""Merging a Pad into the window after it."""

from dataclasses import replace

import numpy as np

from ir import Builder, Node
from ir.dims import highest
from ir.ops import Convolution, MaxPool, Pad, Window
from ir.tensors import FLOAT
from passes.simplify.matching import scalar
from passes.simplify.views import before_reshape


def fold_padding(builder: Builder, node: Node) -> str | None:
    """A Pad of height and width, with the value that the window would assume anyway."""
    if not isinstance(op := node.op, Convolution | MaxPool):
        return None
    x, shape = node.inputs[0], builder.shape(node.inputs[0])
    pad = builder.producer(before_reshape(builder, x))
    if not pad or not isinstance(pad.op, Pad) or len(shape) != 4:
        return None
    before, after, inner = list(pad.op.before), list(pad.op.after), builder.shape(pad.output)
    if inner != shape:
        if (inner[:1], 1, inner[1:]) != (shape[:1], shape[1], shape[2:]):  # a sequence, as a map of height 1
            return None
        before.insert(1, 0)
        after.insert(1, 0)
    top, left, bottom, right = (a + b for a, b in zip(op.pads, (*before[1:3], *after[1:3])))
    wider = replace(op, pads=(top, left, bottom, right))
    if any(before[::3] + after[::3]) or not _pads_alike(builder, wider, node, pad):
        return None
    unpadded = builder.reshape(pad.inputs[0], (size - a - b for size, a, b in zip(shape, before, after)))
    return builder.emit(wider, unpadded, *node.inputs[1:])


def _pads_alike(builder: Builder, wider: Window, node: Node, pad: Node) -> bool:
    value = scalar(builder, pad.inputs[1])
    if isinstance(wider, MaxPool):  # after a Relu, zeros never win in a window that holds a cell of the picture
        reaches = all(highest(amount) < wider.kernel[side % 2] for side, amount in enumerate(wider.pads))
        loses = value == -np.inf or (value == 0 and builder.producer(pad.inputs[0], "Relu") is not None)
        return reaches and loses and wider.dilations == (1, 1)
    if builder.dtype(pad.output) == FLOAT:
        return value == 0
    return bool(np.all(builder.constants[node.inputs[-1]] == value))
