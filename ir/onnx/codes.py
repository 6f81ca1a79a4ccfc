"""Quantized tensors. Whether a model has uint8 or int8, the graph holds uint8 codes: int8 values plus 128."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ir import ops
from ir.onnx.values import Value
from ir.tensors import CODE, FLOAT

_FURTHEST_LOOK = 16  # moves


@dataclass(frozen=True)
class Coded:
    """A float tensor as (codes - zero) * scale, with one scale and one zero point."""

    codes: Value
    scale: Value
    zero: Value

    def has_grid(self, scale: Value, zero: Value) -> bool:
        return _same_number(self.scale, scale) and _same_number(self.zero, zero)


def signed(codes: Value) -> Value:
    return (codes ^ 128).cast(np.int8)


def unsigned(x: Value) -> Value:
    """The codes of a uint8 or int8 tensor. This undoes `signed`, so nothing converts between two layers."""

    def convert(leaf: Value) -> Value | None:
        match [operand for flipped in leaf.operands("Cast") for operand in flipped.operands("Xor")]:
            case [codes, bits] if codes.dtype == CODE and bits.rank == 0 and bits.constant == 128:
                return codes
        return None if leaf.constant is None else leaf.cast(CODE) ^ 128

    return x if x.dtype == CODE else _under_moves(x, convert) or x.cast(CODE) ^ 128


def coded(x: Value) -> Coded | None:
    """The codes of a tensor that was dequantized, and has since only been moved about."""
    found: list[Coded] = []

    def convert(leaf: Value) -> Value | None:
        if found and leaf.constant is not None and leaf.rank == 0 and leaf.constant == 0:  # padding
            return found[0].zero.cast(CODE)
        if not (operands := leaf.operands("Dequantize")):
            return None
        found.append(each := Coded(*operands))
        is_plain = each.codes.dtype == CODE and each.scale.rank == each.zero.rank == 0
        return each.codes if is_plain and each.has_grid(found[0].scale, found[0].zero) else None

    codes = _under_moves(x, convert)
    return replace(found[0], codes=codes) if codes else None


def quantize(x: Value, scale: Value, zero: Value) -> Value:
    """ONNX rounds the quotient before it adds the zero point, and ties show the difference."""
    if zero.dtype not in (np.int8, CODE):
        limits = np.iinfo(zero.dtype)
        return ((x / scale).map("Round") + zero.cast(FLOAT)).clip(limits.min, limits.max).cast(zero.dtype)
    offset = unsigned(zero).cast(FLOAT)
    if (source := coded(x)) and source.has_grid(scale, offset):
        codes = source.codes
    else:
        codes = (x / scale).map("Round").apply(ops.Quantize(), 1, offset)
    return codes if zero.dtype == CODE else signed(codes)


def dequantize(x: Value, scale: Value, zero: Value) -> Value:
    """Constants remember their scales, from which a layer recovers the integers."""
    if x.constant is not None and scale.constant is not None and zero.constant is not None:
        values = (x.constant.astype(FLOAT) - zero.constant.astype(FLOAT)) * scale.constant
        return replace(scale.like(values), steps=np.broadcast_to(scale.constant, values.shape))
    if x.dtype in (np.int8, CODE):
        return unsigned(x).apply(ops.Dequantize(), scale, unsigned(zero).cast(FLOAT))
    return (x.cast(FLOAT) - zero.cast(FLOAT)) * scale


def _under_moves(x: Value, convert: Callable[[Value], Value | None]) -> Value | None:
    """Repeat the moves that made x on the conversions of what they moved, if all of that converts."""

    @cache
    def visit(name: str, depth: int) -> Value | None:
        value = Value(x.emitter, name)
        op, operands = value.op, value.operands()
        if depth == _FURTHEST_LOOK or not op or not (op.is_move or isinstance(op, ops.MaxPool)):
            return convert(value)
        for index, operand in enumerate(operands):
            if index == 0 or op.moves(index):
                if not (converted := visit(operand.name, depth + 1)):
                    return None
                operands[index] = converted
        return x.emitter.apply(op, *operands)

    return visit(x.name, 0)


def _same_number(a: Value, b: Value) -> bool:
    if a.constant is None or b.constant is None:
        return a.name == b.name
    return a.rank == b.rank == 0 and bool(a.constant == b.constant)
