"""Weights that several nodes use, and layers in branches."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import combinations

import networkx as nx
import numpy as np

from ir import Builder, Graph, Node, rewrite
from ir.guards import ALWAYS, Guard, Test
from ir.ops import Convolution, Reshape, Select
from ir.regions import Flow, has_control_flow
from passes.context import Context
from passes.simplify.identities import tidy

GLANCE = 64  # elements that tell most unequal weights apart, without reading them all


@dataclass(frozen=True)
class ShareWeights:
    """Keep equal constants once, and make one layer of those that opposite branches have in common.

    Quantization fits a layer's weights to its inputs, so two layers would no longer have equal ones after it.
    """

    def __call__(self, graph: Graph, context: Context) -> Graph:
        graph = _unify_constants(graph)
        if not has_control_flow(graph):
            return graph
        return _separate_inputs(rewrite(tidy(_merge_layers(tidy(graph))), _drop_idle_select))


def _unify_constants(graph: Graph) -> Graph:
    alike: dict[Hashable, list[str]] = defaultdict(list)
    first = {}
    for name, value in graph.constants.items():
        if value.size > GLANCE:
            others = alike[graph.types[name], value.flat[:: value.size // GLANCE].tobytes()]
            bits = f"u{value.itemsize}"
            equal = (x for x in others if np.array_equal(graph.constants[x].view(bits), value.view(bits)))
            if twin := next(equal, None):
                first[name] = twin
            else:
                others.append(name)
    nodes = (replace(node, inputs=tuple(first.get(name, name) for name in node.inputs)) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes)).with_outputs(graph.outputs) if first else graph


def _merge_layers(graph: Graph) -> Graph:
    """layer(a) in one branch and layer(b) in the other both become layer(Select(a, b))."""
    flow, types, nodes = Flow(graph), dict(graph.types), {node.output: node for node in graph.nodes}
    turns = dict(flow.turns)
    order = nx.DiGraph([(name, node.output) for node in graph.nodes for name in graph.needs(node)])
    order.add_nodes_from(nodes)
    for a, b in _twins(graph):
        test = _opposed(flow.guards[a.output], flow.guards[b.output])
        is_free = nodes[a.output] is a and nodes[b.output] is b and flow.home(a.output) == flow.home(b.output)
        if not test or not is_free or nx.has_path(order, a.output, b.output) or nx.has_path(order, b.output, a.output):
            continue
        choices = (a.inputs[0], b.inputs[0]) if test.wanted else (b.inputs[0], a.inputs[0])
        if types[choices[0]].rank != types[choices[1]].rank or types[choices[0]].dtype != types[choices[1]].dtype:
            continue
        chosen, shared = f"the input of {a.output}", f"{a.output} in both branches"
        select = Select.between(test.tensor, *(types[name].shape for name in choices))
        added = [
            Node(select, (test.tensor, *choices), chosen, a.name),
            Node(a.op, (chosen, *a.inputs[1:]), shared, a.name),
        ]
        added += [Node(Reshape(types[old.output].shape), (shared,), old.output, old.name) for old in (a, b)]
        for node in added:
            nodes[node.output], types[node.output] = node, node.op.infer(*(types[name] for name in node.inputs))
            turns.setdefault(node.output, turns[a.output])
            order.add_edges_from((name, node.output) for name in node.inputs)
    ordered = nx.lexicographical_topological_sort(order, key=lambda name: turns.get(name, -1))
    return replace(graph, nodes=tuple(nodes[name] for name in ordered if name in nodes), types=types)


def _twins(graph: Graph) -> Iterable[tuple[Node, Node]]:
    """Pairs of layers that differ only in what they read."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Convolution) and all(name in graph.constants for name in node.inputs[1:]):
            weights, *others = node.inputs[1:]
            key = weights if graph.constants[weights].size > GLANCE else graph.constants[weights].tobytes()
            groups[node.op, graph.types[weights], key, *(graph.constants[x].tobytes() for x in others)].append(node)
    return (pair for group in groups.values() for pair in combinations(group, 2))


def _opposed(a: Guard, b: Guard) -> Test | None:
    """A test that passes whenever the first guard holds, and fails whenever the second does."""
    for test in a[0] if a and b else ():
        if all(test in path for path in a) and all(Test(test.tensor, not test.wanted) in path for path in b):
            return test
    return None


def _drop_idle_select(builder: Builder, node: Node) -> str | None:
    return node.inputs[1] if isinstance(node.op, Select) and node.inputs[1] == node.inputs[2] else None


def _separate_inputs(graph: Graph) -> Graph:
    """A layer in a branch reads a view of its own, so that its scales come only from the samples that take it."""
    flow, types, nodes = Flow(graph), dict(graph.types), []
    views: dict[tuple[str, Guard], str] = {}
    for node in graph.nodes:
        guard, x = flow.guards[node.output], node.inputs[0] if node.inputs else ""
        if isinstance(node.op, Convolution) and guard != ALWAYS and (x in graph.inputs or guard != flow.guards[x]):
            if (x, guard) not in views:
                views[x, guard] = view = f"{x} for {node.output}"
                types[view] = types[x]
                nodes.append(Node(Reshape(types[x].shape), (x,), view, node.name))
            node = replace(node, inputs=(views[x, guard], *node.inputs[1:]))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), types=types)
