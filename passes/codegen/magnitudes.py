"""Bounds on the size of values that hold for every input. They spare a stage a clamp, and allow a layer longer runs."""

import math

import numpy as np

from ir import Graph, Node
from ir.ops import QConv, Quantize
from ir.tensors import CODE, FLOAT

MOVING = ("Concat", "Expand", "Gather", "Pad", "Reshape", "Slice", "Transpose")
SHRINKING = ("Relu", "HardSwish", "QuickSilu", "QuickGelu", "Cast")


def magnitudes(graph: Graph) -> dict[str, float]:
    """For each tensor; infinite where nothing is known. NaN is not counted."""
    bounds = {name: 255 if kind.dtype == CODE else math.inf for name, kind in graph.types.items()}
    small = {name: value for name, value in graph.constants.items() if value.ndim <= 1 and value.dtype in (FLOAT, CODE)}
    bounds |= {name: float(np.fmax.reduce(np.abs(value), None, initial=0)) for name, value in small.items()}
    for node in graph.nodes:
        bounds[node.output] = min(bounds[node.output], _through(graph, node, [bounds[name] for name in node.inputs]))
    return bounds


def _through(graph: Graph, node: Node, bounds: list[float]) -> float:
    if isinstance(node.op, Quantize):
        return node.op.top
    if node.kind in MOVING:
        return max(bounds if node.kind in ("Concat", "Pad") else bounds[:1])
    if isinstance(node.op, QConv):
        x, _, scale, bias, zero = bounds
        return max(x, zero) * 128 * graph.constants[node.inputs[1]][:1].size * scale + bias
    match node.kind, bounds:
        case "Add", [a, b]:
            return a + b
        case "Mul", [a, b]:
            return a * b
        case "Fma", [a, b, c]:
            return a * b + c
        case "Dequantize", [codes, scale, zero]:
            return (codes + zero) * scale
        case "Clip", [x, low, high]:
            return max(low, high if high < math.inf else x)
        case "MaxPool", [codes] if graph.types[node.output].dtype == CODE:
            return codes
        case "Sigmoid" | "HardSigmoid", _:
            return 1
    return max(bounds) + 1 if node.kind in SHRINKING else math.inf
