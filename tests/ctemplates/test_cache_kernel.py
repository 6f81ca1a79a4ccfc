"""Attention over a cache, against its meaning in numpy."""

import numpy as np
import pytest

from ir.dims import symbol
from ir.ops import CachedAttention
from tests.support.sweeps import Sweep


def hiding(rng, dtype, shape):
    """A mask that hides any key but the first."""
    mask = np.where(rng.random(shape) < 0.3, -np.inf, rng.standard_normal(shape))
    mask[..., :1] = 0
    return mask


def with_outliers(rng, dtype, shape):
    return rng.standard_normal(shape) * np.where(rng.random(shape) < 0.01, 30, 1)


@pytest.mark.parametrize(("bits", "tolerance"), [(16, 2e-3), (32, 2e-5)])
def test_cached_attention(bits, tolerance):
    sweep = Sweep(bits)
    for case in range(16):
        batch, shared, group = sweep.size(1, 2), sweep.pick(1, 3), sweep.pick(1, 2, 5)
        past = sweep.pick(symbol("past", 0, 140), 1, 63, 64, 129)
        added, queries = sweep.pick(symbol("added", 1, 9), 1, 2, 70), sweep.size(1, 6)
        kept, added = sweep.pick((past, added), (past, added), (0, added), (past, 0))
        depth, value_depth = sweep.pick((64, 64), (7, 5), (16, 80), (100, 33))
        q = sweep.data("float32", (batch, queries, shared * group, depth))
        pasts = [sweep.data("float32", (batch, shared, past, n), with_outliers) for n in (depth, value_depth)]
        news = [sweep.data("float32", (batch, added, shared, n)) for n in (depth, value_depth)]
        mask_shape = sweep.pick(1, batch), sweep.pick(1, shared * group), sweep.pick(1, queries), kept + added
        mask = [sweep.data("float32", mask_shape, hiding)] if case % 3 else []
        sweep.expect(sweep.emit(CachedAttention(depth**-0.5, kept, bits), q, *pasts, *news, *mask), tolerance)
    sweep.check()
