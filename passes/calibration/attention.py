"""How much rounding an attention's two products would harm the outputs.

Its scales are found at run time, so no statistics predict its error e: that is measured, on a few queries. With the
gradient g of `sensitivity.py`, and errors that are independent between channels,

    harm = Σ_channel (Σ_query g · e)²

The queries of a channel are not independent, since they share the error of each value.
"""

from collections.abc import Sequence

import numpy as np

from ir import Array, Graph, GraphError, Node
from ir.ops import Attention, QAttention
from passes.calibration.profile import Sensitivity

DRAWS = 32  # queries; with hundreds of channels each, enough to know a harm within a decibel or two
RUINOUS = 1.0  # the harm where a tensor is not finite


def roundable_attentions(graph: Graph) -> list[Node]:
    """Those that QAttention can stand for. A decoder's will read its caches in place instead, in 16 bits."""
    decoding = graph.downstream(graph.caches)

    def fits(node: Node, op: Attention) -> bool:
        try:
            QAttention(op.scale).infer(*graph.input_types(node))
        except GraphError:
            return False
        kind = graph.types[node.output]
        return kind.shape[1] != 1 and kind.max_bytes > 0 and node.output not in decoding

    return [node for node in graph.nodes if type(node.op) is Attention and fits(node, node.op)]


def attention_harms(op: Attention, operands: Sequence[Array], gradient: Array, rng: np.random.Generator) -> Sensitivity:
    """As `inputs`, the harm of 8-bit queries and keys; as `outputs`, that of 8-bit weights and values."""
    energies = np.nan_to_num(np.square(gradient, dtype=np.float64).sum((2, 3)), posinf=0)  # [batch, query]
    if not energies.any() or not operands[1].size:
        return Sensitivity(np.zeros(1), np.zeros(1))
    # Often one token decides the result, so queries are drawn by their gradients, within one item of the batch.
    item_shares = energies.sum(1) / energies.sum()
    item = rng.choice(len(energies), p=item_shares)
    shares = energies[item] / energies[item].sum()
    queries = rng.choice(len(shares), DRAWS, p=shares)
    q, k, v, *masks = (each[[min(item, len(each) - 1)]] for each in operands)
    drawn = [q[:, queries], k, v, *(mask[:, :, queries] if mask.shape[2] > 1 else mask for mask in masks)]
    exact = op.evaluate(*drawn)

    def harm(rounded: QAttention) -> Array:
        terms = (gradient[item, queries] * (rounded.evaluate(*drawn) - exact)[0]).reshape(DRAWS, -1)
        total = _squared_sums(terms.astype(np.float64), shares[queries, None]) / item_shares[item]
        return np.array([total if np.isfinite(total) else RUINOUS])

    return Sensitivity(harm(QAttention(op.scale, 8, 10)), harm(QAttention(op.scale, 10, 8)))


def _squared_sums(terms: Array, shares: Array) -> float:
    """Σ_channel (Σ_query term)², from [draws, channels] of terms that were drawn with these probabilities.

    Each term / share estimates the inner sum, so the product of two different draws estimates its square. That is
    noisy where the terms are unrelated, and then the sum of their squares is the better estimate.
    """
    sums = terms / shares
    products = (np.square(sums.sum(0)).sum() - np.square(sums).sum()) / (DRAWS * (DRAWS - 1))
    return float(np.maximum(products, (terms * sums).sum() / DRAWS))
