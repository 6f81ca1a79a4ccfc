"""Attention as ONNX Runtime's transformer optimiser writes it."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ir.dims import Dim
from ir.errors import require
from ir.onnx.layers import matmul
from ir.onnx.operators.microsoft.heads import appended, attend, causal_mask, refuse_options, split_heads
from ir.onnx.operators.quantizing import dequantize_linear
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, stack, where
from ir.tensors import INDEX


@importer("Attention", domain=MICROSOFT)
def self_attention(
    site: Site,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    padding: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    **scoring: Any,
) -> tuple[Value, ...]:
    """Not with a buffer that past and present share."""
    refuse_options(site, past_present_share_buffer=past_present_share_buffer, do_rotary=do_rotary)
    widths = qkv_hidden_sizes or [site.static(weights.shape[1], "the width of the weights") // 3] * 3
    projections = []
    for start, width in zip(accumulate(widths, initial=0), widths):
        projected = matmul(x, weights.slice(1, start, width), bias and bias.slice(0, start, width))
        projections.append(split_heads(projected, num_heads))
    queries, keys, values = projections
    keys, values = appended(past and past.at(0, 0), keys), appended(past and past.at(0, 1), values)
    result = _masked_attention(site, queries, keys, values, padding, attention_bias, **scoring)
    return (result, stack([keys, values], 0)) if site.wants(1) else (result,)


@importer("QAttention", domain=MICROSOFT)
def quantized_self_attention(
    site: Site,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    padding: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> tuple[Value, ...]:
    """Not with a buffer that past and present share."""
    x = dequantize_linear(site, x, x_scale, x_zero)
    weights = dequantize_linear(site, weights, weight_scale, weight_zero)
    return self_attention(site, x, weights, bias, padding, past, **attributes)


@importer("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    site: Site,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    padding: Value | None = None,
    attention_bias: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    **scoring: Any,
) -> tuple[Value, Value, Value]:
    """Not with a buffer that past and present share."""
    refuse_options(site, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if k is None:  # all three are packed: [batch, tokens, heads, 3, depth]
        q, k, v = [q.at(3, part).merge_axes(2, 4) for part in range(3)]
    elif v is None:
        k, v = [k.at(3, part).merge_axes(2, 4) for part in range(2)]
    assert v is not None
    width = q.shape[2]

    def heads_of(x: Value, start: Dim) -> Value:
        return split_heads(x + bias.slice(0, start, x.shape[2]) if bias else x, num_heads)

    if k.rank == 4:  # a cache of cross-attention, which has had its bias
        keys, values = k, v
    else:
        keys, values = appended(past_keys, heads_of(k, width)), appended(past_values, heads_of(v, 2 * width))
    past = past_keys.shape[2] if past_keys else 0
    result = _masked_attention(site, heads_of(q, 0), keys, values, padding, attention_bias, past, **scoring)
    return result, keys, values


def _masked_attention(
    site: Site,
    queries: Value,
    keys: Value,
    values: Value,
    padding: Value | None,
    attention_bias: Value | None,
    past: Dim | None = None,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Value:
    batch, query_count, key_count = queries.shape[0], queries.shape[1], keys.shape[2]
    mask = attention_bias
    if padding:
        penalty = where(_real_keys(site, padding, batch, key_count), site.value(0.0), mask_filter_value)
        mask = mask + penalty if mask else penalty
    if unidirectional:
        mask = causal_mask(site, query_count, key_count, key_count - query_count if past is None else past, mask)
    return attend(site, queries, keys, values, mask, scale)


def _real_keys(site: Site, padding: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys are not padding, to broadcast with [batch, heads, queries, keys]."""
    require(padding.rank <= 3, f"the mask cannot be {padding.type}")
    if padding.rank == 3:
        return padding.unsqueeze(1) > 0
    if padding.rank == 2:
        return padding.split_axis(1, 1, 1, padding.shape[1]) > 0
    # A vector holds where each row's tokens end, and then perhaps where they start.
    places, bounds = site.iota(keys), padding.cast(INDEX)
    if padding.size != 2 * batch:
        return places < bounds.reshape(batch, 1, 1, 1)
    ends, starts = (bounds.slice(0, first, batch).along(0, 4) for first in (0, batch))
    return (places < ends) & (places >= starts)
