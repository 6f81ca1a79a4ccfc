"""The passes that mark tensors for observation, and observe them."""

from dataclasses import dataclass
from itertools import islice

from ir import Builder, Graph, Node, rewrite
from ir.ops import Observe
from passes.calibration import methods
from passes.calibration.layers import is_depthwise, layers, matching, readers
from passes.calibration.sensitivity import Prober, even_weights, spread
from passes.calibration.statistics import Statistics
from passes.calibration.survey import Glance, Survey
from passes.calibration.watch import Watcher, results
from passes.context import Context
from passes.support.parallel import in_parallel

WITNESSES = 16


@dataclass(frozen=True)
class Instrument:
    """Put an Observe on each tensor that may be rounded to 8 bits."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        for setting in ("skip", "runs"):  # a misspelt name should fail before the long steps
            for pattern in getattr(context.config.quantization, setting):
                matching(pattern, graph, setting)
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


@dataclass(frozen=True)
class Calibrate:
    """Run the float model on the samples, fill `context.statistics`, and take the Observe nodes out again."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        sources = {node.output: node.inputs[0] for node in graph.nodes if isinstance(node.op, Observe)}
        for name, source in sources.items():
            sources[name] = sources.get(source, source)
        graph = rewrite(graph, lambda _, node: node.inputs[0] if node.output in sources else None)
        context.statistics = Statistics()
        if sources or layers(graph):
            _observe(graph, list(dict.fromkeys(sources.values())), context)
            _probe(graph, context)
        return graph


def _observe(graph: Graph, tensors: list[str], context: Context) -> None:
    """Every sample shows the observed tensors."""
    settings, count, judged = context.config.calibration, len(context.samples), results(graph)
    tensors = [name for name in tensors if isinstance(graph.types[name].channels, int) and graph.types[name].max_bytes]
    nodes = [node for name, nodes in readers(graph).items() if name in tensors for node in nodes]
    survey = Survey(graph, tensors, nodes, count, min(95, settings.percentile))
    watcher = Watcher(graph, [*tensors, *judged], context)
    witnesses = context.statistics.witnesses = {index: {} for index in spread(range(count), WITNESSES)}

    def glance(index: int) -> Glance:
        run = watcher.run(index)
        if index in witnesses:
            witnesses[index] = {name: run.values[name] for name in judged}
        return survey.glance(run, index)

    glances = iter(context.progress(in_parallel(glance, range(count)), "calibrating", count))
    while batch := list(islice(glances, survey.batch)):
        survey.add(batch)
        del batch  # before the next is gathered
    survey.finish(context.statistics)
    if settings.method in methods.NEED_HISTOGRAMS:
        methods.add_histograms(survey.tensors, watcher, context.progress(range(count), "counting magnitudes"))


def _probe(graph: Graph, context: Context) -> None:
    """A few samples show how much each layer matters, and the large maps that only depthwise layers read."""
    depthwise = [node for node in layers(graph) if is_depthwise(graph, node)]
    prober = Prober(graph, context, [node.inputs[0] for node in depthwise])
    survey = Survey(graph, [], depthwise, len(prober.samples), 100)
    context.statistics.sensitivities = prober.measure(even_weights(context.statistics), survey.add_layers)
    survey.finish(context.statistics)
