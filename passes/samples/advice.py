"""Pointing out samples that are legal, and probably not what the user meant."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from passes.config import settings as config
from passes.samples.pictures import PictureInput
from passes.support.store import Sample, fingerprint


@dataclass
class SampleSummary:
    """The extremes of each input over all the samples, and whether any two of them differ."""

    extremes: dict[str, tuple[float, float]] = field(default_factory=dict)
    last: Sample = field(default_factory=dict)
    count: int = 0
    is_varied: bool = False

    def add(self, sample: Sample) -> None:
        if not self.is_varied and self.count:
            self.is_varied = fingerprint(sample) != fingerprint(self.last)
        self.last, self.count = sample, self.count + 1
        for name, array in sample.items():
            low, high = self.extremes.get(name, (np.inf, -np.inf))
            if array.size:
                self.extremes[name] = min(low, float(array.min())), max(high, float(array.max()))

    def warnings(self, picture: PictureInput | None, image: config.Image) -> list[str]:
        warnings = list(self._warnings_about_values())
        if picture and picture.slot.dtype.kind == "f":
            warnings += _warnings_about_normalising(image, picture.channels)
        if not warnings and self.count > 1 and not self.is_varied:
            warnings.append(f"all {self.count} samples are the same. Calibrate on varied data.")
        return warnings

    def _warnings_about_values(self) -> Iterator[str]:
        are_all_constant = all(low == high for low, high in self.extremes.values())
        for name, (low, high) in self.extremes.items():
            array = self.last[name]
            is_float = array.dtype.kind == "f"
            may_be_pictures = array.ndim == 4 and (array.shape[1] in (1, 3) or array.shape[3] in (1, 3))
            # Masks, segment numbers and settings are often constant.
            if low == high and (are_all_constant or (is_float and array.size > 1)):
                yield f"input {name!r} is constant in the samples: every value is {low:g}. Calibrate on real data."
            elif is_float and may_be_pictures and low >= 0 and 100 < high <= 255:
                yield (
                    f"input {name!r} spans {low:g}..{high:g}, which looks like unnormalised pixels. "
                    "Unless the model takes those, normalise the samples as in training."
                )


def _warnings_about_normalising(image: config.Image, channels: int) -> Iterator[str]:
    white = 255 * image.scale
    if channels == 3 and not {"scale", "mean", "std"} & image.model_fields_set:
        yield (
            "the pictures are scaled to 0..1 and otherwise unnormalised. If the model was trained with a mean and a "
            "deviation, set image.mean and image.std; if not, write `image: {mean: 0}`."
        )
    elif max(image.mean) > white:
        yield (
            f"image.mean is above the brightest pixel, which image.scale makes {white:g}, so the input is almost "
            "constant. For a mean in 0..255, set image.scale to 1."
        )
    elif 0 < max(image.mean) <= 1 and white > 100:
        yield f"image.mean suits pixels in 0..1, but image.scale leaves them unnormalised, in 0..{white:g}."
