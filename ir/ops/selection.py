"""Operators that choose elements and give their indices.

Where the data decides how many, the result has a fixed capacity and is filled up with -1. Trim then cuts it short.
"""

from dataclasses import dataclass

import numpy as np

from ir.dims import Dim, highest, same, symbol
from ir.errors import require
from ir.ops.base import Op, numbers, require_float
from ir.ops.reductions import is_number
from ir.tensors import BOOL, INDEX, Array, TensorType


@dataclass(frozen=True)
class TopK(Op):
    """The indices of the `count` largest (or smallest) along the last axis, best first. Ties keep their order.

    NaN comes last.
    """

    count: Dim
    largest: bool = True

    def infer(self, x: TensorType) -> TensorType:
        require(is_number(x), f"it cannot rank {x.dtype}")
        require(highest(x.channels - self.count) >= 0, f"there are not {self.count} elements among {x.channels}")
        return TensorType(INDEX, x.with_axis(x.rank - 1, self.count).shape)

    def evaluate(self, x: Array) -> Array:
        (count,) = numbers((self.count,))
        require(count <= x.shape[-1], f"there are not {count} elements among {x.shape[-1]}")
        keys = x if not self.largest else -x if x.dtype.kind == "f" else ~x
        return np.argsort(keys, kind="stable")[..., :count].astype(INDEX)


@dataclass(frozen=True)
class NonZero(Op):
    """The positions at which a bool vector is true, in order; then -1, up to the vector's length."""

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype == BOOL and x.rank == 1, f"it needs a vector of bool, not {x}")
        return TensorType(INDEX, x.shape)

    def evaluate(self, x: Array) -> Array:
        found = np.flatnonzero(x).astype(INDEX)
        return np.pad(found, (0, len(x) - len(found)), constant_values=-1)


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """(boxes [batch, n, 4], scores [batch, classes, n], overlap, floor): the boxes kept, [batch, classes, count].

    A box is two opposite corners. Those that score above the floor are taken best first, unless their intersection
    over union with one already taken exceeds the overlap. -1 fills what is left.
    """

    count: Dim

    def infer(self, boxes: TensorType, scores: TensorType, overlap: TensorType, floor: TensorType) -> TensorType:
        require_float(boxes, scores, overlap, floor)
        fits = boxes.rank == scores.rank == 3 and boxes.channels == 4 and overlap.rank == floor.rank == 0
        require(fits, f"it needs [batch, n, 4], [batch, classes, n] and two scalars, not {boxes} and {scores}")
        same(boxes.shape[1], scores.shape[2], "the counts of boxes and scores")
        return TensorType(INDEX, (same(boxes.shape[0], scores.shape[0]), scores.shape[1], self.count))

    def evaluate(self, boxes: Array, scores: Array, overlap: Array, floor: Array) -> Array:
        kept = np.full((*scores.shape[:2], *numbers((self.count,))), -1, INDEX)
        for image, kind in np.ndindex(*scores.shape[:2]):
            waiting = np.argsort(-scores[image, kind], kind="stable")
            waiting = waiting[scores[image, kind, waiting] > floor]
            for place in range(kept.shape[2]):
                if not len(waiting):
                    break
                kept[image, kind, place], waiting = waiting[0], waiting[1:]
                shares = _intersection_over_union(boxes[image, kept[image, kind, place]], boxes[image, waiting])
                waiting = waiting[~(shares > overlap)]
        return kept


def _intersection_over_union(box: Array, others: Array) -> Array:
    """NaN, which exceeds nothing, if a corner is NaN or neither box has an area."""
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
    return shared / ((high - low).prod() + (highs - lows).prod(-1) - shared)


@dataclass(frozen=True)
class Trim(Op):
    """(x, int64 scalar count): the first `count` entries of axis 0, whose size becomes a new symbol of this name."""

    name: str

    def infer(self, x: TensorType, count: TensorType) -> TensorType:
        require(x.rank > 0 and count == TensorType(INDEX, ()), f"it cannot cut {x} to a count that is {count}")
        return x.with_axis(0, symbol(self.name, 0, highest(x.shape[0])))

    def evaluate(self, x: Array, count: Array) -> Array:
        require(0 <= count <= len(x), f"there are not {count} entries among {len(x)}")
        return x[: int(count)]

    def moves(self, operand: int) -> bool:
        return operand == 0
