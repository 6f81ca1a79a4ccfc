"""GroupQueryAttention, in which a decoder rotates its queries and keys, extends its cache and attends."""

from ir import ops
from ir.dims import Dim, highest
from ir.onnx.layers import matmul
from ir.onnx.operators.attention import usual_scale
from ir.onnx.operators.microsoft.heads import HIDDEN, appended, attend, refuse_options, split_heads, swap_layout
from ir.onnx.operators.microsoft.rotary import rotated
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where
from ir.tensors import INDEX

_NOT_FULL = "the cache must be as long as the tokens so far; cut off its spare room"


@importer("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    site: Site,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    last_places: Value,
    total: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Value, Value, Value]:
    """Not with a quantized or window-sized cache, or `query_seqlens`. It grows in place at a batch of 1."""
    refuse_options(
        site, k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens, sliding_window_cache=sliding_window_cache
    )
    queries, keys, values = _unpacked(q, k, v, num_heads, kv_num_heads)
    batch, tokens = queries.shape[:2]
    if q_norm_weight and k_norm_weight:
        queries = queries.apply(ops.Normalize(q_norm_epsilon or qk_norm_epsilon, centred=False)) * q_norm_weight
        keys = keys.apply(ops.Normalize(k_norm_epsilon or qk_norm_epsilon, centred=False)) * k_norm_weight

    # Each row's new tokens end at its own length. A first prompt may be padded on the right, and starts at 0.
    lengths = last_places.cast(INDEX).reshape(batch, 1) + 1
    starts = (lengths - tokens).maximum(0)
    places = starts + site.iota(tokens)
    if do_rotary and cosines and sines:
        if positions:  # of a first prompt, only the first position counts
            first = positions.reshape(positions.size).slice(0, 0, 1) + site.iota(tokens)
            positions = where(total.reshape().equals(tokens), first, positions)
        queries, keys = (
            rotated(site, x, positions or places, cosines, sines, rotary_interleaved) for x in (queries, keys)
        )
    keys = _extended(site, past_keys, keys, starts, total)
    values = _extended(site, past_values, values, starts, total)

    key_places, query_places = site.iota(keys.shape[2]), places.reshape(batch, 1, tokens, 1)
    is_visible = key_places < lengths.reshape(batch, 1, 1, 1)
    if causal:
        is_visible = is_visible & (key_places <= query_places)
    if local_window_size >= 0:
        is_visible = is_visible & (key_places > query_places - local_window_size)
    if attention_bias:
        attention_bias = attention_bias.pad({3: (0, keys.shape[2] - attention_bias.shape[3])})
    mask = where(is_visible, attention_bias or site.value(0.0), HIDDEN)

    if smooth_softmax == 1:
        head_sink = head_sink or site.value(0.0).expand(num_heads)
    if softcap or head_sink:
        return _attend_in_steps(site, queries, keys, values, mask, scale, softcap, head_sink), keys, values
    return attend(site, queries, keys, values, mask, scale), keys, values


def _unpacked(q: Value, k: Value | None, v: Value | None, heads: int, kv_heads: int) -> list[Value]:
    if k and v:
        return [split_heads(q, heads), split_heads(k, kv_heads), split_heads(v, kv_heads)]
    packed = split_heads(q, heads + 2 * kv_heads)
    return [packed.slice(2, 0, heads), packed.slice(2, heads, kv_heads), packed.slice(2, heads + kv_heads, kv_heads)]


def _extended(site: Site, past: Value | None, new: Value, starts: Value, total: Value) -> Value:
    """The cache with each row's new tokens from its start on, and zeros after them."""
    joined = appended(past, new)
    if past is None:
        return joined
    batch, heads, size, _ = joined.shape
    tokens, cached = new.shape[1], past.shape[2]
    if not _has_room(total, cached):
        # One row has no padding to skip, so it is only appended to: the form that streams run in place.
        if batch == 1:
            return appended(past, site.requiring(new, starts.equals(cached), _NOT_FULL))
        joined = appended(past, site.requiring(new, total.cast(INDEX).equals(size), _NOT_FULL))
    else:
        size = cached
    places = site.iota(size)
    sources = where(places < starts, places, places - starts + cached).minimum(cached + tokens - 1)
    rows = sources.reshape(batch, 1, size, 1).expand(batch, heads, size, 1)
    is_filled = (places < starts + tokens).reshape(batch, 1, size, 1)
    return where(is_filled, joined.apply(ops.GatherAlong(2), rows), 0)


def _has_room(total: Value, cached: Dim) -> bool:
    """Whether the cache is a buffer that is known to hold the new tokens as it is."""
    return total.known is not None and highest(total.known.item() - cached) <= 0


def _attend_in_steps(
    site: Site,
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value,
    scale: float,
    softcap: float,
    sinks: Value | None,
) -> Value:
    """With what the core operator lacks: a bound on the scores, and for each head a key whose value is 0."""
    batch, tokens, heads, depth = queries.shape
    groups, count = keys.shape[1:3]
    grouped = swap_layout(queries).reshape(batch, groups, heads // groups * tokens, depth)
    scores = matmul(grouped, keys.move_axis(3, 2)).reshape(batch, heads, tokens, count)
    scores = scores * (scale or usual_scale(site, queries))
    if softcap:
        scores = (scores / softcap).map("Tanh") * softcap
    scores = scores + mask
    if sinks:
        scores = concat([scores, sinks.along(1, 4).expand(batch, heads, tokens, 1)], 3)
    weights = scores.apply(ops.Softmax()).slice(3, 0, count).reshape(*grouped.shape[:3], count)
    return swap_layout(matmul(weights, values).reshape(batch, heads, tokens, depth)).merge_axes(2, 4)
