"""A convolution as its kernels see it: shapes, and the bounds of its numbers."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ir import Graph, Node
from ir.dims import ceil_div, highest, lowest, typical
from ir.ops import Convolution, QConv
from ir.tensors import CODE, FLOAT, WIDE_CODE
from passes.codegen.layout import PANEL, STEP

INT16_MAX = 2**15 - 1


@dataclass(frozen=True)
class Layer:
    """At its typical size, and reading floats until `reading` says otherwise."""

    op: Convolution
    positions: tuple[int, ...]
    outputs: int
    depth: int  # the weights of one filter
    depthwise: bool
    density: float = 1  # as in QConv
    has_constant_weights: bool = True
    dtype: np.dtype[Any] = FLOAT  # of the input
    top: int = 0  # no code is greater
    limit: int = 0  # no weight is greater in size
    has_int8_weights: bool = False
    run: int = 0  # the steps that a 16-bit lane can sum: see runs.py
    decodes: bool = False  # a stream runs it again for each new token, on one row

    @classmethod
    def of(cls, graph: Graph, node: Node) -> "Layer":
        assert isinstance(node.op, Convolution)
        result, weights = graph.types[node.output], graph.types[node.inputs[1]]
        return cls(
            node.op,
            positions=tuple(map(typical, result.shape[:-1])),
            outputs=highest(weights.shape[0]),
            depth=highest(weights.with_axis(0, 1).size),
            depthwise=node.op.is_depthwise(weights),
            density=node.op.density if isinstance(node.op, QConv) else 1,
            has_constant_weights=node.inputs[1] in graph.constants,
            has_int8_weights=weights.dtype == np.int8,
            decodes=bool(graph.caches) and lowest(result.rows) == 1 < highest(result.rows),
        )

    def reading(self, dtype: np.dtype[Any], top: int, limit: int, run: int = 0) -> "Layer":
        return replace(self, dtype=dtype, top=top, limit=limit, run=run)

    @property
    def rows(self) -> int:
        return math.prod(self.positions)

    @property
    def channels(self) -> int:
        """Of one group's input."""
        return self.depth // math.prod(self.op.kernel)

    @property
    def merged_groups(self) -> int:
        """How many narrow groups share one panel, as a block-diagonal matrix."""
        if self.op.groups == 1 or self.depthwise or not self.has_constant_weights:
            return 1
        room = PANEL * self.op.groups // max(1, self.outputs)
        return max(count for count in range(1, max(1, room) + 1) if self.op.groups % count == 0)

    @property
    def groups(self) -> int:
        """After merging. The filters of a depthwise layer count as one group."""
        return 1 if self.depthwise else self.op.groups // self.merged_groups

    @property
    def panels(self) -> int:
        return self.groups * ceil_div(self.outputs // self.groups, PANEL)

    @property
    def steps(self) -> int:
        """Of one filter of a merged group."""
        return ceil_div(self.depth * self.merged_groups * self.dtype.itemsize, STEP)

    @property
    def may_pair(self) -> bool:
        """Whether a code plus a weight always fits the codes' type: see kernels/paired.h."""
        if self.dtype == CODE:
            return self.top + 2 * self.limit <= 255
        return self.dtype == WIDE_CODE and self.top + self.limit <= INT16_MAX
