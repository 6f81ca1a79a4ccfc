"""Which nodes run as one kernel. Fusing never changes a result, only where its intermediate values live."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ir import Graph, Node
from ir.dims import typical
from ir.ops import ELEMENTWISE, Cast, Convolution, Dequantize, MatMul, Normalize, QConv, Softmax
from ir.tensors import BOOL, CODE, FLOAT, WIDE_CODE

HEADS = (Convolution, MatMul, Normalize, Softmax)  # their kernels end in a stage
LONGEST_STAGE = 40  # nodes; longer loops gain nothing, and compile slowly
LEAST_SHORTCUT = 2**17  # elements: a smaller float map stays in the second cache, and costs little


@dataclass(eq=False)
class Group:
    """One node of any kind, or a stage of elementwise nodes, or a head followed by a stage."""

    nodes: list[Node]
    feeder: "Group | None" = None  # a convolution that the head computes as it goes: its input, or a shortcut
    followers: "list[Group]" = field(default_factory=list)  # further passes along its rows: see row_passes.py
    is_read: bool = field(default=False, repr=False)  # by a later group, so it can no longer be put off

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def members(self) -> list[Node]:
        others = [self.feeder] if self.feeder else self.followers
        return [node for group in (self, *others) for node in group.nodes]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.name for node in self.members))

    def results(self, graph: Graph) -> list[str]:
        """The tensors that something outside the group needs."""
        inside = {node.output for node in self.nodes}
        leaves = {name for name in inside if any(reader.output not in inside for reader in graph.consumers(name))}
        return [node.output for node in self.nodes if node.output in leaves or node.output in graph.returned]


def is_vector(graph: Graph, node: Node) -> bool:
    """Whether a node is computed in float lanes. Stages of other elementwise nodes work on integers, one by one."""
    dtypes = [graph.types[name].dtype for name in (*node.inputs, node.output)]
    if isinstance(node.op, Cast):
        return dtypes in ([CODE, FLOAT], [WIDE_CODE, FLOAT], [BOOL, FLOAT], [FLOAT, BOOL], [FLOAT, np.float16])
    return FLOAT in dtypes


def fuse(graph: Graph, nodes: Sequence[Node]) -> list[Group]:
    """The groups of some nodes that run together, in an order in which they can run."""
    turns: dict[Group, int] = {}
    owners: dict[str, Group] = {}
    for turn, node in enumerate(nodes):
        sources = sorted({owners[name]: None for name in node.inputs if name in owners}, key=turns.__getitem__)
        hosts = [
            group for group in sources if _accepts(graph, group, node) and (group is sources[-1] or not group.is_read)
        ]
        host = max(reversed(hosts), key=lambda group: isinstance(group.head.op, HEADS), default=Group([]))
        for other in sources:
            if other is not host and other in hosts and not other.is_read and not isinstance(other.head.op, HEADS):
                del turns[other]
                host.nodes += other.nodes
                owners.update((each.output, host) for each in other.nodes)
            elif other is not host:
                other.is_read = True
        host.nodes.append(node)
        owners[node.output] = host
        if not host.is_read:
            turns[host] = turn
    for group in list(turns):
        sources = [owners[name] for node in group.nodes for name in node.inputs if name in owners]
        for source in (each for each in sources if each is not group and not each.feeder):
            if _feeds(graph, source, group) or _is_shortcut(graph, source, group):
                group.feeder = source
                del turns[source]
                break
    return sorted(turns, key=turns.__getitem__)


def _accepts(graph: Graph, group: Group, node: Node) -> bool:
    head = group.head
    if not isinstance(node.op, ELEMENTWISE) or not isinstance(head.op, ELEMENTWISE + HEADS):
        return False
    if graph.types[head.output].shape != graph.types[node.output].shape or len(group.nodes) >= LONGEST_STAGE:
        return False
    # Codes that are stored anyway are widened where they are next needed, not stored a second time as floats.
    widens = isinstance(node.op, Dequantize | Cast) and graph.types[node.inputs[0]].dtype in (CODE, WIDE_CODE)
    return is_vector(graph, head) == is_vector(graph, node) and not (widens and not graph.only_consumer(node.inputs[0]))


def _feeds(graph: Graph, source: Group, group: Group) -> bool:
    """Whether `source` is a dense convolution whose float result only `group`, a depthwise one, reads."""
    first, second = source.head, group.head
    if not isinstance(first.op, Convolution) or not isinstance(second.op, Convolution) or first.op.groups > 1:
        return False
    if isinstance(first.op, QConv) and first.op.density < 1:  # skipping zeros gains more
        return False
    between = second.inputs[0]
    fits = second.op.is_depthwise(graph.types[second.inputs[1]]) and not second.op.is_pointwise
    private = graph.only_consumer(between) is second and second.inputs.count(between) == 1
    return fits and private and graph.types[between].dtype == FLOAT and source.results(graph) == [between]


def _is_shortcut(graph: Graph, source: Group, group: Group) -> bool:
    """Whether both are 1x1 convolutions, and only the stage of `group` reads the large float result of `source`."""
    ops = source.head.op, group.head.op
    if not all(isinstance(op, Convolution) and op.kernel == (1, 1) and op.groups == 1 for op in ops):
        return False
    between, *others = source.results(graph)
    kind, reader = graph.types[between], graph.only_consumer(between)
    is_private = not others and reader in group.nodes[1:]
    return is_private and kind == graph.types[group.head.output] and typical(kind.size) >= LEAST_SHORTCUT
