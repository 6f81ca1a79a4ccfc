"""BERT's first layer as one operator: three embeddings, their sum and its normalisation."""

from typing import Any

import numpy as np

from ir.onnx.operators.normalization import layer_norm
from ir.onnx.operators.quantizing import dequantize_linear
from ir.onnx.registry import MICROSOFT, importer
from ir.onnx.site import Site
from ir.onnx.values import Value


@importer("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    site: Site,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    batch, tokens = ids.shape
    total = words.take(0, site.checked(ids)) + places.take(0, site.checked(positions or site.iota(tokens)))
    if segment_ids and segments:
        total = total + segments.take(0, site.checked(segment_ids))
    if mask:
        lengths = mask.equals(1).cast(np.int32).reduce("sum", 1).reshape(batch)
    else:
        lengths = site.value(0, np.int32).expand(batch)
    return layer_norm(site, total, scale, shift, epsilon=epsilon)[0], lengths, total


@importer("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(
    site: Site, ids: Value, segment_ids: Value | None, *inputs: Any, epsilon: float = 1e-12
) -> tuple[Value, Value]:
    codes, mask, scales, zeros = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
    tables: Any = [dequantize_linear(site, *table) if table[0] else None for table in zip(codes, scales, zeros)]
    words, places, segments, scale, shift = tables
    return embed_layer_norm(site, ids, segment_ids, words, places, segments, scale, shift, mask, epsilon=epsilon)[:2]
