"""Operators that compute each element alone. Operands broadcast as in NumPy."""

from dataclasses import dataclass

import numpy as np

from ir.errors import require
from ir.ops import formula, primitives
from ir.ops.base import Op, require_float
from ir.tensors import BOOL, CODE, FLOAT, Array, TensorType, broadcast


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
        operands = inputs[name == "Where" :]
        dtype = operands[0].dtype
        require(all(each.dtype == dtype for each in operands), f"the operands' types differ: {list(operands)}")
        if name in primitives.BITWISE or name in primitives.INTEGER_ONLY:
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


@dataclass(frozen=True)
class Quantize(Op):
    """(x, gain, zero): the uint8 code nearest to fma(x, gain, zero), ties to even. NaN gives 0."""

    top: int = 255  # the greatest code; a lower one lets 16-bit sums hold larger weights

    def infer(self, x: TensorType, gain: TensorType, zero: TensorType) -> TensorType:
        require(0 < self.top <= 255, f"the greatest code cannot be {self.top}")
        require_float(x, gain, zero)
        return TensorType(CODE, broadcast(x.shape, gain.shape, zero.shape))

    def evaluate(self, x: Array, gain: Array, zero: Array) -> Array:
        return np.rint(np.fmin(np.fmax(formula.evaluate("Fma", x, gain, zero), 0), self.top)).astype(CODE)


@dataclass(frozen=True)
class Dequantize(Op):
    """(codes, scale, zero): (codes - zero) * scale. The codes are uint8, or float32 if they have been averaged."""

    def infer(self, codes: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        require(codes.dtype in (CODE, FLOAT), f"codes must be uint8 or float32, not {codes.dtype}")
        require_float(scale, zero)
        return TensorType(FLOAT, broadcast(codes.shape, scale.shape, zero.shape))

    def evaluate(self, codes: Array, scale: Array, zero: Array) -> Array:
        return (codes.astype(FLOAT) - zero) * scale


ELEMENTWISE = (Map, Cast, Quantize, Dequantize)
