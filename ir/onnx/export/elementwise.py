"""Elementwise operators in ONNX."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from ir.onnx.export.writer import Operand, Writer, exporter
from ir.ops import Cast, Dequantize, Map, Quantize
from ir.ops.formula import FORMULAS, Term
from ir.ops.primitives import ARITHMETIC, BITWISE, COMPARISONS
from ir.tensors import BOOL, CODE, DOUBLE, FLOAT, INDEX, Array

ZERO, ONE = np.float32(0), np.float32(1)
SAME_NAME = {
    *ARITHMETIC,
    *BITWISE,
    *COMPARISONS,
    *("Where", "Sqrt", "Floor", "Ceil", "Round", "Sign", "Exp", "Log", "Pow"),
    *("Relu", "Sigmoid", "HardSwish", "Gelu", "Mish", "Softplus", "Tanh", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
}
ATTRIBUTES = {"LeakyRelu": ("alpha",), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _silu(writer: Writer, x: Operand) -> str:
    return writer.node("Mul", x, writer.node("Sigmoid", x))


def _to_exponent(writer: Writer, x: Operand) -> str:
    """ONNX cannot read a float's bits. Formulas pass whole numbers from 2^23 to 2^24, whose value tells them."""
    exponent = writer.node("Mod", x, np.float32(256), fmod=1)
    power = writer.node("Pow", np.float32(2), writer.node("Sub", exponent, np.float32(127)))
    power = writer.node("Mul", power, writer.node("Sign", exponent))
    positive = writer.node("Less", writer.node("Mod", x, np.float32(512), fmod=1), np.float32(256))
    return writer.node("Where", positive, power, writer.node("Neg", power))


def _from_exponent(writer: Writer, x: Operand) -> str:
    logarithm = writer.node("Log", writer.cast(writer.node("Abs", x), np.float64))
    biased = writer.node("Add", writer.node("Div", logarithm, np.float64(math.log(2))), np.float64(127 + 1e-9))
    exponent = writer.node("Clip", writer.cast(writer.node("Floor", biased), FLOAT), ZERO, np.float32(255))
    return writer.node("Where", writer.node("Less", x, ZERO), writer.node("Add", exponent, np.float32(256)), exponent)


SPELT_OUT: dict[str, Callable[..., str]] = {
    "Fma": lambda writer, a, b, c: writer.node("Add", writer.node("Mul", a, b), c),
    "Fmod": lambda writer, a, b: writer.node("Mod", a, b, fmod=1),
    "GeluTanh": lambda writer, x: writer.node("Gelu", x, approximate="tanh"),
    "QuickGelu": lambda writer, x: writer.node("Gelu", x),
    "Silu": _silu,
    "QuickSilu": _silu,
    "ToExponent": _to_exponent,
    "FromExponent": _from_exponent,
}


@exporter(Map)
def elementwise(writer: Writer, op: Map, *inputs: str) -> str:
    dtype = writer.types[inputs[-1]].dtype
    if dtype == DOUBLE and op.function == "Remainder":
        return apply(writer, "Fmod", *inputs)
    if dtype.kind == "f" or (dtype == BOOL and op.function in BITWISE):
        return apply(writer, op.function, *inputs)
    condition, operands = (inputs[:1], inputs[1:]) if op.function == "Where" else ((), inputs)
    wide = dtype if dtype == np.uint64 and op.function not in ("Where", "Neg") else widened(dtype)
    result = _on_integers(writer, op.function, wide, *condition, *(as_type(writer, x, dtype, wide) for x in operands))
    return result if op.function in COMPARISONS else as_type(writer, result, wide, dtype)


def apply(writer: Writer, function: str, *operands: Operand) -> str:
    """A float function: as ONNX's own operator if it has one, or else by its formula."""
    if function in SAME_NAME:
        return writer.node(function, *operands)
    if function in SPELT_OUT:
        return SPELT_OUT[function](writer, *operands)
    settings = [writer.constants.get(x) if isinstance(x, str) else x for x in operands[1:]]
    scalars = [each for each in settings if each is not None and each.ndim == 0]
    if function == "Clip" and len(scalars) == 2:
        return writer.node(function, *operands)
    if function in ATTRIBUTES and len(scalars) == len(settings):
        attributes = {name: float(value) for name, value in zip(ATTRIBUTES[function], scalars)}
        return writer.node(function, operands[0], **attributes)
    formula = FORMULAS[function]
    values = dict(zip(formula.parameters, operands))
    for term in formula.steps:
        arguments = (values[each] if isinstance(each, Term) else np.float32(each) for each in term.operands)
        values[term] = apply(writer, term.function, *arguments)
    return str(values[formula.result])


def widened(dtype: np.dtype) -> np.dtype:
    """The type in which to compute, since ONNX Runtime has few kernels for the others."""
    return dtype if dtype in (FLOAT, DOUBLE, np.int32) else INDEX


def as_type(writer: Writer, x: str, dtype: DTypeLike, wanted: DTypeLike) -> str:
    return x if dtype == wanted else writer.cast(x, wanted)


def _on_integers(writer: Writer, function: str, dtype: np.dtype, *operands: str) -> str:
    if function in BITWISE:
        return writer.node(f"Bitwise{function}", *operands)
    if function in ("Div", "Remainder"):  # ours give 0 where the divisor is 0
        x, divisor = operands
        by_zero = writer.cast(writer.node("Equal", divisor, dtype.type(0)), dtype)
        x = writer.node("Sub", x, writer.node("Mul", x, by_zero))
        divisor = writer.node("Add", divisor, by_zero)
        quotient = writer.node("Div", x, divisor)
        return quotient if function == "Div" else writer.node("Sub", x, writer.node("Mul", quotient, divisor))
    if function in ("ShiftLeft", "ShiftRight"):
        x, count = operands
        # BitShift is unsigned. Flipping a negative number's bits before and after shifts its sign in.
        flip = writer.cast(writer.node("Neg", writer.cast(writer.node("Less", x, dtype.type(0)), INDEX)), dtype)
        right = function == "ShiftRight"
        bits = writer.cast(writer.node("BitwiseXor", x, flip) if right else x, np.uint64)
        shifted = writer.node("BitShift", bits, writer.cast(count, np.uint64), direction="RIGHT" if right else "LEFT")
        return writer.node("BitwiseXor", writer.cast(shifted, dtype), flip) if right else writer.cast(shifted, dtype)
    return writer.node(function, *operands)


@exporter(Cast)
def cast(writer: Writer, op: Cast, x: str) -> str:
    dtype = np.dtype(op.dtype)
    if writer.types[x].dtype == FLOAT and dtype.kind in "iu" and dtype.itemsize < 4:  # ours saturates
        x = writer.node("Clip", x, np.float32(np.iinfo(dtype).min), np.float32(np.iinfo(dtype).max))
    return writer.cast(x, dtype)


@exporter(Quantize)
def quantize(writer: Writer, op: Quantize, x: str, gain: str, zero: str) -> str:
    if op.dtype != CODE:  # ONNX Runtime has no Clip for int16
        clipped = writer.node("Clip", apply(writer, "Fma", x, gain, zero), ZERO, np.float32(op.top))
        return writer.node("QuantizeLinear", clipped, ONE, np.int16(0))
    if found := _linear_settings(writer, x, gain, zero):
        codes = writer.node("QuantizeLinear", x, ONE / found[0], found[1], axis=writer.result.rank - 1)
    else:
        codes = writer.node("QuantizeLinear", apply(writer, "Fma", x, gain, zero), ONE, np.uint8(0))
    return codes if op.top == 255 else writer.node("Clip", codes, np.uint8(0), np.uint8(op.top))


@exporter(Dequantize)
def dequantize(writer: Writer, op: Dequantize, codes: str, scale: str, zero: str) -> str:
    dtype = writer.types[codes].dtype
    if dtype == CODE and (found := _linear_settings(writer, codes, scale, zero)):
        return writer.node("DequantizeLinear", codes, *found, axis=writer.result.rank - 1)
    return writer.node("Mul", writer.node("Sub", as_type(writer, codes, dtype, FLOAT), zero), scale)


def _linear_settings(writer: Writer, x: str, factor: str, zero: str) -> tuple[Array, Array] | None:
    """Both as scalars or both as vectors of channels, if they are such as QuantizeLinear takes."""
    if factor not in writer.constants or zero not in writer.constants or writer.types[x].shape != writer.result.shape:
        return None
    factors, zeros = np.broadcast_arrays(writer.constants[factor], writer.constants[zero])
    ordinary = np.all((factors > 2.0**-120) & (factors < 2.0**120)) and np.isin(zeros, range(256)).all()
    if not ordinary or factors.size not in (1, *factors.shape[-1:]):
        return None
    shape = () if factors.size == 1 else (-1,)
    return factors.reshape(shape), zeros.reshape(shape).astype(CODE)
