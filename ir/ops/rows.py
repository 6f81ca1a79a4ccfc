"""Float operators on the rows of a tensor: normalisation, softmax, products of two activations, attention.

Their C kernels sum in one fixed order on every CPU; numpy sums in another, so it agrees only closely.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir.dims import Dim, same
from ir.errors import require
from ir.intervals import Interval
from ir.ops.base import Op, require_float
from ir.ops.formula import evaluate
from ir.tensors import FLOAT, Array, TensorType, broadcast


@dataclass(frozen=True)
class Normalize(Op):
    """Along the last axis: (x - mean) / sqrt(variance + epsilon); not `centred`, x over its root mean square."""

    epsilon: float
    centred: bool = True

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return x.with_axis(x.rank - 1, x.channels)

    def evaluate(self, x: Array) -> Array:
        wide = x - x.mean(-1, np.float64, keepdims=True) if self.centred else x.astype(np.float64)
        return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + self.epsilon)).astype(FLOAT)

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        # With y = x / deviation: dx = (dy - y * mean(dy * y)) / deviation. Centring x centres dy too.
        (x,) = inputs
        if self.centred:
            x, upstream = x - x.mean(-1, keepdims=True), upstream - upstream.mean(-1, keepdims=True)
        deviation = np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon)
        return (upstream - output * (upstream * output).mean(-1, keepdims=True)) / deviation


@dataclass(frozen=True)
class Softmax(Op):
    """Along the last axis."""

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return x.with_axis(x.rank - 1, x.channels)

    def evaluate(self, x: Array) -> Array:
        weights = evaluate("Exp", x - x.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        return Interval(0, 1, may_be_nan=not operands[0].is_finite)

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        # dx = y * (dy - sum(dy * y))
        return output * (upstream - (upstream * output).sum(-1, keepdims=True))

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        return (output,)


@dataclass(frozen=True)
class MatMul(Op):
    """[..., m, k] by [..., k, n], with the same leading axes. A product with constant weights is a Conv."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_float(a, b)
        require(a.rank == b.rank >= 2, f"{a} and {b} must have one rank, 2 or more")
        same(a.shape[-1], b.shape[-2], "the depths of the two matrices")
        return a.with_shape((*map(same, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        return result.size * inputs[0].channels

    def evaluate(self, a: Array, b: Array) -> Array:
        return a @ b

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        a, b = inputs
        return upstream @ b.mT if operand == 0 else a.mT @ upstream

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        return inputs


@dataclass(frozen=True)
class Attention(Op):
    """(q, k, v[, mask]): softmax(q k' * scale + mask) v for each head.

    q, k, v and the result are [batch, tokens, heads, depth], as their projections leave them. The mask has four
    axes, which broadcast to [batch, heads, queries, keys].
    """

    scale: float

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *mask: TensorType) -> TensorType:
        require_float(q, k, v, *mask)
        require(len(mask) <= 1 and all(x.rank == 4 for x in (q, k, v, *mask)), "it needs 3 or 4 operands of rank 4")
        batch, heads = (same(same(q.shape[axis], k.shape[axis]), v.shape[axis]) for axis in (0, 2))
        same(q.channels, k.channels, "the depths of queries and keys")
        scores = (batch, heads, q.shape[1], same(k.shape[1], v.shape[1], "the counts of keys and values"))
        for size, stretched in zip(scores, broadcast(scores, *(each.shape for each in mask))):
            same(size, stretched, "the sizes of the scores and the mask")
        return q.with_shape((batch, q.shape[1], heads, v.channels))

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        return (inputs[0].size + result.size) * inputs[1].shape[1]

    def evaluate(self, q: Array, k: Array, v: Array, *mask: Array) -> Array:
        scores = sum(mask, q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) * np.float32(self.scale))
        return (Softmax().evaluate(scores) @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        # With S = scale * q k' + mask, W = softmax(S) and y = W v:
        #   dv = W' dy    dS = dmask = the softmax's gradient of dy v'    dq = scale * dS k    dk = scale * dS' q
        q, k, v, upstream = (each.transpose(0, 2, 1, 3) for each in (*inputs[:3], upstream))
        scores = sum(inputs[3:], q @ k.mT * self.scale)
        weights = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), -30))  # subnormal numbers are slow
        weights /= weights.sum(-1, keepdims=True)
        if operand == 2:
            return (weights.mT @ upstream).transpose(0, 2, 1, 3)
        at_scores = Softmax().gradient(0, upstream @ v.mT, [scores], weights)
        if operand == 3:
            return at_scores
        return (at_scores @ k if operand == 0 else at_scores.mT @ q).transpose(0, 2, 1, 3) * self.scale

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        return inputs
