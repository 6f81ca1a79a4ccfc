"""Sizes that pass through int32 or float tensors, followed so that they can be sizes again.

The model's floats round, so one is followed only while that provably changes nothing. Past that, the run computes it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ir import folding
from ir.dims import Dim, ceil_div, highest, lowest, maximum, minimum, tight_bounds, truncated_div
from ir.folding import mapped
from ir.ops import Cast, Op
from ir.tensors import DOUBLE, FLOAT, INDEX, Array, TensorType

_LARGEST_DENOMINATOR = 1 << 12  # of constants; a finer one leaves no digits for the size


@dataclass(frozen=True)
class Ratio:
    """A quotient of dimensions, with a positive denominator. The float holds it exactly, or is the nearest to it.

    Even the nearest float has the quotient's floor and ceiling. If top / bottom is not whole, it is at least 1 / bottom
    from any whole number, and rounding moves it by less, since the float has the digits for `top`.
    """

    top: Dim
    bottom: Dim = 1

    @property
    def is_exact(self) -> bool:
        return isinstance(self.bottom, int) and self.bottom.bit_count() == 1


def follow(op: Op, result: TensorType, inputs: list[Array]) -> Array | None:
    """What an operator makes of dimensions: an array of them, or of `Ratio`s if it is float. None if it is unclear."""
    if not folding.could_be_sizes(result) or result.dtype not in (FLOAT, DOUBLE, np.int32, INDEX, bool):
        return None
    is_float = result.dtype.kind == "f"
    if isinstance(op, Cast):
        if is_float:
            return mapped(partial(_cast, result.dtype), *inputs)
        return mapped(_truth if result.dtype == bool else _truncate, *inputs)
    if is_float and op.kind in _ON_RATIOS:
        return mapped(partial(_computed, op.kind, result.dtype), *inputs)
    if op.is_move or not any(isinstance(x, Ratio | float) for each in inputs for x in each.flat):
        moved = folding.symbolic_result(op, TensorType(INDEX, result.shape), inputs)
        return mapped(_ratio, moved) if is_float and moved is not None else moved
    return None


def _ratio(x: Ratio | Dim | float) -> Ratio | None:
    if not isinstance(x, float):
        return x if isinstance(x, Ratio) else Ratio(x)
    return Ratio(*x.as_integer_ratio()) if (x * _LARGEST_DENOMINATOR).is_integer() else None


def _held(x: Ratio | None, dtype: np.dtype) -> Ratio | None:
    """x, if a float of this type has the digits for its numerator."""
    most = 2 ** (np.finfo(dtype).nmant + 1)
    return x if x and -most < lowest(x.top) and highest(x.top) < most else None


def _cast(dtype: np.dtype, x: Ratio | Dim) -> Ratio | None:
    ratio = _ratio(x)
    return _held(ratio, dtype) if ratio and ratio.is_exact else None


def _computed(function: str, dtype: np.dtype, *operands: Ratio | float) -> Ratio | None:
    ratios = [ratio for each in operands if (ratio := _ratio(each))]
    may_be_rounded = function in ("Floor", "Ceil", "Neg")
    if len(ratios) < len(operands) or not (may_be_rounded or all(each.is_exact for each in ratios)):
        return None
    return _held(_ON_RATIOS[function](*ratios), dtype)


def _truncate(x: Ratio | Dim) -> Dim:
    if not isinstance(x, Ratio):
        return x
    return x.top if x.bottom == 1 else truncated_div(x.top, x.bottom)


def _truth(x: Ratio | Dim) -> bool | None:
    return True if tight_bounds(x.top if isinstance(x, Ratio) else x)[0] > 0 else None


_ON_RATIOS: dict[str, Callable[..., Ratio | None]] = {
    "Add": lambda a, b: Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom),
    "Sub": lambda a, b: Ratio(a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom),
    "Mul": lambda a, b: Ratio(a.top * b.top, a.bottom * b.bottom),
    "Div": lambda a, b: Ratio(a.top * b.bottom, a.bottom * b.top) if tight_bounds(b.top)[0] > 0 else None,
    "Min": lambda a, b: Ratio(minimum(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom),
    "Max": lambda a, b: Ratio(maximum(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom),
    "Neg": lambda a: Ratio(-a.top, a.bottom),
    "Floor": lambda a: Ratio(a.top // a.bottom),
    "Ceil": lambda a: Ratio(ceil_div(a.top, a.bottom)),
}
