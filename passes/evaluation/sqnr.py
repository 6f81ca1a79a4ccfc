"""A tensor's signal-to-quantization-noise ratio against its float counterpart, summed up sample by sample."""

import numpy as np

from ir import Array

EXACT_DB, LOST_DB = 200.0, -99.0  # JSON has no infinities
FEWEST_IN_A_CHANNEL = 8  # values; with fewer, some channel is near zero by chance


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return EXACT_DB
    with np.errstate(divide="ignore"):
        return float(np.clip(10 * np.log10(signal / noise), LOST_DB, EXACT_DB))


def in_words(db: float) -> str:
    return "exact" if db >= EXACT_DB else f"{db:.1f} dB"


class Sqnr:
    """The signal is each sample's variance, so that a common offset does not flatter. All error counts as noise."""

    def __init__(self, channel_axis: int | None = None) -> None:
        self.channel_axis = channel_axis
        self.signals: list[float] = []  # by sample
        self.noises: list[float] = []
        self._size = 0
        self._products = np.zeros(3)  # expected by expected, by found, and found by found
        self._channels: Array | float = 0.0  # a row of powers and a row of noises

    def add(self, expected: Array, found: Array) -> None:
        alike = (expected == found) | (np.isnan(expected) & np.isnan(found))
        is_lost = not (alike | (np.isfinite(expected) & np.isfinite(found))).all()
        a, b = (np.nan_to_num(x.astype(np.float64), copy=False, posinf=0, neginf=0) for x in (expected, found))
        powers, errors = a * a, (a - b) ** 2
        self.signals.append(float(a.var() * a.size if a.size > 1 else powers.sum()))
        self.noises.append(np.inf if is_lost else float(errors.sum()))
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
        """Of the dB, from how it varies between samples."""
        signals, noises = np.array(self.signals), np.array(self.noises)
        if not LOST_DB < self.db < EXACT_DB:
            return 0
        return float(10 / np.log(10) * np.linalg.norm(noises / noises.sum() - signals / signals.sum()))

    @property
    def cosine(self) -> float:
        first, cross, second = self._products
        return float(cross / np.sqrt(first * second) if first * second else first == second)

    def worst_channel(self) -> tuple[int, float] | None:
        """Its index and its dB. Here the signal is the whole power: a channel that turns to zeros has 0 dB."""
        if not isinstance(self._channels, np.ndarray) or not self._channels[0].any():
            return None
        powers, noises = self._channels
        if self._size < FEWEST_IN_A_CHANNEL * len(powers):
            return None
        index = int(np.divide(noises, powers, out=np.full_like(noises, -1), where=powers > 0).argmax())
        return index, decibels(powers[index], noises[index])
