"""The one definition of dB."""

import numpy as np
import pytest

from passes.evaluation.sqnr import EXACT_DB, LOST_DB, Sqnr


def sqnr_of(expected, found, **options):
    sqnr = Sqnr(**options)
    sqnr.add(np.array(expected, np.float32), np.array(found, np.float32))
    return sqnr


def test_a_lost_channel_shows_behind_a_perfect_cosine():
    sqnr = sqnr_of([[500, -300] * 4, [0.5, 0.9] * 4], [[500, -300] * 4, [0] * 8], channel_axis=0)
    assert sqnr.cosine > 0.99999 and sqnr.worst_channel() == (1, 0)


def test_values_that_are_not_finite_must_stay_the_same():
    assert sqnr_of([1, -np.inf, np.nan], [1, -np.inf, np.nan]).db == EXACT_DB
    assert sqnr_of([1, 2, 3], [1, 2, np.nan]).db == LOST_DB
    assert sqnr_of([0, 0], [0, 1]).db == LOST_DB


@pytest.mark.parametrize("mask", [-100, -1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_neither_a_shift_nor_a_mask_flatters_logits(mask):
    rng = np.random.default_rng(0)
    logits, errors = rng.standard_normal((2, 4, 20))
    errors /= 10
    wanted = 10 * np.log10(logits.var(1).sum() / errors.var(1).sum())
    masks, shifts = np.full((4, 5), mask), 10 * rng.standard_normal((4, 1))
    expected, found = np.hstack([logits + shifts, masks]), np.hstack([logits + errors - shifts, masks])
    assert sqnr_of(expected, found, is_logits=True).db == pytest.approx(wanted, abs=0.01)


def test_a_mask_does_not_flatter_other_values():
    assert sqnr_of([1, -1, -1e9], [1.1, -1.1, -1e9]).db == pytest.approx(20, abs=0.01)


def test_the_worst_sample_is_judged_by_its_own_signal():
    sqnr, wave = Sqnr(), np.float32([1, -1] * 8)
    for level, error in [(1, 0.01), (0.001, 0.001), (0, 0.001)]:
        sqnr.add(level * wave, (level + error) * wave)
    assert sqnr.db > 39 and sqnr.worst_sample() == (1, pytest.approx(0, abs=0.01))
