"""Running a graph in numpy: slow, and the specification of what its C must compute."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ir.dims import as_symbol
from ir.errors import require
from ir.graph import Graph
from ir.tensors import Array, TensorType


def interpret(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The graph's outputs. To see other tensors, run `graph.with_outputs(...)`."""
    values = {**graph.constants, **{name: np.asarray(inputs[name]) for name in graph.inputs}}
    sizes: dict[str, int] = {}
    for name in graph.inputs:
        _learn_sizes(sizes, name, graph.types[name], values[name])
    readers = Counter([*(name for node in graph.nodes for name in node.inputs), *graph.outputs.values()])
    for node in graph.nodes:
        with np.errstate(all="ignore"):
            values[node.output] = np.asarray(node.op.at(sizes).evaluate(*(values[name] for name in node.inputs)))
        _learn_sizes(sizes, node.output, graph.types[node.output], values[node.output])
        for name in node.inputs:
            readers[name] -= 1
            if not readers[name]:
                del values[name]
    return {public: values[name] for public, name in graph.outputs.items()}


def _learn_sizes(sizes: dict[str, int], name: str, kind: TensorType, value: Array) -> None:
    mismatch = f"{name!r} is {TensorType.of(value)}, but must be {kind}"
    require((value.dtype, value.ndim) == (kind.dtype, kind.rank), mismatch)
    for dim, size in zip(kind.shape, value.shape):
        if found := as_symbol(dim):
            dim = sizes.setdefault(found.name, size)
        require(not isinstance(dim, int) or dim == size, mismatch)
