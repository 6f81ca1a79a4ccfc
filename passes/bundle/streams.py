"""The memory of a stream, and the sizes that it keeps. ctemplates/bundle/stream.c.in uses them."""

from collections.abc import Mapping
from dataclasses import dataclass

from ir import Dim, Graph
from ir.dims import Symbol, as_symbol, highest, lowest, symbols_in
from passes.codegen.program import CacheInfo, aligned


@dataclass(frozen=True)
class State:
    """One pair of an input and an output. A run reads one of its sides and writes the other, so it may fail safely."""

    input: int
    output: int
    sides: tuple[int, int]  # offsets in the stream's memory; the same twice, for a cache that only ever grows
    side_bytes: int
    is_cache: bool
    has_batch: bool  # its first axis is not for the state to decide


@dataclass(frozen=True)
class StateSize:
    """A symbol that only the state has, so that the stream gives it and not the caller."""

    symbol: Symbol
    field: str
    state: int
    axis: int
    start: Dim


def lay_out(graph: Graph, caches: Mapping[str, CacheInfo], rank: int) -> tuple[list[State], int]:
    """Each state, and the bytes of a stream."""
    # They follow C's stream_head, all of int64: a phase, and for each state its side and up to `rank` sizes.
    states, offset = [], aligned(8 * (1 + len(graph.state) * (1 + rank)))
    outputs, own = list(graph.outputs), _own_symbols(graph)
    for name, output in graph.state.items():
        kind, cache = graph.types[name], caches.get(name)
        size = cache.bytes if cache else aligned(max(kind.max_bytes, graph.types[graph.outputs[output]].max_bytes))
        other = offset if cache and not cache.restarts else offset + size
        has_batch = kind.rank > 1 and as_symbol(kind.shape[0]) not in own
        states.append(
            State(graph.inputs.index(name), outputs.index(output), (offset, other), size, bool(cache), has_batch)
        )
        offset = other + size
    return states, offset


def state_sizes(graph: Graph, fields: Mapping[Symbol, str]) -> list[StateSize]:
    """Each starts at its lower bound. One with the bounds of the first input's batch is a batch that has no name."""
    shapes = (graph.types[name].shape for name in graph.inputs if name not in graph.state)
    batch = next((shape[0] for shape in shapes if shape), 1)

    def start(symbol: Symbol) -> Dim:
        is_batch = symbol.low > 0 and (symbol.low, symbol.high) == (lowest(batch), highest(batch))
        return batch if is_batch else symbol.low

    return [StateSize(symbol, fields[symbol], *place, start(symbol)) for symbol, place in _own_symbols(graph).items()]


def _own_symbols(graph: Graph) -> dict[Symbol, tuple[int, int]]:
    """With the first state and axis that has each."""
    others = symbols_in(dim for name in graph.inputs if name not in graph.state for dim in graph.types[name].shape)
    own: dict[Symbol, tuple[int, int]] = {}
    for index, name in enumerate(graph.state):
        for axis, symbol in enumerate(map(as_symbol, graph.types[name].shape)):
            if symbol and symbol not in others:
                own.setdefault(symbol, (index, axis))
    return own
