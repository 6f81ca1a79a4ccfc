"""Running a graph on the samples that it is judged on."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from ir import Array, Graph
from passes.calibration.watch import Watcher
from passes.context import Context, Sample
from passes.support.parallel import in_parallel

MOST_CALIBRATION_SAMPLES = 16
VALUES_KEPT = 2048  # of one tensor in one sample, in whole rows
GOLDEN_RATIO = (5**0.5 - 1) / 2


def judged_samples(context: Context) -> Sequence[Sample]:
    return context.held_out or context.samples[:MOST_CALIBRATION_SAMPLES]


@dataclass(frozen=True)
class Look:
    outputs: Sample
    rows: dict[str, Array]  # a few of each watched tensor's; every graph shows the same ones


class Runner:
    """Padded tokens are left out, since nobody reads them."""

    def __init__(self, graph: Graph, context: Context, watched: Iterable[str] = ()) -> None:
        self._outputs, self._watched = graph.outputs, list(watched)
        judging = copy(context)
        judging.samples = judged_samples(context)
        self._watcher = Watcher(graph, [*self._watched, *graph.outputs.values()], judging)

    def __call__(self, index: int, show_rows: bool) -> Look:
        run, outputs = self._watcher.run(index), {}
        for name, tensor in self._outputs.items():
            outputs[name] = value = run.values[tensor]
            if (padded := run.padded(value.shape)) is not None:
                outputs[name] = np.where(padded.reshape(*value.shape[:-1], 1), value.dtype.type(0), value)
        return Look(outputs, {name: _some(run.rows(name)) for name in self._watched if show_rows})


def looks(runners: Sequence[Runner], indices: range, context: Context, show_rows: bool = False) -> Iterator[list[Look]]:
    """For each sample, what each runner shows."""
    shown = context.progress(indices, "comparing with float")
    return in_parallel(lambda index: [run(index, show_rows) for run in runners], shown)


def _some(rows: Array) -> Array:
    """Steps of the golden ratio spread evenly, and never fall in with a map's width."""
    count = 1 + VALUES_KEPT // rows.shape[1]
    return rows.copy() if count >= len(rows) else rows[(np.arange(count) * GOLDEN_RATIO % 1 * len(rows)).astype(int)]
