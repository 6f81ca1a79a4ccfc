"""The algebra of Reshape and Transpose: a chain of them is one way of reading its first tensor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ir import Builder, Dim, Node, Shape
from ir.dims import highest, product
from ir.ops import Expand, Reshape, Transpose
from passes.simplify.matching import padded


class Digit(NamedTuple):
    """One digit of an element's offset in memory, written in mixed radix."""

    place: tuple[int, ...]  # sorts from the slowest to the fastest; the halves of a digit extend its place
    size: Dim


@dataclass(frozen=True)
class View:
    """The elements of `source`, read by counting through the digits in this order, and given this shape."""

    source: str
    digits: tuple[Digit, ...]  # neighbours in memory are joined, so there is at most one unless elements move
    shape: Shape

    @classmethod
    def whole(cls, builder: Builder, tensor: str) -> "View":
        size = builder.types[tensor].size
        return cls(tensor, () if size == 1 else (Digit((0,), size),), builder.shape(tensor))

    @classmethod
    def reading(cls, source: str, digits: Sequence[Digit], shape: Shape) -> "View":
        """From digits that may be neighbours in memory."""
        joined: list[Digit] = []
        previous = None
        for digit, rank in zip(digits, inverse(argsort(digits))):
            if previous == rank - 1:
                joined[-1] = Digit(joined[-1].place, joined[-1].size * digit.size)
            else:
                joined.append(Digit((rank,), digit.size))
            previous = rank
        return cls(source, tuple(joined), shape)

    @classmethod
    def of(cls, builder: Builder, tensor: str) -> "View":
        """Look back through Reshape, Transpose and Reshape, which is as long as a merged chain gets."""
        source, perm = before_reshape(builder, tensor), None
        if (node := builder.producer(source)) and isinstance(node.op, Transpose):
            source, perm = node.inputs[0], node.op.perm
        view = cls.whole(builder, before_reshape(builder, source))
        moved = view.reshaped(builder.shape(source)).transposed(perm) if perm else view
        return moved.reshaped(builder.shape(tensor)) if moved else cls.whole(builder, tensor)

    @property
    def moves(self) -> bool:
        """Whether it takes a copy."""
        return len(self.digits) > 1

    def axes(self) -> list[list[Digit]] | None:
        """The digits of each axis; None if the shape cuts across them."""
        return _grouped(self.digits, self.shape)

    def reshaped(self, shape: Iterable[Dim]) -> "View":
        return replace(self, shape=tuple(shape))

    def transposed(self, perm: Sequence[int]) -> "View | None":
        if (axes := self.axes()) is None:
            return None
        digits = [digit for axis in perm for digit in axes[axis]]
        return View.reading(self.source, digits, tuple(self.shape[axis] for axis in perm))

    def memory_order(self) -> tuple[int, ...]:
        """The axes from the slowest in memory to the fastest. A scattered axis counts where its largest digit lies."""
        places: list[tuple[int, ...]] = [()]
        for digits in self.axes() or [[] for _ in self.shape]:
            largest = max(digits, key=lambda digit: (highest(digit.size), digit.place), default=None)
            places.append(largest.place if largest else places[-1])
        return argsort(places[1:])

    def emit(self, builder: Builder) -> str:
        """At most a Reshape, a Transpose and a Reshape; the source's own axes are transposed if that will do."""
        if not self.moves:
            return builder.reshape(self.source, self.shape)
        stored, shape = sorted(self.digits), builder.shape(self.source)
        reading = {digit.place: index for index, digit in enumerate(self.digits)}
        axes = _grouped(stored, shape)
        if axes is None or any(len(digits) > 1 for digits in axes):
            axes, shape = [[digit] for digit in stored], tuple(digit.size for digit in stored)
        long = sorted((reading[digits[0].place[:1]], axis) for axis, digits in enumerate(axes) if digits)
        perm = [axis for _, axis in long]
        spare = [axis for axis, digits in enumerate(axes) if not digits]
        slots = [axis for axis, size in enumerate(self.shape) if size == 1]
        for index, axis in enumerate(spare):  # put axes of size 1 where the result has them, to save the last Reshape
            perm.insert(slots[index] if index < len(slots) else 0, axis)
        return builder.reshape(builder.transpose(builder.reshape(self.source, shape), perm), self.shape)

    def align(self, builder: Builder, operand: str) -> str | None:
        """An operand that broadcasts against the view, rearranged to do so against the source; None if that copies."""
        frame, shape = builder.shape(self.source), padded(builder.shape(operand), len(self.shape))
        if product(shape) == 1:
            return operand if builder.types[operand].rank <= len(frame) else builder.reshape(operand, ())
        if (axes := self.axes()) is None or any(size not in (1, full) for size, full in zip(shape, self.shape)):
            return None
        digits = [digit for group in axes for digit in group]
        sizes = [digit.size if size != 1 else 1 for size, group in zip(shape, axes) for digit in group]
        order = argsort(digits)
        stored = View.of(builder, operand).reshaped(sizes).transposed(order)
        if stored is None or (stored.moves and operand not in builder.constants):
            return None
        if shape == self.shape:
            return stored.reshaped(frame).emit(builder)
        if (groups := _grouped([Digit((index,), digits[index].size) for index in order], frame)) is None:
            return None
        present = [[digit.size if sizes[digit.place[0]] != 1 else 1 for digit in group] for group in groups]
        aligned = [product(group) for group in present]
        if all(size in (1, full) for size, full in zip(aligned, frame)):
            return stored.reshaped(aligned).emit(builder)
        if operand in builder.constants and product(aligned[:-1]) == 1 and isinstance(frame[-1], int):
            # It varies with a part of the channels, so repeat it to have a value for each.
            spread = Expand(tuple(digit.size for digit in groups[-1]))
            return builder.reshape(builder.emit(spread, stored.reshaped(present[-1]).emit(builder)), frame[-1:])
        return None


def before_reshape(builder: Builder, tensor: str) -> str:
    return node.inputs[0] if (node := builder.producer(tensor, "Reshape")) else tensor


def reshape(builder: Builder, tensor: str, shape: Iterable[Dim]) -> str:
    """Like `Builder.reshape`, but merged with a Reshape before it."""
    return builder.reshape(before_reshape(builder, tensor), shape)


def transposed_view(builder: Builder, tensor: str, perm: Sequence[int]) -> View | None:
    """A tensor, given leading axes of size 1 if it has too few, in another order. None if it is empty."""
    shape = padded(builder.shape(tensor), len(perm))
    merged = View.of(builder, tensor).reshaped(shape).transposed(perm)
    return merged or View.whole(builder, tensor).reshaped(shape).transposed(perm)


def transpose(builder: Builder, tensor: str, perm: Sequence[int]) -> str:
    """Like `Builder.transpose`, but merged with the chain before it."""
    if view := transposed_view(builder, tensor, perm):
        return view.emit(builder)
    return builder.transpose(builder.reshape(tensor, padded(builder.shape(tensor), len(perm))), perm)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return argsort(perm)


def merge_views(builder: Builder, node: Node) -> str | None:
    """Shorten chains. A Transpose that moves nothing becomes a Reshape."""
    if isinstance(node.op, Transpose):
        view = transposed_view(builder, node.inputs[0], node.op.perm)
        return view.emit(builder) if view and (view.source != node.inputs[0] or not view.moves) else None
    if isinstance(node.op, Reshape):
        x = node.inputs[0]
        needless = builder.producer(x, "Reshape") or builder.shape(x) == node.op.shape
        return reshape(builder, x, node.op.shape) if needless else None
    return None


def ratio(whole: Dim, part: Dim) -> Dim | None:
    """The quotient, if it is exact at every size."""
    if whole == 0 or part == 0:
        return None
    quotient = whole // part
    return quotient if quotient * part == whole else None


def _grouped(digits: Sequence[Digit], shape: Shape) -> list[list[Digit]] | None:
    """Deal digits out to axes, splitting those that span two."""
    waiting, groups = list(reversed(digits)), []
    for size in shape:
        group = []
        while size != 1 and waiting:
            digit = waiting.pop()
            if (rest := ratio(size, digit.size)) is None:
                if (inner := ratio(digit.size, size)) is None:
                    return None
                waiting.append(Digit((*digit.place, 1), inner))
                digit, rest = Digit((*digit.place, 0), size), 1
            group.append(digit)
            size = rest
        if size != 1:
            return None
        groups.append(group)
    return None if waiting else groups


def argsort(keys: Sequence) -> tuple[int, ...]:
    return tuple(sorted(range(len(keys)), key=keys.__getitem__))
