"""Reductions and running totals."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ir import ops
from ir.dims import product
from ir.onnx.doubles import function_of
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, stack, where
from ir.tensors import DOUBLE, FLOAT, INDEX


def reduced(x: Value, function: str, axes: Sequence[int]) -> Value:
    """The axes, in rising order, stay with size 1."""
    if x.dtype == bool:
        return reduced(x.cast(np.uint8), function, axes).cast(bool)
    if function == "mean" and x.dtype != FLOAT:
        wide = x.cast(INDEX) if x.dtype.kind in "iu" and x.dtype.itemsize < 8 else x  # the sum may not fit
        return (reduced(wide, "sum", axes) / product(x.shape[axis] for axis in axes)).cast(x.dtype)
    if x.rank == 4 and list(axes) == [2, 3]:  # over a picture, which lies channels last
        return reduced(x.move_axis(1, -1), function, [1, 2]).move_axis(-1, 1)
    for stop in reversed([axis + 1 for axis in axes if axis + 1 not in axes]):
        start = max(axis for axis in axes if axis < stop and axis - 1 not in axes)
        x = x.merge_axes(start, stop).reduce(function, start).split_axis(start, *[1] * (stop - start))
    return x


def _real(x: Value) -> Value:
    """Integers become float64, which holds what float32 would round."""
    return x if x.dtype == FLOAT else x.cast(DOUBLE)


def _norm(x: Value, axes: Sequence[int]) -> Value:
    real = _real(x)
    return reduced(real * real, "sum", axes).map("Sqrt")


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    """log(sum(e^x)) = log(sum(e^(x - peak))) + peak, which cannot overflow."""
    x = _real(x)
    peak = reduced(x, "max", axes)
    shift = where(abs(peak) < math.inf, peak, 0)
    return function_of(reduced(function_of(x - shift, "Exp"), "sum", axes), "Log") + shift


_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": lambda x, axes: reduced(x, "sum", axes),
    "ReduceMean": lambda x, axes: reduced(x, "mean", axes),
    "ReduceProd": lambda x, axes: reduced(x, "product", axes),
    "ReduceMax": lambda x, axes: reduced(x, "max", axes),
    "ReduceMin": lambda x, axes: reduced(x, "min", axes),
    "ReduceL1": lambda x, axes: reduced(abs(x), "sum", axes),
    "ReduceL2": _norm,
    "ReduceSumSquare": lambda x, axes: reduced(x * x, "sum", axes),
    "ReduceLogSum": lambda x, axes: function_of(reduced(_real(x), "sum", axes), "Log"),
    "ReduceLogSumExp": _log_sum_exp,
}


@importer(*_REDUCTIONS)
def reduction(
    site: Site, x: Value, axes: Value | Sequence[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    given = [] if isinstance(axes, Value) and axes.size == 0 else site.integers(axes or [])
    chosen = sorted(set(map(x.axis, given))) or ([] if noop_with_empty_axes else list(range(x.rank)))
    result = _REDUCTIONS[site.operator](x, chosen).cast(x.dtype)
    return result if keepdims else result.reshape(*(dim for axis, dim in enumerate(x.shape) if axis not in chosen))


@importer("ArgMax", "ArgMin")
def arg_reduction(site: Site, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    places = x.apply(ops.ArgReduce(site.operator[3:].lower(), x.axis(axis), bool(select_last_index)))
    return places if keepdims else places.split_axis(axis)


@importer("CumSum", "CumProd")
def accumulation(site: Site, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    function, start = ("sum", 0) if site.operator == "CumSum" else ("product", 1)

    def along(chosen: int) -> Value:
        terms = x.flip(chosen) if reverse else x
        totals = (terms.pad({chosen: (1, -1)}, start) if exclusive else terms).apply(ops.Accumulate(function, chosen))
        return totals.flip(chosen) if reverse else totals

    if axis.constant is not None:
        return along(x.axis(site.integer(axis)))
    return stack([along(each) for each in range(x.rank)], 0).take(0, site.checked(axis.reshape()))
