"""Operators that combine the elements along an axis."""

from dataclasses import dataclass

import numpy as np

from ir.errors import require
from ir.ops.base import Op
from ir.tensors import CODE, FLOAT, Array, TensorType


@dataclass(frozen=True)
class Reduce(Op):
    """sum, mean, product, max, min or peak (the largest magnitude) over one axis, which stays with size 1.

    To reduce several axes, reshape them into one. mean is for float32 and uint8, and gives float32; peak is for
    float32. NaN never wins max, min or peak.
    """

    function: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        special = {"mean": x.dtype in (FLOAT, CODE), "peak": x.dtype == FLOAT}
        ordinary = self.function in ("sum", "product", "max", "min") and (x.dtype == FLOAT or x.dtype.kind in "iu")
        require(special.get(self.function, ordinary), f"there is no {self.function} of {x.dtype}")
        return TensorType(FLOAT if self.function == "mean" else x.dtype, x.with_axis(self.axis, 1).shape)

    def evaluate(self, x: Array) -> Array:
        wide = np.float64 if x.dtype == FLOAT else x.dtype
        least, most = (-np.inf, np.inf) if x.dtype == FLOAT else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        match self.function:
            case "mean":
                return x.sum(self.axis, np.float64, keepdims=True).astype(FLOAT) / np.float32(x.shape[self.axis])
            case "sum":
                return x.sum(self.axis, wide, keepdims=True).astype(x.dtype)
            case "product":
                return x.prod(self.axis, wide, keepdims=True).astype(x.dtype)
            case "max":
                return np.fmax.reduce(x, self.axis, keepdims=True, initial=least)
            case "min":
                return np.fmin.reduce(x, self.axis, keepdims=True, initial=most)
        return np.fmax.reduce(np.abs(x), self.axis, keepdims=True, initial=0)
