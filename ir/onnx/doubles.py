"""float64. It stays exact through arithmetic, comparisons, reductions and moves, since it may decide integers.

Any other operator, such as a layer, computes in float32. What is then made of its result alone does too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ir import ops
from ir.onnx.values import Value, where
from ir.tensors import DOUBLE, FLOAT, INDEX

# The operators whose importers take float64 as it is.
EXACT = frozenset({
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sum", "Mean", "Min", "Max", "Mod", "Reciprocal", "Sign", "Sqrt"),
    *("Floor", "Ceil", "Round", "Clip", "Relu", "Exp", "Log", "Pow", "MatMul", "Where", "IsNaN", "IsInf"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare"),
    *("ReduceLogSum", "ReduceLogSumExp", "CumSum", "CumProd", "ArgMax", "ArgMin", "TopK", "Unique", "NonZero"),
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat"),
    *("Split", "Slice", "Pad", "DepthToSpace", "SpaceToDepth", "Trilu", "Compress", "ReverseSequence", "OneHot"),
    *("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND", "TensorScatter", "Range"),
})  # fmt: skip
# Those that only hand values on, or whose results' types are not their inputs'.
UNTOUCHED = frozenset({
    *("Cast", "CastLike", "BitCast", "EyeLike", "Shape", "Size", "If", "Loop", "Scan", "Optional", "SequenceMap"),
    *("OptionalGetElement", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt"),
    *("SplitToSequence", "ConcatFromSequence"),
})  # fmt: skip
DEEPEST_EXACT_PRODUCT = 8  # as of coordinates with a transform; a deeper MatMul is a layer

_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Exp", "Log")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_LN2_HIGH = float(np.float32(math.log(2)))  # so short that its whole multiples are exact
_LN2_LOW = -1.904654299957768e-09  # ln 2 less that
_MOST_HALF_EXPONENT = 540  # twice this is past both ends of float64's range


def call(operator: str | None, run: Callable[..., tuple[Any, ...]], inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Run an importer, on float32 if it takes no float64. `operator` is None unless it is one of ONNX's own."""
    doubles = [x for x in inputs if _is_double(x)]
    if not doubles or operator in UNTOUCHED or _stays_exact(operator, inputs, doubles):
        return run(*inputs)
    results = run(*(narrowed(x) if _is_double(x) else x for x in inputs))
    first_float = next(x for x in inputs if isinstance(x, Value) and x.dtype.kind == "f")
    if first_float.dtype != DOUBLE:  # float64 was only a parameter, such as Resize's region
        return results
    return tuple(_widened(x) if isinstance(x, Value) and x.dtype == FLOAT else x for x in results)


def narrowed(x: Value) -> Value:
    if (source := x.operands("Cast")) and source[0].dtype == FLOAT:
        return source[0]
    if (array := x.constant) is None:
        return x.cast(FLOAT)
    most = np.finfo(FLOAT).max  # the lowest float64, a common mask, must not become an infinity
    return x.emitter.value(np.where(np.isinf(array), array, array.clip(-most, most)), FLOAT)


def function_of(x: Value, name: str) -> Value:
    """An elementwise function of one tensor. For float64, those that the core lacks are made of others."""
    if x.dtype != DOUBLE:
        return x.map(name)
    if name in _ON_CONSTANTS and x.constant is not None:
        with np.errstate(all="ignore"):
            return x.like(_ON_CONSTANTS[name](x.constant))
    if name == "Ceil":
        return -(-x).map("Floor")
    if name == "Exp":
        return _exp(x)
    return _log(x) if name == "Log" else x.map(name)


def power(x: Value, y: Value) -> Value:
    """Exact where the result is a whole number that float64 holds, and otherwise within about 1e-13."""
    if x.constant is not None and y.constant is not None:
        with np.errstate(all="ignore"):
            return x.like(np.power(x.constant, y.constant))
    # For a whole |y| < 64: x^|y| = the product of x^(2^bit) over the bits that are set in |y|.
    multiplied, square = x.like(1), x
    for bit in range(6):
        is_set = (abs(y) / 2**bit).map("Floor").map("Remainder", 2).equals(1)
        multiplied, square = where(is_set, multiplied * square, multiplied), square * square
    # For any other: |x|^y = e^(y ln |x|). A negative x needs a whole y, whose parity gives the sign.
    magnitude = _exp(y * _log(abs(x)))
    whole = magnitude.map("Round")
    magnitude = where(abs(magnitude - whole) < magnitude * 1e-14, whole, magnitude)  # as for 16 ** 0.25
    is_whole, is_odd = y.equals(y.map("Floor")), abs(y.map("Remainder", 2)).equals(1)
    general = where(x < 0, where(is_odd, -magnitude, where(is_whole, magnitude, math.nan)), magnitude)
    return where(is_whole & (abs(y) < 64), where(y < 0, 1 / multiplied, multiplied), general)


def lacks_digits(x: Value) -> bool:
    """Whether float32 stood in for float64 on the way to x, with no layer among it, whose rounding is expected."""
    if not x.is_narrowed:
        return False
    nodes = x.emitter.finish({x.name: x.name}).nodes
    return not any(isinstance(node.op, ops.Convolution | ops.Recurrent) for node in nodes)


def _is_double(x: Any) -> bool:
    return isinstance(x, Value) and x.dtype == DOUBLE


def _widened(x: Value) -> Value:
    return replace(x.cast(DOUBLE), is_narrowed=x.constant is None)


def _stays_exact(operator: str | None, inputs: Sequence[Any], doubles: Sequence[Value]) -> bool:
    computed = [x for x in doubles if x.constant is None]
    if not computed and operator in _ON_CONSTANTS:
        return True
    if operator not in EXACT or (computed and all(x.is_narrowed for x in computed)):
        return False
    if operator == "MatMul":
        depth = inputs[0].type.channels
        return isinstance(depth, int) and depth <= DEEPEST_EXACT_PRODUCT
    return True


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _scaled(x: Value, n: Value) -> Value:
    """x * 2^n, in two halves so that it may overflow or be subnormal."""
    most, half = _MOST_HALF_EXPONENT, (n / 2).map("Floor")
    powers = x.like(np.ldexp(1.0, np.arange(-most, most + 1)))
    first, second = (powers.take(0, (each.clip(-most, most) + most).cast(INDEX)) for each in (half, n - half))
    return x * first * second


def _exp(x: Value) -> Value:
    """e^x = 2^n e^r, where r = x - n ln 2 is at most 0.35, so that 14 terms of Taylor's series do."""
    x = x.clip(-746, 710)
    n = (x / math.log(2)).map("Round")
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    return _scaled(_polynomial(rest, [1 / math.factorial(k) for k in range(14)]), n)


def _log(x: Value) -> Value:
    """log(2^n m) = n ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1) is at most 0.18, so that 12 terms do."""
    root = x.map("Sqrt").map("Sqrt").map("Sqrt").map("Sqrt")  # which float32 has the range for
    n = (root.cast(FLOAT).map("Log") * (16 / math.log(2))).map("Round").cast(DOUBLE)
    m = _scaled(x, -n)
    s = (m - 1) / (m + 1)
    series = 2 * s * _polynomial(s * s, [1 / (2 * k + 1) for k in range(12)])
    return where(abs(n) < math.inf, n * _LN2_HIGH + (series + n * _LN2_LOW), n)
