"""The samples that a graph is tried on, and running it on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ir import Array, Graph
from passes.bundle import Toolchain
from passes.codegen import Program
from passes.config.settings import Validation
from passes.evaluation.pool import Pool
from passes.evaluation.tracer import Tracer
from passes.support.parallel import in_parallel
from passes.support.picking import GOLDEN_RATIO, MOST_HELD_BACK
from passes.support.progress import progress
from passes.support.store import Sample

VALUES_KEPT = 2048  # of one tensor in one sample, in whole rows: enough for its dB to a tenth

Source = Literal["validation", "held-back", "derived", "calibration"]


@dataclass(frozen=True)
class Testbed:
    __test__ = False  # whatever pytest makes of the name

    pool: Pool
    labels: Array | None  # of the held-out samples
    validation: Validation
    toolchain: Toolchain
    lower: Callable[..., Program]

    @property
    def source(self) -> Source:
        if self.pool.split.held_out:
            return "validation" if self.validation.data else "held-back"
        return "derived" if self.pool.stand_ins else "calibration"

    @property
    def judged(self) -> Sequence[Sample]:
        """The samples that a verdict rests on."""
        pool, split = self.pool, self.pool.split
        return pool.select(split.held_out) or pool.stand_ins or pool.select(split.firsts[:MOST_HELD_BACK])


@dataclass(frozen=True)
class Outcome:
    """Of one graph on one sample."""

    outputs: Sample
    rows: dict[str, Array]  # a few of each watched tensor's; every graph shows the same ones


class Runner:
    """Runs a graph on the judged samples. Padded tokens are left out, since nobody reads them."""

    def __init__(self, graph: Graph, testbed: Testbed, watched: Iterable[str] = (), inner: Iterable[str] = ()) -> None:
        """It gives some rows of each watched tensor, and each inner one whole, as if it were an output."""
        self._outputs = {name: name for name in inner} | dict(graph.outputs)
        self._watched, self._samples = list(watched), testbed.judged
        self._tracer = Tracer(graph, [*self._watched, *self._outputs.values()], testbed.toolchain)

    def __call__(self, index: int, with_rows: bool) -> Outcome:
        trace, outputs = self._tracer.trace(self._samples, index), {}
        for name, tensor in self._outputs.items():
            outputs[name] = value = trace.values[tensor]
            if (padded := trace.padded(value.shape)) is not None:
                outputs[name] = np.where(padded.reshape(*value.shape[:-1], 1), value.dtype.type(0), value)
        return Outcome(outputs, {name: _some(trace.rows(name)) for name in self._watched if with_rows})


def outcomes(runners: Sequence[Runner], indices: range, with_rows: bool = False) -> Iterator[list[Outcome]]:
    """For each sample, what each runner gives."""
    shown = progress(indices, "comparing with float")
    return in_parallel(lambda index: [runner(index, with_rows) for runner in runners], shown)


def _some(rows: Array) -> Array:
    """Strides of the golden ratio spread evenly, and never fall in with a map's width."""
    count = 1 + VALUES_KEPT // max(1, rows.shape[1])
    if count >= len(rows):
        return rows.copy()
    return rows[(np.arange(count) * GOLDEN_RATIO % 1 * len(rows)).astype(int)]
