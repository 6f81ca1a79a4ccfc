"""Recognising attention over a cache, so that a stream can grow the cache in place."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from ir import Builder, Graph, Node, rewrite
from ir.dims import symbols_in, value_of
from ir.errors import GraphError
from ir.guards import ALWAYS, Guard, both, when
from ir.ops import Attention, CachedAttention, Concat, Expand, Gather, Reshape, Select, Transpose
from ir.ops.caches import TOKENS_FIRST
from ir.regions import Flow
from ir.tensors import FLOAT
from passes.context import Context
from passes.simplify.identities import tidy


@dataclass(frozen=True)
class KeepCaches:
    """Make attention read the caches of keys and values where they lie, with no copy and no repeated heads."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        kept, names = keep_caches(graph, 16 if context.config.precision == "int8" else 32)
        if graph.state:
            how = f", and grows {len(names)} of them in place" if names else ""
            inputs = "1 input" if len(graph.state) == 1 else f"{len(graph.state)} inputs"
            context.log.info("A stream carries %s as state%s.", inputs, how)
        return kept


class Source(NamedTuple):
    """One thing that a cache may hold after a run: the past if it `keeps` that, and then any `new` tokens."""

    past: str
    keeps: bool
    new: str | None
    tensor: str  # that has them all, as [batch, heads, tokens, depth]
    guard: Guard  # when the state becomes this, if it must be written for that


def keep_caches(graph: Graph, bits: int) -> tuple[Graph, list[str]]:
    """The graph with CachedAttention, and the state that only it reads. Other state is copied at each run."""
    names = [name for name in graph.state if _may_be_cache(graph, name)]
    if not names:
        return graph, []
    given, graph = graph, tidy(rewrite(graph, partial(_append_as_stored, names)))
    guards = Flow(graph).guards
    while names:  # try them all, and then again without those that turn out to be needed in float
        sources = [source for name in names for source in _sources(graph, name, graph.outputs[graph.state[name]])]
        sources += [Source(x, True, None, x, ALWAYS) for x in graph.inputs if x in names or _is_given(graph, x)]
        matches = _match(graph, sources)
        result = tidy(rewrite(graph, _ReadFromCaches(matches, bits)))
        if (usable := _usable(result, names, sources, matches, guards)) == names:
            return result, names
        names = usable
    return given, []


def _append_as_stored(caches: list[str], builder: Builder, node: Node) -> str | None:
    """Undo `choose_layouts`, which may have moved a cache's Concat into the order that attention wants."""
    past = builder.producer(node.inputs[0], "Transpose") if node.op == Concat(1) else None
    if not past or past.op != Transpose(TOKENS_FIRST) or past.inputs[0] not in caches:
        return None
    added = (builder.transpose(name, TOKENS_FIRST) for name in node.inputs[1:])
    return builder.transpose(builder.emit(Concat(2), past.inputs[0], *added), TOKENS_FIRST)


def _may_be_cache(graph: Graph, name: str) -> bool:
    kind = graph.types[name]
    return kind.dtype == FLOAT and kind.rank == 4 and all(isinstance(kind.shape[axis], int) for axis in (1, 3))


def _is_given(graph: Graph, name: str) -> bool:
    """Keys or values that the caller gives at every run, as an encoder's are."""
    return name not in graph.state and _may_be_cache(graph, name)


def _sources(graph: Graph, past: str, present: str, guard: Guard = ALWAYS) -> Iterator[Source]:
    node = graph.producer(present)
    if node and isinstance(node.op, Select):
        condition, a, b = node.inputs
        yield from _sources(graph, past, a, both(guard, when(condition)))
        yield from _sources(graph, past, b, both(guard, when(condition, False)))
    elif node and node.op == Concat(2) and node.inputs[0] == past and len(node.inputs) == 2:
        yield Source(past, True, node.inputs[1], present, guard)
    elif present != past and graph.types[present].shape[0] != 0:  # an empty batch stands for "as before"
        yield Source(past, False, present, present, guard)


def _match(graph: Graph, sources: list[Source]) -> dict[str, tuple[Source, Source]]:
    """For each Attention that reads caches, by its output: where its keys and its values come from."""
    by_root: dict[str, list[Source]] = {}
    for source in sources:
        by_root.setdefault(_rearranged_from(graph, source.tensor), []).append(source)

    def source_of(operand: str) -> Source | None:
        candidates = by_root.get(_rearranged_from(graph, operand), [])
        return next((each for each in candidates if _repeats_heads(graph, operand, each.tensor)), None)

    matches = {}
    for node in graph.nodes:
        if isinstance(node.op, Attention) and (k := source_of(node.inputs[1])) and (v := source_of(node.inputs[2])):
            is_alike = (k.keeps, k.guard, k.past in graph.state) == (v.keeps, v.guard, v.past in graph.state)
            if is_alike and k.past != v.past and graph.types[k.tensor].shape[1] == graph.types[v.tensor].shape[1]:
                matches[node.output] = k, v
    return matches


def _rearranged_from(graph: Graph, tensor: str) -> str:
    while (node := graph.producer(tensor)) and isinstance(node.op, Reshape | Transpose | Expand | Gather):
        if not all(name in graph.constants for name in node.inputs[1:]):
            break
        tensor = node.inputs[0]
    return tensor


def _repeats_heads(graph: Graph, operand: str, cache: str) -> bool:
    """Whether an operand of Attention is a cache with its tokens first, and each head some times in a row.

    Exporters spell that in many ways, so this numbers the elements at some small sizes, and sees where they go.
    """
    root, nodes = _rearranged_from(graph, cache), {}
    for name in (operand, cache):
        while name != root and (node := graph.producer(name)):
            nodes[name], name = node, node.inputs[0]
    symbols = symbols_in(dim for name in (root, *nodes) for dim in graph.types[name].shape)
    sizes = {each.name: max(each.low, min(size, each.high)) for each, size in zip(symbols, count(2))}
    shape = [value_of(dim, sizes) for dim in graph.types[root].shape]
    numbered = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)

    def value(name: str) -> np.ndarray:
        if name == root:
            return numbered
        if name in graph.constants:
            return graph.constants[name]
        return nodes[name].op.at(sizes).evaluate(*map(value, nodes[name].inputs))

    try:
        actual, wanted = value(operand), value(cache).transpose(TOKENS_FIRST)
    except (GraphError, ValueError, KeyError):  # the model cannot run at those sizes
        return False
    return wanted.size > 0 and np.array_equal(actual, wanted.repeat(actual.shape[2] // wanted.shape[2], 2))


@dataclass(frozen=True)
class _ReadFromCaches:
    """The rule that makes CachedAttention of each matched Attention."""

    matches: Mapping[str, tuple[Source, Source]]
    bits: int

    def __call__(self, builder: Builder, node: Node) -> str | None:
        if node.output not in self.matches:
            return None
        assert isinstance(node.op, Attention)
        k, v = self.matches[node.output]

        def added(source: Source, operand: str) -> str:
            batch, heads, _, depth = builder.shape(source.past)
            if source.new is None:
                return builder.emit(Expand((batch, 0, heads, depth)), 0.0)
            if source.keeps:
                return builder.transpose(source.new, TOKENS_FIRST)
            # All its tokens are new: take each head once.
            return builder.slice(operand, 2, 0, heads, value_of(builder.shape(operand)[2] // heads, {}))

        q, keys, values, *mask = node.inputs
        op = CachedAttention(node.op.scale, builder.shape(k.past)[2] if k.keeps else 0, self.bits)
        return builder.emit(op, q, k.past, v.past, added(k, keys), added(v, values), *mask)


def _usable(
    result: Graph,
    names: list[str],
    sources: list[Source],
    matches: Mapping[str, tuple[Source, Source]],
    guards: Mapping[str, Guard],
) -> list[str]:
    """The caches that attention writes whenever they change, and whose float form a stream never needs."""
    written = {source for output, pair in matches.items() for source in pair if guards[output] == source.guard}
    presents = {result.state[name] for name in names}
    needed = result.upstream(tensor for public, tensor in result.outputs.items() if public not in presents)

    def is_usable(name: str) -> bool:
        readers = [node for node in result.consumers(name) if node.output in needed]
        is_private = all(isinstance(x.op, CachedAttention) and name in x.inputs[1:3] for x in readers)
        is_written = all(source in written for source in sources if source.past == name and source.new)
        return bool(readers) and is_private and is_written and name not in result.returned

    return list(filter(is_usable, names))
