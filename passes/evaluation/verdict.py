"""The model's outputs against float's."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from ir import Array, Graph, UserError
from ir.ops import Concat, Transpose
from passes.evaluation.sqnr import Sqnr
from passes.evaluation.testbed import Testbed
from passes.plugins import blame, resolve
from passes.support.store import Sample


@dataclass(frozen=True)
class Output:
    name: str
    type: str
    db: float | None  # these three for float outputs only
    cosine: float | None
    worst_channel: "Channel | None"
    agreement: float | None  # the share of top classes, or of whole numbers, that are float's


@dataclass(frozen=True)
class Channel:
    axis: int
    index: int
    db: float


@dataclass(frozen=True)
class Score:
    measure: Literal["top-1", "metric"]  # top-1 is in percent
    float32: float
    int8: float

    @property
    def drop(self) -> float:
        return self.float32 - self.int8


@dataclass(frozen=True)
class Verdict:
    samples: int
    source: Literal["validation", "held-back", "calibration"]
    outputs: list[Output]
    score: Score | None


class Judge:
    """Takes both models' outputs sample by sample. It keeps them only if the user's metric will need them."""

    def __init__(self, graph: Graph, testbed: Testbed) -> None:
        self.testbed = testbed
        self.types = {name: graph.types[tensor] for name, tensor in graph.outputs.items()}
        self.sqnr = {
            name: Sqnr(channel_axis(graph, tensor))
            for name, tensor in graph.outputs.items()
            if graph.types[tensor].dtype.kind == "f"
        }
        self.count = 0
        self._matches = {name: np.zeros(2, int) for name in graph.outputs}  # alike, and all
        self._kept: tuple[list[Sample], list[Sample]] = ([], [])
        self._answers: dict[str, list[Array]] = {name: [] for name in graph.outputs}  # float's and int8's, stacked

    def add(self, expected: Sample, found: Sample) -> None:
        self.count += 1
        for name in self.types:
            pair = _same_shape(expected[name], found[name])
            if name in self.sqnr:
                self.sqnr[name].add(*pair)
                if not _is_class_scores(pair[0]):
                    continue
                pair = [scores.reshape(-1, max(scores.shape[1:] or scores.shape)).argmax(axis=1) for scores in pair]
            self._matches[name] += [np.sum(pair[0] == pair[1]), pair[0].size]
            if self.testbed.labels is not None and pair[0].size == math.prod(pair[0].shape[:1]):
                self._answers[name].append(np.stack(pair).reshape(2, -1))
        if self.testbed.validation.metric:
            for kept, outputs in zip(self._kept, (expected, found)):
                kept.append({name: outputs[name] for name in self.types})

    def verdict(self) -> Verdict:
        outputs, score = [self._output(name) for name in self.types], self._score()
        if not self.testbed.held_out:
            return Verdict(self.count, "calibration", outputs, score)
        return Verdict(self.count, "validation" if self.testbed.validation.data else "held-back", outputs, score)

    def _output(self, name: str) -> Output:
        alike, total = self._matches[name]
        agreement = float(alike / total) if total else None
        if (sqnr := self.sqnr.get(name)) is None:
            return Output(name, repr(self.types[name]), None, None, None, agreement)
        worst = sqnr.worst_channel()
        channel = Channel(sqnr.channel_axis or 0, *worst) if worst else None
        return Output(name, repr(self.types[name]), sqnr.db, sqnr.cosine, channel, agreement)

    def _score(self) -> Score | None:
        if self.testbed.validation.metric:
            return Score("metric", *(self._metric(outputs) for outputs in self._kept))
        if (labels := self.testbed.labels) is None:
            return None
        for answers in self._answers.values():
            if sum(each.shape[1] for each in answers) == len(labels):
                return Score("top-1", *(100 * np.mean(np.hstack(answers) == labels, axis=1)).tolist())
        cause = f"no output gives one class for each of the {len(labels)} labels: {list(self.types.values())}"
        raise UserError(cause, place="validation.labels", cure="Score such outputs with `validation.metric`.")

    def _metric(self, outputs: list[Sample]) -> float:
        function = resolve(self.testbed.validation.metric)
        with blame("metric(outputs, float_outputs)", "validation.metric"):
            value = function(outputs, self._kept[0])
        if not isinstance(value, Real) or not math.isfinite(value):
            cure = "Return one score for all the samples, higher being better."
            raise UserError(f"the metric gave {value!r:.80}, not a finite number", place="validation.metric", cure=cure)
        return float(value)


def channel_axis(graph: Graph, tensor: str) -> int | None:
    """The axis along which an output's values differ in kind, if it has a fixed size above 1."""
    kind, producer = graph.types[tensor], graph.producer(tensor)
    match producer and producer.op:
        case Transpose(perm=perm):
            axis = perm.index(kind.rank - 1)
        case Concat(axis=joined) if isinstance(kind.shape[joined], int):
            axis = joined
        case _:
            axis = kind.rank - 1
    return axis if kind.rank and isinstance(kind.shape[axis], int) and kind.shape[axis] != 1 else None


def _is_class_scores(array: Array) -> bool:
    """Whether it is [classes], or [batch, classes] with any axes of size 1."""
    return array.size > 1 and sum(size > 1 for size in array.shape[1:] or array.shape) == 1


def _same_shape(*arrays: Array) -> list[Array]:
    """Where a size depends on the data, as a count of boxes does, zeros stand for what one model lacks."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return [np.pad(x, [(0, gap) for gap in shape - x.shape]) if x.shape != tuple(shape) else x for x in arrays]
