"""Running a graph in numpy: slow, and the specification of what its C must compute."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ir.dims import as_symbol, highest, value_of
from ir.errors import require
from ir.graph import Graph, Node
from ir.guards import Guard
from ir.ops import Final, Recorded, Select
from ir.regions import Block, Loop, Region, has_control_flow, regions
from ir.tensors import INDEX, Array, TensorType


def interpret(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's outputs. To see other tensors, run `ir.showing(graph, tensors)`."""
    machine = _Machine(graph)
    for name in graph.inputs:
        machine.define(name, np.asarray(inputs[name]))
    machine.run(regions(graph))
    return {public: machine.result(name) for public, name in graph.outputs.items()}


class _Machine:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values = dict(graph.constants)
        self.sizes: dict[str, int] = {}
        self.records: dict[str, list[Array]] = {x.output: [] for x in graph.nodes if isinstance(x.op, Recorded)}
        self.readers = Counter([*(name for node in graph.nodes for name in node.inputs), *graph.outputs.values()])
        self.forgets = not has_control_flow(graph)  # only then is each tensor read a known number of times

    def run(self, within: Sequence[Region]) -> None:
        for region in within:
            if not self._holds(region.guard):
                continue
            if isinstance(region, Block):
                for node in region.nodes:
                    self._compute(node)
            else:
                self._repeat(region)

    def define(self, name: str, value: Array) -> None:
        """Keep a value, and learn from it the sizes that its type names."""
        kind = self.graph.types[name]
        mismatch = f"{name!r} is {TensorType.of(value)}, but must be {kind}"
        require((value.dtype, value.ndim) == (kind.dtype, kind.rank), mismatch)
        for dim, size in zip(kind.shape, value.shape):
            if found := as_symbol(dim):
                dim = self.sizes.setdefault(found.name, size)
            require(not isinstance(dim, int) or dim == size, mismatch)
        self.values[name] = value

    def result(self, name: str) -> Array:
        if name not in self.records:
            return self.values[name]
        kind = self.graph.types[name]
        nothing = np.zeros((0, *map(highest, kind.shape[1:])), kind.dtype)
        return np.concatenate(self.records[name] or [nothing])

    def _holds(self, guard: Guard) -> bool:
        return any(all(self.values[test.tensor] == test.wanted for test in path) for path in guard)

    def _compute(self, node: Node) -> None:
        values = self.values
        match node.op:
            case Select():
                condition, a, b = node.inputs
                self.define(node.output, values[a if values[condition] else b])
            case Final():
                self.define(node.output, values[node.inputs[1]])
            case Recorded(shape):
                entries = values[node.inputs[0]].reshape(-1, *(value_of(dim, self.sizes) for dim in shape[1:]))
                if sum(map(len, self.records[node.output])) + len(entries) <= highest(shape[0]):
                    self.records[node.output].append(entries)
            case op:
                with np.errstate(all="ignore"):
                    self.define(node.output, np.asarray(op.at(self.sizes).evaluate(*map(values.get, node.inputs))))
        for name in node.inputs if self.forgets else ():
            self.readers[name] -= 1
            if not self.readers[name]:
                del values[name]

    def _repeat(self, loop: Loop) -> None:
        values, outer_sizes, count = self.values, self.sizes, 0
        carried = {node.output: values[node.inputs[1]] for node in loop.carried}
        stacks: dict[Node, list[Array]] = {node: [] for node in loop.stacked}
        going = values[loop.start.inputs[0]]
        while going:
            self.sizes = dict(outer_sizes)  # each iteration finds its own
            for name, value in {loop.start.output: np.array(count, INDEX), **carried}.items():
                self.define(name, value)
            self.run(loop.body)
            count += 1
            for node, stack in stacks.items():
                require(count <= highest(self.graph.types[node.output].shape[0]), "the loop runs too long")
                stack.append(values[node.inputs[1]])
            carried = {node.output: values[following] for node, following in loop.updates}
            going = values[loop.end.inputs[1]]
        self.sizes = outer_sizes
        values |= {loop.end.output: np.array(count, INDEX), **carried}
        for node, stack in stacks.items():
            kind = self.graph.types[node.output]
            shape = (count, *(value_of(dim, self.sizes) for dim in kind.shape[1:]))
            self.define(node.output, np.array(stack, kind.dtype).reshape(shape))
