"""The model's outputs against float's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from ir import Array, Graph, UserError, model_name
from ir.ops import Concat, Transpose
from passes.evaluation.results import judged_outputs, logits, reordered
from passes.evaluation.sqnr import Sqnr
from passes.evaluation.testbed import Source, Testbed
from passes.plugins import blame, resolve
from passes.support.store import Sample, name_of

ENOUGH_SAMPLES = 8  # with fewer, even the standard error is a guess
LARGEST_STANDARD_ERROR = 1.5  # dB: twice that is a factor of two in the noise
# Labels fit if float gets more right than twice what guessing would. It must always reach 5%, and never needs half.
LEAST_FIT, ENOUGH_FIT, FEWEST_LABELS = 0.05, 0.45, 4


@dataclass(frozen=True)
class Channel:
    axis: int
    index: int
    db: float


@dataclass(frozen=True)
class WorstSample:
    name: str
    db: float


@dataclass(frozen=True)
class Output:
    name: str
    type: str
    agreement: float | None  # the share of top classes, or of whole numbers, that are float's
    positions: int  # that the agreement is over
    is_comparable: bool  # false after a decision that rounding may change, such as a ranking or a length
    db: float | None = None  # the rest for float outputs only
    standard_error: float | None = None
    cosine: float | None = None
    worst_sample: WorstSample | None = None
    worst_channel: Channel | None = None
    kl: float | None = None  # of logits: the mean divergence from float's distribution, in nats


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
    source: Source
    is_uncertain: bool  # it rests on too few samples
    outputs: list[Output]
    inner: list[Output]  # what outputs are decided from: logits, candidates and durations
    score: Score | None


class Tally:
    """The figures of one tensor, summed up sample by sample."""

    def __init__(self, graph: Graph, name: str, tensor: str, is_logits: bool, is_comparable: bool) -> None:
        self.name, self.kind, self._is_comparable = name, graph.types[tensor], is_comparable
        self.sqnr = Sqnr(channel_axis(graph, tensor), is_logits) if self.kind.dtype.kind == "f" else None
        self.answers: list[Array] = []  # float's and int8's, stacked, where there is one for each item of the batch
        self.classes = 0
        self._agreeing = self._positions = 0
        self._divergence = 0.0

    def add(self, expected: Array, found: Array) -> None:
        expected, found = _same_shape(expected, found)
        batch = math.prod(expected.shape[:1])
        if self.sqnr:
            self.sqnr.add(expected, found)
            if (scores := self._scores(expected, found)) is None:
                return
            self.classes = scores[0].shape[1]
            self._divergence += _divergence(*scores) if self.sqnr.is_logits else 0
            expected, found = (each.argmax(axis=1) for each in scores)
        self._agreeing += int(np.sum(expected == found))
        self._positions += expected.size
        if expected.size == batch or self.kind.rank == 1:
            self.answers.append(np.stack([expected.ravel(), found.ravel()]))

    def output(self, samples: Sequence[Sample]) -> Output:
        agreement = self._agreeing / self._positions if self._positions else None
        facts = self.name, repr(self.kind), agreement, self._positions, self._is_comparable
        if (sqnr := self.sqnr) is None:
            return Output(*facts)
        (index, worst), channel = sqnr.worst_sample(), sqnr.worst_channel()
        divergence = self._divergence / self._positions if sqnr.is_logits and self._positions else math.nan
        return Output(
            *facts,
            db=sqnr.db,
            standard_error=sqnr.standard_error,
            cosine=sqnr.cosine,
            worst_sample=WorstSample(name_of(samples, index), worst),
            worst_channel=Channel(sqnr.channel_axis or 0, *channel) if channel else None,
            kl=divergence if math.isfinite(divergence) else None,
        )

    def _scores(self, expected: Array, found: Array) -> tuple[Array, Array] | None:
        """As [positions, classes], if that is what they are. Padded tokens are rows of zeros."""
        assert self.sqnr
        if self.sqnr.is_logits and expected.size:
            rows, others = (each.reshape(-1, each.shape[-1]) for each in (expected, found))
            is_token = rows.any(1) | others.any(1)
            return rows[is_token], others[is_token]
        sizes = [size for size in self.kind.shape[1:] or self.kind.shape if size != 1]
        # [classes], or [batch, classes] with any axes of size 1. A count that varies is one of samples or tokens.
        if expected.size and len(sizes) == 1 and isinstance(sizes[0], int):
            return expected.reshape(-1, sizes[0]), found.reshape(-1, sizes[0])
        return None


class Judge:
    """Takes both models' outputs sample by sample. It keeps them only if the user's metric will need them."""

    def __init__(self, graph: Graph, testbed: Testbed, inner: Sequence[str] = ()) -> None:
        """The samples that it is given also hold the `inner` tensors."""
        self._testbed, self._count = testbed, 0
        scores, incomparable = logits(graph), reordered(graph)

        def tally(name: str, tensor: str) -> Tally:
            return Tally(graph, name, tensor, tensor in scores, tensor not in incomparable)

        self._outputs = {name: tally(name, tensor) for name, tensor in judged_outputs(graph).items()}
        self._inner = {tensor: tally(model_name(tensor), tensor) for tensor in inner}
        self._kept: tuple[list[Sample], list[Sample]] = ([], [])

    def add(self, expected: Sample, found: Sample) -> None:
        self._count += 1
        for name, tally in (self._inner | self._outputs).items():
            tally.add(expected[name], found[name])
        if self._testbed.validation.metric:
            for kept, outputs in zip(self._kept, (expected, found)):
                kept.append({name: outputs[name] for name in self._outputs})

    def verdict(self) -> Verdict:
        samples, source = self._testbed.judged, self._testbed.source
        outputs = [tally.output(samples) for tally in self._outputs.values()]
        inner = [tally.output(samples) for tally in self._inner.values()]
        first_error = next((each.standard_error for each in (*inner, *outputs) if each.standard_error), 0)
        is_unseen = source in ("validation", "held-back")
        is_certain = is_unseen and self._count >= ENOUGH_SAMPLES and first_error <= LARGEST_STANDARD_ERROR
        return Verdict(self._count, source, not is_certain, outputs, inner, self._score())

    def _score(self) -> Score | None:
        if self._testbed.validation.metric:
            return Score("metric", *(self._metric(outputs) for outputs in self._kept))
        if (labels := self._testbed.labels) is None:
            return None
        for tally in self._outputs.values():
            if sum(each.shape[1] for each in tally.answers) == len(labels):
                answers = np.hstack(tally.answers)
                _require_fit(answers[0], labels, tally)
                return Score("top-1", *(100 * np.mean(answers == labels, axis=1)).tolist())
        kinds = [tally.kind for tally in self._outputs.values()]
        cause = f"no output gives one class for each of the {len(labels)} labels: {kinds}"
        raise UserError(cause, place="validation.labels", cure="Score such outputs with `validation.metric`.")

    def _metric(self, outputs: list[Sample]) -> float:
        function = resolve(self._testbed.validation.metric)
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


def _require_fit(answers: Array, labels: Array, tally: Tally) -> None:
    """With labels that float does not fit, int8 could lose everything and no drop would show."""
    fit, classes = float(np.mean(answers == labels)), tally.classes or len({*answers.tolist(), *labels.tolist()})
    shifts = {shift: float(np.mean(answers == labels + shift)) for shift in (-1, 1)}
    shift = max(shifts, key=lambda each: shifts[each])
    is_shifted = shifts[shift] > max(ENOUGH_FIT, 2 * fit) and classes > 2
    if len(labels) < FEWEST_LABELS or (fit > min(ENOUGH_FIT, max(LEAST_FIT, 2 / classes)) and not is_shifted):
        return
    cure = "Check their order, that classes count from 0 as the model's do, and how the samples are normalised."
    if is_shifted:
        cure = f"{'Add' if shift > 0 else 'Subtract'} 1: it then gets {shifts[shift]:.0%} right. Classes count from 0."
    cause = f"the labels do not fit the model: in float, {tally.name!r} gets only {fit:.0%} of them right"
    raise UserError(cause, place="validation.labels", cure=cure)


@np.errstate(all="ignore")
def _divergence(expected: Array, found: Array) -> float:
    """Σ_rows Σ_classes p (log p - log q), for the softmax p of float's logits and q of the others."""

    def log_softmax(scores: Array) -> Array:
        shifted = scores.astype(np.float64) - scores.max(1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    log_p, log_q = log_softmax(expected), log_softmax(found)
    p = np.exp(log_p)
    return float(np.sum(p * (log_p - log_q), where=p > 0))


def _same_shape(*arrays: Array) -> list[Array]:
    """Where a size depends on the data, as a count of boxes does, zeros stand for what one model lacks."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return [np.pad(x, [(0, gap) for gap in shape - x.shape]) if x.shape != tuple(shape) else x for x in arrays]
