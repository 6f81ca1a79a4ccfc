"""A model's nodes: named, put in order, and checked for operators that have no importer."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import networkx as nx
import onnx
import onnx_graphsurgeon as gs

from ir import limits
from ir.errors import UserError
from ir.onnx.registry import OLDEST_OPSET, canonical, find_importer

DAMAGED = "The model is damaged: export it again."
_BLOCKED_LAYOUT = "com.microsoft.nchwc"  # its weights lie in blocks of a size that the model does not record


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {canonical(each.domain): each.version for each in owner.opset_import}


def check_opset(graph: gs.Graph, opset: int) -> None:
    """An opset before the oldest passes if none of the model's operators changed in between."""
    newest, operators = onnx.defs.onnx_opset_version(), (node.op for node in walk(graph))
    if not 0 < opset <= newest or (opset < OLDEST_OPSET and not opsets_agree(opset, OLDEST_OPSET, operators)):
        cause = f"the model has opset {opset}; {OLDEST_OPSET} to {newest} are supported"
        cure = "Convert the model with onnx.version_converter, or export it again with one of those."
        raise UserError(cause, place="the model", cure=cure)


def opsets_agree(first: int, second: int, operators: Iterable[str]) -> bool:
    """Whether two opsets have the same versions of the operators."""

    def version(operator: str, opset: int) -> int | None:
        return onnx.defs.get_schema(operator, opset).since_version if onnx.defs.has(operator, opset) else None

    return all(version(each, first) == version(each, second) for each in operators)


def subgraphs(node: gs.Node) -> list[gs.Graph]:
    return [each for each in node.attrs.values() if isinstance(each, gs.Graph)]


def walk(graph: gs.Graph) -> Iterator[gs.Node]:
    for node in graph.nodes:
        yield node
        for subgraph in subgraphs(node):
            yield from walk(subgraph)


def name_nodes(graph: gs.Graph) -> None:
    """Call a node that has no name, or another's, after its operator and its first output."""
    given = {node.name for node in walk(graph)}
    seen = {""}
    for index, node in enumerate(walk(graph)):
        if node.name in seen:
            node.name = f"{node.op}_{node.outputs[0].name if node.outputs else index}"
            while node.name in seen or node.name in given:
                node.name += f"_{index}"
        seen.add(node.name)


def arrange(graph: gs.Graph, depth: int = 0) -> list[str]:
    """Keep the nodes that the outputs need, each after those that it reads. Returns the names read from outside."""
    limits.enforce(depth, limits.MOST_NESTING, "the nesting of subgraphs")
    producers: dict[str, int] = {}
    given = {each.name for each in graph.inputs}
    for index, node in enumerate(graph.nodes):
        for output in node.outputs:
            defined = output.name in producers or output.name in given or isinstance(output, gs.Constant)
            if output.name and defined:
                raise UserError(f"{output.name!r} is defined twice", place=f"node {node.name!r}", cure=DAMAGED)
            producers[output.name] = index
    end = len(graph.nodes)  # a vertex that reads the outputs
    reads = [_variables(x.inputs) + [n for sub in subgraphs(x) for n in arrange(sub, depth + 1)] for x in graph.nodes]
    reads.append(_variables(graph.outputs))
    network = nx.DiGraph([(producers[n], i) for i, names in enumerate(reads) for n in names if n in producers])
    network.add_node(end)
    network.remove_nodes_from(set(network) - nx.ancestors(network, end) - {end})
    if not nx.is_directed_acyclic_graph(network):
        names = [graph.nodes[index].name for index, _ in nx.find_cycle(network)]
        raise UserError(f"the graph has a cycle through {len(names)} nodes", place=f"node {names[0]!r}", cure=DAMAGED)
    order = list(nx.lexicographical_topological_sort(network))
    graph.nodes = [graph.nodes[index] for index in order if index != end]
    return [name for index in order for name in reads[index] if name not in producers and name not in given]


def _variables(tensors: list[gs.Tensor]) -> list[str]:
    return [each.name for each in tensors if each.name and not isinstance(each, gs.Constant)]


@cache
def defining_schema(domain: str, operator: str, opset: int) -> onnx.defs.OpSchema | None:
    """The operator's schema, if that defines it as a function of other operators."""
    if not onnx.defs.has(operator, opset, domain):
        return None
    schema = onnx.defs.get_schema(operator, opset, domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None  # type: ignore[attr-defined]


def tensor_names(graph: gs.Graph) -> list[str]:
    """Those of its subgraphs too."""
    return [tensor.name for node in walk(graph) for tensor in (*node.inputs, *node.outputs)]


def is_supported(node: gs.Node, opsets: Mapping[str, int]) -> bool:
    domain = canonical(node.domain)
    key = (domain, node.op, opsets.get(domain, 1))
    return bool(find_importer(*key) or defining_schema(*key))


def check_support(graph: gs.Graph, opsets: Mapping[str, int]) -> None:
    """One error for all the operators that cannot be imported."""
    missing: dict[str, list[str]] = {}
    for node in walk(graph):
        if not is_supported(node, opsets):
            domain = canonical(node.domain)
            missing.setdefault(f"{domain}.{node.op}" if domain else node.op, []).append(node.name)
    if missing:
        lines = [
            f"{operator}: node {names[0]!r}" + f" and {len(names) - 1} more" * (len(names) > 1)
            for operator, names in sorted(missing.items())
        ]
        cure = "Export the model without them, or add them with `ir.onnx.importer`, as docs/operators.md shows."
        if any(operator.startswith(_BLOCKED_LAYOUT) for operator in missing):
            cure = "It was saved for one kind of CPU. Use the original, or optimise it at ORT_ENABLE_EXTENDED."
        raise UserError("\n".join(["these operators are not supported:", *lines]), place="the model", cure=cure)
