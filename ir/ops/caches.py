"""Attention over a decoder's cache of keys and values."""

from dataclasses import dataclass

import numpy as np

from ir.dims import Dim, same, value_of
from ir.errors import require
from ir.ops.base import Op, require_float
from ir.ops.rows import Attention
from ir.tensors import Array, TensorType

TOKENS_FIRST = (0, 2, 1, 3)  # and back again


@dataclass(frozen=True)
class CachedAttention(Op):
    """(q, past k, past v, new k, new v[, mask]): Attention over the first `kept` past tokens, and then the new ones.

    The past is [batch, heads, tokens, depth], as models take it; all else is laid out as for Attention. q may have
    several heads for each head of k and v, which follow each other.

    With 16 `bits`, the C rounds each head of each token to int16, with a scale of its own. The error of that is
    about 1e-4, far below what int8 layers leave, so this meaning ignores it.
    """

    scale: float
    kept: Dim  # all of the past, or 0 to start again
    bits: int

    def infer(
        self, q: TensorType, past_k: TensorType, past_v: TensorType, k: TensorType, v: TensorType, *mask: TensorType
    ) -> TensorType:
        require_float(past_k, past_v, k, v)
        require(all(x.rank == 4 for x in (q, past_k, past_v, k, v)), "its operands must have rank 4")
        require(self.bits in (16, 32) and self.kept in (0, past_k.shape[2]), "it keeps all or none, in 16 or 32 bits")
        for past, new in ((past_k, k), (past_v, v)):
            for first, second in zip(past.shape, (q.shape[0], k.shape[2], past_k.shape[2], new.channels)):
                same(first, second, "the sizes of the past and of the new keys and values")
            for first, second in zip(new.shape, (q.shape[0], k.shape[1], k.shape[2])):
                same(first, second, "the sizes of the new keys and values")
        heads, shared = q.shape[2], k.shape[2]
        is_fixed = all(isinstance(size, int) and size > 0 for size in (heads, shared, k.channels, v.channels))
        require(is_fixed and heads % shared == 0, f"{shared} heads cannot serve {heads}")
        joined = (x.with_shape((q.shape[0], self.kept + k.shape[1], heads, x.channels)) for x in (k, v))
        return Attention(self.scale).infer(q, *joined, *mask)

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        return (inputs[0].size + result.size) * (self.kept + inputs[3].shape[1])

    def evaluate(self, q: Array, past_k: Array, past_v: Array, k: Array, v: Array, *mask: Array) -> Array:
        def joined(past: Array, new: Array) -> Array:
            tokens = np.concatenate([past[:, :, : value_of(self.kept, {})].transpose(TOKENS_FIRST), new], 1)
            return tokens.repeat(q.shape[2] // new.shape[2], 2)

        return Attention(self.scale).evaluate(q, joined(past_k, k), joined(past_v, v), *mask)
