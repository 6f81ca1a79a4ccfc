"""Random operators, as integer arithmetic on a seed that the caller gives.

The generator is counter-based: element i of a draw is a hash of the seed, the draw and i. So the bytes depend on
neither target nor threads, and no kernel is needed. The hash is SplitMix64 (Steele, Lea and Flood, 2014).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ir import ops
from ir.dims import Dim, product
from ir.graph import SEED
from ir.onnx.dtypes import computed_as, numpy_type
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value
from ir.tensors import FLOAT, INDEX, TensorType

_WORD = np.dtype(np.uint64)
_GOLDEN_STEP = 0x9E3779B97F4A7C15  # SplitMix64's distance between the states of successive elements
_FRACTION_BITS = 24  # as many as float32 holds exactly
_FRACTION_STEP = 2.0**-_FRACTION_BITS


@importer("RandomUniform", "RandomUniformLike")
def random_uniform(
    site: Site,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    low: float = 0.0,
    high: float = 1.0,
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    """From the run's [seed](runtime.md#random-models)."""
    return _fraction(_random_words(site, like.shape if like else shape, seed)).map("Fma", high - low, low)


@importer("RandomNormal", "RandomNormalLike")
def random_normal(
    site: Site,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    scale: float = 1.0,
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    """From the run's [seed](runtime.md#random-models)."""
    # Box and Muller: for u in (0, 1] and v in [0, 1), sqrt(-2 ln u) cos(2 pi v) is normal.
    words = _random_words(site, like.shape if like else shape, seed)
    u, v = _fraction(words) + _FRACTION_STEP, _fraction(words.map("ShiftLeft", _FRACTION_BITS))
    radius = (-2 * u.map("Log")).map("Sqrt")
    return (radius * (2 * math.pi * v).map("Cos")).map("Fma", scale, mean)


@importer("Bernoulli")
def bernoulli(site: Site, chances: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """From the run's [seed](runtime.md#random-models)."""
    hits = _fraction(_random_words(site, chances.shape, seed)) < chances.cast(FLOAT)
    return hits.cast(computed_as(numpy_type(dtype)) if dtype else FLOAT)


@importer("Multinomial")
def multinomial(
    site: Site, logits: Value, *, sample_size: int = 1, dtype: int = onnx.TensorProto.INT32, seed: float | None = None
) -> Value:
    """From the run's [seed](runtime.md#random-models)."""
    # The class drawn is the number of classes whose running total is at most a uniform share of the whole.
    batch, classes = logits.shape
    totals = logits.apply(ops.Softmax()).apply(ops.Accumulate("sum", 1))
    marks = _fraction(_random_words(site, (batch, sample_size), seed)) * totals.slice(1, classes - 1, 1)
    passed = totals.unsqueeze(1) <= marks.unsqueeze(2)
    return passed.cast(INDEX).reduce("sum", 2).split_axis(2).cast(numpy_type(dtype))


def _random_words(site: Site, shape: Sequence[Dim], node_seed: Any) -> Value:
    """64 random bits for each element. Nodes draw apart, unless they have the same `seed` attribute."""
    emitter = site.scope.emitter
    if SEED not in emitter.types:
        emitter.input(SEED, TensorType(INDEX, ()))
    # Negative numbers cannot clash with the bits of an attribute, and no two draws see the same count of tensors.
    draw = -len(emitter.types) if node_seed is None else int(np.float32(node_seed).view(np.uint32))
    key = _mix(_mix(Value(emitter, SEED).cast(_WORD)) + site.value(draw, INDEX).cast(_WORD))
    for iteration in site.scope.iterations:
        key = _mix(key + iteration.cast(_WORD))
    return _mix(key + site.iota(product(shape), _WORD) * _GOLDEN_STEP).reshape(*shape)


def _mix(word: Value) -> Value:
    word = word + _GOLDEN_STEP
    word = (word ^ word.map("ShiftRight", 30)) * 0xBF58476D1CE4E5B9
    word = (word ^ word.map("ShiftRight", 27)) * 0x94D049BB133111EB
    return word ^ word.map("ShiftRight", 31)


def _fraction(words: Value) -> Value:
    """The highest bits, as a float in [0, 1)."""
    return words.map("ShiftRight", 64 - _FRACTION_BITS).cast(np.int32).cast(FLOAT) * _FRACTION_STEP
