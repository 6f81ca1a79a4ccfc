"""One call into a bundle's library: from the caller's arrays to C's pointers, and back."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from runtime import binding
from runtime.binding import ffi
from runtime.errors import InputError
from runtime.inputs import Array, checked_arrays, given_sizes, shape_error
from runtime.manifest import Manifest, Tensor
from runtime.outputs import LARGE_BYTES, Recycler, check_room_for_most, check_targets, start_of
from runtime.system import allocate

# A tiny model's run costs little more than this file's code. So it spares lookups, and keeps plain tuples.
_from_buffer = ffi.from_buffer
_Layout: TypeAlias = tuple[int, str, np.dtype[Any], tuple[int, ...]]  # a tensor's index in C, name, type and shape
_Allocator: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]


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
        self.library, self.handle, self.pool = library, handle, pool
        self.manifest = manifest  # as C sees the model
        self.visible = manifest.without_state() if serves_streams else manifest  # as the caller does
        self.inputs = _numbered(self.visible.inputs, among=manifest.inputs)
        self.outputs = _numbered(self.visible.outputs, among=manifest.outputs)

        scratch = threads * manifest.scratch_bytes  # it comes first, and has room for the upper bounds of any sizes
        self.workspace = _from_buffer(allocate(scratch + manifest.arena_bytes, scratch if manifest.sizes else 0))
        self.context = ffi.new(binding.CONTEXT, [self.workspace, len(self.workspace), pool])
        self.sources = ffi.new("void *[]", len(manifest.inputs) + 1)
        self.targets = ffi.new("void *[]", len(manifest.outputs) + 1)
        self.sizes = ffi.new("int64_t[]", len(manifest.sizes) + 1)

        self.recyclers = {tensor.name: Recycler() for _, tensor in self.outputs}
        self.output_order = dict.fromkeys(tensor.name for _, tensor in self.outputs)
        self.counted_outputs = [(i, tensor, self._room(i, tensor)) for i, tensor in self.outputs if tensor.counted]
        # A stream's own sizes, such as the length of its past, may change the shape of an output.
        has_fixed_state = all(isinstance(dim, int) for tensor in manifest.state_inputs for dim in tensor.shape)
        self.may_reuse_shapes = has_fixed_state or not serves_streams
        self.last_inputs: list[_Layout] | None = None
        self.shaped_outputs: list[tuple[_Layout, _Allocator]] = []  # those whose shapes follow from the inputs'

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None, stream: Any = None) -> dict[str, Array]:
        # These keep the inputs alive and in place.
        views = self._bind_as_before(inputs) or self._check_and_bind(inputs, stream)
        if out is not None:
            self._check_out(out, inputs, stream)
        outputs: dict[str, Any] = self.output_order.copy()
        for (index, name, dtype, shape), empty in self.shaped_outputs:
            outputs[name] = array = out[name] if out and name in out else empty(shape, dtype)
            self.targets[index] = _from_buffer(array)
        if stream is None:
            error = self.library.run(self.handle, self.sources, self.targets, self.sizes, self.context)
        else:
            error = self.library.stream_run(self.handle, stream, self.sources, self.targets, self.sizes, self.context)
        if error:
            raise InputError(binding.message(error))
        del views
        for index, tensor, room in self.counted_outputs:
            name, shape = tensor.name, self._output_shape(index)
            if out and name in out:
                outputs[name] = start_of(out[name], name, shape)
            else:
                outputs[name] = self.recyclers[name].empty(shape, tensor.dtype)
            outputs[name][...] = np.ndarray(shape, tensor.dtype, room)
        return outputs

    def profile(self, inputs: Mapping[str, Any], runs: int, stream: Any = None) -> list[StepTime]:
        times = np.zeros((max(1, runs), self.manifest.max_steps), np.int64)
        self.context.clock = self.library.nanoseconds
        try:
            for row in times:
                self.context.step_times = _from_buffer("int64_t[]", row)
                self.run(inputs, None, stream)
        finally:
            self.context.clock = ffi.NULL
        steps = ffi.new(binding.STEPS, self.manifest.max_steps)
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

    def _check_out(self, out: Mapping[str, Array], inputs: Mapping[str, Any], stream: Any) -> None:
        shapes = {name: shape for (_, name, _, shape), _ in self.shaped_outputs}
        check_targets(out, self.visible.outputs, shapes, [np.asarray(each) for each in inputs.values()])
        if stream is not None:
            check_room_for_most(out, self.visible.outputs)

    def _bind_as_before(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """The usual case: plain arrays with the last run's shapes. None for any other."""
        if type(inputs) is not dict or self.last_inputs is None or len(inputs) != len(self.last_inputs):
            return None
        views = []
        for index, name, dtype, shape in self.last_inputs:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            self.sources[index] = view = _from_buffer(array)
            views.append(view)
        return views

    def _check_and_bind(self, inputs: Mapping[str, Any], stream: Any) -> list[Any]:
        """Also finds the sizes, and from those the outputs' shapes."""
        self.last_inputs = None
        arrays = checked_arrays(self.visible, inputs)
        self.sizes[0 : len(self.manifest.sizes)] = given_sizes(self.visible, arrays)
        if stream is not None:
            self.library.stream_sizes(stream, self.sizes)
        views, layouts = [], []
        for (index, tensor), array in zip(self.inputs, arrays):
            if array.shape != self._shape(index, array.ndim):
                raise shape_error(tensor, array)
            self.sources[index] = view = _from_buffer(array)
            views.append(view)
            layouts.append((index, tensor.name, tensor.dtype, array.shape))
        self.shaped_outputs = []
        for index, tensor in self.outputs:
            if not tensor.counted:
                empty: _Allocator = np.empty if tensor.max_bytes < LARGE_BYTES else self.recyclers[tensor.name].empty
                self.shaped_outputs.append(((index, tensor.name, tensor.dtype, self._output_shape(index)), empty))
        if self.may_reuse_shapes:
            self.last_inputs = layouts
        return views

    def _output_shape(self, index: int) -> tuple[int, ...]:
        return self._shape(len(self.manifest.inputs) + index, len(self.manifest.outputs[index].shape))

    def _shape(self, index: int, rank: int) -> tuple[int, ...]:
        """At the present sizes. C numbers the inputs first, and then the outputs."""
        dims = ffi.new("int64_t[]", rank)
        self.library.shape(index, self.sizes, dims)
        return tuple(dims)


def _numbered(tensors: Sequence[Tensor], among: Sequence[Tensor]) -> list[tuple[int, Tensor]]:
    indices = {tensor.name: index for index, tensor in enumerate(among)}
    return [(indices[tensor.name], tensor) for tensor in tensors]
