"""Logarithms of exponentials. Exp gives 0 below -87, where float32 is subnormal, so they skip it."""

import math

from ir import ops
from ir.onnx.values import Value, where
from ir.tensors import FLOAT

_LOG_OF_LEAST, _LOG_OF_MOST = -103.97208, 88.72284  # beyond these, a float32 exponential is 0 or infinite
_FURTHEST_LOOK = 8  # moves


def logarithm(x: Value) -> Value:
    return _undone(x, _FURTHEST_LOOK) or x.map("Log")


def log_softmax(x: Value) -> Value:
    """Along the last axis."""
    shifted = x - x.reduce("max", -1)
    return shifted - _log_total(shifted, -1)


def _undone(x: Value, reach: int) -> Value | None:
    """log(x), from the exponents that x was made of, if it was."""
    operands = x.operands()
    match x.op:
        case ops.Softmax():
            return _within_float32(log_softmax(operands[0]))
        case ops.Map("Exp"):
            return _within_float32(operands[0])
        case ops.Reduce("sum", axis) if exponents := operands[0].operands("Exp"):
            return _log_sum(exponents[0], axis)
        case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Gather() | ops.GatherAlong() as move if reach:
            inner = _undone(operands[0], reach - 1)
            return inner.apply(move, *operands[1:]) if inner else None
    return None


def _log_sum(exponents: Value, axis: int) -> Value:
    # Exporters write LogSoftmax as Log(ReduceSum(Exp(x - ReduceMax(x)))), whose exponents are shifted already.
    match exponents.operands("Sub"):
        case [scores, peak] if peak.op == ops.Reduce("max", axis) and peak.operands()[0].name == scores.name:
            return _log_total(exponents, axis)
    peak = exponents.reduce("max", axis)
    shift = where(abs(peak) < math.inf, peak, 0)
    return _within_float32((exponents - shift).map("Exp").reduce("sum", axis).map("Log") + shift)


def _log_total(shifted: Value, axis: int) -> Value:
    """log(sum(exp(shifted))), where the largest term is 1. Adding that to the others would round them away."""
    is_peak = shifted.equals(0)
    others = where(is_peak, 0, shifted.map("Exp")).reduce("sum", axis)
    return (others + (is_peak.cast(FLOAT).reduce("sum", axis) - 1)).map("LogOnePlus")


def _within_float32(logarithms: Value) -> Value:
    return where(logarithms < _LOG_OF_LEAST, -math.inf, where(logarithms > _LOG_OF_MOST, math.inf, logarithms))
