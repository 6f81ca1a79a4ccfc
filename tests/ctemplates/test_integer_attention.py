"""Integer attention: its C against its numpy meaning to the bit, and that meaning against float attention."""

import itertools

import numpy as np
import pytest

from ir import Builder, GraphError, TensorType
from ir.dims import symbol
from ir.ops import Attention, QAttention
from ir.ops.integer_attention import EXACT_SUMS, VALUE_FORMATS, WIDTHS
from tests.support.sweeps import Sweep, extreme, ordinary

WIDTH_PAIRS = list(itertools.product(WIDTHS, WIDTHS))
TOKENS = (1, 5, 16, 33, 70, 270, symbol("n", 0, 80))


def at_the_ends(rng, dtype, shape):
    """Every code is the greatest or the least, and most products have one sign: the largest sums there can be."""
    signs = np.broadcast_to(rng.choice([-1, 1], (*shape[:-1], 1)), shape)
    return signs * rng.choice([1e-3, 1])


def hide_some(rng, dtype, shape):
    """Some keys are hidden from all queries, and now and then a query sees none."""
    hidden = rng.choice([-1e4, -3.4028235e38, -np.inf])
    mask = rng.choice([0, 0, -2, hidden], shape) + rng.choice([0, 0, hidden], shape[-1])
    return np.maximum(mask, hidden)


def attention_sweep(score_bits, value_bits, depths, mask_by_query):
    sweep = Sweep(score_bits + 2 * value_bits)
    for values in (ordinary, at_the_ends, extreme) * 4:
        batch, heads, queries, keys = sweep.pick(1, 2), sweep.pick(1, 3), sweep.pick(*TOKENS[1:5]), sweep.pick(*TOKENS)
        queries = sweep.pick(queries, queries, 1, TOKENS[-1]) if not mask_by_query else queries
        sizes = ((queries, depths[0]), (keys, depths[0]), (keys, depths[1]))
        operands = [sweep.data("float32", (batch, n, heads, depth), sweep.pick(values, ordinary)) for n, depth in sizes]
        mask_shape = (sweep.pick(1, batch), sweep.pick(1, heads), queries if mask_by_query else 1, keys)
        if mask_by_query or sweep.pick(False, True):
            operands.append(sweep.data("float32", mask_shape, sweep.pick(hide_some, hide_some, values)))
        sweep.expect(sweep.emit(QAttention(sweep.pick(0.3, -2.0), score_bits, value_bits), *operands))
    for scale in (1e-6, 1.0):  # with the first, every weight is the greatest too
        tokens = [sweep.data("float32", (1, 256, 1, depth), at_the_ends) for depth in depths]
        sweep.expect(sweep.emit(QAttention(scale, score_bits, value_bits), tokens[0], *tokens))
    return sweep


@pytest.mark.parametrize(
    "case", [(8, 8, (64, 32), False), (10, 10, (21, 7), False), (8, 10, (3, 40), True), (10, 8, (512, 17), True)]
)
def test_the_kernel_equals_its_meaning(case):
    with np.errstate(over="ignore"):
        attention_sweep(*case).check()


def heads(tokens, seed):
    """Channels differ in size and in mean, as trained ones do."""
    rng = np.random.default_rng(seed)
    return np.float32(rng.standard_normal((2, tokens, 3, 32)) * rng.uniform(0.5, 1.5, 32) + rng.uniform(-1, 1, 32))


@pytest.mark.parametrize(("widths", "least_db"), [((8, 8), 36), ((10, 10), 48)])
def test_it_is_close_to_float_attention(widths, least_db):
    operands = (
        heads(40, 0),
        heads(300, 1) + 50,
        heads(300, 2) + 50,
        np.float32(np.tri(40, 300, 200) - 1)[None, None] * 1e9,
    )
    wanted = Attention(0.2).evaluate(*operands)
    noise = np.mean(np.square(QAttention(0.2, *widths).evaluate(*operands) - wanted))
    assert 10 * np.log10((wanted - 50).var() / noise) > least_db


@pytest.mark.parametrize("widths", WIDTH_PAIRS)
def test_padding_changes_no_result(widths):
    op, q, k, v = QAttention(0.2, *widths), heads(90, 0), heads(90, 1), heads(90, 2)
    k[:, :20], v[:, :20], q[:, :20] = 1e9, np.nan, 1e9
    mask = np.float32(np.arange(90) < 20).reshape(1, 1, 1, 90) * np.float32(-1e4)
    np.testing.assert_array_equal(op.evaluate(q, k, v, mask)[:, 20:], op.evaluate(q[:, 20:], k[:, 20:], v[:, 20:]))


def test_every_sum_is_exact_in_a_float():
    assert all(x.weight_levels * x.value_levels * x.key_block <= EXACT_SUMS for x in VALUE_FORMATS.values())
    assert all(QAttention(1, 10).score_levels(depth) ** 2 * depth <= EXACT_SUMS for depth in range(1, 513))


def test_a_depth_whose_sums_would_not_be_is_refused():
    builder = Builder()
    x = builder.input("x", TensorType("float32", (1, 4, 1, 513)))
    with pytest.raises(GraphError, match="from 1 to 512"):
        builder.emit(QAttention(1), x, x, x)
