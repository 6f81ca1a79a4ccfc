"""The elementwise functions that CPUs compute directly, each defined to the last bit."""

from collections.abc import Callable

import numpy as np

from ir.tensors import FLOAT, Array


@np.errstate(all="ignore")
def fma(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, rounded once."""
    product, addend = np.asarray(a, np.float64) * b, np.asarray(c, np.float64)  # the product is exact
    total = np.asarray(product + addend)
    # Rounding again to float32 can only go wrong from a float64 with a long tail of zeros. There, moving
    # towards what the addition lost (Knuth's two-sum) breaks the tie in the right direction.
    doubtful = total.view(np.uint64) & np.uint64(0x0FFFFFFF) == 0
    if doubtful.any():
        shared = total - product
        lost = (product - (total - shared)) + (addend - shared)
        total = np.where(doubtful & (np.abs(lost) > 0), np.nextafter(total, lost * np.inf), total)
    return total.astype(FLOAT)


def divide(a: Array, b: Array) -> Array:
    """Integers truncate, as in C, and give 0 where the divisor is 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


Primitive = Callable[..., Array]
_select: Primitive = np.where

ARITHMETIC: dict[str, Primitive] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": divide,
    "Min": lambda a, b: _select(a < b, a, b),  # so a NaN passes if it is second
    "Max": lambda a, b: _select(a > b, a, b),
    "Neg": np.negative,
    "Abs": np.abs,
}
FLOAT_ONLY: dict[str, Primitive] = {
    "Fma": fma,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Round": np.rint,
    # The two halves of exp and log: move the lowest nine bits into the sign and exponent, and read those back.
    "ToExponent": lambda x: (x.view(np.uint32) << np.uint32(23)).view(FLOAT),
    "FromExponent": lambda x: (x.view(np.uint32) >> np.uint32(23)).astype(FLOAT),
}
COMPARISONS: dict[str, Primitive] = {"Less": np.less, "LessOrEqual": np.less_equal, "Equal": np.equal}
BITWISE: dict[str, Primitive] = {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor, "Not": np.invert}
INTEGER_ONLY: dict[str, Primitive] = {
    "Remainder": np.fmod,  # with the dividend's sign; 0 where the divisor is 0
    "ShiftLeft": np.left_shift,
    "ShiftRight": np.right_shift,
}
PRIMITIVES = ARITHMETIC | FLOAT_ONLY | COMPARISONS | BITWISE | INTEGER_ONLY | {"Where": _select}
ON_DOUBLES = (*ARITHMETIC, *COMPARISONS, "Where", "Sqrt", "Floor", "Round", "Remainder")  # the last is C's fmod


def arity(function: str) -> int:
    unary = ("Neg", "Abs", "Sqrt", "Floor", "Round", "ToExponent", "FromExponent", "Not")
    return 1 if function in unary else 3 if function in ("Fma", "Where") else 2
