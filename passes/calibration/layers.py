"""Which parts of a graph can be quantized."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import numpy as np

from ir import Array, Graph, Node, UserError
from ir.dims import typical
from ir.errors import nearest
from ir.ops import Conv, Map
from ir.ops.windows import Pool

LARGE_MAP = 1 << 17  # elements; in float, a larger map no longer fits a core's own cache


def layers(graph: Graph) -> list[Node]:
    """The convolutions and dense layers whose weights, and count of input channels, are known."""
    return [node for node in graph.nodes if is_layer(graph, node)]


def is_layer(graph: Graph, node: Node) -> bool:
    known = isinstance(node.op, Conv) and all(name in graph.constants for name in node.inputs[1:])
    known = known and isinstance(graph.types[node.inputs[0]].channels, int)
    return known and all(graph.types[name].max_bytes for name in (*node.inputs, node.output))


def is_depthwise(graph: Graph, node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.is_depthwise(graph.types[node.operands["weights"]])


def readers(graph: Graph) -> dict[str, list[Node]]:
    """The tensors worth rounding, each with its layers. Depthwise ones compute in float, so gain nothing by it."""
    found: dict[str, list[Node]] = {}
    for node in layers(graph):
        if not is_depthwise(graph, node):
            found.setdefault(node.inputs[0], []).append(node)
    return found


def is_shared(graph: Graph, tensor: str) -> bool:
    """Whether every reader should take the tensor's codes, so that it need not be stored in float too."""
    kind = graph.types[tensor]
    able = (isinstance(node.op, Map | Pool) or is_layer(graph, node) for node in graph.consumers(tensor))
    return kind.rank == 4 and typical(kind.size) > LARGE_MAP and tensor not in graph.returned and all(able)


def filters(graph: Graph, node: Node) -> Array:
    """A layer's weights as [groups, outputs of a group, weights of a filter]."""
    assert isinstance(node.op, Conv)
    weights = graph.constants[node.operands["weights"]]
    return weights.reshape(node.op.groups, len(weights) // node.op.groups, -1)


def by_weight(per_channel: Array, graph: Graph, node: Node) -> Array:
    """A value for each input channel, as one for each weight of a filter: [groups, weights of a filter]."""
    assert isinstance(node.op, Conv)
    return np.tile(per_channel.reshape(node.op.groups, -1), node.op.kernel[0] * node.op.kernel[1])


def by_channel(per_weight: Array, node: Node) -> Array:
    """The other way: the sum over the kernel's cells."""
    assert isinstance(node.op, Conv)
    return per_weight.reshape(node.op.groups, node.op.kernel[0] * node.op.kernel[1], -1).sum(1).ravel()


def matching(pattern: str, graph: Graph, setting: str) -> set[str]:
    """The nodes' names that fit a name or a pattern."""
    names = dict.fromkeys(node.name for node in graph.nodes)
    if found := {pattern} & names.keys() or {name for name in names if fnmatchcase(name, pattern)}:
        return found
    raise unknown("node", pattern, names, setting)


def unknown(what: str, name: str, known: Iterable[str], setting: str) -> UserError:
    return UserError(
        f"no {what} matches {name!r}",
        place=f"quantization.{setting}",
        cure=f"The nearest are {nearest(name, known)}. --dump-ir shows which {what}s are left after fusion.",
    )
