"""The types of tensors, and the ranges that calibration gives them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ir.dims import Dim, Expr, Shape, highest, product, same
from ir.errors import GraphError, require

Array: TypeAlias = NDArray[Any]
FLOAT, DOUBLE, CODE, BOOL, INDEX = map(np.dtype, ("float32", "float64", "uint8", "bool", "int64"))
WIDE_CODE = np.dtype("int16")  # for layers that 8 bits would harm
_name = cache(str)  # numpy is slow to name a type, and type rules word their complaints in advance


@dataclass(frozen=True, init=False)
class TensorType:
    """A dense, row-major tensor. float16 only enters and leaves through Cast; float64 has only plain arithmetic."""

    dtype: np.dtype[Any]
    shape: Shape

    def __init__(self, dtype: DTypeLike, shape: Iterable[Dim]) -> None:
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "shape", tuple(dim if isinstance(dim, Expr) else int(dim) for dim in shape))
        require(all(highest(dim) >= 0 for dim in self.shape), f"{self} has a negative dimension")

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        return cls(array.dtype, array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def rows(self) -> Dim:
        """The tensor as a matrix: its last axis, the channels, are the columns."""
        return product(self.shape[:-1])

    @property
    def channels(self) -> Dim:
        return self.shape[-1] if self.shape else 1

    @property
    def is_static(self) -> bool:
        return not any(isinstance(dim, Expr) for dim in self.shape)

    @property
    def max_bytes(self) -> int:
        return highest(self.size) * self.dtype.itemsize

    def with_shape(self, shape: Iterable[Dim]) -> "TensorType":
        return TensorType(self.dtype, shape)

    def with_axis(self, axis: int, *dims: Dim) -> "TensorType":
        """The same type with one axis replaced by any number of others."""
        if not 0 <= axis < self.rank:  # not `require`: this is called so often that making its message counts
            raise GraphError(f"{self} has no axis {axis}")
        return self.with_shape((*self.shape[:axis], *dims, *self.shape[axis + 1 :]))

    def __repr__(self) -> str:
        return f"{_name(self.dtype)}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Range:
    """The values that a tensor's codes will span: one pair of bounds, or a pair for each channel."""

    low: Array
    high: Array


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule. Only a literal 1 stretches: a symbolic size must match the other."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if dim != 1:
                result[axis] = dim if result[axis] == 1 else same(result[axis], dim, "sizes to broadcast")
    return tuple(result)
