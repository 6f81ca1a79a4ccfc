"""Marking tensors for observation, and running the float model on the samples to observe them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ir import Array, Builder, Graph, Node, UserError, rewrite
from ir.ops import Observe
from passes.bundle import Toolchain
from passes.calibration import methods
from passes.calibration.branches import Branches, Route, novel
from passes.calibration.layers import is_depthwise, layers, readers
from passes.calibration.observer import Observation, Observer, merged
from passes.calibration.profile import Profile
from passes.calibration.sensitivity import PROBES, ErrorWeights, SensitivityProbe, Sweep, mean_sensitivities
from passes.calibration.twins import Signature, families
from passes.config.settings import Config
from passes.evaluation.pool import Pool, Split
from passes.evaluation.results import results
from passes.evaluation.tracer import Trace, Tracer
from passes.support.parallel import in_parallel
from passes.support.picking import spread
from passes.support.progress import progress
from passes.support.store import Sample

REFERENCE_SAMPLES = 16  # whose float results are kept, for the guard: enough to show a channel's variance
EXTREME_REFERENCES = 2  # of a large validation set, the loudest few and the quietest few are among those
LEAST_PERCENTILE = 95  # that an accuracy budget may try
FEW_TWINS = 0.1  # of the samples: so few change the count too little to be worth calibrating again
DEPTHWISE_VARIANTS = 2  # beside the probes, for the Hessians of depthwise layers: 3 dB on blank frames
MOST_BRANCH_PROBES = 32  # further sweeps, to reach layers that the first samples did not take


@dataclass(frozen=True)
class Needs:
    """All that the settings ask of a profile."""

    least_percentile: float
    histograms: bool
    is_wary: bool  # of twins, and of what the samples lack; a classic method takes the samples as they are
    may_split: bool  # whether the held-out samples are ours to choose

    @classmethod
    def of(cls, config: Config) -> "Needs":
        settings = config.calibration
        return cls(
            least_percentile=min(LEAST_PERCENTILE, settings.percentile),
            histograms=settings.method in methods.NEED_HISTOGRAMS,
            is_wary=settings.method == "auto",
            may_split=config.validation.data is None,
        )


def instrument(graph: Graph) -> Graph:
    """With an Observe on each tensor that may be rounded to 8 bits."""
    watched = {node.output for nodes in readers(graph).values() for node in nodes}
    observers: dict[str, str] = {}

    def observe(builder: Builder, node: Node) -> str | None:
        if node.output not in watched:
            return None
        source, *constants = node.inputs
        if source not in observers:
            observers[source] = builder.emit(Observe(), source)
        return builder.emit(node.op, observers[source], *constants)

    return rewrite(graph, observe)


def without_observers(graph: Graph) -> tuple[Graph, list[str]]:
    """The plain graph, and the tensors in it that were marked."""
    sources = {node.output: node.inputs[0] for node in graph.nodes if isinstance(node.op, Observe)}
    for name, source in sources.items():  # a pass of the user's may have marked a mark
        sources[name] = sources.get(source, source)
    plain = rewrite(graph, lambda _, node: node.inputs[0] if node.output in sources else None)
    return plain, list(dict.fromkeys(sources.values()))


def calibrate(graph: Graph, tensors: list[str], pool: Pool, needs: Needs, toolchain: Toolchain) -> Profile:
    """The profile of a graph, with statistics for these tensors. Its split may be another than the pool's."""
    if not tensors and not layers(graph):
        return Profile(split=pool.split)
    calibration = _Calibration(graph, tensors, needs, toolchain)
    profile = calibration.observe(pool)
    # Twins show only once the samples have been run. Few sets have many, so only those pay for a second round.
    split, is_stale = _without_twins(pool.split, calibration.signatures, needs)
    pool = replace(pool, split=split)
    if is_stale:
        del profile
        profile = calibration.observe(pool)
    routes, branches = calibration.routes, calibration.branches
    del calibration  # and its build, before the next is loaded
    return _probe(graph, replace(profile, split=split), pool, branches, routes, toolchain)


class _Calibration:
    """Every sample shows the marked tensors."""

    def __init__(self, graph: Graph, tensors: list[str], needs: Needs, toolchain: Toolchain) -> None:
        self._graph, self._needs, self._results = graph, needs, results(graph)
        self._tensors = [x for x in tensors if isinstance(graph.types[x].channels, int) and graph.types[x].max_bytes]
        marked = set(self._tensors)
        self._layers = [node for name, nodes in readers(graph).items() if name in marked for node in nodes]
        self.branches = Branches(graph)
        self._tracer = Tracer(graph, [*self._tensors, *self._results, *self.branches.selectors], toolchain)
        self.signatures: dict[int, Signature] = {}  # these two by sample
        self.routes: dict[int, Route] = {}

    def observe(self, pool: Pool) -> Profile:
        split, samples = pool.split, pool.samples
        observer = Observer(self._graph, self._tensors, self._layers, len(split.families), self._needs.least_percentile)
        held_out = _references_among(split.held_out, samples)
        references = [*spread(split.firsts, REFERENCE_SAMPLES), *held_out, *pool.variants]
        float_results: dict[int, dict[str, Array]] = {index: {} for index in references}

        def trace(index: int) -> Trace:
            found = self._tracer.trace(samples, index)
            if index in float_results:
                float_results[index] = {name: found.unpadded(name) for name in self._results}
            return found

        def observe_sample(index: int) -> Observation:
            observation = observer.observe(found := trace(index), pool.seed(index))
            inputs = {name: found.values[name] for name in self._graph.inputs}
            self.signatures[index] = Signature.of(inputs, pool.media, observation.tensors)
            self.routes[index] = self.branches.route(found)
            return observation

        def observe_family(family: Sequence[int]) -> Observation:
            return merged(map(observe_sample, family))

        def observe_variant(index: int) -> Observation | None:
            try:
                return observer.observe(trace(index), pool.seed(index), len(pool.variants))
            except UserError:  # it needs a larger size, say, than any of the user's samples
                return None

        count = len(split.families)
        observations = progress(in_parallel(observe_family, split.families), "calibrating", count)
        for batch in _batches(observations, observer.batch):
            observer.add(batch)
        for batch in _batches(filter(None, in_parallel(observe_variant, pool.variants)), observer.batch):
            observer.add_variants(batch)
        for _ in in_parallel(observe_sample, held_out):
            pass
        statistics = observer.statistics()
        if self._needs.histograms:
            statistics = methods.with_histograms(statistics, self._tracer, pool.select(split.members))
        kept = {index: found for index, found in float_results.items() if found}
        return Profile(statistics, observer.hessians(), float_results=kept, split=split)


def _batches(observations: Iterable[Observation], size: int) -> Iterator[list[Observation]]:
    """Each is emptied before the next is gathered."""
    remaining = iter(observations)
    while batch := list(islice(remaining, size)):
        yield batch
        batch.clear()


def _references_among(indices: Sequence[int], samples: Sequence[Sample]) -> list[int]:
    if len(indices) <= REFERENCE_SAMPLES:
        return list(indices)

    def level(index: int) -> float:
        return sum(float(x.std(dtype=np.float64)) for x in samples[index].values() if x.size and x.dtype.kind == "f")

    by_level = sorted(indices, key=level)
    extremes = [*by_level[:EXTREME_REFERENCES], *by_level[-EXTREME_REFERENCES:]]
    return sorted({*extremes, *spread(indices, REFERENCE_SAMPLES - len(extremes))})


def _without_twins(split: Split, signatures: dict[int, Signature], needs: Needs) -> tuple[Split, bool]:
    """A split in which no sample that we hold back has a twin in calibration, and whether it needs new statistics."""
    indices = [*split.members, *(split.held_out if needs.may_split else ())]
    found = [[indices[turn] for turn in family] for family in families([signatures[index] for index in indices])]
    # A family's first member is its lowest, so those that start among the held-out samples have no other.
    strangers = [family[0] for family in found if family[0] in split.held_out]
    has_few_twins = len(found) >= (1 - FEW_TWINS) * len(indices)
    if not needs.may_split:
        return (split, False) if has_few_twins or not needs.is_wary else (Split(found, split.held_out), True)
    if has_few_twins and (strangers or not split.held_out):
        return replace(split, held_out=strangers), False
    regrouped = Split.by_family(found)
    if not needs.is_wary:
        regrouped = replace(regrouped, families=[[index] for index in regrouped.members])
    return regrouped, True


def _probe(
    graph: Graph, profile: Profile, pool: Pool, branches: Branches, routes: dict[int, Route], toolchain: Toolchain
) -> Profile:
    """A few samples show how much each layer matters, and the large maps that only depthwise layers read."""
    depthwise = [node for node in layers(graph) if is_depthwise(graph, node)]
    probe = SensitivityProbe(graph, profile, pool.samples, toolchain, [node.inputs[0] for node in depthwise])
    references = spread(pool.split.firsts, REFERENCE_SAMPLES)
    usual, weights = spread(references, PROBES), ErrorWeights(graph, profile, references)
    observer = Observer(graph, [], depthwise, len(usual), 100)
    float_results, judged = dict(profile.float_results), results(graph)

    def sweep(index: int) -> Sweep:
        trace = probe.trace(index)
        float_results[index] = {name: trace.unpadded(name) for name in judged}
        seed = pool.seed(index)
        return probe.sweep(trace, weights.of(trace), seed, lambda: observer.add_layers(trace, seed))

    variants = {index: variant for index, variant in pool.variants.items() if index in float_results}
    quiet = [index for index, variant in variants.items() if variant.kind == "quiet"]
    indices = list(dict.fromkeys([*usual, *weights.quietest(), *quiet[:1]]))
    sweeps = [sweep(index) for index in indices]
    if depthwise:
        for index in spread([index for index, each in variants.items() if each.kind == "flat"], DEPTHWISE_VARIANTS):
            observer.add_layers(probe.trace(index), pool.seed(index))

    def untaken() -> set[str]:
        return {name for name in branches.layers if not any(each[name].is_taken for each in sweeps)}

    others = novel({index: routes[index] for index in pool.split.members}, indices)
    while untaken() and len(sweeps) < len(indices) + MOST_BRANCH_PROBES and (index := next(others, -1)) >= 0:
        sweeps.append(sweep(index))
    return replace(
        profile,
        hessians={**profile.hessians, **observer.hessians()},
        sensitivities=mean_sensitivities(sweeps, branches.layers),
        float_results=float_results,
        untaken=frozenset(untaken()),
    )
