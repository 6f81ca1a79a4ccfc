"""Single elements of small tensors. A shape may hold known sizes beside one that only the run gives."""

import itertools
from collections.abc import Hashable, Mapping
from functools import cache, reduce

import numpy as np

from ir import ops
from ir.dims import Dim, Symbol, highest, symbols_in, value_of
from ir.folding import could_be_sizes
from ir.onnx.values import Value
from ir.ops.base import numbers
from ir.tensors import INDEX, Array

_FURTHEST_LOOK = 64  # operators
_LONGEST_REDUCTION = 8  # as over a shape
_FOLDS = {"min": "Min", "max": "Max", "product": "Mul"}
_MOST_POINTS = 1 << 20  # combinations of sizes, which numpy tries in milliseconds
_ON_ARRAYS = {"floordiv": np.floor_divide, "min": np.minimum, "max": np.maximum}


class Scalars:
    """Computes elements by themselves. Two that are computed alike are one tensor."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Value] = {}

    def element(self, x: Value, index: int, reach: int = _FURTHEST_LOOK) -> Value:
        """At a row-major position."""
        if (key := (x.name, index)) not in self._made:
            found = self._traced(x, index, reach) if reach else None
            self._made[key] = found or x.reshape(x.size).at(0, index)
        return self._made[key]

    def apply(self, op: ops.Op, *operands: Value) -> Value:
        if op.kind == "Where" and operands[0].constant is not None:
            return operands[1] if operands[0].constant else operands[2]
        names = (each.name if each.constant is None else (each.dtype, each.constant.item()) for each in operands)
        if (key := (op, *names)) not in self._made:
            self._made[key] = operands[0].apply(op, *operands[1:])
        return self._made[key]

    def _traced(self, x: Value, index: int, reach: int) -> Value | None:
        if x.constant is not None:
            return x.emitter.value(x.constant.flat[index], x.dtype)
        if x.dtype.kind == "i" and (known := x.known) is not None:
            return self._made.setdefault((known.flat[index], x.dtype), x.emitter.value(known.flat[index], x.dtype))
        op, operands = x.op, x.operands()
        if not op or not all(could_be_sizes(each.type) for each in (x, *operands)):
            return None
        if isinstance(op, ops.Map | ops.Cast):
            places = (np.broadcast_to(_positions(each), numbers(x.shape)).flat[index] for each in operands)
            return self.apply(op, *(self.element(each, int(at), reach - 1) for each, at in zip(operands, places)))
        if isinstance(op, ops.Reduce) and op.function in _FOLDS and 0 < highest(operands[0].size) <= _LONGEST_REDUCTION:
            places = np.moveaxis(_positions(operands[0]), op.axis, -1).reshape(highest(x.size), -1)[index]
            terms = (self.element(operands[0], int(at), reach - 1) for at in places)
            return reduce(lambda a, b: self.apply(ops.Map(_FOLDS[op.function]), a, b), terms)
        if op.is_move and not symbols_in(op.dimensions):
            return self._moved(op, operands, index, reach)
        return None

    def _moved(self, op: ops.Op, operands: list[Value], index: int, reach: int) -> Value | None:
        """Number the operands' elements, move the numbers, and see which arrives."""
        sources: list[tuple[Value, int]] = []
        inputs = []
        for position, each in enumerate(operands):
            if op.moves(position):
                inputs.append(_positions(each) + len(sources))
                sources += zip(itertools.repeat(each), range(highest(each.size)))
            elif each.constant is None:
                return None
            else:
                inputs.append(each.constant)
        source, place = sources[int(np.asarray(op.evaluate(*inputs)).flat[index])]
        return self.element(source, place, reach - 1)


def _positions(x: Value) -> Array:
    return np.arange(highest(x.size), dtype=INDEX).reshape(numbers(x.shape))


def shape_arithmetic(x: Value) -> list[Symbol] | None:
    """The symbols that a scalar is computed from, if it needs nothing but sizes and constants."""

    @cache
    def visit(name: str) -> tuple[Symbol, ...] | None:
        value = Value(x.emitter, name)
        if value.constant is not None:
            return ()
        if isinstance(value.op, ops.Sizes) and value.rank == 0:
            return tuple(symbols_in(value.op.values))
        if not isinstance(value.op, ops.Map | ops.Cast):
            return None
        found = [symbols for each in value.operands() if (symbols := visit(each.name)) is not None]
        return tuple(dict.fromkeys(itertools.chain(*found))) if len(found) == len(value.operands()) else None

    return None if (symbols := visit(x.name)) is None else list(symbols)


def grid(symbols: list[Symbol]) -> tuple[dict[str, Array], bool]:
    """Sizes for each symbol that broadcast to all their combinations, and whether none had to be left out."""
    most = max(2, round(_MOST_POINTS ** (1 / max(len(symbols), 1))))
    counts = [min(each.high - each.low + 1, most) for each in symbols]
    axes = (np.linspace(each.low, each.high, count).round().astype(INDEX) for each, count in zip(symbols, counts))
    is_whole = all(count == each.high - each.low + 1 for each, count in zip(symbols, counts))
    return dict(zip((each.name for each in symbols), np.ix_(*axes))), is_whole


def every_value(size: Dim) -> tuple[Array, bool]:
    """What a size may be, and whether none had to be left out."""
    sizes, is_whole = grid(symbols_in([size]))
    return np.asarray(value_of(size, sizes, _ON_ARRAYS)), is_whole


@np.errstate(all="ignore")
def values_at(x: Value, sizes: Mapping[str, Array]) -> Array:
    """Shape arithmetic at many sizes at once, in the model's own types."""

    @cache
    def visit(name: str) -> Array:
        value = Value(x.emitter, name)
        if (op := value.op) is None:
            return x.emitter.constants[name]
        if isinstance(op, ops.Sizes):
            return np.asarray(value_of(op.values[0], sizes, _ON_ARRAYS), INDEX)
        return op.evaluate(*(visit(each.name) for each in value.operands()))

    return visit(x.name)
