"""Interval arithmetic for the elementwise functions. Integer results are exact here; the analysis wraps them."""

from typing import Any

import numpy as np

from ir.intervals import Interval, at_corners, hull
from ir.ops.formula import FORMULAS, Formula, Term
from ir.ops.primitives import PRIMITIVES
from ir.tensors import FLOAT

MONOTONIC = ("Add", "Sub", "Mul", "Neg", "Fma", "Floor", "Round")  # in each operand, while the others stay fixed


def function_bounds(function: str, dtype: np.dtype[Any], *operands: Interval) -> Interval | None:
    """Of a primitive or a formula, on operands of this type."""
    if function in FORMULAS:
        return _formula_bounds(FORMULAS[function], *operands)
    if function in MONOTONIC:
        return at_corners(PRIMITIVES[function], FLOAT if dtype == FLOAT else np.dtype(np.float64), *operands)
    match function, operands:
        case "Div", [a, b] if dtype == FLOAT and np.all((b.low > 0) | (b.high < 0)):
            return at_corners(np.divide, FLOAT, a, b)
        case "Abs", [x]:
            return Interval(np.maximum(np.maximum(x.low, -x.high), 0), np.maximum(-x.low, x.high), x.may_be_nan)
        case "Max", [a, b]:  # where a is NaN, the result is b
            low = b.low if a.may_be_nan else np.maximum(a.low, b.low)
            return Interval(low, np.maximum(a.high, b.high), b.may_be_nan)
        case "Min", [a, b]:
            high = b.high if a.may_be_nan else np.minimum(a.high, b.high)
            return Interval(np.minimum(a.low, b.low), high, b.may_be_nan)
        case "Where", [_, a, b]:
            return hull(a, b)
        case "And", [a, b] if dtype.kind == "u":
            return Interval(0, np.minimum(a.high, b.high))
    return None


def _formula_bounds(formula: Formula, *operands: Interval) -> Interval:
    """What the formula declares, or else what follows from its steps."""
    if formula.span:
        return Interval(*formula.span, may_be_nan=not all(each.is_finite for each in operands))
    if formula.floor is not None:
        (x,) = operands
        return Interval(np.clip(x.low, formula.floor, 0), np.maximum(x.high, 0), may_be_nan=not x.is_finite)
    known = dict(zip(formula.parameters, operands))
    for term in formula.steps:
        inputs = (known[x] if isinstance(x, Term) else Interval.of_values(np.array([x], FLOAT)) for x in term.operands)
        known[term] = function_bounds(term.function, FLOAT, *inputs) or Interval.of_type(FLOAT)
    return known[formula.result]
