"""What a quantized model ruins, measured on the samples whose float results calibration kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

import runtime
from ir import Array, Graph, model_name, showing
from passes.bundle import load_graph
from passes.calibration import Profile
from passes.calibration.sensitivity import PROBES
from passes.evaluation.pool import Pool
from passes.evaluation.power import Signal, averages
from passes.evaluation.results import comparable_results, logits
from passes.evaluation.sqnr import LOST_DB, Sqnr, decibels, in_words, is_lost, meaningful
from passes.evaluation.testbed import Testbed
from passes.support.parallel import in_parallel
from passes.support.picking import spread
from passes.support.store import name_of

# In dB. Below the first, the error is a third of the signal, and a build fails. Below the others, it tries a repair.
RUINED = 10
NEARLY_RUINED = 12  # so that the verdict, on other samples, is above RUINED too
RUINED_CHANNEL = RUINED_SAMPLE = 3  # the worst of many, so only an error that is 70% of the signal counts
RUINED_QUIET = 17  # in quiet parts, and at another level: 15 dB, at which speech is still clean, and a margin
QUIET = 0.01  # of the whole signal, and of its channel's: a weak channel is judged as a channel
LEAST_SUPPORT = 0.25  # a channel that is rarely anything but zero says too little
ON_VALIDATION = "on the validation samples"

Pairs = Mapping[int, tuple[Array, Array]]  # a result in float and quantized, by sample


@dataclass(frozen=True)
class Damage:
    tensor: str
    db: float
    where: str  # such as "on the validation samples"
    weights: Mapping[int, Array] = field(default_factory=dict)  # of squared error, on a few samples that show it
    is_whole: bool = False  # it is the result's overall figure

    @property
    def is_lost(self) -> bool:
        return self.db <= LOST_DB and self.is_whole

    def __str__(self) -> str:
        figure = "NaNs or infinities" if self.is_lost else in_words(self.db)
        return f"{model_name(self.tensor)!r} has {figure} {self.where}"


def find_damage(graph: Graph, quantized: Graph, profile: Profile, testbed: Testbed) -> list[Damage]:
    """Only what is below `validation.min_db` counts, if the user has set that."""
    references, pool = profile.float_results, testbed.pool
    names = [name for name in next(iter(references.values()), ()) if name in quantized.types and name in graph.types]
    if not names:
        return []
    found = _run(quantized, names, list(references), testbed)
    comparable, scores, damage = set(comparable_results(graph)), logits(graph), []
    for name in names:
        pairs = {index: _pair(references[index][name], found[index].get(name)) for index in references}
        if lost := [
            index for index, pair in pairs.items() if _is_lost(*pair, name in comparable, index in pool.variants)
        ]:
            damage.append(Damage(name, LOST_DB, f"on {name_of(pool.samples, lost[0])}", {lost[0]: np.ones(())}, True))
        elif name in comparable:
            alike = {index: (a, b) for index, (a, b) in pairs.items() if a.shape == b.shape and a.size}
            damage += _Result(name, alike, name in scores, pool).damage(testbed)
    accepted = testbed.validation.min_db
    return [each for each in damage if accepted is None or each.db < accepted or each.is_lost]


def _run(quantized: Graph, names: list[str], indices: list[int], testbed: Testbed) -> dict[int, dict[str, Array]]:
    """A run that fails, as when a NaN has become a size, gives no results."""
    public = {name: public for public, name in quantized.outputs.items()}
    if not public.keys() >= set(names):  # otherwise this build serves codegen too
        quantized, public = showing(quantized, names), {}
    model = load_graph(quantized, testbed.toolchain, lower=testbed.lower)

    def run(index: int) -> dict[str, Array]:
        try:
            outputs = model.run(testbed.pool.samples[index])
        except runtime.InputError:
            return {}
        return {name: outputs[public.get(name, name)] for name in names}

    return dict(zip(indices, in_parallel(run, indices)))


def _pair(expected: Array, found: Array | None) -> tuple[Array, Array]:
    """Where float has a NaN, which also marks padding, nothing is asked of the quantized model."""
    if found is None:
        return expected, np.full(expected.shape, np.nan)
    return expected, np.where(np.isnan(expected), np.nan, found) if expected.shape == found.shape else found


def _is_lost(expected: Array, found: Array, is_comparable: bool, is_variant: bool) -> bool:
    if is_variant and np.isinf(expected).any():  # the model was not made for it
        return False
    if is_comparable:
        return is_lost(expected, found)
    return bool(np.isfinite(expected).all() and not np.isfinite(found).all())


class _Result:
    """The ways in which one result can be ruined."""

    def __init__(self, name: str, pairs: Pairs, is_logits: bool, pool: Pool) -> None:
        self._name, self._pairs, self._is_logits, self._pool = name, pairs, is_logits, pool
        self._real = [index for index in pairs if index not in pool.variants]

    def damage(self, testbed: Testbed) -> Iterator[Damage]:
        held_out = [index for index in self._real if index in self._pool.split.held_out]
        calibration = [index for index in self._real if index not in held_out]
        on_held_out = ON_VALIDATION if testbed.validation.data else "on the held-back samples"
        for indices, where in ((calibration, "on the calibration samples"), (held_out, on_held_out)):
            if indices:
                yield from self._overall(indices, where)
        if self._real and (signal := self._signal(self._real)).whole > 0:
            yield from self._channels(signal)
            yield from self._parts(signal)

    def _overall(self, indices: Sequence[int], where: str) -> Iterator[Damage]:
        sqnr = Sqnr(is_logits=self._is_logits)
        for index in indices:
            sqnr.add(*self._pairs[index])
        if sqnr.db < NEARLY_RUINED and any(sqnr.signals):
            weight = np.array(sum(self._pairs[index][0].size for index in indices) / sum(sqnr.signals))
            noisiest = [indices[turn] for turn in np.argsort(sqnr.noises)[::-1][:PROBES]]
            yield Damage(self._name, max(sqnr.db, LOST_DB + 1), where, dict.fromkeys(noisiest, weight), is_whole=True)

    def _channels(self, signal: Signal) -> Iterator[Damage]:
        noises = averages([self._errors(index)[0] for index in self._real], 2)[1:]
        is_active = [np.abs(self._pairs[index][0]) > 1e-6 * np.sqrt(signal.whole) for index in self._real]
        for strength, noise, support in zip(signal.channels, noises, averages(is_active)[1:]):
            ratios = np.divide(
                noise, strength, out=np.zeros_like(noise), where=(support > LEAST_SUPPORT) & (strength > 0)
            )
            if (db := decibels(1, ratios.max())) < RUINED_CHANNEL:
                is_ruined = ratios > 10 ** (-RUINED_CHANNEL / 10)
                weight = np.divide(1 / is_ruined.mean(), strength, out=np.zeros_like(strength), where=is_ruined)
                yield Damage(self._name, db, "in one channel", dict.fromkeys(spread(self._real, PROBES), weight))

    def _parts(self, signal: Signal) -> Iterator[Damage]:
        """The worst sample, the worst in its quiet parts, and the worst at another level.

        Each part's noise is taken over that part's own signal, and those ratios are averaged.
        """
        found: dict[str, list[tuple[float, int, Array]]] = {"sample": [], "quiet": [], "level": []}
        usual = reduce(np.minimum, [each for each in signal.channels if each.shape[-1] == 1], signal.whole)
        for index, (expected, _) in self._pairs.items():
            variant = self._pool.variants.get(index)
            if variant and not variant.is_judged:
                continue
            (errors, counted), strengths = self._errors(index), signal.by_part(expected)
            if variant:
                checks = [("level", RUINED_QUIET, counted)]
            else:
                is_quiet = counted & (strengths < QUIET * usual)
                checks = [("sample", RUINED_SAMPLE, counted & ~is_quiet), ("quiet", RUINED_QUIET, is_quiet)]
            for kind, floor, chosen in checks:
                if chosen.any():
                    weight = chosen / strengths / chosen.mean()
                    if (db := decibels(1, float(np.mean(weight * errors**2)))) < floor:
                        found[kind].append((db, index, weight))
        for kind, samples in found.items():
            if worst := sorted(samples, key=lambda each: each[0])[:PROBES]:
                db, index, _ = worst[0]
                where = f"{'in the quiet parts of' if kind == 'quiet' else 'on'} {name_of(self._pool.samples, index)}"
                yield Damage(self._name, db, where, {index: weight for _, index, weight in worst})

    def _signal(self, indices: Sequence[int]) -> Signal:
        return Signal.of([self._pairs[index][0] for index in indices], self._is_logits)

    def _errors(self, index: int) -> tuple[Array, Array]:
        """And which of them count."""
        expected, found = self._pairs[index]
        values, counted = meaningful(expected, self._is_logits)
        return meaningful(found, self._is_logits, counted)[0] - values, counted
