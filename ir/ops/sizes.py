"""Operators by which a run learns a size, or refuses its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir.dims import symbol
from ir.errors import require
from ir.intervals import Interval
from ir.ops.base import Op
from ir.tensors import BOOL, INDEX, Array, TensorType


@dataclass(frozen=True)
class Measure(Op):
    """(int64 scalar count): 0, 1... count - 1, whose length is a new symbol. A negative count is 0.

    The run fails unless the length is in low..high.
    """

    name: str
    low: int
    high: int
    typical: int | None = None

    def infer(self, count: TensorType) -> TensorType:
        require(count == TensorType(INDEX, ()), f"the count must be one int64, not {count}")
        require(0 <= self.low <= self.high, f"{self.low}..{self.high} is no range of sizes")
        return TensorType(INDEX, [symbol(self.name, self.low, self.high, self.typical)])

    def evaluate(self, count: Array) -> Array:
        require(self.low <= max(int(count), 0) <= self.high, self.refusal)
        return np.arange(int(count), dtype=INDEX)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        return Interval(0, max(self.high - 1, 0))

    @property
    def refusal(self) -> str:
        cure = "for more, set it under 'bounds' in the config and compile again"
        return f"these inputs take the size '{self.name}' outside {self.low}..{self.high}; {cure}"


@dataclass(frozen=True)
class Require(Op):
    """(bool scalar): true, or the run fails with the message. Like any node, it only runs if something reads it."""

    message: str

    def infer(self, condition: TensorType) -> TensorType:
        require(condition == TensorType(BOOL, ()), f"the condition must be one bool, not {condition}")
        return condition

    def evaluate(self, condition: Array) -> Array:
        require(condition, self.message)
        return condition
