"""Which tensors a model is judged by."""

from ir import Graph
from ir.ops import ArgReduce, Gather, GatherAlong, NonMaxSuppression, NonZero, TopK
from ir.tensors import FLOAT

SELECTIONS = (ArgReduce, NonMaxSuppression, NonZero, TopK)


def results(graph: Graph) -> list[str]:
    """The float tensors that a user cares for: the outputs, and whatever a decision is made from or picks among."""
    wanted = dict.fromkeys(_logits(graph, name) or name for name in graph.outputs.values())
    picked = reordered(graph)
    for node in reversed(graph.nodes):
        if isinstance(node.op, Gather | GatherAlong) and node.inputs[1] in picked and node.inputs[0] not in picked:
            wanted[node.inputs[0]] = None
        is_whole_numbers = node.output in wanted and graph.types[node.output].dtype != FLOAT
        if is_whole_numbers or isinstance(node.op, SELECTIONS):
            wanted |= dict.fromkeys(node.inputs)
    noisy = _noisy(graph)
    return [name for name in wanted if graph.types[name].dtype == FLOAT and name in noisy]


def reordered(graph: Graph) -> set[str]:
    """The tensors that follow a decision which noise may change, so that their elements cannot be compared."""
    noisy = _noisy(graph)
    return graph.downstream(x.output for x in graph.nodes if isinstance(x.op, SELECTIONS) and x.output in noisy)


def _noisy(graph: Graph) -> set[str]:
    """The tensors that rounding may change: those that depend on a layer or on a table."""
    return graph.downstream(node.output for node in graph.nodes if node.kind in ("Conv", "Gather"))


def _logits(graph: Graph, tensor: str) -> str | None:
    """Probabilities are judged before their Softmax: after it, a few samples say little of most classes."""
    while (node := graph.producer(tensor)) and node.kind in ("Reshape", "Transpose"):
        tensor = node.inputs[0]
    return node.inputs[0] if node and node.kind == "Softmax" else None
