"""Which tensors a model is judged by."""

from ir import Graph, Node
from ir.ops import ArgReduce, Gather, GatherAlong, NonMaxSuppression, NonZero, TopK
from ir.tensors import FLOAT

SELECTIONS = (ArgReduce, NonMaxSuppression, NonZero, TopK)
ROUNDINGS = ("Floor", "Ceil", "Round")


def judged_outputs(graph: Graph) -> dict[str, str]:
    """All but a decoder's caches. Nobody reads those, and within a prompt their errors reach the other outputs."""
    caches = {graph.state[name] for name in graph.caches}
    return {public: name for public, name in graph.outputs.items() if public not in caches} or dict(graph.outputs)


def results(graph: Graph) -> list[str]:
    """The float tensors that a user cares for: the outputs, and whatever a decision is made from or picks among."""
    wanted = dict.fromkeys(_before_softmax(graph, name) or name for name in judged_outputs(graph).values())
    picked, decisions = reordered(graph), set(_decisions(graph))
    for node in reversed(graph.nodes):
        if isinstance(node.op, Gather | GatherAlong) and node.inputs[1] in picked and node.inputs[0] not in picked:
            wanted[node.inputs[0]] = None
        is_whole_numbers = node.output in wanted and graph.types[node.output].dtype != FLOAT
        if is_whole_numbers or node.output in decisions:
            wanted |= dict.fromkeys(node.inputs)
    affected = noisy(graph)
    return [name for name in wanted if graph.types[name].dtype == FLOAT and name in affected]


def comparable_results(graph: Graph) -> list[str]:
    """Those whose elements stand in the same places in the float model and in the quantized one."""
    incomparable = reordered(graph)
    return [name for name in results(graph) if name not in incomparable]


def reordered(graph: Graph) -> set[str]:
    """The tensors that follow a decision which noise may change, so that their elements cannot be compared."""
    reached = set(_decisions(graph))
    for node in graph.nodes if reached else ():  # a size that a decision sets is no edge of the network
        if not reached.isdisjoint(graph.needs(node)):
            reached.add(node.output)
    return reached


def noisy(graph: Graph) -> set[str]:
    """The tensors that rounding may change: those that depend on a layer or on a table."""
    return graph.downstream(node.output for node in graph.nodes if node.kind in ("Conv", "Gather"))


def logits(graph: Graph) -> set[str]:
    """The tensors in which only the differences along the last axis matter."""
    found = {tensor for name in graph.returned if (tensor := _before_softmax(graph, name))}
    tables = (node.inputs[0] for node in graph.nodes if node.op == Gather(0) and node.inputs[0] in graph.constants)
    vocabularies = {graph.types[name].shape[0] for name in tables if graph.types[name].rank == 2}
    for public, name in graph.outputs.items():
        kind = graph.types[name]
        predicts_tokens = kind.rank == 3 and kind.channels in vocabularies and not _is_normalised(graph, name)
        if kind.rank in (2, 3) and kind.channels != 1 and (public == "logits" or predicts_tokens):
            found.add(name)
    return found


def _is_normalised(graph: Graph, tensor: str) -> bool:
    """An encoder's states are, and their width may happen to be the length of its table of positions."""
    while (node := graph.producer(tensor)) and node.kind in ("Fma", "Mul", "Reshape"):
        tensor = node.inputs[0]
    return node is not None and node.kind == "Normalize"


def _decisions(graph: Graph) -> list[str]:
    """The results of selections, and of the roundings that decide a size, such as the duration of a phoneme."""
    affected = noisy(graph)
    nodes = [node for node in graph.nodes if node.output in affected]
    sizing = graph.upstream(name for name in graph.definers.values() if name in affected)
    return [x.output for x in nodes if isinstance(x.op, SELECTIONS) or (x.output in sizing and _rounds(graph, x))]


def _rounds(graph: Graph, node: Node) -> bool:
    if node.kind == "Cast":
        return graph.types[node.inputs[0]].dtype.kind == "f" and graph.types[node.output].dtype.kind in "iu"
    return node.kind in ROUNDINGS


def _before_softmax(graph: Graph, tensor: str) -> str | None:
    """Probabilities are judged by their logits: after the Softmax, a few samples say little of most classes."""
    while (node := graph.producer(tensor)) and node.kind in ("Reshape", "Transpose"):
        tensor = node.inputs[0]
    return node.inputs[0] if node and node.kind == "Softmax" else None
