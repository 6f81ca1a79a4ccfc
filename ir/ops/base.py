"""What every core operator is: its attributes, its type rule and its meaning in numpy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ir.dims import Dim, Expr, value_of
from ir.errors import require
from ir.tensors import FLOAT, INDEX, Array, TensorType


@dataclass(frozen=True)
class Op:
    """Subclasses are frozen dataclasses whose fields are the attributes: numbers, dimensions, text or tuples of them.

    Each has one output, and defines `infer`, from the inputs' types, and `evaluate`, from their values.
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

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        """The multiply-adds of one run, for operators that carry weight."""
        return 0

    def at(self, sizes: Mapping[str, int]) -> Self:
        """The same operator with numbers for the symbols in its attributes."""

        def bound(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(bound, value))
            return value_of(value, sizes) if isinstance(value, Expr) else value

        return replace(self, **{name: bound(value) for name, value in self.attributes.items()})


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
