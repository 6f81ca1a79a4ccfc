"""A loaded bundle."""

import json
import os
import threading
import weakref
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from runtime import binding
from runtime.binding import ffi
from runtime.bundle import read_bundle
from runtime.call import Call, StepTime
from runtime.errors import InputError, LoadError
from runtime.inputs import SEED, Array, check_seed, with_seed
from runtime.system import allocate, usable_cores

MOST_THREADS = 4096
ORIGIN_KEY = "octavo.origin"  # among the metadata: what else the ONNX model declared, as JSON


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
        self.state, self.threads = dict(manifest.state), threads
        self._pool: Any = None
        self._idle: list[Call] = []  # a run takes one, or makes one, and then puts it back
        self._idle_for_streams: list[Call] = []
        self._handle = ffi.new(binding.MODEL)
        prepared = self._memory + 0  # cffi's way from a buffer to a pointer
        weights = prepared + manifest.prepared_bytes
        if error := self._library.prepare(self._handle, weights, length, prepared, self._started_pool()):
            raise LoadError(f"cannot load {folder}: {binding.message(error)}")
        self.target = binding.text(self._handle.target)
        _loaded.add(self)

    def run(
        self, inputs: Mapping[str, Any], seed: int | None = None, *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order: new arrays, or those in `out`. A `seed` repeats a random run."""
        return self._run(self._idle, inputs, seed, out)

    def stream(self) -> "Stream":
        """A series of runs, each of which starts from the state that the last one left."""
        if not self.state:
            raise InputError("the model has no state to carry; name it under 'state' in the config, and compile again")
        return Stream(self)

    def profile(self, inputs: Mapping[str, Any], runs: int = 20) -> list[StepTime]:
        """Each step, in order, with its median time over some runs."""
        inputs, call = self._seeded(inputs, None), self._new_call(serves_streams=False)
        call.run(inputs, None)  # the first run of a workspace pays for its pages
        return call.profile(inputs, runs)

    def run_and_measure(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int]]:
        """The outputs, and the last value that the run gave each of its `sizes`. Slower than `run`."""
        call = self._new_call(serves_streams=False)
        outputs = call.run(self._seeded(inputs, None), None)
        return outputs, {size.name: value for size, value in zip(self.sizes, call.sizes)}

    def _run(self, idle: list[Call], inputs: Any, seed: int | None, out: Any, stream: Any = None) -> dict[str, Array]:
        if self.is_random or seed is not None:  # a tiny model's run would feel even the call
            inputs = self._seeded(inputs, seed)
        try:
            call = idle.pop()
        except IndexError:
            call = self._new_call(serves_streams=stream is not None)
        try:
            return call.run(inputs, out, stream)
        finally:
            idle.append(call)

    def _seeded(self, inputs: Mapping[str, Any], seed: int | None) -> Mapping[str, Any]:
        check_seed(seed)
        return with_seed(inputs, seed) if self.is_random else inputs

    def _new_call(self, serves_streams: bool) -> Call:
        return Call(self._manifest, self._library, self._handle, self._started_pool(), self.threads, serves_streams)

    def _started_pool(self) -> Any:
        if self._pool is None:
            self._pool = _start_pool(self._library, self.threads)
        return self._pool


class Stream:
    """It holds only the state, so any number may share a model. Its runs take turns, from whichever threads."""

    def __init__(self, model: Model) -> None:
        self._model, self._lock = model, threading.Lock()
        size = model._manifest.stream_bytes
        self._memory = ffi.from_buffer(allocate(size, sparse_bytes=size))
        self.inputs = tuple(tensor for tensor in model.inputs if tensor.name not in model.state)
        self.outputs = model._manifest.without_state().outputs
        self.reset()

    def run(
        self, inputs: Mapping[str, Any], seed: int | None = None, *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """As `Model.run`, but it neither takes nor returns the state. After an error the state is as it was."""
        with self._lock:
            return self._model._run(self._model._idle_for_streams, inputs, seed, out, self._memory)

    def reset(self) -> None:
        """Start again: empty, or with zeros where the state has a fixed size."""
        with self._lock:
            self._model._library.stream_reset(self._memory)

    def profile(self, inputs: Mapping[str, Any]) -> list[StepTime]:
        """Make one run, and give the time of each step in place of its outputs."""
        inputs = self._model._seeded(inputs, None)
        with self._lock:
            return self._model._new_call(serves_streams=True).profile(inputs, 1, self._memory)


def _start_pool(library: SimpleNamespace, threads: int) -> Any:
    if threads == 1:
        return ffi.NULL
    if not (pool := library.threads_start(threads)):
        raise LoadError(f"the system refuses to start {threads} threads; ask for fewer")
    return ffi.gc(pool, lambda pool: library.threads_stop(pool))  # which keeps the library until they have stopped


def _forget_threads() -> None:
    """A forked process has none of its parent's threads. Its first run starts new ones."""
    for model in _loaded:
        model._pool, model._idle, model._idle_for_streams = None, [], []


_loaded: weakref.WeakSet[Model] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
