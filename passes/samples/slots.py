"""What each of the model's inputs accepts, and making arrays fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ir import Array, UserError
from ir.dims import highest, lowest
from ir.errors import nearest
from ir.onnx.inputs import ModelInput, Shapes, input_types
from passes.support.store import Sample


@dataclass(frozen=True)
class Axis:
    """The sizes that one axis of an input may have."""

    low: int = 1
    high: int | None = None  # None: the samples decide
    symbol: str | None = None
    is_borrowed: bool = False  # its range is that of another axis of its name, which the samples may show to differ

    @property
    def size(self) -> int | None:
        return self.low if self.low == self.high else None

    def admits(self, size: int) -> bool:
        return self.high is None or self.is_borrowed or self.low <= size <= self.high

    def bounds(self, least: int, most: int) -> tuple[int, int]:
        """Its own, unless those are left to samples of these sizes."""
        if self.high is None or not self.low <= least <= most <= self.high:
            return least, most
        return self.low, self.high

    def __str__(self) -> str:
        if self.high is None:
            return self.symbol or "?"
        return str(self.size or f"{self.low}..{self.high}")


@dataclass(frozen=True)
class Slot:
    """An input of the model, as something for a sample to fill."""

    name: str
    dtype: np.dtype[Any]
    axes: tuple[Axis, ...] | None  # None: the model does not say
    is_optional: bool = False  # the model has a default for it

    def __str__(self) -> str:
        return f"input {self.name!r} is {self.dtype}[{', '.join(map(str, self.axes or ()))}]"

    @property
    def is_unbounded(self) -> bool:
        return self.axes is None or any(axis.high is None or axis.is_borrowed for axis in self.axes)

    @property
    def batch(self) -> int:
        """The fewest rows that a run takes."""
        return max(1, self.axes[0].low) if self.axes else 1

    def fit(self, value: Any, place: str) -> Array:
        """The value in the input's type and rank. It may be a single row of a larger batch."""
        array = self._converted(value, place)
        if self.axes is None:
            return array
        if not self.axes and array.size == 1:
            return array.reshape(())
        shape = (1, *array.shape) if array.ndim == len(self.axes) - 1 else array.shape
        wrong = [axis for axis, size in zip(self.axes, shape) if not axis.admits(size)]
        is_one_row = shape[:1] == (1,) and self.batch > 1  # then the batch axis is the first of the wrong ones
        if len(shape) == len(self.axes) and len(wrong) == (1 if is_one_row else 0):
            return array.reshape(shape)
        cure = "Give each sample the input's shape, or that shape less the batch axis."
        if len(shape) == len(self.axes) and all(axis.symbol for axis in wrong):
            cure = "Give the input a range of sizes that includes it under `shapes`, or leave the sample out."
        raise UserError(f"the sample has shape {list(array.shape)}, but {self}", place=place, cure=cure)

    def _converted(self, value: Any, place: str) -> Array:
        def refusal(cause: str) -> UserError:
            return UserError(f"{cause}, and {self}", place=place, cure="Mend the sample, or leave it out.")

        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise refusal(f"the sample is no array ({error})") from None
        if array.dtype.kind not in "biuf":
            raise refusal(f"the sample holds {array.dtype.name} values, which are not real numbers")
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise refusal(f"the sample has NaN at {np.argwhere(np.isnan(array))[0].tolist()}")
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype, order="C")  # a copy, as a generator may reuse its buffer
        if (changed := changed_values(array, converted)).any():
            raise refusal(f"the sample holds {array[changed].flat[0]}, which would become {converted[changed].flat[0]}")
        return converted


def changed_values(given: Array, converted: Array) -> Array:
    """Where a conversion did more than round to the nearest float."""
    if converted.dtype.kind != "f":
        return converted != given
    if np.can_cast(given.dtype, converted.dtype):
        return np.zeros(given.shape, bool)
    if not converted.any():  # some values may be too small to tell from zero, but not all
        return given != 0
    return np.isinf(converted) & np.isfinite(given)


def make_slots(inputs: Sequence[ModelInput], shapes: Shapes) -> list[Slot]:
    """The inputs as declared, narrowed by the `shapes` setting."""
    named = [each for each in inputs if each.name in shapes]
    types = input_types(named if len(named) == len(shapes) else list(inputs), shapes)
    spans = {name: [(lowest(dim), highest(dim)) for dim in kind.shape] for name, kind in types.items()}
    by_symbol = {symbol: span for each in named for symbol, span in zip(each.dims or (), spans[each.name])}

    def axis(each: ModelInput, index: int, dim: int | str) -> Axis:
        if isinstance(dim, int):
            return Axis(dim, dim)
        if each.name in spans:
            return Axis(*spans[each.name][index], dim)
        if dim not in by_symbol:
            return Axis(symbol=dim)
        low, high = by_symbol[dim]
        is_gathered = index == 0 and low > 1  # samples are gathered to fill such a batch, so they cannot differ from it
        return Axis(low, high, dim, is_borrowed=not is_gathered)

    def axes(each: ModelInput) -> tuple[Axis, ...] | None:
        if each.dims is not None:
            return tuple(axis(each, index, dim) for index, dim in enumerate(each.dims))
        return tuple(Axis(*span) for span in spans[each.name]) if each.name in spans else None

    return [Slot(each.name, each.dtype, axes(each), each.default is not None) for each in inputs]


def require_inputs(slots: Sequence[Slot], found: Sequence[str], place: str) -> None:
    for slot in slots:
        if slot.name not in found and not slot.is_optional:
            others = nearest(slot.name, (str(name) for name in found if all(name != each.name for each in slots)))
            cause = f"there is nothing for the input {slot.name!r}" + (f", but there is {others}" if others else "")
            names = ", ".join(repr(each.name) for each in slots)
            raise UserError(cause, place=place, cure=f"Name the data after the model's inputs: {names}.")


def only_slot(slots: Sequence[Slot], what: str, place: str) -> Slot:
    slots = [slot for slot in slots if not slot.is_optional] or slots
    if len(slots) != 1:
        cause = f"{what} can fill one input, but the model has {len(slots)}: {[each.name for each in slots]}"
        raise UserError(cause, place=place, cure="Give the samples as a .npz file with an array for each input.")
    return slots[0]


def fit(slots: Sequence[Slot], given: Any, place: str) -> Sample:
    """One sample, from a mapping by input name, or from a bare array if the model has one input."""
    if not isinstance(given, Mapping):
        given = {only_slot(slots, "an array with no name", place).name: given}
    require_inputs(slots, list(given), place)
    return {slot.name: slot.fit(given[slot.name], place) for slot in slots if slot.name in given}


def spanned_shapes(slots: Sequence[Slot], seen: Sequence[Mapping[str, tuple[int, ...]]]) -> Shapes:
    """Bounds for every axis: its own if it has them, or else the sizes that the samples span."""
    shapes = {}
    for slot in slots:
        found = [each[slot.name] for each in seen]
        if len(ranks := set(map(len, found))) > 1:
            cause = f"the samples of {slot.name!r} have different ranks: {sorted(ranks)}"
            raise UserError(cause, place="the samples", cure="Give them all the same number of axes.")
        axes = slot.axes or [Axis()] * len(found[0])
        spans = ((min(sizes), max(sizes)) for sizes in zip(*found))
        shapes[slot.name] = [axis.bounds(*span) for axis, span in zip(axes, spans)]
    return shapes
