"""Merging constant multiplications and additions with each other, and with the layers around them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ir import Array, Builder, Graph, Node, Rule, rewrite
from ir.dims import highest
from ir.ops import Attention, Cast, Conv, Convolution, MatMul, Normalize, QConv, Softmax
from ir.ops.primitives import COMPARISONS
from ir.tensors import FLOAT
from passes.context import Context
from passes.simplify.identities import tidy
from passes.simplify.matching import both_ways, private_producer, result_of
from passes.simplify.padding import fold_padding

# A constant beyond this is a mask or a trick of rounding, whose effect depends on the order of operations.
MODERATE = 2.0**20
STEPS = ("Floor", "Ceil", "Round", "Fmod", "Sign", *COMPARISONS)  # where a change in the last bit can grow


@dataclass(frozen=True)
class FoldArithmetic:
    """Fold BatchNorm, biases, scales and padding into convolutions, and what remains into fused multiply-adds."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        # One sweep each, so that a layer's weights are copied once and the counts of readers are exact.
        for rules in (
            [merge_affine],
            [fold_into_layer_before, fold_padding],
            [fold_into_layer_after, fuse_multiply_add],
        ):
            fragile = _fragile_tensors(graph)
            graph = rewrite(graph, *(partial(_unless_fragile, fragile, rule) for rule in rules))
        return tidy(graph)


@dataclass(frozen=True)
class Affine:
    """x * gain + offset. The constants are float64, so that a merged one is rounded once."""

    x: str
    gain: Array
    offset: Array

    @classmethod
    def of(cls, builder: Builder, node: Node | None) -> "Affine | None":
        if node is None or node.kind not in ("Add", "Sub", "Mul", "Div", "Neg", "Fma"):
            return None
        variables = [index for index, name in enumerate(node.inputs) if name not in builder.constants]
        if len(variables) != 1 or builder.dtype(x := node.inputs[variables[0]]) != FLOAT:
            return None
        one, zero = np.ones(()), np.zeros(())
        known = [builder.constants[name].astype(np.float64) for name in node.inputs if name != x]
        match node.kind, variables[0]:
            case ("Add", _):
                found = cls(x, one, known[0])
            case ("Sub", first):
                found = cls(x, one, -known[0]) if first == 0 else cls(x, -one, known[0])
            case ("Mul", _):
                found = cls(x, known[0], zero)
            case ("Div", 0) if known[0].all():
                found = cls(x, 1 / known[0], zero)
            case ("Neg", _):
                found = cls(x, -one, zero)
            case ("Fma", 0 | 1):
                found = cls(x, *known)
            case _:
                return None
        return found if found.is_moderate and builder.types[x] == result_of(builder, node) else None

    @property
    def is_moderate(self) -> bool:
        tiny = (self.gain != 0) & (np.abs(self.gain) < MODERATE**-4)
        return bool(np.all(np.abs(self.gain) < MODERATE) and np.all(np.abs(self.offset) < MODERATE) and not tiny.any())

    @property
    def scales(self) -> bool:
        return not np.all(self.gain.astype(FLOAT) == 1)

    @property
    def size(self) -> int:
        return max(self.gain.size, self.offset.size)

    def per_channel(self, channels: int) -> tuple[Array, Array] | None:
        """The gain and the offset as vectors, if they vary along the last axis alone."""
        if any(each.size != (each.shape or (1,))[-1] for each in (self.gain, self.offset)):
            return None
        return np.broadcast_to(self.gain.ravel(), channels), np.broadcast_to(self.offset.ravel(), channels)

    def emit(self, builder: Builder) -> str:
        gain, offset = np.asarray(self.gain), np.asarray(self.offset)
        if self.scales:
            return builder.map("Fma", self.x, gain, offset) if offset.any() else builder.map("Mul", self.x, gain)
        return builder.map("Add", self.x, offset) if offset.any() else self.x


def merge_affine(builder: Builder, node: Node) -> str | None:
    """A run of them is one, and a division is a multiplication."""
    if not (outer := Affine.of(builder, node)):
        return None
    if inner := Affine.of(builder, private_producer(builder, outer.x)):
        joint = np.broadcast(inner.gain, inner.offset, outer.gain, outer.offset).size
        if joint <= max(inner.size, outer.size):
            merged = Affine(inner.x, inner.gain * outer.gain, inner.offset * outer.gain + outer.offset)
            if merged.is_moderate:
                return merged.emit(builder)
    return outer.emit(builder) if node.kind == "Div" else None


def fold_into_layer_before(builder: Builder, node: Node) -> str | None:
    affine = Affine.of(builder, node)
    layer = private_producer(builder, affine.x, "Conv", "QConv") if affine else None
    if not affine or not layer or not (vectors := affine.per_channel(highest(builder.shape(affine.x)[-1]))):
        return None
    gain, offset = vectors
    inputs = layer.operands
    scaled = "scale" if isinstance(layer.op, QConv) else "weights"
    if inputs["bias"] not in builder.constants or (affine.scales and not _is_own_constant(builder, inputs[scaled])):
        return None
    builder.begin(layer.name)
    if affine.scales:
        factors = builder.constants[inputs[scaled]]
        inputs[scaled] = builder.constant(factors * gain.astype(FLOAT).reshape(-1, *[1] * (factors.ndim - 1)))
    inputs["bias"] = builder.constant(builder.constants[inputs["bias"]] * gain + offset)
    return builder.emit(layer.op, *inputs.values())


def fold_into_layer_after(builder: Builder, node: Node) -> str | None:
    """Padding would miss the offset. After Normalize the node is free already, and saves a copy of the weights."""
    if not isinstance(node.op, Conv):
        return None
    x, weights, bias = node.inputs
    affine = Affine.of(builder, private_producer(builder, x))
    if not affine or not _is_own_constant(builder, weights) or bias not in builder.constants:
        return None
    if (any(node.op.pads) and affine.offset.any()) or builder.producer(affine.x, "Normalize"):
        return None
    filters, groups = builder.constants[weights], node.op.groups
    if not (vectors := affine.per_channel(filters.shape[-1] * groups)):
        return None
    gain, offset = (each.reshape(groups, 1, 1, -1) for each in vectors)
    grouped = filters.reshape(groups, len(filters) // groups, -1, filters.shape[-1])
    shift = (grouped.sum(2, np.float64, keepdims=True) * offset).sum(3).ravel()
    scaled = (grouped * gain.astype(FLOAT)).reshape(filters.shape) if affine.scales else weights
    return builder.emit(node.op, affine.x, scaled, builder.constants[bias] + shift)


def _is_own_constant(builder: Builder, tensor: str) -> bool:
    """Changing shared weights for one reader would store them twice."""
    return tensor in builder.constants and builder.uses[tensor] == 1


def fuse_multiply_add(builder: Builder, node: Node) -> str | None:
    if node.kind != "Add" or (result := result_of(builder, node)).dtype != FLOAT:
        return None
    for term, addend in both_ways(node):
        if (multiply := private_producer(builder, term, "Mul")) and builder.types[term] == result:
            return builder.map("Fma", *multiply.inputs, addend)
    return None


def _unless_fragile(fragile: set[str], rule: Rule, builder: Builder, node: Node) -> str | None:
    return None if node.output in fragile else rule(builder, node)


def _fragile_tensors(graph: Graph) -> set[str]:
    """Those that must keep their last bit, as in floor(x / 7). Long sums are inexact anyway, and end the trail."""
    fragile: set[str] = set()
    for node in reversed(graph.nodes):
        steps = node.kind in STEPS or (isinstance(node.op, Cast) and graph.types[node.output].dtype.kind != "f")
        if isinstance(node.op, Convolution | MatMul | Attention | Normalize | Softmax):
            fragile.discard(node.output)
        elif steps or node.output in fragile:
            fragile.update(node.inputs)
    return fragile
