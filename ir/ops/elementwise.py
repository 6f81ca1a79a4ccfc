"""Operators that compute each element alone. Operands broadcast as in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir.errors import require
from ir.intervals import Interval, at_corners
from ir.ops import formula, primitives
from ir.ops.base import Op, require_float
from ir.ops.map_bounds import function_bounds
from ir.tensors import BOOL, CODE, DOUBLE, FLOAT, WIDE_CODE, Array, TensorType, broadcast

SLOPE_TABLE = 2048  # the points at which the slope of a costly function is worked out


@dataclass(frozen=True)
class Map(Op):
    """A primitive or a formula, by name. The name is also the node's kind: Add, Relu, Exp..."""

    function: str

    @property
    def kind(self) -> str:
        return self.function

    def infer(self, *inputs: TensorType) -> TensorType:
        name = self.function
        require(name in primitives.PRIMITIVES or name in formula.FORMULAS, f"no elementwise function is named {name}")
        require(len(inputs) == self.arity, f"it takes {self.arity} operands, not {len(inputs)}")
        if name == "Where":
            require(inputs[0].dtype == BOOL, f"the condition must be bool, not {inputs[0].dtype}")
        operands = inputs[1:] if name == "Where" else inputs
        dtype = operands[0].dtype
        require(all(each.dtype == dtype for each in operands), f"the operands' types differ: {list(operands)}")
        if dtype == DOUBLE:
            require(name in primitives.ON_DOUBLES, "it is not defined for float64")
        elif name in primitives.BITWISE or name in primitives.INTEGER_ONLY:
            require(dtype.kind in ("iub" if name in primitives.BITWISE else "iu"), f"it is not defined for {dtype}")
        elif name in primitives.FLOAT_ONLY or name in formula.FORMULAS or dtype.kind == "f":
            require_float(*operands)
        elif name in primitives.ARITHMETIC:
            require(dtype != BOOL, "it is not defined for bool")
        return TensorType(BOOL if name in primitives.COMPARISONS else dtype, broadcast(*(x.shape for x in inputs)))

    @property
    def arity(self) -> int:
        if self.function in formula.FORMULAS:
            return len(formula.FORMULAS[self.function].parameters)
        return primitives.arity(self.function)

    def evaluate(self, *inputs: Array) -> Array:
        return formula.evaluate(self.function, *inputs)

    @property
    def is_clamp(self) -> bool:
        definition = formula.FORMULAS.get(self.function)
        return self.function in ("Relu", "Clip") or (definition is not None and definition.floor is not None)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval | None:
        return function_bounds(self.function, types[-1].dtype, *operands)

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        match self.function, operand:
            case ("Neg", _) | ("Sub", 1):
                return -upstream
            case ("Add", _) | ("Sub", 0) | ("Fma", 2):
                return upstream
            case "Mul" | "Fma", _:
                return upstream * inputs[1 - operand]
            case "Relu", _:
                return upstream * (output > 0)
            case "Clip", 0:
                return upstream * ((output > inputs[1]) & (output < inputs[2]))
            case "Clip", _:
                return upstream * (output == inputs[operand])
            case "Where", _:
                return upstream * (inputs[0] if operand == 1 else ~inputs[0])
        return upstream * self._slopes(operand, inputs)

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        if self.function in ("Add", "Sub", "Neg"):
            return ()
        return (*inputs[1:], output) if self.function in ("Relu", "Clip") else inputs

    def _slopes(self, operand: int, inputs: Sequence[Array]) -> Array:
        """By central differences. A function of one large tensor is looked up in a table, if that is fine enough."""

        def slope(x: Array, step: Array) -> Array:
            above, below = (self.evaluate(*inputs[:operand], x + d, *inputs[operand + 1 :]) for d in (step, -step))
            return np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)

        x = inputs[operand]
        if x.size > SLOPE_TABLE and all(each.size == 1 for index, each in enumerate(inputs) if index != operand):
            low, step = x.min(), np.ptp(x) / SLOPE_TABLE
            if 0 < step < 0.1:  # activations bend over about 1
                slopes = slope(low + step * (np.arange(SLOPE_TABLE + 1, dtype=FLOAT) + 0.5), step / 2).ravel()
                return slopes.take(((x - low) * (1 / step)).astype(np.int32), mode="clip")
        return slope(x, np.abs(x) / 128 + np.float32(1e-4))


@dataclass(frozen=True)
class Cast(Op):
    """Floats truncate and saturate, and NaN gives 0. Integers wrap."""

    dtype: str

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        dtype = np.dtype(self.dtype)
        with np.errstate(all="ignore"):
            if x.dtype.kind != "f" or dtype.kind not in "iu":
                return x.astype(dtype)
            limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
            inside = np.maximum(wide, limits.min).astype(dtype)
            return np.where(wide >= float(limits.max), np.array(limits.max, dtype), inside)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval | None:
        (x,), source, target = operands, types[0].dtype, np.dtype(self.dtype)
        if target == BOOL:
            return None
        if source.kind != "f" and target.kind != "f":
            return x
        with np.errstate(over="ignore"):
            if target.kind == "f":
                return Interval(x.low.astype(target), x.high.astype(target), x.may_be_nan)
        whole = Interval.of_type(target)
        low, high = (np.clip(np.trunc(end), whole.low, whole.high) for end in (x.low, x.high))
        return Interval(np.minimum(low, 0), np.maximum(high, 0)) if x.may_be_nan else Interval(low, high)


@dataclass(frozen=True)
class Quantize(Op):
    """(x, gain, zero): the code nearest to fma(x, gain, zero), ties to even. NaN gives 0."""

    top: int = 255  # the greatest code; a lower one leaves room for larger weights, and a higher one needs int16

    @property
    def dtype(self) -> np.dtype:
        return CODE if self.top <= 255 else WIDE_CODE

    def infer(self, x: TensorType, gain: TensorType, zero: TensorType) -> TensorType:
        require(0 < self.top < 2**15, f"the greatest code cannot be {self.top}")
        require_float(x, gain, zero)
        return TensorType(self.dtype, broadcast(x.shape, gain.shape, zero.shape))

    def evaluate(self, x: Array, gain: Array, zero: Array) -> Array:
        return np.rint(np.fmin(np.fmax(formula.evaluate("Fma", x, gain, zero), 0), self.top)).astype(self.dtype)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        return Interval(0, self.top)


@dataclass(frozen=True)
class Dequantize(Op):
    """(codes, scale, zero): (codes - zero) * scale. The codes are float32 if they have been averaged."""

    def infer(self, codes: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        require(codes.dtype in (CODE, WIDE_CODE, FLOAT), f"codes must be uint8, int16 or float32, not {codes.dtype}")
        require_float(scale, zero)
        return TensorType(FLOAT, broadcast(codes.shape, scale.shape, zero.shape))

    def evaluate(self, codes: Array, scale: Array, zero: Array) -> Array:
        return (codes.astype(FLOAT) - zero) * scale

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        codes, scale, zero = operands
        return at_corners(np.multiply, FLOAT, at_corners(np.subtract, FLOAT, codes, zero), scale)


ELEMENTWISE = (Map, Cast, Quantize, Dequantize)
