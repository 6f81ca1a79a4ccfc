"""The graph: nodes that each compute one named tensor. It never changes; `ir.builder` makes new ones."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import networkx as nx

from ir.dims import Symbol, symbols_in
from ir.ops import Op
from ir.tensors import Array, Range, TensorType

LAYOUT_MARK = "'"
SEED = "octavo.seed"  # the int64 input that a model with random operators gains


def model_name(tensor: str) -> str:
    """The model's name for a tensor. `x'` holds the values of `x` in another layout."""
    return tensor.rstrip(LAYOUT_MARK)


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[str, ...]
    output: str
    name: str  # of the ONNX node that it comes from, which may have given several

    @property
    def kind(self) -> str:
        return self.op.kind

    @property
    def operands(self) -> dict[str, str]:
        """The inputs, under the names that the operator's `infer` gives them. Only for a fixed count of inputs."""
        return dict(zip(_operand_names(type(self.op).infer), self.inputs, strict=True))


@cache
def _operand_names(infer: Callable[..., TensorType]) -> list[str]:
    return list(inspect.signature(infer).parameters)[1:]


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    outputs: Mapping[str, str]  # from the name that callers see to the tensor
    nodes: tuple[Node, ...]  # in topological order
    constants: Mapping[str, Array]
    types: Mapping[str, TensorType]
    ranges: Mapping[str, Range] = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)  # the inputs that a stream takes from its last run's outputs
    metadata: Mapping[str, str] = field(default_factory=dict)  # only on its way to or from a quantized.onnx

    @cached_property
    def network(self) -> nx.DiGraph:
        """A frozen networkx graph with a vertex for each tensor, whose attributes are its `type` and its `node`."""
        network = nx.DiGraph()
        network.add_nodes_from((name, {"type": kind, "node": None}) for name, kind in self.types.items())
        for node in self.nodes:
            network.add_node(node.output, node=node)
            network.add_edges_from((source, node.output) for source in node.inputs)
        return nx.freeze(network)

    @cached_property
    def returned(self) -> frozenset[str]:
        """The tensors that the caller receives."""
        return frozenset(self.outputs.values())

    @cached_property
    def caches(self) -> list[str]:
        """The state that has the shape of a decoder's keys and values."""
        return [name for name in self.state if self.types[name].rank == 4]

    @cached_property
    def symbols(self) -> list[Symbol]:
        return symbols_in(dim for kind in self.types.values() for dim in kind.shape)

    @cached_property
    def definers(self) -> dict[Symbol, str]:
        """For each symbol, the first tensor to have that size: an input, or the result of the node that finds it."""
        definers: dict[Symbol, str] = {}
        for name in (*self.inputs, *(node.output for node in self.nodes)):
            for symbol in symbols_in(self.types[name].shape):
                definers.setdefault(symbol, name)
        return definers

    def needs(self, node: Node) -> list[str]:
        """Its operands, and then the other nodes' results that define the sizes which it uses."""
        symbols = symbols_in([*self.types[node.output].shape, *node.op.dimensions]) if self.definers else []
        definers = (self.definers[symbol] for symbol in symbols if symbol in self.definers)
        return [*node.inputs, *(name for name in definers if name != node.output and name not in self.inputs)]

    def producer(self, tensor: str) -> Node | None:
        return self.network.nodes[tensor]["node"]

    def consumers(self, tensor: str) -> list[Node]:
        """In topological order."""
        return [self.network.nodes[name]["node"] for name in self.network.successors(tensor)]

    def only_consumer(self, tensor: str) -> Node | None:
        """The one node that reads a tensor, unless another node or the caller needs it too."""
        only = self.network.out_degree(tensor) == 1 and tensor not in self.returned
        return self.consumers(tensor)[0] if only else None

    def downstream(self, tensors: Iterable[str]) -> set[str]:
        """These tensors, and all that depend on them."""
        return _reached(self.network, tensors)

    def upstream(self, tensors: Iterable[str]) -> set[str]:
        """These tensors, and all that they depend on."""
        return _reached(self.network.reverse(copy=False), tensors)

    def input_types(self, node: Node) -> list[TensorType]:
        return [self.types[name] for name in node.inputs]

    def with_ranges(self, ranges: Mapping[str, Range]) -> "Graph":
        return replace(self, ranges=dict(ranges))

    def with_outputs(self, outputs: Mapping[str, str]) -> "Graph":
        """The graph that computes these tensors, and nothing that they do not need."""
        needed = {*outputs.values(), *self.inputs}
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(self.needs(node))
        return Graph(
            self.inputs,
            dict(outputs),
            tuple(node for node in self.nodes if node.output in needed),
            {name: value for name, value in self.constants.items() if name in needed},
            {name: kind for name, kind in self.types.items() if name in needed},
            {name: span for name, span in self.ranges.items() if name in needed},
            {name: output for name, output in self.state.items() if outputs.get(output) == self.outputs[output]},
        )


def _reached(network: nx.DiGraph, sources: Iterable[str]) -> set[str]:
    return {name for layer in nx.bfs_layers(network, set(sources)) for name in layer}
