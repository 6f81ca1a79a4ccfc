"""Elementwise float functions written once, as formulas over the primitives.

numpy evaluates a formula and codegen prints it as C, so the two agree to the last bit on every CPU.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ir.ops.primitives import PRIMITIVES
from ir.tensors import FLOAT, Array


def _binary(function: str, swap: bool = False) -> Callable[[Term, Operand], Term]:
    return lambda a, b: Term(function, (b, a) if swap else (a, b))


@dataclass(frozen=True, eq=False)
class Term:
    """A primitive or a formula applied to operands; with no operands, a parameter."""

    function: str
    operands: tuple[Operand, ...] = ()

    __add__, __radd__ = _binary("Add"), _binary("Add", swap=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __lt__, __gt__ = _binary("Less"), _binary("Less", swap=True)
    __le__, __ge__ = _binary("LessOrEqual"), _binary("LessOrEqual", swap=True)
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")

    def __neg__(self) -> Term:
        return Term("Neg", (self,))

    def __abs__(self) -> Term:
        return Term("Abs", (self,))

    def __invert__(self) -> Term:
        return Term("Not", (self,))


Operand: TypeAlias = Term | float


@dataclass(frozen=True)
class Formula:
    parameters: tuple[Term, ...]
    result: Term
    # What is known of its values beyond what interval arithmetic finds in its steps:
    span: tuple[float, float] | None = None  # they lie within this
    floor: float | None = None  # they lie between x and 0, and not below this

    @cached_property
    def steps(self) -> list[Term]:
        """Every application once, operands first."""
        order: dict[Term, None] = {}

        def visit(term: Operand) -> None:
            if isinstance(term, Term) and term.operands and term not in order:
                for operand in term.operands:
                    visit(operand)
                order[term] = None

        visit(self.result)
        return list(order)

    def __call__(self, *arrays: Array) -> Array:
        values = dict(zip(self.parameters, arrays))
        for term in self.steps:
            operands = (values[each] if isinstance(each, Term) else np.array(each, FLOAT) for each in term.operands)
            values[term] = evaluate(term.function, *operands)
        return values[self.result]


FORMULAS: dict[str, Formula] = {}


def evaluate(function: str, *arrays: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray((PRIMITIVES.get(function) or FORMULAS[function])(*arrays))


def applier(function: str) -> Callable[..., Term]:
    return lambda *operands: Term(function, operands)


def _name(definition: Callable[..., Term]) -> str:
    return definition.__name__.title().replace("_", "")


def formula(definition: Callable[..., Term]) -> Callable[..., Term]:
    """Make `hard_swish` the elementwise function HardSwish, which later formulas may call in turn."""
    name = _name(definition)
    parameters = tuple(map(Term, inspect.signature(definition).parameters))
    FORMULAS[name] = Formula(parameters, definition(*parameters))
    return applier(name)


def bounded_formula(
    *, span: tuple[float, float] | None = None, floor: float | None = None
) -> Callable[[Callable[..., Term]], Callable[..., Term]]:
    """Like `formula`, with what the interval analysis may assume of its values. See `Formula`."""

    def define(definition: Callable[..., Term]) -> Callable[..., Term]:
        function, name = formula(definition), _name(definition)
        FORMULAS[name] = replace(FORMULAS[name], span=span, floor=floor)
        return function

    return define


fma, smaller, larger, where, equal = map(applier, ("Fma", "Min", "Max", "Where", "Equal"))
sqrt, floor, rint, to_exponent, from_exponent = map(applier, ("Sqrt", "Floor", "Round", "ToExponent", "FromExponent"))


def polynomial(x: Term, *coefficients: float) -> Term:
    """Horner's rule, from the highest power down."""
    total = fma(coefficients[0], x, coefficients[1])
    for coefficient in coefficients[2:]:
        total = fma(total, x, coefficient)
    return total
