"""Rotary position embedding: each pair of a head's channels is turned by an angle that grows with the position."""

from ir.onnx.operators.microsoft.heads import refuse_options, split_heads, swap_layout
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, stack
from ir.tensors import INDEX


@importer("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    site: Site,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,  # the tables' width says as much
    is_packed_batching: int = 0,
    scale: float = 1.0,  # ONNX Runtime does not apply it
) -> Value:
    refuse_options(site, is_packed_batching=is_packed_batching)
    if x.rank == 4:
        heads = swap_layout(x)
    else:
        heads = split_heads(x, num_heads or site.static(x.shape[2] // (2 * cosines.shape[1]), "the number of heads"))
    if positions.rank < 2 or positions.size == 1:  # only that of the first token
        positions = positions.cast(INDEX).reshape(1, 1) + site.iota(heads.shape[1])
    turned = rotated(site, heads, positions, cosines, sines, interleaved)
    return swap_layout(turned) if x.rank == 4 else turned.merge_axes(2, 4)


def rotated(site: Site, heads: Value, positions: Value, cosines: Value, sines: Value, interleaved: int) -> Value:
    """Heads [batch, tokens, heads, depth] at positions [batch, tokens]. Channels beyond the tables stay as they are."""
    pairs, rows = cosines.shape[1], site.checked(positions)
    cos, sin = (table.take(0, rows).unsqueeze(2) for table in (cosines, sines))
    if interleaved:
        first, second = heads.slice(3, 0, pairs, 2), heads.slice(3, 1, pairs, 2)
    else:
        first, second = heads.slice(3, 0, pairs), heads.slice(3, pairs, pairs)
    turned = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        turned = [stack(turned, 4).merge_axes(3, 5)]
    return concat([*turned, heads.slice(3, 2 * pairs, heads.shape[3] - 2 * pairs)], 3)
