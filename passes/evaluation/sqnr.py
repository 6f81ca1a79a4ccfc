"""The signal-to-quantization-noise ratio. Every dB that Octavo gives of a whole tensor is this one:

    dB = 10 log10(Σ_samples signal / Σ_samples noise)

A sample's signal is the sum of the squares of its float values about their mean, so that an offset does not flatter.
Its noise is the sum of its squared errors. Masks are left out, and logits are taken as differences from their row's
mean. A NaN or an infinity that float lacks is infinite noise.
"""

import numpy as np

from ir import Array

EXACT_DB, LOST_DB = 200.0, -99.0  # JSON has no infinities
FEWEST_IN_A_CHANNEL = 8  # values; with fewer, some channel is near zero by chance
MASK, LARGEST_BESIDE_A_MASK = -9000, 1000  # exporters mask with -10,000 or less, among values that are far smaller
HOPELESS_LOGIT = 50  # so far below its row's second best, a class is masked, or has a chance under 1e-21


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return EXACT_DB
    with np.errstate(divide="ignore"):
        return float(np.clip(10 * np.log10(signal / noise), LOST_DB, EXACT_DB))


def in_words(db: float) -> str:
    if db <= LOST_DB:
        return "lost"
    return "exact" if db >= EXACT_DB else f"{db:.1f} dB"


def is_lost(expected: Array, found: Array) -> bool:
    """Whether either has a NaN or an infinity where the other does not. Their shapes may differ."""
    if expected.shape != found.shape:
        return bool(np.isfinite(expected).all() and not np.isfinite(found).all())
    are_alike = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return not (are_alike | (np.isfinite(expected) & np.isfinite(found))).all()


def meaningful(value: Array, is_logits: bool, counted: Array | None = None) -> tuple[Array, Array]:
    """In float64, with 0 for what does not count; and which elements count, unless that is given."""
    value = value.astype(np.float64)
    if counted is None:
        counted = _counted(value, is_logits)
    value = np.where(counted & np.isfinite(value), value, 0)
    if is_logits and value.size:
        value -= counted * value.sum(-1, keepdims=True) / np.maximum(counted.sum(-1, keepdims=True), 1)
    return value, counted


def _counted(value: Array, is_logits: bool) -> Array:
    counted = np.isfinite(value)
    if is_logits and value.size and value.shape[-1] > 2:
        second_best = np.partition(np.where(counted, value, -np.inf), -2)[..., -2:-1]
        counted &= value >= second_best - HOPELESS_LOGIT
    is_mask = value <= MASK
    if is_mask.any() and 0 < np.abs(value[counted & ~is_mask]).max(initial=0) < LARGEST_BESIDE_A_MASK:
        counted &= ~is_mask
    return counted


class Sqnr:
    """Of one tensor, summed up sample by sample."""

    def __init__(self, channel_axis: int | None = None, is_logits: bool = False) -> None:
        self.channel_axis, self.is_logits = channel_axis, is_logits
        self.signals: list[float] = []  # by sample
        self.noises: list[float] = []
        self._size = 0
        self._products = np.zeros(3)  # expected by expected, by found, and found by found
        self._channels: Array | float = 0.0  # a row of powers and a row of noises

    def add(self, expected: Array, found: Array) -> None:
        a, counted = meaningful(expected, self.is_logits)
        b, _ = meaningful(found, self.is_logits, counted)
        powers, errors, values = a * a, (a - b) ** 2, a[counted]
        is_constant = not values.size or values.min() == values.max()  # then it has only its power to show
        self.signals.append(float(powers.sum() if is_constant else values.var() * values.size))
        self.noises.append(np.inf if is_lost(expected, found) else float(errors.sum()))
        self._size += a.size
        self._products += [powers.sum(), (a * b).sum(), (b * b).sum()]
        if self.channel_axis is not None:
            others = tuple(axis for axis in range(a.ndim) if axis != self.channel_axis)
            self._channels += np.stack([powers.sum(others), errors.sum(others)])

    @property
    def db(self) -> float:
        return decibels(sum(self.signals), sum(self.noises))

    @property
    def standard_error(self) -> float:
        """Of the dB, from how it varies between samples: 10 / ln 10 * |each one's share of noise - of signal|."""
        signals, noises = np.array(self.signals), np.array(self.noises)
        if not LOST_DB < self.db < EXACT_DB:
            return 0
        return float(10 / np.log(10) * np.linalg.norm(noises / noises.sum() - signals / signals.sum()))

    @property
    def cosine(self) -> float:
        first, cross, second = self._products
        if not first * second:
            return 1.0 if first == second else 0.0
        return float(cross / np.sqrt(first * second))

    def worst_sample(self) -> tuple[int, float]:
        """Its index and its dB. One that is silent, or has too few values for a variance, takes the mean signal."""
        signals, mean = np.array(self.signals), float(np.mean(self.signals))
        are_small = self._size < FEWEST_IN_A_CHANNEL * len(signals)
        figures = [decibels(mean if are_small or not own else own, noise) for own, noise in zip(signals, self.noises)]
        return int(np.argmin(figures)), min(figures)

    def worst_channel(self) -> tuple[int, float] | None:
        """Its index and its dB. Here the signal is the whole power: a channel that turns to zeros has 0 dB."""
        if not isinstance(self._channels, np.ndarray) or not self._channels[0].any():
            return None
        powers, noises = self._channels
        if self._size < FEWEST_IN_A_CHANNEL * len(powers):
            return None
        index = int(np.divide(noises, powers, out=np.full_like(noises, -1), where=powers > 0).argmax())
        return index, decibels(powers[index], noises[index])
