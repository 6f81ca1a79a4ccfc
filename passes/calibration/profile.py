"""What calibration learns. It depends on no quantization setting, so the cache can give it to the next build."""

import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ir import Array, Graph
from passes.calibration.hessian import Hessian
from passes.calibration.statistics import TensorStatistics
from passes.evaluation.pool import Split
from passes.support import cache, memory
from passes.support.parallel import in_parallel
from passes.support.store import Sample, fingerprint

LEAST_SEPARATE_BYTES = 1 << 20  # a larger array is an entry of its own, so that no copy of the whole profile is made


@dataclass(frozen=True)
class Sensitivity:
    """The outputs' ratio of noise to signal that noise of variance 1 in one channel of a layer would cause."""

    inputs: Array  # from rounding the input, which is independent from place to place
    outputs: Array  # from rounding the weights, which follows the input

    @property
    def is_taken(self) -> bool:
        """Whether any gradient reached the layer."""
        return bool(self.inputs.any())


@dataclass(frozen=True, eq=False)
class Profile:
    """Layers go by the name of their output."""

    tensors: Mapping[str, TensorStatistics] = field(default_factory=dict)
    hessians: Mapping[str, Hessian] = field(default_factory=dict)  # by layer
    sensitivities: Mapping[str, Sensitivity] = field(default_factory=dict)  # by layer
    float_results: Mapping[int, Mapping[str, Array]] = field(default_factory=dict)  # of a few samples in the pool
    split: Split = field(default_factory=lambda: Split([], []))
    untaken: frozenset[str] = frozenset()  # the layers in a branch that no sample took


def profile_key(graph: Graph, tensors: Sequence[str], samples: Sequence[Sample], *settings: str) -> str:
    """A hash of all that a profile is made from."""
    constants = in_parallel(_hash_array, graph.constants.values())
    inputs = in_parallel(lambda index: fingerprint(samples[index]), range(len(samples)))
    symbols = [(each.name, each.low, each.high) for each in graph.symbols]
    structure = repr((graph.inputs, graph.outputs, graph.nodes, graph.types, symbols, list(graph.constants), tensors))
    return cache.digest("profile", *settings, structure, *constants, *inputs)


def remembered(key: str, measure: Callable[[], Profile]) -> Profile:
    """What `measure` returns, or what it returned for this key before."""
    if (profile := _fetch(key)) is None:
        profile = measure()
        _store(key, profile)
    return profile


def _hash_array(array: Array) -> bytes:
    digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
    if array.nbytes >= LEAST_SEPARATE_BYTES:
        memory.release_constants()
    return digest


def _store(key: str, profile: Profile) -> None:
    large: list[pickle.PickleBuffer] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LEAST_SEPARATE_BYTES:
            return True
        large.append(buffer)
        return False

    rest = pickle.dumps(profile, 5, buffer_callback=stays_inside)
    if len(rest) + sum(buffer.raw().nbytes for buffer in large) > cache.capacity() / 2:
        return  # it would only push out all else
    list(in_parallel(lambda index: cache.store(_part(key, index), large[index].raw().tobytes()), range(len(large))))
    cache.store(key, pickle.dumps((len(large), rest)))


def _fetch(key: str) -> Profile | None:
    if (record := cache.fetch(key)) is None:
        return None
    count, rest = pickle.loads(record)
    large = list(in_parallel(lambda index: cache.fetch(_part(key, index)), range(count)))
    return None if None in large else pickle.loads(rest, buffers=large)


def _part(key: str, index: int) -> str:
    return cache.digest(key, str(index))
