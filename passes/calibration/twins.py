"""Finding the samples that are near copies of each other, such as the frames of one shot.

Headroom is cross-validated on the outermost samples, and a Hessian is trusted as far as its rows are many. Copies
would fool both, so a *family* of them counts as one sample.

Two samples are twins if the model sees them alike: their layers' peaks are much closer than those of most pairs. That
finds shifts, crops, mirrors and changes of gain, in any kind of input. If all the samples are copies of one, most
pairs are no yardstick; so pictures are also twins if their thumbnails nearly match.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ir import Array
from passes.calibration.statistics import TensorSample
from passes.evaluation.media import Medium, inputs_of, planes
from passes.support.picking import spread
from passes.support.store import Sample, fingerprint

TENSORS, CHANNELS = 16, 64  # in a signature, which then takes 4 kB
# Squared distance, over the upper quartile of all pairs'. In MobileNetV2 and ResNet-18, photos shifted by up to 16
# pixels are within 0.3 of themselves, and no two of 64 different ones are within 0.44.
TWIN_DISTANCE = 0.35
# Where samples differ in only a few ways, strangers come closer by chance, and their distances are spread wider at the
# upper end too. With this power of that spread, chi-squared distances make under 1 pair in 200 twins.
SPREAD_POWER = 6
THUMBNAIL_SIDE = 8
TWIN_CORRELATION = 0.85  # of thumbnails: most photos keep that when shifted by 7 pixels, and no two of 128 reach it
YARDSTICK_SAMPLES = 128  # whose pairs show the usual distance
MOST_COMPARED = 2048  # the latest families, so that the time grows only as the samples do


class Signature(NamedTuple):
    digest: str
    peaks: Array  # of some channels of some tensors, each tensor's scaled to a root mean square of 1
    thumbnail: Array  # of length 1 and mean 0, or empty if no input is a picture

    @classmethod
    def of(cls, sample: Sample, media: Mapping[str, Medium], tensors: Mapping[str, TensorSample]) -> "Signature":
        peaks = []
        for seen in spread(list(tensors.values()), TENSORS):
            highs = np.nan_to_num(np.array(spread(seen.extremes[1], CHANNELS)), posinf=0, neginf=0)
            peaks.append(_unit(highs) * np.sqrt(len(highs), dtype=np.float32))
        thumbnails = [_thumbnail(sample[name]) for name in inputs_of("picture", sample, media)]
        return cls(fingerprint(sample), _joined(peaks), _unit(_joined(thumbnails)))


def families(signatures: Sequence[Signature]) -> list[list[int]]:
    """Each sample joins the first family whose first member is its twin."""
    peaks, thumbnails = _standardised(signatures), _thumbnails(signatures)
    reach = _twin_distance(peaks)
    found: list[list[int]] = []
    by_digest: dict[str, list[int]] = {}
    first_peaks, first_thumbnails = np.empty_like(peaks), np.empty_like(thumbnails)
    for index, signature in enumerate(signatures):
        if (family := by_digest.get(signature.digest)) is None:
            recent = slice(max(0, len(found) - MOST_COMPARED), len(found))
            are_twins = np.square(first_peaks[recent] - peaks[index]).sum(1) < reach
            are_twins |= first_thumbnails[recent] @ thumbnails[index] > TWIN_CORRELATION
            if are_twins.any():
                family = found[recent.start + int(are_twins.argmax())]
            else:
                first_peaks[len(found)], first_thumbnails[len(found)] = peaks[index], thumbnails[index]
                found.append(family := [])
            by_digest[signature.digest] = family
        family.append(index)
    return found


def _standardised(signatures: Sequence[Signature]) -> Array:
    """So that each feature counts alike, but for those that hardly vary."""
    peaks = np.array([signature.peaks for signature in signatures])
    if not peaks.size:
        return peaks
    deviations = peaks.std(0)
    return (peaks - peaks.mean(0)) / (deviations + 0.1 * deviations.mean() + 1e-30)


def _twin_distance(peaks: Array) -> float:
    """usual * min(TWIN_DISTANCE, (usual / far)^SPREAD_POWER), for two quantiles of the pairs' squared distances."""
    some = np.array(spread(peaks, YARDSTICK_SAMPLES))
    distances = [np.square(some[:index] - some[index]).sum(1) for index in range(1, len(some))]
    usual, far = np.quantile(np.concatenate(distances), [0.75, 0.95]) if distances else (0, 0)
    return float(usual * min(TWIN_DISTANCE, (usual / far) ** SPREAD_POWER)) if far else 0


def _thumbnails(signatures: Sequence[Signature]) -> Array:
    """With zeros, which match nothing, for a sample whose pictures are of another count than the first's."""
    length = len(signatures[0].thumbnail)
    return np.array([x.thumbnail if len(x.thumbnail) == length else np.zeros(length, np.float32) for x in signatures])


def _thumbnail(picture: Array) -> Array:
    cells = planes(picture).astype(np.float32)
    for axis in (-2, -1):
        size = cells.shape[axis] // THUMBNAIL_SIDE
        starts = np.arange(THUMBNAIL_SIDE + 1) * size
        cells = np.add.reduceat(cells.take(range(starts[-1]), axis), starts[:-1], axis)
    return np.nan_to_num(cells - cells.mean((-2, -1), keepdims=True), posinf=0, neginf=0).ravel()


def _joined(vectors: list[Array]) -> Array:
    return np.concatenate(vectors) if vectors else np.zeros(0, np.float32)


def _unit(vector: Array) -> Array:
    length = np.linalg.norm(vector.astype(np.float64))
    return (vector / length).astype(np.float32) if length else vector
