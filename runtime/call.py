"""One call into a bundle's library: from the caller's arrays to C's pointers, and back."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from runtime import binding
from runtime.binding import ffi
from runtime.errors import InputError
from runtime.inputs import Array, checked_arrays, given_sizes, shape_error
from runtime.manifest import Manifest, Tensor
from runtime.outputs import LARGE_BYTES, Recycler, check_targets, start_of
from runtime.system import allocate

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


class Call:
    """What one run at a time needs: a workspace, and C's view of the arrays. It remembers the last shapes.

    One that serves streams neither takes nor returns the state.
    """

    def __init__(
        self, manifest: Manifest, library: SimpleNamespace, handle: Any, pool: Any, threads: int, serves_streams: bool
    ) -> None:
        self.whole, self.library, self.handle, self.pool = manifest, library, handle, pool
        self.manifest = manifest.without_state() if serves_streams else manifest
        scratch = threads * manifest.scratch_bytes  # it comes first, and has room for the upper bounds of any sizes
        self.workspace = _from_buffer(allocate(scratch + manifest.arena_bytes, scratch if manifest.sizes else 0))
        self.context = ffi.new(binding.CONTEXT, [self.workspace, len(self.workspace), pool])
        self.sources = ffi.new("void *[]", len(manifest.inputs) + 1)
        self.targets = ffi.new("void *[]", len(manifest.outputs) + 1)
        self.sizes = ffi.new("int64_t[]", len(manifest.sizes) + 1)
        self.inputs = [(i, tensor) for i, tensor in enumerate(manifest.inputs) if tensor in self.manifest.inputs]
        self.outputs = [(i, tensor) for i, tensor in enumerate(manifest.outputs) if tensor in self.manifest.outputs]
        self.recyclers = {tensor.name: Recycler() for _, tensor in self.outputs}
        self.counted = [(index, tensor, self._room(index, tensor)) for index, tensor in self.outputs if tensor.counted]
        self.order = dict.fromkeys(self.recyclers)
        # A stream's own sizes, such as the length of its past, may change the shape of an output.
        self.remembers = not serves_streams or all(isinstance(n, int) for x in manifest.state_inputs for n in x.shape)
        self.expected: list[tuple[int, str, np.dtype[Any], tuple[int, ...]]] | None = None
        self.made: list[tuple[int, str, np.dtype[Any], tuple[int, ...], Any]] = []

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None, stream: Any = None) -> dict[str, Array]:
        views = self._as_before(inputs) or self._adapt(inputs, stream)  # these keep the inputs alive and in place
        if out is not None:
            shapes = {name: shape for _, name, _, shape, _ in self.made}
            check_targets(out, self.manifest.outputs, shapes, [np.asarray(each) for each in inputs.values()])
        outputs: dict[str, Any] = self.order.copy()
        for index, name, dtype, shape, empty in self.made:
            outputs[name] = array = out[name] if out and name in out else empty(shape, dtype)
            self.targets[index] = _from_buffer(array)
        if stream is None:
            error = self.library.run(self.handle, self.sources, self.targets, self.sizes, self.context)
        else:
            error = self.library.stream_run(self.handle, stream, self.sources, self.targets, self.sizes, self.context)
        if error:
            raise InputError(binding.message(error))
        del views
        for index, (name, dtype, dims, *_), room in self.counted:
            shape = self._shape(len(self.whole.inputs) + index, len(dims))
            array = (
                start_of(out[name], name, shape) if out and name in out else self.recyclers[name].empty(shape, dtype)
            )
            array[...], outputs[name] = np.ndarray(shape, dtype, room), array
        return outputs

    def profile(self, inputs: Mapping[str, Any], runs: int, stream: Any = None) -> list[StepTime]:
        times = np.zeros((max(1, runs), self.whole.max_steps), np.int64)
        self.context.clock = self.library.nanoseconds
        try:
            for row in times:
                self.context.step_times = _from_buffer("int64_t[]", row)
                self.run(inputs, None, stream)
        finally:
            self.context.clock = ffi.NULL
        steps = ffi.new(binding.STEPS, self.whole.max_steps)
        count = self.library.steps(self.handle, self.sizes, steps)
        return [
            StepTime(binding.text(step.layer), binding.text(step.kernel), step.macs, float(time) / 1e9)
            for step, time in zip(steps[0:count], np.median(times, axis=0))
        ]

    def _room(self, index: int, tensor: Tensor) -> memoryview:
        """An output whose shape the run decides is written here, and copied out."""
        room = allocate(tensor.max_bytes, sparse_bytes=tensor.max_bytes)
        self.targets[index] = _from_buffer(room)
        return room

    def _as_before(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """The usual case, which is all that a tiny model's call costs: plain arrays with the last run's shapes."""
        if type(inputs) is not dict or self.expected is None or len(inputs) != len(self.expected):
            return None
        views = []
        for index, name, dtype, shape in self.expected:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            self.sources[index] = view = _from_buffer(array)
            views.append(view)
        return views

    def _adapt(self, inputs: Mapping[str, Any], stream: Any) -> list[Any]:
        self.expected = None
        arrays = checked_arrays(self.manifest, inputs)
        self.sizes[0 : len(self.whole.sizes)] = given_sizes(self.manifest, arrays)
        if stream is not None:
            self.library.stream_sizes(stream, self.sizes)
        views, expected = [], []
        for (index, tensor), array in zip(self.inputs, arrays):
            if array.shape != self._shape(index, array.ndim):
                raise shape_error(tensor, array)
            self.sources[index] = view = _from_buffer(array)
            views.append(view)
            expected.append((index, tensor.name, tensor.dtype, array.shape))
        self.made = []
        for index, (name, dtype, dims, max_bytes, counted) in self.outputs:
            if not counted:
                empty = np.empty if max_bytes < LARGE_BYTES else self.recyclers[name].empty
                self.made.append((index, name, dtype, self._shape(len(self.whole.inputs) + index, len(dims)), empty))
        self.expected = expected if self.remembers else None
        return views

    def _shape(self, index: int, rank: int) -> tuple[int, ...]:
        dims = ffi.new("int64_t[]", rank)
        self.library.shape(index, self.sizes, dims)
        return tuple(dims)
