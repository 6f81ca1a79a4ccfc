"""Inputs that every user meets and few sets of samples hold, made from the samples.

Error feedback moves the weights' errors into the directions in which the samples never vary. A flat area lies in just
such directions, and repeats its error at every pixel, so that pooling cannot average it away. Likewise, scales that
suit the level of the samples' sound clip a louder one and erase a quieter one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ir import Array
from passes.support.picking import GOLDEN_RATIO, MOST_HELD_BACK, spread
from passes.support.store import Sample

MOST_COLOURS, LEAST_SIDE = 4, 32  # of a picture: RGBA, and large enough for an area to be flat to a few layers
MOST_TRACKS, LEAST_WAVE = 2, 256  # of a sound: stereo, and 16 ms at 16 kHz
MOST_WAVE_OFFSET = 0.25  # of its deviation: sound swings about zero
LOUDER, QUIETER = 2.0, 0.01  # 6 dB up and 40 dB down: a microphone's distance and gain easily make that much
PICTURE_VARIANTS = 16

Medium = Literal["picture", "sound"]
Change = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class Variant:
    kind: Literal["flat", "loud", "quiet", "silent", "close-up"]
    description: str  # for messages
    change: Change
    donor: int = 0  # the sample that it is made from

    @property
    def is_judged(self) -> bool:
        """Whether a result must keep its precision on it. On the others, there may be no signal to keep."""
        return self.kind in ("loud", "quiet")

    def of(self, sample: Sample, seed: int) -> Sample:
        """Inputs of one size, such as a pair of frames, are changed alike."""
        medium = "picture" if self.kind in ("flat", "close-up") else "sound"
        changed = {name: x for name, x in sample.items() if medium_of(x) == medium}
        return sample | {name: self.change(x, np.random.default_rng(seed)) for name, x in changed.items()}


def medium_of(x: Array) -> Medium | None:
    if colour_axis(x) is not None:
        return "picture"
    is_long = x.ndim in (1, 2, 3) and x.shape[-1] >= LEAST_WAVE and max(x.shape[1:-1], default=1) <= MOST_TRACKS
    if is_long and x.dtype.kind == "f" and x.size:
        values = x.astype(np.float64)
        return "sound" if abs(values.mean()) < MOST_WAVE_OFFSET * values.std() else None
    return None


def colour_axis(x: Array) -> int | None:
    """Counted from the end, if this is a picture or a batch of them."""
    if x.ndim >= 3 and x.size and (x.dtype.kind == "f" or x.dtype == np.uint8):
        for axis, sides in ((-3, x.shape[-2:]), (-1, x.shape[-3:-1])):
            if x.shape[axis] <= MOST_COLOURS and min(sides) >= LEAST_SIDE:
                return axis
    return None


def planes(x: Array) -> Array:
    """A view of a picture as [..., colours, height, width]."""
    return np.moveaxis(x, colour_axis(x) or -3, -3)


def variants_of(samples: Sequence[Sample], donors: Sequence[int]) -> list[Variant]:
    """To calibrate on, beside the samples."""
    media, variants = _media(samples, donors), []
    if "picture" in media:
        variants += [_on_flat_ground(turn) for turn in range(PICTURE_VARIANTS)]
    if "sound" in media:
        variants += _SOUND_VARIANTS
    return [replace(each, donor=donors[turn * len(donors) // len(variants)]) for turn, each in enumerate(variants)]


def stand_ins(samples: Sequence[Sample], donors: Sequence[int]) -> list[Variant]:
    """To judge by, when there are too few pictures to hold any back.

    On the pictures that it was calibrated on, a model seems 3 to 5 dB better than it is. Their quarters, enlarged and
    turned, are new to it.
    """
    if "picture" not in _media(samples, donors):
        return []
    count = min(MOST_HELD_BACK, 4 * len(donors))
    return [
        _close_up((turn % len(donors) + turn // len(donors)) % 4, donors[turn % len(donors)]) for turn in range(count)
    ]


def _media(samples: Sequence[Sample], donors: Sequence[int]) -> set[Medium | None]:
    return {medium_of(x) for index in spread(donors, 4) for x in samples[index].values()}


def _close_up(quarter: int, donor: int) -> Variant:
    def change(x: Array, rng: np.random.Generator) -> Array:
        result = x.copy()
        source, (height, width) = planes(x), planes(x).shape[-2:]
        rows, columns = np.arange(height) // 2, np.arange(width) // 2
        if quarter // 2:
            rows = height - 1 - rows
        if quarter % 2:
            columns = width - 1 - columns
        planes(result)[...] = source[..., rows[:, None], columns]
        return result

    return Variant("close-up", "in close-up", change, donor)


def _on_flat_ground(turn: int) -> Variant:
    """The grounds are black, white, grays between them, and now and then a colour of the picture's own."""
    brightness = (0.0, 1.0)[turn] if turn < 2 else turn * GOLDEN_RATIO % 1
    is_blank, is_coloured = turn % 4 == 2, turn % 5 == 4

    def change(x: Array, rng: np.random.Generator) -> Array:
        result = x.copy()
        source, target = planes(x), planes(result)
        target[...] = _colour_of_a_pixel(source, rng) if is_coloured else _gray(source, brightness)
        if not is_blank:
            rows, columns = (_span(side, rng) for side in source.shape[-2:])
            if turn % 2:  # a letterbox
                rows, columns = (rows, slice(None)) if rng.random() < 0.7 else (slice(None), columns)
            target[..., rows, columns] = source[..., rows, columns]
        return result

    return Variant("flat", "left blank" if is_blank else "on a flat ground", change)


def _span(side: int, rng: np.random.Generator) -> slice:
    length = round(side * rng.uniform(0.35, 0.75))
    start = rng.integers(side - length + 1)
    return slice(start, start + length)


def _gray(picture: Array, brightness: float) -> Array:
    """In each colour, the picture's own value that is nearest to it: so 8-bit pixels stay on their lattice."""
    values = picture.reshape(*picture.shape[:-2], -1)
    low, high = (each.astype(np.float32) for each in (values.min(-1, keepdims=True), values.max(-1, keepdims=True)))
    nearest = np.abs(values - (low + brightness * (high - low))).argmin(-1, keepdims=True)
    return np.take_along_axis(values, nearest, -1)[..., None]


def _colour_of_a_pixel(picture: Array, rng: np.random.Generator) -> Array:
    row, column = rng.integers(picture.shape[-2:])
    return picture[..., row, column, None, None]


def _at_gain(gain: float) -> Change:
    return lambda x, rng: x * x.dtype.type(gain)


def _with_pause(x: Array, rng: np.random.Generator) -> Array:
    result = x.copy()
    result[..., _span(x.shape[-1], rng)] = 0
    return result


_SOUND_VARIANTS = [
    *[Variant("loud", "at twice its amplitude", _at_gain(LOUDER))] * 2,
    *[Variant("quiet", "made 40 dB quieter", _at_gain(QUIETER))] * 2,
    Variant("silent", "with a pause", _with_pause),
    Variant("silent", "turned to silence", _at_gain(0)),
]
