"""A subgraph may define a name that a graph around it has too. onnx-graphsurgeon takes the two for one tensor."""

import copy
from collections.abc import Iterator, Mapping

import onnx

from ir import limits
from ir.onnx.reading import bodies_of


def without_shadowing(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with a new name for each tensor that hides an outer one."""
    if not _shadows(model.graph, frozenset(), 0):
        return model
    model = copy.copy(model)
    _rename(model.graph, {}, set(_all_names(model.graph)))
    return model


def _stored(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    return [*graph.initializer, *(each.values for each in graph.sparse_initializer)]


def _defined(graph: onnx.GraphProto) -> list[str]:
    computed = [name for node in graph.node for name in node.output if name]
    return [*(each.name for each in graph.input), *(each.name for each in _stored(graph)), *computed]


def _all_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from _defined(graph)
    for subgraph in bodies_of(graph.node):
        yield from _all_names(subgraph)


def _shadows(graph: onnx.GraphProto, outer: frozenset[str], depth: int) -> bool:
    limits.enforce(depth, limits.MOST_NESTING, "the nesting of subgraphs")
    own, subgraphs = _defined(graph), bodies_of(graph.node)
    visible = outer.union(own) if subgraphs else outer
    return not outer.isdisjoint(own) or any(_shadows(each, visible, depth + 1) for each in subgraphs)


def _rename(graph: onnx.GraphProto, outer: Mapping[str, str], taken: set[str]) -> None:
    """`outer` gives the new name of everything that the graphs around this one define."""
    names = dict(outer)
    for name in dict.fromkeys(_defined(graph)):
        new, serial = name, 1
        while name in outer and new in taken:
            serial += 1
            new = f"{name}_{serial}"
        taken.add(new)
        names[name] = new
    for each in (*graph.input, *graph.output, *graph.value_info, *_stored(graph)):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for subgraph in bodies_of(graph.node):
        _rename(subgraph, names, taken)
