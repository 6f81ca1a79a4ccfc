"""Operators that move elements of any type without changing them. Axes are never negative."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir.dims import Dim, Shape, highest, lowest, same
from ir.errors import require
from ir.intervals import Interval, hull
from ir.ops.base import Move, Op, from_start, numbers, require_indices
from ir.tensors import INDEX, Array, TensorType, broadcast


@dataclass(frozen=True)
class Reshape(Move):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_shape(self.shape)
        same(x.size, result.size, f"the sizes of {list(x.shape)} and {list(self.shape)}")
        return result

    def evaluate(self, x: Array) -> Array:
        return x.reshape(numbers(self.shape))

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return x.channels == result.channels

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        return upstream.reshape(inputs[0].shape)


@dataclass(frozen=True)
class Transpose(Move):
    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.perm) == list(range(x.rank)), f"{list(self.perm)} is no order of the axes of {x}")
        return x.with_shape(x.shape[axis] for axis in self.perm)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return self.perm[-1:] == (x.rank - 1,)

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        return upstream.transpose(np.argsort(self.perm))


@dataclass(frozen=True)
class Slice(Move):
    """The `count` elements at start, start + step... along one axis. All must exist; the step may be negative."""

    axis: int
    start: Dim
    count: Dim
    step: int = 1

    def infer(self, x: TensorType) -> TensorType:
        result = x.with_axis(self.axis, self.count)
        size, ends = x.shape[self.axis], (self.start, self.start + (self.count - 1) * self.step)
        outside = (isinstance(gap, int) and gap < 0 for end in ends for gap in (end, size - 1 - end))
        require(self.count == 0 or not any(outside), f"elements {ends[0]} to {ends[1]} are not all among {size}")
        return result

    def evaluate(self, x: Array) -> Array:
        start, count = numbers((self.start, self.count))
        return x.take(start + self.step * np.arange(count), self.axis)

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return self.axis < x.rank - 1


@dataclass(frozen=True)
class Expand(Move):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(broadcast(x.shape, self.shape))

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, numbers(self.shape)))

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return x.channels == result.channels

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        return upstream


@dataclass(frozen=True)
class Concat(Move):
    axis: int

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        frame = first.with_axis(self.axis, 0)
        for other in others:
            require((other.dtype, other.rank) == (first.dtype, first.rank), f"{first} and {other} cannot be joined")
            frame = frame.with_shape(map(same, frame.shape, other.with_axis(self.axis, 0).shape))
        return frame.with_axis(self.axis, sum((each.shape[self.axis] for each in others), first.shape[self.axis]))

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return self.axis < x.rank - 1

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        """Channels that are joined keep their own."""
        widths = [kind.channels for kind in types]
        if self.axis < types[0].rank - 1 or not all(isinstance(width, int) for width in widths) or not any(widths):
            return hull(*operands)
        low = np.hstack([np.broadcast_to(each.low, highest(width)) for each, width in zip(operands, widths)])
        high = np.hstack([np.broadcast_to(each.high, highest(width)) for each, width in zip(operands, widths)])
        return Interval(low, high, any(each.may_be_nan for each in operands))


@dataclass(frozen=True)
class Pad(Move):
    """(x, value): surround x with a scalar. No amount is negative."""

    before: Shape
    after: Shape

    def infer(self, x: TensorType, value: TensorType) -> TensorType:
        require(value == x.with_shape(()), f"the value must be one {x.dtype}, not {value}")
        require(len(self.before) == len(self.after) == x.rank, f"it needs two amounts for each axis of {x}")
        require(all(pad >= 0 for pad in self.before + self.after if isinstance(pad, int)), "an amount is negative")
        return x.with_shape(a + b + c for a, b, c in zip(self.before, x.shape, self.after))

    def evaluate(self, x: Array, value: Array) -> Array:
        return np.pad(x, list(zip(numbers(self.before), numbers(self.after))), constant_values=value)

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return x.channels == result.channels


@dataclass(frozen=True)
class Gather(Op):
    """(x, int64 indices), as numpy.take. Negative indices count from the end; one out of range fails the run."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_indices(indices)
        return x.with_axis(self.axis, *indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return x.take(from_start(indices, x.shape[self.axis]), self.axis)

    def moves(self, operand: int) -> bool:
        return operand == 0

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return self.axis < x.rank - 1


@dataclass(frozen=True)
class Sizes(Op):
    """Dimensions as an int64 tensor: what is left of shape arithmetic that involves symbols."""

    values: Shape
    shape: tuple[int, ...]

    def infer(self) -> TensorType:
        return TensorType(INDEX, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.values, INDEX).reshape(self.shape)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        return Interval(min(map(lowest, self.values), default=0), max(map(highest, self.values), default=0))


@dataclass(frozen=True)
class Iota(Op):
    """0, 1... count - 1, as int64."""

    count: Dim

    def infer(self) -> TensorType:
        return TensorType(INDEX, [self.count])

    def evaluate(self) -> Array:
        return np.arange(*numbers((self.count,)), dtype=INDEX)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        return Interval(0, highest(self.count))


@dataclass(frozen=True)
class Observe(Move):
    """Passes its input through, and marks it as a tensor whose statistics calibration must gather."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x
