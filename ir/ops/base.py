"""What every core operator is: its attributes, type rule, meaning in numpy, and the traits that passes ask for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from ir.dims import Dim, Expr, value_of
from ir.errors import require
from ir.intervals import Interval, hull
from ir.tensors import FLOAT, INDEX, Array, TensorType

T = TypeVar("T")


@dataclass(frozen=True)
class Op:
    """Subclasses are frozen dataclasses whose fields are the attributes: numbers, dimensions, text or tuples of them.

    Each has one output, and defines `infer`, from the inputs' types, and `evaluate`, from their values. The other
    methods tell passes what they may assume of it; the defaults assume nothing.
    """

    classes: ClassVar[dict[str, type["Op"]]] = {}

    if TYPE_CHECKING:  # the parameters differ from one operator to the next
        infer: ClassVar[Callable[..., TensorType]]
        evaluate: ClassVar[Callable[..., Array]]

    def __init_subclass__(cls) -> None:
        Op.classes[cls.__name__] = cls

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def dimensions(self) -> list[Expr]:
        """The symbolic sizes among its attributes."""
        values = (value if isinstance(value, tuple) else (value,) for value in self.attributes.values())
        return [each for value in values for each in value if isinstance(each, Expr)]

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        """The multiply-adds of one run, for operators that carry weight."""
        return 0

    def moves(self, operand: int) -> bool:
        """Whether the result only copies elements of this operand, to places that do not depend on their values.

        An operator that moves its first operand must compute nothing, and take elements of any type.
        """
        return False

    @property
    def is_move(self) -> bool:
        return self.moves(0)

    def moved(self, operands: Sequence[T]) -> list[T]:
        """Those of its operands that it moves: the data, without the indices."""
        return [each for index, each in enumerate(operands) if self.moves(index)]

    @property
    def is_clamp(self) -> bool:
        """Whether it passes most values of its first operand nearly unchanged, and holds the others at a bound."""
        return False

    @property
    def pools(self) -> bool:
        """Whether each result is the mean, the greatest or the least of some elements of its one operand."""
        return False

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        """For a move or a pool: whether every element stays at its place along the last axis."""
        return False

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval | None:
        """What holds of the result for all operands within these intervals, in numpy and in C; None if nothing does.

        Integers are bounded before they wrap. An interval that is too tight can make 16-bit sums overflow.
        """
        return hull(*self.moved(operands)) if self.is_move else None

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array | None:
        """The gradient at a float operand, from that at the result. It may keep the axes that were broadcast.

        Calibration weighs layers by these, so they may be rough. With None, it guesses from the tensors' sizes.
        """
        if not self.moves(operand):
            return None
        # Move the elements' numbers as the operator moves them, and see where each went.
        x = inputs[operand]
        numbered = [np.zeros(each.shape, np.int32) if self.moves(index) else each for index, each in enumerate(inputs)]
        numbered[operand] = np.arange(1, x.size + 1, dtype=np.int32).reshape(x.shape)
        return np.bincount(self.evaluate(*numbered).ravel(), upstream.ravel(), x.size + 1)[1:].reshape(x.shape)

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        """The tensors whose values `gradient` reads. Of the others, it is given only the shapes."""
        if self.is_move:
            return [name for index, name in enumerate(inputs) if not self.moves(index)]
        return (*inputs, output)

    def at(self, sizes: Mapping[str, int]) -> Self:
        """The same operator with numbers for the symbols in its attributes."""

        def bound(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(bound, value))
            return value_of(value, sizes) if isinstance(value, Expr) else value

        return replace(self, **{name: bound(value) for name, value in self.attributes.items()})


@dataclass(frozen=True)
class Move(Op):
    """An operator that only moves the elements of all its operands. Its bounds and gradient follow from that."""

    def moves(self, operand: int) -> bool:
        return True


def require_float(*types: TensorType) -> None:
    require(all(each.dtype == FLOAT for each in types), f"the operands must be float32, not {list(types)}")


def numbers(dims: tuple[Dim, ...]) -> tuple[int, ...]:
    """Dimensions that are known to be numbers, as they are in `evaluate`."""
    return tuple(value_of(dim, {}) for dim in dims)


def require_indices(indices: TensorType) -> None:
    require(indices.dtype == INDEX, f"indices must be int64, not {indices.dtype}")


def from_start(indices: Array, size: int) -> Array:
    require(np.all((indices >= -size) & (indices < size)), f"an index is outside an axis of {size} elements")
    return np.where(indices < 0, indices + size, indices)
