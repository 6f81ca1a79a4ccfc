"""Inlining a model's own functions."""

import copy
from collections.abc import Iterable
from typing import TypeAlias

import networkx as nx
import onnx
import onnx.inliner

from ir import limits
from ir.errors import UserError
from ir.onnx.reading import all_nodes
from ir.onnx.registry import IMPORTERS, canonical
from ir.onnx.structure import DAMAGED, opsets_agree, opsets_of

Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model without its own functions, but for those that have an importer."""
    _check_expansion(model)
    if not model.functions:
        return model
    model, opset = copy.copy(model), opsets_of(model).get("", 0)
    _pass_defaults(model)
    # The inliner converts between opsets only where the model declares types, so spare it where nothing would change.
    for function in model.functions:
        operators = [node.op_type for node in all_nodes(function.node)]
        for entry in function.opset_import:
            if opset and not canonical(entry.domain) and opsets_agree(entry.version, opset, operators):
                entry.version = opset
    kept = [(each.domain, each.name) for each in model.functions if (canonical(each.domain), each.name) in IMPORTERS]
    if kept:
        return onnx.inliner.inline_selected_functions(model, kept, exclude=True)
    return onnx.inliner.inline_local_functions(model, convert_version=True)


def _key(function: onnx.FunctionProto) -> Key:
    return function.domain, function.name, function.overload


def _callee(node: onnx.NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def _pass_defaults(model: onnx.ModelProto) -> None:
    """Make every call spell out the attributes that it leaves to their defaults, which onnx's inliner would drop.

    A function may hand on an attribute that only some of its callers give, and the inner default then counts for the
    others. So each set of attributes gets its own overload of the function.
    """
    functions = {_key(each): each for each in model.functions}
    overloads: dict[tuple[Key, frozenset[str]], onnx.FunctionProto] = {}

    def complete(nodes: Iterable[onnx.NodeProto], available: frozenset[str]) -> None:
        for node in all_nodes(nodes):
            for index, attribute in reversed(list(enumerate(node.attribute))):
                if attribute.ref_attr_name and attribute.ref_attr_name not in available:
                    del node.attribute[index]
            if (key := _callee(node)) in functions:
                given = {each.name for each in node.attribute}
                node.attribute.extend(each for each in functions[key].attribute_proto if each.name not in given)
                if (canonical(node.domain), node.op_type) not in IMPORTERS:
                    node.overload = overload(key, frozenset(each.name for each in node.attribute))

    def overload(key: Key, available: frozenset[str]) -> str:
        if (key, available) not in overloads:
            function = overloads[key, available] = copy.copy(functions[key])
            function.overload = f"overload {len(overloads)}"
            complete(function.node, available)
        return overloads[key, available].overload

    complete(model.graph.node, frozenset())
    del model.functions[:]
    model.functions.extend(overloads.values())


def _check_expansion(model: onnx.ModelProto) -> None:
    """Count before inlining, since a few functions that call each other twice make billions of nodes."""
    calls = {_key(each): [_callee(node) for node in all_nodes(each.node)] for each in model.functions}
    network = nx.DiGraph({key: [callee for callee in callees if callee in calls] for key, callees in calls.items()})
    if not nx.is_directed_acyclic_graph(network):
        (_, name, _), _ = nx.find_cycle(network)[0]
        raise UserError("a function calls itself", place=f"function {name!r}", cure=DAMAGED)
    limits.enforce(nx.dag_longest_path_length(network), limits.MOST_NESTING, "the nesting of functions")
    counts: dict[Key, int] = {}
    for key in reversed(list(nx.topological_sort(network))):
        counts[key] = sum(counts.get(callee, 1) for callee in calls[key])
    total = sum(counts.get(_callee(node), 1) for node in all_nodes(model.graph.node))
    limits.enforce(total, limits.MOST_NODES, "the number of nodes")
