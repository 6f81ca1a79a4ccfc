"""The tensors that importers compute with. They act like numpy arrays, and each operation emits a core operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ir import limits, ops
from ir.builder import Builder
from ir.dims import Dim, Expr, Shape, highest, lowest, maximum, minimum, product
from ir.errors import require
from ir.folding import could_be_sizes, is_worth_folding
from ir.onnx import fractions
from ir.tensors import FLOAT, INDEX, Array, TensorType

_VIEWS = (ops.Reshape, ops.Transpose)


class Emitter(Builder):
    """A builder that deals in `Value`s, and keeps to the limits."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        super().__init__(reserved)
        self.limits_sizes = True  # but not in a graph whose bounds only stand in for the real ones
        self.folded = limits.Meter(limits.FOLDED_BYTES, "the number of bytes that constant folding computes")
        self.visits = limits.Meter(limits.MOST_NODES, "the number of nodes, with loops unrolled,")
        self.iterations = limits.Meter(limits.MOST_ITERATIONS, "the number of loop iterations")

    def value(self, data: ArrayLike | Expr | Sequence[Dim], dtype: DTypeLike | None = None) -> Value:
        """A constant, or dimensions."""
        array = np.asarray(data)
        if array.dtype != object:
            return Value(self, self.constant(data, dtype))  # type: ignore[arg-type]
        return Value(self, self.sizes(array)).cast(dtype or INDEX)

    def apply(self, op: ops.Op, *operands: Value) -> Value:
        result = op.infer(*(each.type for each in operands))
        if self.limits_sizes or result.is_static:
            check_size(result)
        limits.enforce(len(self.nodes), limits.MOST_NODES, "the number of core operators")
        if all(each.constant is not None for each in operands):
            return self._fold(op, result, operands)
        sizes = self._follow(op, result, operands)
        if sizes is not None and result.dtype.kind != "f":
            if result.dtype == INDEX:
                return Value(self, self.sizes(sizes))
            if not any(isinstance(each, Expr) for each in sizes.flat):
                return self.value(sizes.astype(result.dtype))
        return Value(self, self.emit(op, *(each.name for each in operands)), sizes)

    def in_order_made(self, values: Iterable[Value]) -> list[str]:
        """The names of those that `name` may still rename."""
        names = {each.name for each in values}
        return [name for name in self._fresh if name in names]

    def _fold(self, op: ops.Op, result: TensorType, operands: Sequence[Value]) -> Value:
        if not isinstance(op, _VIEWS) and is_worth_folding(result, sum(each.type.max_bytes for each in operands)):
            self.folded.add(result.max_bytes)
        folded = Value(self, self.emit(op, *(each.name for each in operands)))
        if folded.constant is None or not isinstance(op, (*_VIEWS, ops.Slice, ops.Pad)) or operands[0].steps is None:
            return folded
        padding = [np.zeros((), FLOAT)] * isinstance(op, ops.Pad)
        return replace(folded, steps=op.evaluate(operands[0].steps, *padding))

    def _follow(self, op: ops.Op, result: TensorType, operands: Sequence[Value]) -> Array | None:
        known = [array for each in operands if (array := each.known) is not None and could_be_sizes(each.type)]
        if len(known) < len(operands):
            return None
        return fractions.follow(op, result, [each.astype(object) if each.dtype.kind == "f" else each for each in known])


def check_size(kind: TensorType) -> None:
    limits.enforce(kind.rank, limits.MOST_AXES, "the number of a tensor's axes")
    if kind.max_bytes > limits.MOST_TENSOR_BYTES:
        limits.enforce(kind.max_bytes, limits.MOST_TENSOR_BYTES, f"the size in bytes of a tensor {kind}")


def _binary(function: str, swap: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.like(b).map(function, a) if swap else a.map(function, b)


@dataclass(frozen=True, eq=False)
class Value:
    """Axes may be negative. Numbers, arrays and dimensions that meet a value take its element type.

    A value is always true: `if bias` asks whether an optional input was given, never what it holds.
    """

    emitter: Emitter
    name: str
    sizes: Array | None = None  # the dimensions that it holds, if they have been cast from int64
    steps: Array | None = None  # of dequantized constants: the scale of each element
    is_narrowed: bool = False  # of float64: whether it was computed in float32

    __array_ufunc__ = None  # so that `array * value` comes here

    __add__, __radd__ = _binary("Add"), _binary("Add", swap=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)  # integers truncate
    __lt__, __gt__ = _binary("Less"), _binary("Less", swap=True)
    __le__, __ge__ = _binary("LessOrEqual"), _binary("LessOrEqual", swap=True)
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    equals, minimum, maximum = _binary("Equal"), _binary("Min"), _binary("Max")

    def __neg__(self) -> Value:
        return self.map("Neg")

    def __abs__(self) -> Value:
        return self.map("Abs")

    def __invert__(self) -> Value:
        return self.map("Not")

    @property
    def type(self) -> TensorType:
        return self.emitter.types[self.name]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def constant(self) -> Array | None:
        return self.emitter.constants.get(self.name)

    @property
    def known(self) -> Array | None:
        """A constant, or an array of dimensions (dtype object)."""
        return self.emitter.known(self.name) if self.sizes is None else self.sizes

    @property
    def op(self) -> ops.Op | None:
        """The core operator that computes it."""
        return node.op if (node := self.emitter.producer(self.name)) else None

    def operands(self, *kinds: str) -> list[Value]:
        """What it is computed from. Given kinds, nothing unless that is by an operator of one of them."""
        node = self.emitter.producer(self.name, *kinds)
        return [Value(self.emitter, name) for name in node.inputs] if node else []

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.emitter.value(other, self.dtype)

    def apply(self, op: ops.Op, *others: Any) -> Value:
        return self.emitter.apply(op, self, *map(self.like, others))

    def map(self, function: str, *others: Any) -> Value:
        return self.apply(ops.Map(function), *others)

    def cast(self, dtype: DTypeLike) -> Value:
        return self if self.dtype == dtype else self.apply(ops.Cast(np.dtype(dtype).name))

    def clip(self, low: Any, high: Any) -> Value:
        if self.dtype == FLOAT:
            return self.map("Clip", low, high)
        return self.like(high).minimum(self.like(low).maximum(self))  # in this order, a NaN passes

    def axis(self, axis: int, extra: int = 0) -> int:
        """An axis counted from the front, in a tensor with `extra` more of them."""
        rank = self.rank + extra
        require(-rank <= axis < rank, f"{self.type} has no axis {axis}")
        return int(axis % rank)

    def reshape(self, *shape: Dim) -> Value:
        return self if shape == self.shape else self.apply(ops.Reshape(self.type.with_shape(shape).shape))

    def split_axis(self, axis: int, *dims: Dim) -> Value:
        """Reshape one axis into any number of others."""
        return self.reshape(*self.type.with_axis(self.axis(axis), *dims).shape)

    def merge_axes(self, start: int, stop: int) -> Value:
        """Reshape the axes start..stop - 1 into one."""
        return self.reshape(*self.shape[:start], product(self.shape[start:stop]), *self.shape[stop:])

    def unsqueeze(self, axis: int) -> Value:
        axis = self.axis(axis, extra=1)
        return self.merge_axes(axis, axis)

    def with_rank(self, rank: int) -> Value:
        """Add leading axes, as broadcasting does."""
        return self.reshape(*[1] * (rank - self.rank), *self.shape)

    def along(self, axis: int, rank: int) -> Value:
        """Shape a vector to broadcast along one axis of a tensor."""
        return self.reshape(self.size, *[1] * (rank - 1 - axis))

    def transpose(self, *perm: int) -> Value:
        return self if perm == tuple(range(self.rank)) else self.apply(ops.Transpose(tuple(map(int, perm))))

    def move_axis(self, source: int, target: int) -> Value:
        order = list(range(self.rank))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.transpose(*order)

    def expand(self, *shape: Dim) -> Value:
        return self.apply(ops.Expand(shape))

    def slice(self, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        whole = (start, count, step) == (0, self.shape[self.axis(axis)], 1)
        return self if whole else self.apply(ops.Slice(self.axis(axis), start, count, step))

    def at(self, axis: int, index: Dim) -> Value:
        """One element of an axis, which goes."""
        return self.slice(axis, index, 1).split_axis(axis)

    def flip(self, axis: int) -> Value:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def pad(self, amounts: dict[int, tuple[Dim, Dim]], fill: Any = 0) -> Value:
        """By axis, the amounts before and after. A negative one crops."""
        x, before, after = self, [], []
        for axis, size in enumerate(self.shape):
            first, last = amounts.get(axis, (0, 0))
            total, cropped = size + first + last, size + minimum(first, 0) + minimum(last, 0)
            start, ahead = maximum(-first, 0), maximum(first, 0)
            if cropped != size and lowest(cropped) < 0:  # a crop may go past x, into the padding on its other side
                start, ahead, cropped = minimum(start, size), minimum(ahead, total), maximum(cropped, 0)
            before.append(ahead)
            after.append(total - ahead - cropped)
            x = x.slice(axis, start, cropped)
        return x.apply(ops.Pad(tuple(before), tuple(after)), fill) if any(map(highest, before + after)) else x

    def take(self, axis: int, indices: Value | ArrayLike) -> Value:
        chosen = indices if isinstance(indices, Value) else self.emitter.value(indices, INDEX)
        return self.apply(ops.Gather(self.axis(axis)), chosen.cast(INDEX))

    def reduce(self, function: str, axis: int) -> Value:
        """The axis stays, with size 1."""
        return self.apply(ops.Reduce(function, self.axis(axis)))


def where(condition: Value, a: Any, b: Any) -> Value:
    typed = a if isinstance(a, Value) else b
    return condition.map("Where", typed.like(a), typed.like(b))


def count_false(condition: Value) -> Value:
    """As an int64 scalar."""
    return (~condition).cast(INDEX).reshape(condition.size).reduce("sum", 0).reshape()


def concat(parts: Sequence[Value], axis: int) -> Value:
    filled = [each for each in parts if each.shape[each.axis(axis)] != 0] or parts[:1]
    return filled[0].apply(ops.Concat(filled[0].axis(axis)), *filled[1:]) if len(filled) > 1 else filled[0]


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([each.unsqueeze(axis) for each in parts], axis)
