"""Attention over a cache, in ONNX: in float, and with the cache copied."""

import numpy as np

from ir.dims import highest
from ir.onnx.export.layers import attention
from ir.onnx.export.writer import Writer, exporter
from ir.ops import Attention, CachedAttention
from ir.ops.caches import TOKENS_FIRST


@exporter(CachedAttention)
def cached_attention(
    writer: Writer, op: CachedAttention, q: str, past_k: str, past_v: str, k: str, v: str, *mask: str
) -> str:
    heads, shared = (highest(writer.types[name].shape[2]) for name in (q, k))

    def joined(past: str, new: str) -> str:
        tokens = new
        if op.kept != 0:
            tokens = writer.node("Concat", writer.node("Transpose", past, perm=TOKENS_FIRST), new, axis=1)
        if heads == shared:
            return tokens
        return writer.node("Gather", tokens, np.arange(shared, dtype=np.int64).repeat(heads // shared), axis=2)

    return attention(writer, Attention(op.scale), q, joined(past_k, k), joined(past_v, v), *mask)
