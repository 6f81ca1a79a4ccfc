"""The classic ways to choose a range, from MNN and OpenVINO."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ir import Array, Range
from ir.formats import UINT8_CODES
from passes.calibration.statistics import TensorStatistics
from passes.config.settings import Config
from passes.evaluation.tracer import Tracer
from passes.support.parallel import in_parallel
from passes.support.progress import progress
from passes.support.store import Sample

NEED_HISTOGRAMS = ("kl", "admm")  # and are symmetric
BINS = 8192  # fine enough for ADMM to work on a histogram in place of the values
# The rest are MNN's own.
KL_BINS, KL_LEVELS, KL_LEAST_POSITIONS = 2048, 128, 100
ADMM_START, ADMM_ROUNDS = 2.5, 300  # the first scale is so many times finer than the peak needs


def is_symmetric(config: Config) -> bool:
    return config.quantization.symmetric or config.calibration.method in NEED_HISTOGRAMS


def classic_range(seen: TensorStatistics, config: Config, is_input: bool) -> Range:
    """For each channel, and last for the whole tensor."""
    method, peak, whole = config.calibration.method, _peak(seen), seen.ranked(0)
    if method == "percentile":
        return seen.percentile(config.calibration.percentile)
    if method == "ema":
        return seen.moving_average
    if method not in NEED_HISTOGRAMS or seen.histogram is None:
        return whole
    if method == "admm":
        clamp = config.quantization.activation_clamp or UINT8_CODES.top - UINT8_CODES.middle
        centres = (np.arange(BINS) + 0.5) * peak / BINS
        peak = clamp * admm_scale(centres, peak / (ADMM_START * clamp), clamp, ADMM_ROUNDS, seen.histogram).item()
    elif not is_input and seen.count >= KL_LEAST_POSITIONS * seen.samples:
        peak *= (kl_cut(seen.histogram.reshape(KL_BINS, -1).sum(1)) + 0.5) / KL_BINS
    return Range(np.append(np.maximum(seen.low, -peak), -peak), np.append(np.minimum(seen.high, peak), peak))


def with_histograms(
    tensors: Mapping[str, TensorStatistics], tracer: Tracer, samples: Sequence[Sample]
) -> dict[str, TensorStatistics]:
    """A second pass, now that the extremes are known: count the magnitudes, leaving out zeros."""
    peaks = {name: _peak(seen) for name, seen in tensors.items() if seen.is_finite and _peak(seen)}

    def count(index: int) -> Array:
        trace = tracer.trace(samples, index)
        return np.array([_histogram(trace.rows(name), peak) for name, peak in peaks.items()])

    indices = progress(range(len(samples) if peaks else 0), "counting magnitudes")
    totals = sum(in_parallel(count, indices), np.zeros((len(peaks), BINS), np.int64))
    return {**tensors, **{name: replace(tensors[name], histogram=total) for name, total in zip(peaks, totals)}}


def kl_cut(histogram: Array) -> int:
    """How many bins to keep, so that merging them into 128 loses the least information.

    That is KL(P, Q) = Σ P log P - Σ P log Q, between the clipped histogram P and the merged one Q.
    """
    cuts = np.arange(KL_LEVELS, KL_BINS)
    edges = cuts[:, None] * np.arange(KL_LEVELS + 1) // KL_LEVELS
    running = [np.append(0, np.cumsum(each)) for each in (histogram, histogram > 0, _x_log(histogram, histogram))]
    mass, occupied, entropy = (np.diff(each[edges]).astype(np.float64) for each in running)
    total, kept, last = running[0][-1], running[0][cuts], histogram[cuts - 1]
    tail = total - kept
    # P has the tail in its last bin. Q is even over the bins of each level that P occupies, so sums over levels do.
    occupied[:, -1] += (last == 0) & (tail > 0)
    entropy[:, -1] += _x_log(last + tail, last + tail) - _x_log(last, last)
    height = mass / np.maximum(occupied, 1)
    mass[:, -1] += tail
    divergence = (entropy - _x_log(mass, height)).sum(1) / total + np.log(np.maximum(kept, 1) / total)
    impossible = (tail > 0) & (height[:, -1] == 0)
    return KL_BINS - 1 if impossible.all() else int(cuts[np.argmin(np.where(impossible, np.inf, divergence))])


def admm_scale(values: Array, start: Array | float, clamp: int, rounds: int, counts: Array | None = None) -> Array:
    """For each row of values: alternate between the nearest codes and the scale that fits those codes best."""
    values = np.atleast_2d(values)
    scale = np.broadcast_to(start, len(values)).astype(values.dtype)
    moving = np.flatnonzero(scale)
    for _ in range(rounds):
        rows = values[moving]
        codes = np.clip(np.rint(rows / scale[moving, None]), -clamp, clamp)
        counted = codes if counts is None else codes * counts
        fitted = np.vecdot(rows, counted) / np.vecdot(codes, counted)
        changed = fitted != scale[moving]
        scale[moving] = fitted
        if not (moving := moving[changed]).size:
            break
    return scale


def _peak(seen: TensorStatistics) -> float:
    return float(max(-seen.low.min(), seen.high.max()))


def _histogram(rows: Array, peak: float) -> Array:
    scaled = np.abs(rows, dtype=np.float32).ravel()
    scaled *= np.float32(BINS / peak)
    counts = np.bincount(scaled.astype(np.intp), minlength=BINS)
    counts[0] -= np.count_nonzero(rows == 0)
    counts[BINS - 1] += counts[BINS:].sum()  # the peak itself
    return counts[:BINS]


def _x_log(x: Array, y: Array) -> Array:
    return x * np.log(np.where(y > 0, y, 1))
