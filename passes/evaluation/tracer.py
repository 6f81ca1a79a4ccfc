"""Running a graph as C, to look at its tensors."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ir import Array, Graph, showing
from ir.dims import as_symbol
from ir.ops import Attention, CachedAttention
from ir.regions import has_control_flow
from passes.bundle import Toolchain, load_graph
from passes.codegen import lower
from passes.support.store import Sample, naming

MASKED = -1000  # exp() of this is 0 in float32, so an attention mask this low leaves a key no weight


@dataclass(frozen=True)
class Trace:
    """What a graph computed for one sample."""

    values: Mapping[str, Array]
    sizes: Mapping[str, int]  # of the symbols
    padding: Mapping[tuple[int, ...], Array]  # by [batch, tokens]: true for the tokens that attention ignores
    # The values that lie in a branch or a loop. Each has the entries of all the times that it was computed, or none.
    recorded: Collection[str] = ()

    def padded(self, shape: tuple[int, ...]) -> Array | None:
        """For a tensor of tokens, which of its rows are padding."""
        for tokens, is_padding in self.padding.items():
            if shape[:-1] in (tokens, (is_padding.size,)):
                return is_padding.ravel()
        return None

    def unpadded(self, tensor: str) -> Array:
        """A float tensor with NaN in its padded tokens, which are then judged in no way."""
        value = self.values[tensor]
        if (padded := self.padded(value.shape)) is None:
            return value
        return np.where(padded.reshape(*value.shape[:-1], 1), value.dtype.type(np.nan), value)

    def rows(self, tensor: str) -> Array:
        """A tensor as rows of channels, without padded tokens."""
        value = np.atleast_1d(self.values[tensor])
        rows = value.reshape(np.prod(value.shape[:-1], dtype=int), value.shape[-1])
        padded = self.padded(value.shape)
        return rows if padded is None else rows[~padded]


class Tracer:
    """A build of a graph that returns the tensors asked for."""

    def __init__(self, graph: Graph, tensors: Iterable[str], toolchain: Toolchain, threads: int = 1) -> None:
        self._graph = graph
        masks = [node.inputs[3:] for node in graph.nodes if isinstance(node.op, Attention)]
        masks += [node.inputs[5:] for node in graph.nodes if isinstance(node.op, CachedAttention)]
        self._masks = list(dict.fromkeys(name for operands in masks for name in operands))
        computed = {node.output for node in graph.nodes}
        wanted = [name for name in dict.fromkeys((*tensors, *self._masks)) if name in computed]
        self._has_control_flow = has_control_flow(graph)
        if wanted and not self._has_control_flow:  # a trace has every size, also those that the run finds
            wanted = list(dict.fromkeys([*wanted, *(name for name in graph.definers.values() if name in computed)]))
        self._symbolic = [name for name in (*graph.inputs, *wanted) if not graph.types[name].is_static]
        self._model, self._recorded = None, frozenset[str]()
        if wanted:
            hasty, lowering = replace(toolchain, is_hasty=True), partial(lower, plain_nans=False)
            shown = showing(graph, wanted)
            self._model = load_graph(shown, hasty, threads, lower=lowering)
            self._recorded = frozenset(name for name in wanted if shown.outputs[name] != name)

    def trace(self, samples: Sequence[Sample], index: int) -> Trace:
        sample = samples[index]
        with naming(samples, index):
            if self._model and self._has_control_flow:  # the shapes of recorded tensors do not show the sizes
                computed, sizes = self._model.run_and_measure(sample)
            else:
                computed, sizes = self._model.run(sample) if self._model else {}, None
        values = {**self._graph.constants, **sample, **computed}
        return Trace(values, sizes or self._sizes(values), self._padding(values), self._recorded)

    def _sizes(self, values: Mapping[str, Array]) -> dict[str, int]:
        whole = (name for name in self._symbolic if name not in self._recorded)
        dims = (pair for name in whole for pair in zip(self._graph.types[name].shape, values[name].shape))
        return {symbol.name: size for dim, size in dims if (symbol := as_symbol(dim))}

    def _padding(self, values: Mapping[str, Array]) -> dict[tuple[int, ...], Array]:
        """A token is padding if every mask of its shape hides it from every query."""
        padding: dict[tuple[int, ...], Array] = {}
        for name in self._masks:
            hidden = np.all(values[name] <= MASKED, axis=(1, 2))
            padding[hidden.shape] = padding.get(hidden.shape, hidden) & hidden
        return {tokens: hidden for tokens, hidden in padding.items() if hidden.any() and not hidden.all()}
