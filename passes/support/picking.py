"""Taking a few of many, the same few every time."""

from collections.abc import Sequence
from typing import TypeVar

from ir import Array

Item = TypeVar("Item")
FEWEST_TO_HOLD_BACK_FROM, MOST_HELD_BACK = 16, 16  # two samples are the least to judge by; 16 give a dB within 0.5
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly over 0..1, and never fall in with a period


def spread(items: Sequence[Item] | Array, count: int) -> list[Item]:
    """At most so many, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def held_back(count: int) -> list[int]:
    """Of so many samples, those to judge by and not to calibrate on: about an eighth, evenly spaced."""
    held = min(MOST_HELD_BACK, count // 8) if count >= FEWEST_TO_HOLD_BACK_FROM else 0
    return [(turn + 1) * count // held - 1 for turn in range(held)]
