"""Broadcasting along a symbolic axis that is 1 at run time. Core operators only stretch a literal 1."""

from collections.abc import Sequence
from functools import reduce

from ir import ops
from ir.dims import Dim, highest, lowest, maximum, minimum, symbols_in, typical
from ir.onnx.values import Value, where

OPERATORS = frozenset({
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Sum", "Mean", "Min", "Max", "PRelu", "Where", "BitShift"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
})  # fmt: skip


def stretched(operands: Sequence[Value], kept_axes: int = 0) -> list[Value]:
    """The operands, ready to broadcast with each other along all but their last `kept_axes`."""
    results = list(operands)
    for axis in range(-max(x.rank for x in operands), -kept_axes):
        varying = [index for index, x in enumerate(results) if x.rank >= -axis and x.shape[axis] != 1]
        if len({results[index].shape[axis] for index in varying}) > 1:
            for index, x in zip(varying, _along([results[index] for index in varying], axis)):
                results[index] = x
    return results


def expanded(x: Value, shape: Sequence[Dim]) -> Value:
    """ONNX's Expand, in which either side may be the one that is 1."""
    target = list(shape)
    for axis in range(-min(x.rank, len(shape)), 0):
        own, wanted = x.shape[axis], shape[axis]
        if _may_stretch(own, wanted):
            target[axis] = _joint(own, wanted) if _may_stretch(wanted, own) else wanted
            x = _repeated(x, axis, target[axis])
        elif _may_stretch(wanted, own):
            target[axis] = own
    return x.expand(*target)


def _along(operands: list[Value], axis: int) -> list[Value]:
    """Those that may be 1 along the axis are repeated to the size of the others, or else to the one that is not 1."""

    def gives_way(x: Value) -> bool:
        rivals = [y for y in operands if _may_stretch(x.shape[axis], y.shape[axis])]
        return any(_samples_stretch(x.shape[axis], y.shape[axis]) or not _dominates(x, y) for y in rivals)

    yielding = [x for x in operands if gives_way(x)]
    firm = [x for x in operands if x not in yielding]
    size = firm[0].shape[axis] if firm else reduce(_joint, (x.shape[axis] for x in yielding))
    return [_repeated(x, axis, size) if x in yielding else x for x in operands]


def _may_stretch(size: Dim, other: Dim) -> bool:
    """Whether a symbolic size may be 1 while the other is not."""
    if isinstance(size, int) or other in (1, size) or not lowest(size) <= 1 <= highest(size):
        return False
    # Sizes that follow from the same axes are meant to be equal, as the two halves of a U-Net are.
    is_independent = isinstance(other, int) or not set(symbols_in([other])) <= set(symbols_in([size]))
    return is_independent or _samples_stretch(size, other)


def _samples_stretch(size: Dim, other: Dim) -> bool:
    return typical(size) == 1 and typical(other) != 1


def _dominates(x: Value, other: Value) -> bool:
    """Whether x is a layer's result, and the other a mask or the like that is repeated over it.

    Stretching is a copy. It would cost such an x its fusions in every run, for a case that no model means.
    """
    source = x
    while isinstance(source.op, ops.Reshape | ops.Transpose | ops.Cast):
        [source] = source.operands()
    return source.op is not None and _long_axes(x) > _long_axes(other)


def _long_axes(x: Value) -> int:
    return x.rank - x.shape.count(1)


def _joint(a: Dim, b: Dim) -> Dim:
    """The one that is not 1. That is the larger, unless it is 0."""
    return a if a == b else maximum(a, b) * minimum(minimum(a, b), 1)


def _repeated(x: Value, axis: int, size: Dim) -> Value:
    own = x.shape[axis]
    if own == size:
        return x
    length = x.emitter.value([own]).reshape()
    fits = (length.equals(1) | length.equals(size)).apply(ops.Require(f"the size {own} must be 1 or {size}"))
    return x.take(axis, where(fits, x.emitter.apply(ops.Iota(size)).minimum(own - 1), 0))
