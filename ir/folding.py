"""Computing at compile time what does not depend on the inputs' values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ir.dims import Dim, highest, maximum, minimum, product, tight_bounds, truncated_div
from ir.ops import Control, Op, Reduce
from ir.tensors import BOOL, INDEX, Array, TensorType

FREE_GROWTH = 1 << 22  # bytes by which a folded result may exceed its operands; a larger one is left to the run
MOST_SIZES = 256  # a shape is short; anything longer is data


def is_worth_folding(result: TensorType, operand_bytes: int) -> bool:
    return result.is_static and result.max_bytes <= FREE_GROWTH + 4 * operand_bytes


def constant_result(op: Op, result: TensorType, inputs: list[Array]) -> Array | None:
    if not is_worth_folding(result, sum(array.nbytes for array in inputs)) or op.dimensions or isinstance(op, Control):
        return None
    with np.errstate(all="ignore"):
        return op.evaluate(*inputs)


def could_be_sizes(kind: TensorType) -> bool:
    return kind.is_static and highest(kind.size) <= MOST_SIZES


def symbolic_result(op: Op, result: TensorType, inputs: list[Array]) -> Array | None:
    """Shape arithmetic, where some inputs are arrays of dimensions. None if the answer depends on the sizes."""
    if result.dtype not in (INDEX, BOOL) or not could_be_sizes(result):
        return None
    if op.is_move:
        if op.dimensions or any(x.dtype == object and not op.moves(index) for index, x in enumerate(inputs)):
            return None
        return np.asarray(op.evaluate(*(x.astype(object) if op.moves(i) else x for i, x in enumerate(inputs))), object)
    if isinstance(op, Reduce) and op.function in ("sum", "product"):
        combine: Any = sum if op.function == "sum" else product
        return np.expand_dims(np.frompyfunc(lambda a, b: combine((a, b)), 2, 1).reduce(inputs[0], op.axis), op.axis)
    return mapped(_ON_DIMS[op.kind], *(x.astype(object) for x in inputs)) if op.kind in _ON_DIMS else None


def mapped(function: Callable[..., Any], *arrays: Any) -> Array | None:
    """A Python function of each element, with broadcasting; None if it gives None for any."""
    values = np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
    return None if any(each is None for each in values.flat) else values


def _less(a: Dim, b: Dim) -> bool | None:
    low, high = tight_bounds(a - b)
    return True if high < 0 else False if low >= 0 else None


def _equal(a: Dim, b: Dim) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return truncated_div(a, b) if tight_bounds(b)[0] >= 0 and b != 0 else None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    return None if (quotient := _quotient(a, b)) is None else a - quotient * b


_ON_DIMS: dict[str, Callable[..., Dim | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _quotient,
    "Remainder": _remainder,
    "Neg": lambda a: -a,
    "Abs": lambda a: maximum(a, -a),
    "Min": minimum,
    "Max": maximum,
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "Equal": _equal,
    "Where": lambda condition, a, b: a if condition else b,
}
