"""Carrying bounds forwards through clamps, reshapes, pools and concatenations."""

from collections.abc import Mapping

import numpy as np

from ir import Array, Graph, Node, ops
from ir.dims import highest
from ir.ops.windows import Pool

ANYTHING = np.array([[-np.inf], [np.inf]])
UNKNOWN = np.full((2, 1), np.nan)
CLAMPS = {  # functions that pass large values and hold small ones above a floor
    "Relu": (0, np.inf),
    "HardSwish": (-0.375, np.inf),
    "Silu": (-0.279, np.inf),
    "Gelu": (-0.171, np.inf),
    "GeluTanh": (-0.171, np.inf),
}


def carry(graph: Graph, given: Mapping[str, Array], default: Array) -> dict[str, Array]:
    """Bounds for every tensor, as [low and high, 1 or channels]. Tensors that none reach get the default."""
    bounds = dict.fromkeys(graph.types, default) | dict(given)
    for node in graph.nodes:
        if node.inputs and node.output not in given and (found := _through(graph, node, bounds)) is not None:
            bounds[node.output] = found
    return bounds


def _through(graph: Graph, node: Node, bounds: Mapping[str, Array]) -> Array | None:
    op, first = node.op, bounds[node.inputs[0]]
    if node.kind in CLAMPS:
        return np.clip(first, *CLAMPS[node.kind])
    if node.kind == "Clip" and all(name in graph.constants for name in node.inputs[1:]):
        return np.clip(first, graph.constants[node.inputs[1]].min(), graph.constants[node.inputs[2]].max())
    if isinstance(op, Pool):
        return first
    if isinstance(op, ops.Concat):
        widths = [kind.channels for kind in graph.input_types(node)]
        if op.axis == graph.types[node.output].rank - 1 and all(isinstance(width, int) for width in widths):
            return np.hstack([bounds[name] * np.ones(highest(width)) for name, width in zip(node.inputs, widths)])
        return _hull(np.hstack([bounds[name] for name in node.inputs]))
    averages = isinstance(op, ops.Reduce) and op.function in ("mean", "min", "max")
    if averages or isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Expand | ops.Gather):
        return _hull(first)
    return None


def _hull(bounds: Array) -> Array:
    return np.array([[bounds[0].min()], [bounds[1].max()]])
