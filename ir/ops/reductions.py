"""Operators that combine the elements along an axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir.dims import highest, lowest
from ir.errors import require
from ir.intervals import Interval, at_corners, hull
from ir.ops.base import Op
from ir.tensors import CODE, DOUBLE, FLOAT, INDEX, Array, TensorType


def is_number(x: TensorType) -> bool:
    return x.dtype in (FLOAT, DOUBLE) or x.dtype.kind in "iu"


@dataclass(frozen=True)
class Reduce(Op):
    """sum, mean, product, max, min or peak (the largest magnitude) over one axis, which stays with size 1.

    To reduce several axes, reshape them into one. mean is for float32 and uint8, and gives float32; peak is for
    float32. A NaN makes max and min NaN, but never wins peak.
    """

    function: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        special = {"mean": x.dtype in (FLOAT, CODE), "peak": x.dtype == FLOAT}
        ordinary = self.function in ("sum", "product", "max", "min") and is_number(x)
        require(special.get(self.function, ordinary), f"there is no {self.function} of {x.dtype}")
        return TensorType(FLOAT if self.function == "mean" else x.dtype, x.with_axis(self.axis, 1).shape)

    def evaluate(self, x: Array) -> Array:
        wide = np.float64 if x.dtype == FLOAT else x.dtype
        least, most = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        match self.function:
            case "mean":
                return x.sum(self.axis, np.float64, keepdims=True).astype(FLOAT) / np.float32(x.shape[self.axis])
            case "sum":
                return x.sum(self.axis, wide, keepdims=True).astype(x.dtype)
            case "product":
                return x.prod(self.axis, wide, keepdims=True).astype(x.dtype)
            case "max":
                return x.max(self.axis, keepdims=True, initial=least)
            case "min":
                return x.min(self.axis, keepdims=True, initial=most)
        return np.fmax.reduce(np.abs(x), self.axis, keepdims=True, initial=0)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval | None:
        """Only of integers, whose sums do not round."""
        x, count = hull(*operands), types[0].shape[self.axis]
        if types[0].dtype.kind == "f":
            return None
        if self.function == "sum":
            return at_corners(np.multiply, DOUBLE, x, Interval(max(lowest(count), 0), highest(count)))
        return x if self.function in ("min", "max") and lowest(count) > 0 else None

    @property
    def pools(self) -> bool:
        return self.function in ("mean", "min", "max")

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array | None:
        (x,) = inputs
        match self.function:
            case "sum":
                return np.broadcast_to(upstream, x.shape)
            case "mean":
                return np.broadcast_to(upstream / x.shape[self.axis], x.shape)
            case "min" | "max":
                return upstream * (x == output)
        return None

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        return () if self.function in ("sum", "mean") else (*inputs, output)


@dataclass(frozen=True)
class ArgReduce(Op):
    """Where along an axis, which stays with size 1, the max or the min is first (or `last`) found.

    NaN never wins; among nothing else, the answer is 0.
    """

    function: str
    axis: int
    last: bool = False

    def infer(self, x: TensorType) -> TensorType:
        require(self.function in ("max", "min") and is_number(x), f"there is no arg{self.function} of {x.dtype}")
        return TensorType(INDEX, x.with_axis(self.axis, 1).shape)

    def evaluate(self, x: Array) -> Array:
        worst = -np.inf if self.function == "max" else np.inf
        numbers = np.where(np.isnan(x), worst, x) if x.dtype.kind == "f" else x
        found = np.moveaxis(x == Reduce(self.function, self.axis).evaluate(numbers), self.axis, -1)
        size = found.shape[-1]
        places = np.broadcast_to(np.arange(size, dtype=INDEX), found.shape)
        best = places.max(-1, where=found, initial=0) if self.last else places.min(-1, where=found, initial=size)
        return np.expand_dims(np.where(best < size, best, 0), self.axis)


@dataclass(frozen=True)
class Accumulate(Op):
    """The running sum or product along an axis, each element's own included, rounded at every step."""

    function: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        require(self.function in ("sum", "product") and is_number(x), f"there is no {self.function} of {x.dtype}")
        require(0 <= self.axis < x.rank, f"{x} has no axis {self.axis}")
        return x

    def evaluate(self, x: Array) -> Array:
        return x.cumsum(self.axis, x.dtype) if self.function == "sum" else x.cumprod(self.axis, x.dtype)
