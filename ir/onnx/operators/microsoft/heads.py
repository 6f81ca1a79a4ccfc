"""What ONNX Runtime's attention operators share. Heads are [batch, tokens, heads, depth]."""

import numpy as np

from ir import ops
from ir.dims import Dim
from ir.onnx.operators.attention import for_each_head, usual_scale
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where

HIDDEN = float(np.finfo(np.float32).min)  # added to the score of a key that a query must not see


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, tokens, heads * depth]."""
    return x.split_axis(2, heads, x.shape[2] // heads)


def swap_layout(x: Value) -> Value:
    """To or from the layout of caches, [batch, heads, tokens, depth]."""
    return x.transpose(0, 2, 1, 3)


def appended(past: Value | None, new: Value) -> Value:
    """A cache with more tokens."""
    return concat([past, swap_layout(new)], 2) if past else swap_layout(new)


def causal_mask(site: Site, queries: Dim, keys: Dim, past: Dim, mask: Value | None) -> Value:
    """Also hide from each query the keys that follow it."""
    is_visible = site.iota(keys) <= site.iota(queries).unsqueeze(1) + past
    return where(is_visible, mask or site.value(0.0), HIDDEN)


def attend(site: Site, queries: Value, keys: Value, values: Value, mask: Value | None, scale: float) -> Value:
    """[batch, tokens, heads * depth]. Keys and values are caches, whose heads may each serve a group of queries."""
    keys, values = (for_each_head(swap_layout(cache), queries) for cache in (keys, values))
    op = ops.Attention(scale or usual_scale(site, queries))
    masks = [mask.with_rank(4)] if mask else []
    return queries.apply(op, keys, values, *masks).merge_axes(2, 4)


def refuse_options(site: Site, **options: object) -> None:
    """Inputs and attributes that must be absent or 0."""
    if used := [name for name, value in options.items() if value]:
        cure = "Use the model as it was before ONNX Runtime's tools rewrote it, or export it with optimum."
        raise site.error(f"it is not supported with {', '.join(used)}", cure)
