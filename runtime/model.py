"""A loaded bundle."""

import json
import os
import weakref
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from runtime import binding
from runtime.binding import ffi
from runtime.bundle import read_bundle
from runtime.errors import InputError, LoadError
from runtime.inputs import SEED, Array, checked_arrays, given_sizes, shape_error, with_seed
from runtime.system import allocate, usable_cores

MOST_THREADS = 4096
ORIGIN_KEY = "octavo.origin"  # among the metadata: what else the ONNX model declared, as JSON
_from_buffer = ffi.from_buffer


class StepTime(NamedTuple):
    layer: str  # the name of the main ONNX node that the step computes
    kernel: str
    macs: int
    seconds: float

    @property
    def gmacs(self) -> float:
        """Billions of multiply-adds a second."""
        return self.macs / self.seconds / 1e9 if self.seconds else 0.0


def load(folder: str | os.PathLike[str], threads: int | None = None) -> "Model":
    """By default a run uses all the cores that the process may. The results do not depend on how many."""
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= MOST_THREADS):
        raise LoadError(f"threads must be a whole number in 1..{MOST_THREADS}, or None, not {threads!r}")
    return Model(os.path.abspath(folder), int(threads or usable_cores()))


class Model:
    """Any number of Python threads may run one model at once. It no longer needs its folder."""

    def __init__(self, folder: str, threads: int) -> None:
        manifest, self._library, self._memory, length = read_bundle(folder)
        self._manifest = manifest
        self.inputs = tuple(tensor for tensor in manifest.inputs if tensor.name != SEED)
        self.outputs, self.sizes = manifest.outputs, manifest.sizes
        self.is_random = len(self.inputs) < len(manifest.inputs)
        self.metadata = dict(manifest.metadata)
        self.origin: dict[str, Any] = json.loads(self.metadata.pop(ORIGIN_KEY, "{}"))
        self.threads = threads
        self._pool: Any = None
        self._idle: list[_Call] = []
        self._handle = ffi.new(binding.MODEL)
        prepared = self._memory + 0
        weights = prepared + manifest.prepared_bytes
        if error := self._library.prepare(self._handle, weights, length, prepared, self._started_pool()):
            raise LoadError(f"cannot load {folder}: {binding.message(error)}")
        self.target = binding.text(self._handle.target)
        _loaded.add(self)

    def run(self, inputs: Mapping[str, Any], seed: int | None = None) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are new arrays. A `seed` makes a random model repeat."""
        if self.is_random:
            inputs = with_seed(inputs, seed)
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(self)
        try:
            return call.run(inputs)
        finally:
            self._idle.append(call)

    def profile(self, inputs: Mapping[str, Any], runs: int = 20) -> list[StepTime]:
        """Each step, in order, with its median time over some runs."""
        if self.is_random:
            inputs = with_seed(inputs, None)
        call, times = _Call(self), np.zeros((max(1, runs), self._manifest.max_steps), np.int64)
        call.run(inputs)  # the first run of a workspace pays for its pages
        call.context.clock = self._library.nanoseconds
        for row in times:
            call.context.step_times = _from_buffer("int64_t[]", row)
            call.run(inputs)
        steps = ffi.new(binding.STEPS, self._manifest.max_steps)
        count = self._library.steps(self._handle, call.sizes, steps)
        return [
            StepTime(binding.text(step.layer), binding.text(step.kernel), step.macs, float(time) / 1e9)
            for step, time in zip(steps[0:count], np.median(times, axis=0))
        ]

    def _started_pool(self) -> Any:
        if self._pool is None:
            self._pool = _start_pool(self._library, self.threads)
        return self._pool


class _Call:
    """What one run at a time needs: a workspace, and C's view of the arrays. It remembers the last shapes."""

    def __init__(self, model: Model) -> None:
        manifest = self.manifest = model._manifest
        self.library, self.handle, self.pool = model._library, model._handle, model._started_pool()
        self.workspace = _from_buffer(allocate(manifest.arena_bytes + model.threads * manifest.scratch_bytes))
        self.context = ffi.new(binding.CONTEXT, [self.workspace, len(self.workspace), self.pool])
        self.sources = ffi.new("void *[]", len(manifest.inputs) + 1)
        self.targets = ffi.new("void *[]", len(manifest.outputs) + 1)
        self.sizes = ffi.new("int64_t[]", len(manifest.sizes) + 1)
        self.counted = [(index, tensor) for index, tensor in enumerate(manifest.outputs) if tensor.counted]
        self.expected: list[tuple[str, np.dtype[Any], tuple[int, ...]]] | None = None
        self.made: list[tuple[int, str, np.dtype[Any], tuple[int, ...]]] = []

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        views = self._as_before(inputs) or self._adapt(inputs)  # these keep the inputs alive and in place
        self.sources[0 : len(views)] = views
        outputs = {}
        for index, name, dtype, shape in self.made:
            outputs[name] = array = np.empty(shape, dtype)
            self.targets[index] = _from_buffer(array)
        if error := self.library.run(self.handle, self.sources, self.targets, self.sizes, self.context):
            raise InputError(binding.message(error))
        for index, tensor in self.counted:
            shape = self._shape(len(views) + index, len(tensor.shape))
            outputs[tensor.name] = np.ndarray(shape, tensor.dtype, outputs[tensor.name].data).copy()
        return outputs

    def _as_before(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """The usual case, which is all that a tiny model's call costs: plain arrays with the last run's shapes."""
        if type(inputs) is not dict or self.expected is None or len(inputs) != len(self.expected):
            return None
        views = []
        for name, dtype, shape in self.expected:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            views.append(_from_buffer(array))
        return views

    def _adapt(self, inputs: Mapping[str, Any]) -> list[Any]:
        self.expected = None
        manifest = self.manifest
        arrays = checked_arrays(manifest, inputs)
        self.sizes[0 : len(manifest.sizes)] = given_sizes(manifest, arrays)
        for index, (tensor, array) in enumerate(zip(manifest.inputs, arrays)):
            if array.shape != self._shape(index, array.ndim):
                raise shape_error(tensor, array)
        self.made = []
        for index, (name, dtype, shape, max_bytes, counted) in enumerate(manifest.outputs):
            room = (max_bytes // dtype.itemsize,) if counted else self._shape(len(arrays) + index, len(shape))
            self.made.append((index, name, dtype, room))
        self.expected = [(tensor.name, tensor.dtype, array.shape) for tensor, array in zip(manifest.inputs, arrays)]
        return [_from_buffer(array) for array in arrays]

    def _shape(self, index: int, rank: int) -> tuple[int, ...]:
        dims = ffi.new("int64_t[]", rank)
        self.library.shape(index, self.sizes, dims)
        return tuple(dims)


def _start_pool(library: SimpleNamespace, threads: int) -> Any:
    if threads == 1:
        return ffi.NULL
    if not (pool := library.threads_start(threads)):
        raise LoadError(f"the system refuses to start {threads} threads; ask for fewer")
    return ffi.gc(pool, lambda pool: library.threads_stop(pool))  # which keeps the library until they have stopped


def _forget_threads() -> None:
    """A forked process has none of its parent's threads. Its first run starts new ones."""
    for model in _loaded:
        model._pool, model._idle = None, []


_loaded: weakref.WeakSet[Model] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
