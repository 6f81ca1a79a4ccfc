"""Recognising activation functions that an exporter has spelt out."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from ir import Builder, Graph, Node, rewrite
from ir.tensors import FLOAT
from passes.context import Context
from passes.simplify.matching import TOLERANCE, both_ways, is_close, peel_gain, result_of, scalar

DEEPEST = 5  # nodes between x and the argument of a gate; the tanh form of Gelu needs them all
X = Polynomial([0, 1])
GELU_TANH_ARGUMENT = math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)


@dataclass(frozen=True)
class RecognizeActivations:
    """Find Relu, Clip, HardSigmoid, HardSwish, Silu, Gelu and Mish, whatever the order of their factors."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        return rewrite(rewrite(graph, clamp), gated, hard_sigmoid)


def clamp(builder: Builder, node: Node) -> str | None:
    """Max and Min with constants."""
    if node.kind not in ("Max", "Min") or builder.dtype(node.inputs[0]) != FLOAT:
        return None
    for x, bound in both_ways(node):
        if (limit := scalar(builder, bound)) is None or builder.types[x] != result_of(builder, node):
            continue
        source, other = _bounded(builder, x, "Min" if node.kind == "Max" else "Max")
        low, high = (limit, other) if node.kind == "Max" else (other, limit)
        if source != x and low <= high:
            return builder.map("Clip", source, low, high)
        if (node.kind, limit) == ("Max", 0):
            return builder.map("Relu", x)
    return None


def _bounded(builder: Builder, tensor: str, kind: str) -> tuple[str, float]:
    """x and the bound, if the tensor is the Max (or Min) of the two; otherwise the tensor itself."""
    if kind == "Max" and (relu := builder.producer(tensor, "Relu")):
        return relu.inputs[0], 0.0
    for x, bound in both_ways(node) if (node := builder.producer(tensor, kind)) else ():
        if (limit := scalar(builder, bound)) is not None and builder.types[x] == builder.types[tensor]:
            return x, float(limit)
    return tensor, math.nan


def gated(builder: Builder, node: Node) -> str | None:
    """x times a gate that depends on x alone. Constant factors come out, for the next pass to merge."""
    if node.kind != "Mul" or builder.dtype(node.inputs[0]) != FLOAT:
        return None
    for factor, gate in both_ways(node):
        for x, gain in filter(None, [(factor, 1.0), peel_gain(builder, factor)]):
            if builder.types[x] == result_of(builder, node) and (found := _times_gate(builder, x, gate)):
                activation, gain = found[0], gain * found[1]
                return activation if math.isclose(gain, 1, rel_tol=1e-6) else builder.map("Mul", activation, gain)
    return None


def _times_gate(builder: Builder, x: str, gate: str) -> tuple[str, float] | None:
    """An activation of x, and the gain that makes it x * gate."""
    if not (core := _core(builder, gate)) or (outer := _polynomial(builder, gate, core.output)) is None:
        return None
    argument, *settings = core.inputs
    gain, inner = float(outer.coef[-1]), _polynomial(builder, argument, x)
    plain, shifted = _is(outer, gain * X), _is(outer, gain * (X + 1))
    match core.kind, [scalar(builder, name) for name in settings]:
        case "Sigmoid", _ if plain and inner is not None and inner.coef[-1] and _is(inner, inner.coef[-1] * X):
            return builder.map("Silu", argument), gain / float(inner.coef[-1])
        case "HardSigmoid", [float(slope), float(offset)] if plain and inner is not None:
            return (builder.map("HardSwish", x), gain) if _is(inner * slope + offset, X / 6 + 0.5) else None
        case "Clip", [0, float(top)] if plain and top > 0 and _is(inner, top * (X / 6 + 0.5)):
            return builder.map("HardSwish", x), gain * top
        case "Erf", _ if shifted and _is(inner, X / math.sqrt(2)):
            return builder.map("Gelu", x), 2 * gain
        case "Tanh", _ if shifted and _is(inner, GELU_TANH_ARGUMENT):
            return builder.map("GeluTanh", x), 2 * gain
        case "Tanh", _ if plain and _is_softplus(builder, argument, x):
            return builder.map("Mish", x), gain
    return None


def hard_sigmoid(builder: Builder, node: Node) -> str | None:
    """Clip(x + 3, 0, 6) / 6, and its like."""
    if node.kind not in ("Mul", "Div"):
        return None
    for clipped, other in both_ways(node)[: 2 if node.kind == "Mul" else 1]:
        clip, factor = builder.producer(clipped, "Clip"), scalar(builder, other)
        if not clip or not factor or factor < 0 or scalar(builder, clip.inputs[1]) != 0:
            continue
        slope = factor if node.kind == "Mul" else 1 / factor
        shift = builder.producer(clip.inputs[0], "Add")
        for x, addend in both_ways(shift) if shift and is_close(scalar(builder, clip.inputs[2]), 1 / slope) else ():
            if (offset := scalar(builder, addend)) is not None and builder.types[x] == result_of(builder, node):
                return builder.map("HardSigmoid", x, slope, offset * slope)
    return None


def _core(builder: Builder, tensor: str) -> Node | None:
    """The function beneath a few constant factors and addends."""
    for _ in range(DEEPEST):
        if not (node := builder.producer(tensor)) or node.kind in ("Sigmoid", "HardSigmoid", "Clip", "Erf", "Tanh"):
            return node
        variables = [name for name in node.inputs if name not in builder.constants]
        if node.kind not in ("Add", "Mul", "Div", "Fma") or len(variables) != 1:
            return None
        tensor = variables[0]
    return None


def _polynomial(builder: Builder, tensor: str, x: str, depth: int = DEEPEST) -> Polynomial | None:
    """The tensor as a polynomial in x."""
    if tensor == x:
        return X
    if (value := scalar(builder, tensor)) is not None:
        return Polynomial([value]) if math.isfinite(value) else None
    if not depth or not (node := builder.producer(tensor, "Add", "Mul", "Div", "Fma", "Pow")):
        return None
    operands = [_polynomial(builder, name, x, depth - 1) for name in node.inputs]
    match node.kind, operands, scalar(builder, node.inputs[1]):
        case "Add", [Polynomial() as a, Polynomial() as b], _:
            return a + b
        case "Mul", [Polynomial() as a, Polynomial() as b], _:
            return a * b
        case "Fma", [Polynomial() as a, Polynomial() as b, Polynomial() as c], _:
            return a * b + c
        case "Div", [Polynomial() as a, Polynomial()], float(divisor) if divisor:
            return a / divisor
        case "Pow", [Polynomial() as a, _], 2 | 3 as power:
            return a ** int(power)
    return None


def _is(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or found.degree() != wanted.degree():
        return False
    return bool(np.allclose(found.coef, wanted.coef, rtol=TOLERANCE, atol=0))


def _is_softplus(builder: Builder, tensor: str, x: str) -> bool:
    if node := builder.producer(tensor, "Softplus"):
        return node.inputs[0] == x
    total = builder.producer(log.inputs[0], "Add") if (log := builder.producer(tensor, "Log")) else None
    terms = ((builder.producer(growth, "Exp"), one) for growth, one in (both_ways(total) if total else ()))
    return any(exp and exp.inputs[0] == x and scalar(builder, one) == 1 for exp, one in terms)
