"""Pooling over boxes that the data gives, as two-stage detectors do."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ir.dims import same
from ir.errors import require
from ir.ops.base import Op, from_start, require_float, require_indices
from ir.ops.primitives import fma
from ir.tensors import FLOAT, Array, TensorType

MOST_POINTS = 1 << 16  # along a bin's side, so that no box can take for ever; real ones have a few dozen at most


class _Side(NamedTuple):
    """Along one axis of a bin: its number of points, and the cells and weights of those that lie on the map."""

    points: int
    taps: list[tuple[int, np.float32]]  # two for each point


@dataclass(frozen=True)
class RoiAlign(Op):
    """(x, boxes [n, 4], int64 images [n]): each box of a map, pooled into bins: [n, *bins, channels].

    A box is left, top, right and bottom, in cells. Each bin has a grid of points, read bilinearly, and 0 if they lie
    more than a cell off the map. `mean` sums row by row, one fma for each weighted cell; `max` takes the greatest.
    """

    function: str
    bins: tuple[int, int]
    points: int = 0  # along each side of a bin; with 0, one for each cell that the side spans
    half_pixel: bool = True  # otherwise cells lie at whole numbers, and a box is at least one cell long

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        require_float(x, boxes)
        require_indices(images)
        require(self.function in ("mean", "max"), f"there is no {self.function} of a bin")
        require(min(self.bins) > 0 and 0 <= self.points <= MOST_POINTS, "the counts of bins or points are impossible")
        fits = (x.rank, boxes.rank, images.rank, boxes.channels) == (4, 2, 1, 4)
        require(fits, f"it needs a map, [n, 4] boxes and [n] images, not {x}, {boxes} and {images}")
        return x.with_shape((same(boxes.shape[0], images.shape[0], "the counts of boxes"), *self.bins, x.channels))

    def evaluate(self, x: Array, boxes: Array, images: Array) -> Array:
        result = np.zeros((len(boxes), *self.bins, x.shape[3]), FLOAT)
        for index, ((left, top, right, bottom), image) in enumerate(zip(boxes, from_start(images, len(x)))):
            rows = enumerate(self._sides(top, bottom, self.bins[0], x.shape[1]))
            columns = enumerate(self._sides(left, right, self.bins[1], x.shape[2]))
            for (row, down), (column, across) in itertools.product(rows, columns):
                result[index, row, column] = self._pool(x[image], down, across)
        return result

    def _sides(self, start: np.float32, end: np.float32, bins: int, size: int) -> Iterator[_Side]:
        if self.half_pixel:
            start, end = start - 0.5, end - 0.5
        step = (end - start if self.half_pixel else np.fmax(end - start, 1)) / bins
        points = self.points or (math.ceil(min(step, MOST_POINTS)) if step > 0 else 0)
        for index in range(bins):
            places = start + index * step + (np.arange(points, dtype=FLOAT) + 0.5) * step / points
            taps = []
            for place in places[(places >= -1) & (places <= size) & (size > 0)].clip(0, size - 1):
                cell = int(place)
                taps += [(cell, 1 - (place - cell)), (min(cell + 1, size - 1), place - cell)]
            yield _Side(points, taps)

    def _pool(self, image: Array, down: _Side, across: _Side) -> Array:
        points, pairs = down.points * across.points, list(itertools.product(down.taps, across.taps))
        is_whole = points > 0 and len(pairs) == 4 * points
        pooled = np.full(image.shape[2], -np.inf if self.function == "max" and is_whole else 0, FLOAT)
        for (row, row_weight), (column, column_weight) in pairs:
            cell, weight = image[row, column], np.asarray(row_weight * column_weight)
            if self.function == "mean":
                pooled = fma(cell, weight, pooled)
            else:
                pooled = np.where(cell * weight > pooled, cell * weight, pooled)
        return pooled / np.float32(max(points, 1)) if self.function == "mean" else pooled
