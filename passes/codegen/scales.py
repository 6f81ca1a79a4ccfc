"""Folding the arithmetic around a QConv into its own scale and bias, which shortens every epilogue.

This is the one rewrite in codegen that changes float rounding, by an ulp or so, and with it a rare code. It knows no
target: a bundle computes `fold_scales(graph)` to the bit.
"""

from dataclasses import dataclass

import numpy as np

from ir import Array, Builder, Graph, Node, rewrite
from ir.ops import QConv, Quantize, Transpose
from ir.tensors import CODE, FLOAT
from passes.codegen.layout import PANEL


def fold_scales(graph: Graph) -> Graph:
    if not any(isinstance(node.op, QConv) for node in graph.nodes):
        return graph
    return rewrite(graph, _zero_points_into_bias, _gain_into_layer, _round_before_transposing)


def zero_point_sums(op: QConv, weights: Array, zeros: Array) -> Array:
    """For each filter, sum(zero * weight), modulo 2^32."""
    grouped = zeros.reshape(op.groups, -1).astype(np.int32)
    filters = weights.reshape(op.groups, len(weights) // op.groups, -1, grouped.shape[1])
    return np.einsum("gotc,gc->go", filters, grouped, dtype=np.int32).ravel()


def _zero_points_into_bias(builder: Builder, node: Node) -> str | None:
    """Only short sums notice the one addition saved. Theirs are small enough for a float to hold exactly."""
    if not isinstance(node.op, QConv) or any(node.op.pads) or builder.dtype(node.inputs[0]) != CODE:
        return None
    weights, scale, bias, zeros = (builder.constants[name] for name in node.inputs[1:])
    if not zeros.any() or 255 * 128 * weights[0].size >= 2**24:
        return None
    shifted = bias - scale.astype(np.float64) * zero_point_sums(node.op, weights, zeros)
    return builder.emit(node.op, *node.inputs[:3], shifted, np.zeros_like(zeros))


def _gain_into_layer(builder: Builder, node: Node) -> str | None:
    if not isinstance(node.op, Quantize) or not (affine := _per_channel(builder, node)):
        return None
    gain, zero = affine
    scaled = Scaling(builder, gain).of(node.inputs[0], zero) if np.all(gain > 0) else None
    return scaled and builder.emit(node.op, scaled, 1.0, 0.0)


@dataclass(frozen=True)
class Scaling:
    builder: Builder
    gain: Array

    def of(self, x: str, offset: Array, depth: int = 3) -> str | None:
        """x * gain + offset, if that takes no more operations than x alone."""
        builder = self.builder
        node = builder.producer(x) if builder.uses[x] == 1 and depth else None
        if node and isinstance(node.op, QConv):
            source, weights, scale, bias, zeros = node.inputs
            scaled = builder.constants[scale] * self.gain, builder.constants[bias] * self.gain + offset
            return self._as(node, source, weights, *scaled, zeros)
        if node and node.kind in ("Relu", "Clip") and (ends := _per_channel(builder, node)) is not None:
            inner = self.of(node.inputs[0], offset, depth - 1)
            return inner and builder.map("Clip", inner, *(end * self.gain + offset for end in ends or (0, np.inf)))
        if node and node.kind == "Add" and all(builder.shape(name) == builder.shape(x) for name in node.inputs):
            a, b = node.inputs
            return self._sum(a, b, offset, depth - 1) or self._sum(b, a, offset, depth - 1)
        return None

    def _sum(self, x: str, skip: str, offset: Array, depth: int) -> str | None:
        builder = self.builder
        codes = builder.producer(skip, "Dequantize")
        if not codes or not (affine := _per_channel(builder, codes)):
            inner = self.of(x, offset, depth)
            return inner and builder.map("Fma", skip, self.gain, inner)
        scale, zero = affine
        inner = self.of(x, offset - zero * scale * self.gain, depth)
        return inner and builder.map("Fma", builder.cast(codes.inputs[0], FLOAT), scale * self.gain, inner)

    def _as(self, node: Node, *operands: str | Array) -> str:
        """The layer keeps its name, for the profiler."""
        reader, self.builder.origin = self.builder.origin, node.name
        result = self.builder.emit(node.op, *operands)
        self.builder.origin = reader
        return result


def _round_before_transposing(builder: Builder, node: Node) -> str | None:
    """A picture's few planes are quicker to round as they are, and to interleave as bytes."""
    is_to_bytes = isinstance(node.op, Quantize) and node.op.dtype == CODE
    source = builder.producer(node.inputs[0]) if is_to_bytes else None
    if not source or not isinstance(source.op, Transpose) or builder.uses[source.output] != 1:
        return None
    kind, affine = builder.types[source.output], _per_channel(builder, node)
    if not affine or not isinstance(kind.channels, int) or kind.channels >= PANEL:
        return None
    planes = (-1, *[1] * (kind.rank - 1 - source.op.perm[-1]))
    return builder.emit(source.op, builder.emit(node.op, source.inputs[0], *(each.reshape(planes) for each in affine)))


def _per_channel(builder: Builder, node: Node) -> list[Array] | None:
    """Its operands after the first, in float64, if they are finite constants, one or one for each channel."""
    kind = builder.types[node.inputs[0]]
    values = [builder.constants[name] for name in node.inputs[1:] if name in builder.constants]
    fit = all(
        each.ndim <= kind.rank and each.size in (1, kind.channels) and each.shape[-1:] in ((), (each.size,))
        for each in values
    )
    if len(values) < len(node.inputs) - 1 or not fit or not all(np.isfinite(each).all() for each in values):
        return None
    return [each.astype(np.float64).reshape(each.shape[-1:]) for each in values]
