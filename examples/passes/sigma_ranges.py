from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from ir import Graph, Range
from passes import Context


@dataclass(frozen=True)
class SigmaRanges:
    """Let each channel's codes span its mean plus or minus some deviations, but nothing that was never seen."""

    sigmas: PositiveFloat = 6.0

    def __call__(self, graph: Graph, context: Context) -> Graph:
        ranges = dict(graph.ranges)
        for tensor in ranges.keys() & context.statistics.tensors.keys():
            seen = context.statistics.tensors[tensor]
            reach = self.sigmas * np.sqrt(seen.variance)
            ranges[tensor] = Range(*np.clip([seen.mean - reach, seen.mean + reach], seen.low, seen.high))
        return graph.with_ranges(ranges)
