"""Sizes that pass through int32 or float tensors, followed exactly so that they can be sizes again."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ir import folding
from ir.dims import Dim, ceil_div, tight_bounds, truncated_div
from ir.folding import mapped
from ir.ops import Cast, Op
from ir.tensors import FLOAT, INDEX, Array, TensorType

_LARGEST_DENOMINATOR = 1 << 12  # float32 multiplies sizes exactly by such fractions, and by no finer ones


@dataclass(frozen=True)
class Ratio:
    """A quotient of dimensions. The denominator is positive."""

    top: Dim
    bottom: Dim = 1


def follow(op: Op, result: TensorType, inputs: list[Array]) -> Array | None:
    """What an operator makes of dimensions: an array of them, or of `Ratio`s if it is float. None if it is unclear."""
    if not folding.could_be_sizes(result) or result.dtype not in (FLOAT, np.int32, INDEX, bool):
        return None
    if isinstance(op, Cast):
        return mapped(_truncate if result.dtype.kind == "i" else _ratio if result.dtype == FLOAT else _truth, *inputs)
    if result.dtype == FLOAT and op.kind in _ON_RATIOS:
        ratios = [mapped(_ratio, each) for each in inputs]
        return None if any(each is None for each in ratios) else mapped(_ON_RATIOS[op.kind], *ratios)
    if op.is_move or not any(isinstance(x, Ratio | float) for each in inputs for x in each.flat):
        moved = folding.symbolic_result(op, TensorType(INDEX, result.shape), inputs)
        return mapped(_ratio, moved) if result.dtype == FLOAT and moved is not None else moved
    return None


def _ratio(x: Ratio | Dim | float) -> Ratio | None:
    if not isinstance(x, float):
        return x if isinstance(x, Ratio) else Ratio(x)
    return Ratio(*x.as_integer_ratio()) if (x * _LARGEST_DENOMINATOR).is_integer() else None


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
    "Floor": lambda a: Ratio(a.top // a.bottom),
    "Ceil": lambda a: Ratio(ceil_div(a.top, a.bottom)),
}
