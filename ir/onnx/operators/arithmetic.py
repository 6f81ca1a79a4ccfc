"""Arithmetic, comparisons, logic and casts."""

import math
from functools import reduce
from typing import Any

import numpy as np

from ir.onnx import doubles
from ir.onnx.dtypes import SUPPORTED, computed_as, numpy_type
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, where
from ir.tensors import DOUBLE, FLOAT, INDEX

_TRIGONOMETRIC = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
_UNARY = ("Abs", "Ceil", "Exp", "Floor", "Neg", "Not", "Round", "Sqrt", *_TRIGONOMETRIC)
_BINARY = ("Add", "And", "Div", "Equal", "Less", "LessOrEqual", "Mul", "Or", "Sub", "Xor")
_RENAMED = {"Expm1": "ExpMinusOne", "Log1p": "LogOnePlus"}


@importer(*_UNARY, "BitwiseNot", "Expm1", "Log1p")
def unary(site: Site, x: Value) -> Value:
    return doubles.function_of(x, _RENAMED.get(site.operator, site.operator.removeprefix("Bitwise")))


@importer(*_BINARY, "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(site: Site, a: Value, b: Value) -> Value:
    return a.map(site.operator.removeprefix("Bitwise"), b)


@importer("Greater", "GreaterOrEqual")
def greater(site: Site, a: Value, b: Value) -> Value:
    return a > b if site.operator == "Greater" else a >= b


@importer("Sum")
def total(site: Site, first: Value, *others: Value) -> Value:
    return sum(others, first)


@importer("Mean")
def mean(site: Site, first: Value, *others: Value) -> Value:
    return sum(others, first) / (1 + len(others))


@importer("Max", "Min")
def extreme(site: Site, first: Value, *others: Value) -> Value:
    def pair(a: Value, b: Value) -> Value:
        """The core operators pass a NaN only if it is second."""
        a, b = (a, b) if b.constant is None else (b, a)
        result = a.map(site.operator, b)
        is_sound = a.dtype.kind != "f" or (a.constant is not None and not np.isnan(a.constant).any())
        return result if is_sound else where(a.equals(a), result, a)

    return reduce(pair, others, first)


@importer("Reciprocal")
def reciprocal(site: Site, x: Value) -> Value:
    return 1 / x


@importer("Sign")
def sign(site: Site, x: Value) -> Value:
    if x.dtype == FLOAT:
        return x.map("Sign")
    return where(x > 0, x.like(1), x if x.dtype.kind == "u" else where(x < 0, -1, x))


@importer("Pow")
def power(site: Site, x: Value, y: Value) -> Value:
    if y.constant is not None and y.size == 1:
        exponent, base = y.constant.item(), x.with_rank(max(x.rank, y.rank))
        if exponent in (1, 2, 3, 4):
            return reduce(Value.__mul__, [base] * int(exponent))
        if x.dtype.kind == "f" and exponent in (0.5, -0.5, -1):
            root = base if exponent == -1 else base.map("Sqrt")
            return root if exponent > 0 else 1 / root
    if x.dtype == FLOAT:
        return x.map("Pow", y.cast(FLOAT))
    if x.dtype == DOUBLE or y.dtype.kind == "f":  # float32 would miss whole results, such as 31 ** 5.0
        return doubles.power(x.cast(DOUBLE), y.cast(DOUBLE)).cast(x.dtype)
    result, square = x.like(1), x
    for bit in range(6):  # a higher power overflows, unless the base is -1, 0 or 1
        result, square = where((y & 1 << bit).equals(0), result, result * square), square * square
    return where(((y < 0) | (y > 63)) & ~abs(x).equals(1), 0, result)


@importer("Mod")
def modulo(site: Site, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod and a.dtype == INDEX and a.constant is None and a.known is not None and b.known is not None:
        return site.value(a.known % b.known.astype(object), INDEX)  # sizes, whose remainder has the divisor's sign too
    rest = a.map("Fmod" if a.dtype == FLOAT else "Remainder", b)
    if fmod or a.dtype.kind == "u":
        return rest
    return where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


@importer("BitShift")
def bit_shift(site: Site, x: Value, amount: Value, *, direction: str) -> Value:
    site.choice("direction", direction, ("LEFT", "RIGHT"))
    return x.map(f"Shift{direction.title()}", amount)


@importer("IsNaN")
def is_nan(site: Site, x: Value) -> Value:
    return ~x.equals(x)


@importer("IsInf")
def is_infinite(site: Site, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return (x.equals(-math.inf) & bool(detect_negative)) | (x.equals(math.inf) & bool(detect_positive))


@importer("Where")
def select(site: Site, condition: Value, a: Value, b: Value) -> Value:
    return where(condition, a, b)


@importer("Cast")
def cast(site: Site, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(site, x, computed_as(numpy_type(to)))


@importer("CastLike")
def cast_like(site: Site, x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(site, x, target.dtype)


def _convert(site: Site, x: Value, dtype: np.dtype[Any]) -> Value:
    if dtype not in SUPPORTED:
        raise site.error(f"tensors of {dtype} are not supported")
    if dtype.kind in "iu" and doubles.lacks_digits(x):
        cause = f"{x.name!r} decides integers, but comes from an operator that is not computed in float64"
        raise site.error(cause, "Export that operator in float32, or compute its result outside the model.")
    return doubles.narrowed(x) if (x.dtype, dtype) == (DOUBLE, FLOAT) and x.constant is None else x.cast(dtype)


@importer("BitCast")
def bit_cast(site: Site, x: Value, *, to: int) -> Value:
    """Between integer types; to or from float32, only of constants."""
    dtype = numpy_type(to)
    if dtype.itemsize != x.dtype.itemsize or not all(each.kind in "iub" or each == FLOAT for each in (dtype, x.dtype)):
        raise site.error(f"the bits of {x.dtype} cannot be read as {dtype}")
    if (dtype == FLOAT) == (x.dtype == FLOAT):
        return x.cast(dtype)
    return site.value(site.constant(x, "a float whose bits are read").view(dtype))
