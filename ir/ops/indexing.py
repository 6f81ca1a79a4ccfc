"""Operators that follow int64 indices. As in Gather, negative ones count from the end; one outside fails the run."""

from dataclasses import dataclass

import numpy as np

from ir.dims import Shape, same
from ir.errors import require
from ir.ops.base import Op, from_start, numbers, require_float, require_indices
from ir.ops.primitives import PRIMITIVES, fma
from ir.ops.reductions import is_number
from ir.tensors import FLOAT, INDEX, Array, TensorType


def _picked(x: TensorType, indices: TensorType, axis: int) -> TensorType:
    """What indices pick along an axis. Their other sizes are those of x, or else all 1 after the axis."""
    require_indices(indices)
    require(0 <= axis < x.rank == indices.rank, f"{x} and its indices {indices} need one rank, with an axis {axis}")
    whole_rows = all(size == 1 for size in indices.shape[axis + 1 :])
    for other in range(axis if whole_rows else x.rank):
        if other != axis:
            same(x.shape[other], indices.shape[other], "the sizes of the data and the indices")
    return x.with_axis(axis, indices.shape[axis])


@dataclass(frozen=True)
class Locate(Op):
    """Coordinates [..., len(shape)], each checked against its own axis, as row-major positions [...]."""

    shape: Shape

    def infer(self, coordinates: TensorType) -> TensorType:
        require_indices(coordinates)
        fits = coordinates.rank > 0 and coordinates.channels == len(self.shape)
        require(fits, f"{coordinates} does not hold coordinates in {list(self.shape)}")
        return coordinates.with_shape(coordinates.shape[:-1])

    def evaluate(self, coordinates: Array) -> Array:
        position = np.zeros(coordinates.shape[:-1], INDEX)
        for axis, size in enumerate(numbers(self.shape)):
            position = position * size + from_start(coordinates[..., axis], size)
        return position


@dataclass(frozen=True)
class GatherAlong(Op):
    """(x, indices), as numpy.take_along_axis. Indices whose sizes after the axis are all 1 pick whole rows."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return _picked(x, indices, self.axis)

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, from_start(indices, x.shape[self.axis]), self.axis)

    def moves(self, operand: int) -> bool:
        return operand == 0


@dataclass(frozen=True)
class Scatter(Op):
    """(x, indices, updates): x with updates where GatherAlong would read, applied in order along the axis.

    An update replaces what is there, or is combined with it as `function(update, old)`: Add, Mul, Min or Max.
    """

    axis: int
    function: str = "Replace"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        combines = self.function in ("Add", "Mul", "Min", "Max") and is_number(x)
        require(combines or self.function == "Replace", f"it cannot scatter {x.dtype} by {self.function}")
        picked = _picked(x, indices, self.axis)
        require((updates.dtype, updates.rank) == (x.dtype, x.rank), f"the updates must be {picked}, not {updates}")
        for wanted, size in zip(picked.shape, updates.shape):
            same(wanted, size, "the sizes of the indices and the updates")
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result, indices = x.copy(), from_start(indices, x.shape[self.axis])
        for step in range(indices.shape[self.axis]):
            places, update = indices.take([step], self.axis), updates.take([step], self.axis)
            if self.function != "Replace":
                update = PRIMITIVES[self.function](update, np.take_along_axis(result, places, self.axis))
            np.put_along_axis(result, places, update, self.axis)
        return result

    def moves(self, operand: int) -> bool:
        return self.function == "Replace" and operand != 1


@dataclass(frozen=True)
class Resample(Op):
    """(x, indices, weights), both tables [size, taps]: element i along the axis is sum(x[indices[i]] * weights[i]).

    The sum starts at 0 and takes one fma for each tap, in order.
    """

    axis: int

    def infer(self, x: TensorType, indices: TensorType, weights: TensorType) -> TensorType:
        require_float(x, weights)
        require_indices(indices)
        require(indices.rank == weights.rank == 2, f"the tables must be [size, taps], not {indices} and {weights}")
        size, _ = map(same, indices.shape, weights.shape)
        return x.with_axis(self.axis, size)

    def evaluate(self, x: Array, indices: Array, weights: Array) -> Array:
        rows = np.moveaxis(x, self.axis, -1)
        total = np.zeros((*rows.shape[:-1], len(indices)), FLOAT)
        for places, weight in zip(from_start(indices, rows.shape[-1]).T, weights.T):
            total = fma(rows[..., places], weight, total)
        return np.moveaxis(total, -1, self.axis)
