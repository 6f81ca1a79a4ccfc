"""Intervals: what is known of a tensor's values, whatever the model's inputs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ir.tensors import BOOL, Array

EXACT_INTEGERS = 2**53  # float64 holds every integer below this


@dataclass(frozen=True, eq=False, init=False)
class Interval:
    """Every element that is not NaN lies in low..high. The ends are float64: one number, or one for each channel."""

    low: Array
    high: Array
    may_be_nan: bool

    def __init__(self, low: ArrayLike, high: ArrayLike, may_be_nan: bool = False) -> None:
        low, high = np.array(low, np.float64, ndmin=1), np.array(high, np.float64, ndmin=1)
        if low.shape != high.shape:
            low, high = np.broadcast_arrays(low, high)
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)
        object.__setattr__(self, "may_be_nan", may_be_nan)

    @classmethod
    @cache
    def of_type(cls, dtype: np.dtype[Any]) -> "Interval":
        if dtype == BOOL:
            return cls(0, 1)
        if dtype.kind in "iu":
            return cls(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
        return cls(-np.inf, np.inf, may_be_nan=True)

    @classmethod
    def of_values(cls, values: Array) -> "Interval":
        numbers = values[~np.isnan(values)]
        low, high = (numbers.min(), numbers.max()) if numbers.size else (0, 0)
        return cls(low, high, may_be_nan=numbers.size < values.size).wrapped(values.dtype)

    @property
    def magnitude(self) -> float:
        return float(max(-self.low.min(), self.high.max()))

    @property
    def is_finite(self) -> bool:
        return not self.may_be_nan and self.magnitude < np.inf

    def wrapped(self, dtype: np.dtype[Any]) -> "Interval":
        """The interval of exact results once they are stored in a type. An integer that does not fit can be any."""
        if dtype.kind == "f":
            return self
        whole = Interval.of_type(dtype)
        fits = np.all(self.low >= whole.low) and np.all(self.high <= whole.high) and self.magnitude < EXACT_INTEGERS
        return Interval(self.low, self.high) if fits else whole


def hull(*intervals: Interval) -> Interval:
    """The least interval that holds all channels of all of these."""
    low = np.min([each.low.min() for each in intervals])
    high = np.max([each.high.max() for each in intervals])
    return Interval(low, high, any(each.may_be_nan for each in intervals))


def at_corners(function: Callable[..., Array], dtype: np.dtype[Any], *operands: Interval) -> Interval:
    """The bounds of a function that is monotonic in each operand while the others stay fixed.

    Its extremes lie where each operand is at an end. Rounding is monotonic too, so computing those corners in the
    operands' own type needs no margin.
    """
    with np.errstate(all="ignore"):
        ends = [(each.low.astype(dtype), each.high.astype(dtype)) for each in operands]
        corners = np.array([function(*corner) for corner in itertools.product(*ends)], np.float64)
    if np.isnan(corners).any():
        return Interval(-np.inf, np.inf, may_be_nan=True)
    # An infinity may meet a zero, or another infinity, that lies inside an interval.
    return Interval(corners.min(0), corners.max(0), may_be_nan=not all(each.is_finite for each in operands))
