"""Branches and loops, as nodes of the one flat graph. `ir.regions` works out from them what runs when.

A branch is a Select, and whatever only one of its two choices needs. A loop is these nodes:

    index = Iteration(enters)
    x     = Carried(index, initial)        one for each value that an iteration hands to the next
    ...                                    the body: all that depends on `index`
    count = Repeat(index, again, x, next_x, y)
    Final(count, x), Stacked(count, y)     the only way out

Rewrites need not know of any of this: to them these are operators like any other that they do not recognise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ir.dims import Dim, Shape, highest, lowest, symbol, typical
from ir.errors import require
from ir.ops.base import Op
from ir.tensors import BOOL, INDEX, TensorType

FLAG, COUNTER = TensorType(BOOL, ()), TensorType(INDEX, ())


@dataclass(frozen=True)
class Control(Op):
    """Its result is no function of its operands' values alone, so it has no `evaluate`, and is never folded."""


@dataclass(frozen=True)
class Select(Control):
    """(condition, a, b): a if the condition holds, and otherwise b. Only that one is computed.

    Where their shapes differ, `shape` has a new symbol, which takes the size of the one chosen.
    """

    shape: Shape

    @classmethod
    def between(cls, condition: str, a: Shape, b: Shape) -> Self:
        """Selects that choose between the same two sizes by the same condition share their symbol."""

        def size(first: Dim, second: Dim) -> Dim:
            if first == second:
                return first
            low, high = max(0, min(lowest(first), lowest(second))), max(highest(first), highest(second))
            return symbol(f"({first} if {condition} else {second})", low, high, max(typical(first), typical(second)))

        return cls(tuple(map(size, a, b)))

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        require(condition == FLAG, f"the condition must be one bool, not {condition}")
        return _common(self.shape, a, b)


@dataclass(frozen=True)
class Iteration(Control):
    """(enters): opens a loop, which runs at least once if `enters` holds. Counts 0, 1..."""

    loop: str  # tells apart two loops that start alike

    def infer(self, enters: TensorType) -> TensorType:
        require(enters == FLAG, f"the condition must be one bool, not {enters}")
        return COUNTER


@dataclass(frozen=True)
class Carried(Control):
    """(index, initial): `initial` in the first iteration, and then what the one before gave to Repeat.

    `shape` has a new symbol for each size that changes. A run fails if one outgrows its bound.
    """

    slot: int  # its place among those of its loop
    shape: Shape

    def infer(self, index: TensorType, initial: TensorType) -> TensorType:
        return _common(self.shape, initial)


@dataclass(frozen=True)
class Repeat(Control):
    """(index, again, *carried, *their next values, *values to stack): closes a loop, and counts its iterations."""

    carried: int

    def infer(self, index: TensorType, again: TensorType, *others: TensorType) -> TensorType:
        require(again == FLAG, f"the condition must be one bool, not {again}")
        require(0 <= 2 * self.carried <= len(others), "each carried value needs a next one")
        for now, following in zip(others[: self.carried], others[self.carried :]):
            _common(now.shape, now, following)
        return COUNTER

    def following(self, inputs: Sequence[str]) -> dict[str, str]:
        """From each carried tensor to the one that it holds in the next iteration."""
        return dict(zip(inputs[2 : 2 + self.carried], inputs[2 + self.carried :]))


@dataclass(frozen=True)
class Final(Control):
    """(count, carried): what the last iteration left. `shape` has a new symbol for each size that changed."""

    shape: Shape

    def infer(self, count: TensorType, carried: TensorType) -> TensorType:
        return _common(self.shape, carried)


@dataclass(frozen=True)
class Stacked(Control):
    """(count, x): the x of every iteration, along a new first axis.

    If the loop is `counted`, `length` is a new symbol that takes the count. A run fails if that outgrows its bound.
    """

    length: Dim
    counted: bool

    def infer(self, count: TensorType, x: TensorType) -> TensorType:
        return x.with_shape((self.length, *x.shape))


@dataclass(frozen=True)
class Recorded(Control):
    """(x): the x of each time that the run computes it, joined along the first axis, for as long as they fit.

    It never causes x to be computed. The first size in `shape` is a new symbol. Only trial builds have these.
    """

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)


def _common(shape: Shape, first: TensorType, *others: TensorType) -> TensorType:
    result = first.with_shape(shape)
    for each in (first, *others):
        require((each.dtype, each.rank) == (result.dtype, result.rank), f"{each} cannot stand for {result}")
    return result
