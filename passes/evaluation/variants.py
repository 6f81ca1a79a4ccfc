"""Inputs that every user meets and few sets of samples hold, made from the samples.

Error feedback moves the weights' errors into the directions in which the samples never vary. A flat area lies in just
such directions, and repeats its error at every pixel, so that pooling cannot average it away. Likewise, scales that
suit the level of the samples' sound clip a louder one and erase a quieter one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from ir import Array
from passes.evaluation.media import Medium, inputs_of, planes
from passes.support.picking import GOLDEN_RATIO, MOST_HELD_BACK
from passes.support.store import Sample

LOUDER, QUIETER = 2.0, 0.01  # 6 dB up and 40 dB down: a microphone's distance and gain easily make that much
WAYS = 4  # to reframe a picture: by its quarters, clockwise from the top left
PICTURE_VARIANTS = 16  # a seventh more runs for the usual count of samples

Change = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class Variant:
    kind: Literal["flat", "loud", "quiet", "silent", "reframed"]
    description: str  # for messages
    change: Change
    donor: int = 0  # the sample that it is made from

    @property
    def is_judged(self) -> bool:
        """Whether a result must keep its precision on it. On the others, there may be no signal to keep."""
        return self.kind in ("loud", "quiet")

    def of(self, sample: Sample, media: Mapping[str, Medium], seed: int) -> Sample:
        """Inputs of one size, such as a pair of frames, are changed alike."""
        names = inputs_of("picture" if self.kind in ("flat", "reframed") else "sound", sample, media)
        return sample | {name: self.change(sample[name], np.random.default_rng(seed)) for name in names}


def variants_of(media: Collection[Medium], donors: Sequence[int]) -> list[Variant]:
    """To calibrate on, beside the samples."""
    variants = []
    if "picture" in media:
        variants += [_on_flat_ground(turn) for turn in range(PICTURE_VARIANTS)]
    if "sound" in media:
        variants += _SOUND_VARIANTS
    return [replace(each, donor=donors[turn * len(donors) // len(variants)]) for turn, each in enumerate(variants)]


def stand_ins(media: Collection[Medium], donors: Sequence[int]) -> list[Variant]:
    """To judge by, when there are too few pictures to hold any back.

    On the pictures that it was calibrated on, a model seems 3 to 5 dB better than it is. Five CNNs are up to 3 dB worse
    on enlarged quarters of those than on new photos, and up to 3 dB better on turned ones, so both are taken.
    """
    if "picture" not in media:
        return []
    # Each donor starts with another way, so that the first few already hold them all.
    every = (_reframed((turn + first) % WAYS, donor) for turn in range(WAYS) for first, donor in enumerate(donors))
    return list(islice(every, MOST_HELD_BACK))


def _reframed(way: int, donor: int) -> Variant:
    """One of the four quarters, enlarged and mirrored. For the odd ways, a square picture is turned on its side."""

    def change(x: Array, rng: np.random.Generator) -> Array:
        result = x.copy()
        source, target = planes(x), planes(result)
        height, width = source.shape[-2:]
        if way % 2 and height == width:
            target[...] = np.rot90(source, way, (-2, -1))
        else:
            doubled = source.repeat(2, axis=-2).repeat(2, axis=-1)
            top, left = (height if way in (2, 3) else 0), (width if way in (1, 2) else 0)
            target[...] = np.flip(doubled[..., top : top + height, left : left + width], axis=-1)
        return result

    return Variant("reframed", "reframed", change, donor)


def _on_flat_ground(turn: int) -> Variant:
    """The grounds are black, white, grays between them, and now and then a colour of the picture's own."""
    brightness = (0.0, 1.0)[turn] if turn < 2 else (0.5 + (turn - 2) * GOLDEN_RATIO) % 1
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
