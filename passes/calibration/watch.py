"""Running a float graph as C, to look at its tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ir import Array, Graph, Node
from ir.dims import as_symbol
from ir.ops import ArgReduce, Attention, Gather, GatherAlong, NonMaxSuppression, NonZero, TopK
from ir.tensors import FLOAT
from passes.bundle import load_graph
from passes.codegen import lower
from passes.context import Context
from passes.samples import naming

HIDDEN = -1000  # a mask this low leaves a key no weight
SELECTIONS = (ArgReduce, NonMaxSuppression, NonZero, TopK)


@dataclass(frozen=True)
class Run:
    values: Mapping[str, Array]
    sizes: Mapping[str, int]  # of the symbols
    padding: Mapping[tuple[int, ...], Array]  # by [batch, tokens]: true for the tokens that attention ignores

    def padded(self, shape: tuple[int, ...]) -> Array | None:
        """For a tensor of tokens, which of its rows are padding."""
        for tokens, hidden in self.padding.items():
            if shape[:-1] in (tokens, (hidden.size,)):
                return hidden.ravel()
        return None

    def rows(self, tensor: str) -> Array:
        """A tensor as rows of channels, without padded tokens."""
        value = np.atleast_1d(self.values[tensor])
        rows, padded = value.reshape(-1, value.shape[-1]), self.padded(value.shape)
        return rows if padded is None else rows[~padded]


class Watcher:
    """A build that returns the tensors asked for."""

    def __init__(self, graph: Graph, tensors: Iterable[str], context: Context, threads: int = 1) -> None:
        attentions = (node for node in graph.nodes if isinstance(node.op, Attention))
        self._masks = list(dict.fromkeys(name for node in attentions for name in node.inputs[3:]))
        computed = {node.output for node in graph.nodes}
        wanted = {name: name for name in (*tensors, *self._masks) if name in computed}
        self._graph, self._samples = graph, context.samples
        toolchain, lowering = replace(context.toolchain, is_hasty=True), partial(lower, plain_nans=False)
        self._model = load_graph(graph.with_outputs(wanted), toolchain, threads, lower=lowering) if wanted else None
        self._symbolic = [name for name in (*graph.inputs, *wanted) if not graph.types[name].is_static]

    def run(self, index: int) -> Run:
        sample = self._samples[index]
        with naming(self._samples, index):
            values = {**self._graph.constants, **sample, **(self._model.run(sample) if self._model else {})}
        dims = (pair for name in self._symbolic for pair in zip(self._graph.types[name].shape, values[name].shape))
        sizes = {symbol.name: size for dim, size in dims if (symbol := as_symbol(dim))}
        padding: dict[tuple[int, ...], Array] = {}
        for name in self._masks:
            hidden = np.all(values[name] <= HIDDEN, axis=(1, 2))
            padding[hidden.shape] = padding.get(hidden.shape, hidden) & hidden
        return Run(values, sizes, {tokens: hidden for tokens, hidden in padding.items() if 0 < hidden.mean() < 1})


def results(graph: Graph) -> list[str]:
    """The float tensors that a user cares for: the outputs, and whatever a decision is made from or picks among."""
    wanted = dict.fromkeys(_logits(graph, name) or name for name in graph.outputs.values())
    picked = reordered(graph)
    for node in reversed(graph.nodes):
        if isinstance(node.op, Gather | GatherAlong) and node.inputs[1] in picked and node.inputs[0] not in picked:
            wanted[node.inputs[0]] = None
        if (node.output in wanted and graph.types[node.output].dtype != FLOAT) or isinstance(node.op, SELECTIONS):
            wanted |= dict.fromkeys(node.inputs)
    weighted = _weighted(graph)
    return [name for name in wanted if graph.types[name].dtype == FLOAT and name in weighted]


def reordered(graph: Graph) -> set[str]:
    """The tensors that follow a decision which noise may change, so that their elements cannot be compared."""
    weighted = _weighted(graph)
    return downstream(graph, [x for x in graph.nodes if isinstance(x.op, SELECTIONS) and x.output in weighted])


def _weighted(graph: Graph) -> set[str]:
    return downstream(graph, [node for node in graph.nodes if node.kind in ("Conv", "Gather")])


def _logits(graph: Graph, tensor: str) -> str | None:
    """Probabilities are judged before their Softmax: after it, a few samples say little of most classes."""
    while (node := graph.producer(tensor)) and node.kind in ("Reshape", "Transpose"):
        tensor = node.inputs[0]
    return node.inputs[0] if node and node.kind == "Softmax" else None


def downstream(graph: Graph, nodes: Iterable[Node]) -> set[str]:
    """The nodes' results, and all that depends on them."""
    reached = {node.output for node in nodes}
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.add(node.output)
    return reached
