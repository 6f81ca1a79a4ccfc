"""Symbolic dimensions must behave as the integers that they stand for."""

import operator
import random

import pytest

from ir import GraphError
from ir.dims import assumptions, highest, lowest, maximum, minimum, same, symbol, tight_bounds, undecided, value_of
from ir.onnx.export.attributes import decode, encode

N, H = symbol("n", 1, 8), symbol("h", 16, 99)


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_match_integers_and_stay_in_bounds(seed):
    rng = random.Random(seed)
    sizes = {"n": rng.randint(1, 8), "h": rng.randint(16, 99)}
    pool = [(N, sizes["n"]), (H, sizes["h"]), *((k, k) for k in (1, 2, 3, 4, 6, -5))]
    plain = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
    for _ in range(40):
        (a, x), (b, y) = rng.choices(pool, k=2)
        symbolic, exact = rng.choice([*plain, (minimum, min), (maximum, max)])
        if y == 0 or len(repr(a) + repr(b)) > 200:
            continue
        dim, expected = symbolic(a, b), exact(x, y)
        low, high = tight_bounds(dim)
        assert lowest(dim) <= low <= value_of(dim, sizes) == expected <= high <= highest(dim)
        pool.append((dim, expected))


def test_equal_sizes_get_one_form():
    assert N * H * 6 // (N * 3) == 2 * H
    assert ((H - 1) // 2 + 1 - 1) // 2 + 1 == (H + 3) // 4
    assert (N + 1) * H // (N + 1) == H
    assert H - H == 0


def test_tight_bounds_see_terms_cancel():
    assert [tight_bounds(dim) for dim in (H % 7, H - H // 2, H // 2 - H // 4 * 2)] == [(0, 6), (8, 50), (0, 1)]


def test_a_stored_size_keeps_its_bounds():
    stored = undecided("max", 0, H % 7)
    assert decode(encode(stored)) == stored != maximum(0, H % 7)


def test_same_refuses_the_impossible_and_records_the_doubtful():
    with assumptions() as pairs:
        assert same(H // 2 * 2, H) == H
    assert pairs == [(H // 2 * 2, H)]
    with pytest.raises(GraphError, match="differ"):
        same(N, H)
