"""The Attention operator."""

import math
from typing import Any

from ir import ops
from ir.onnx.function_bodies import expand_function
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where

_NEEDS_THE_DEFINITION = {"softcap": 0, "left_window_size": -1, "right_window_size": -1}  # unless they are these


@importer("Attention", since_opset=23)
def attention(site: Site, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
    is_plain = all(attributes.get(name, plain) == plain for name, plain in _NEEDS_THE_DEFINITION.items())
    if not is_plain or len(inputs) > 6 or site.wants(3):
        return expand_function(site, *inputs, **attributes)
    return _fused(
        site, *inputs, **{name: attributes[name] for name in attributes.keys() - _NEEDS_THE_DEFINITION.keys()}
    )


def for_each_head(x: Value, queries: Value) -> Value:
    """Keys or values, [batch, tokens, heads, depth], with each head repeated for the queries that share it."""
    return x.unsqueeze(3).expand(queries.shape[2] // x.shape[2], x.shape[3]).merge_axes(2, 4)


def usual_scale(site: Site, queries: Value) -> float:
    """Of the scores: 1 / sqrt(depth)."""
    return site.static(queries.shape[3], "the depth of a head") ** -0.5


def _fused(
    site: Site,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    *,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> tuple[Value, Value, Value]:
    def by_token(x: Value, heads: int, past: Value | None = None) -> Value:
        new = x.split_axis(2, heads, x.shape[2] // heads) if x.rank == 3 else x.move_axis(1, 2)
        return concat([past.move_axis(1, 2), new], 1) if past else new

    queries, keys = by_token(q, q_num_heads), by_token(k, kv_num_heads, past_keys)
    values, bias = by_token(v, kv_num_heads, past_values), None
    if mask:
        bias = where(mask, site.value(0.0), -math.inf) if mask.dtype == bool else mask.cast(q.dtype)
        bias = bias.with_rank(4)
        if site.opset >= 24:  # before that, a mask with one column broadcasts
            bias = bias.pad({3: (0, keys.shape[1] - bias.shape[3])}, -math.inf)
    if is_causal:
        horizon = site.iota(queries.shape[1]).unsqueeze(1) + (past_keys.shape[2] if past_keys else 0)
        bias = where(site.iota(keys.shape[1]) <= horizon, bias or site.value(0.0), -math.inf).with_rank(4)
    op = ops.Attention(usual_scale(site, queries) if scale is None else scale)
    result = queries.apply(op, for_each_head(keys, queries), for_each_head(values, queries), *[bias] if bias else [])
    if mask and bias:  # a query that may see no key gives zeros
        result = where(bias.reduce("max", 3).move_axis(1, 2).equals(-math.inf), 0, result)
    return (
        result.merge_axes(2, 4) if q.rank == 3 else result.move_axis(2, 1),
        keys.move_axis(2, 1),
        values.move_axis(2, 1),
    )
