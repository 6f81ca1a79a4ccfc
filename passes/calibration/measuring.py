"""Marking tensors for observation, and running the float model on the samples to observe them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ir import Array, Builder, Graph, Node, rewrite
from ir.ops import Observe
from passes.bundle import Toolchain
from passes.calibration import methods
from passes.calibration.layers import is_depthwise, layers, readers
from passes.calibration.observer import Observation, Observer
from passes.calibration.profile import Profile
from passes.calibration.sensitivity import SensitivityProbe, even_weights, spread
from passes.config.settings import Calibration
from passes.evaluation.results import results
from passes.evaluation.tracer import Tracer
from passes.support.parallel import in_parallel
from passes.support.progress import progress
from passes.support.store import Sample

REFERENCE_SAMPLES = 16  # whose float results are kept, for the guard: enough to show a channel's variance
LEAST_PERCENTILE = 95  # that an accuracy budget may try


@dataclass(frozen=True)
class Needs:
    """All that the settings ask of a profile."""

    least_percentile: float
    histograms: bool

    @classmethod
    def of(cls, settings: Calibration) -> "Needs":
        return cls(min(LEAST_PERCENTILE, settings.percentile), settings.method in methods.NEED_HISTOGRAMS)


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


def calibrate(
    graph: Graph, tensors: list[str], samples: Sequence[Sample], needs: Needs, toolchain: Toolchain
) -> Profile:
    """The profile of a graph, with statistics for these tensors."""
    if not tensors and not layers(graph):
        return Profile()
    return _probe(graph, _observe(graph, tensors, samples, needs, toolchain), samples, toolchain)


def _observe(
    graph: Graph, tensors: list[str], samples: Sequence[Sample], needs: Needs, toolchain: Toolchain
) -> Profile:
    """Every sample shows the marked tensors."""
    count, judged = len(samples), results(graph)
    tensors = [name for name in tensors if isinstance(graph.types[name].channels, int) and graph.types[name].max_bytes]
    marked = set(tensors)
    nodes = [node for name, nodes in readers(graph).items() if name in marked for node in nodes]
    observer = Observer(graph, tensors, nodes, count, needs.least_percentile)
    tracer = Tracer(graph, [*tensors, *judged], toolchain)
    float_results: dict[int, dict[str, Array]] = {index: {} for index in spread(range(count), REFERENCE_SAMPLES)}

    def observe(index: int) -> Observation:
        trace = tracer.trace(samples, index)
        if index in float_results:
            float_results[index] = {name: trace.values[name] for name in judged}
        return observer.observe(trace, index)

    observations = iter(progress(in_parallel(observe, range(count)), "calibrating", count))
    while batch := list(islice(observations, observer.batch)):
        observer.add(batch)
        del batch  # before the next is gathered
    statistics = observer.statistics()
    if needs.histograms:
        statistics = methods.with_histograms(statistics, tracer, samples)
    return Profile(statistics, observer.hessians(), float_results=float_results)


def _probe(graph: Graph, profile: Profile, samples: Sequence[Sample], toolchain: Toolchain) -> Profile:
    """A few samples show how much each layer matters, and the large maps that only depthwise layers read."""
    depthwise = [node for node in layers(graph) if is_depthwise(graph, node)]
    probe = SensitivityProbe(graph, profile, samples, toolchain, [node.inputs[0] for node in depthwise])
    observer = Observer(graph, [], depthwise, len(probe.indices), 100)
    sensitivities = probe.measure(even_weights(profile), observer.add_layers)
    return replace(profile, hessians={**profile.hessians, **observer.hessians()}, sensitivities=sensitivities)
