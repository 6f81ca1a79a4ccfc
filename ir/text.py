"""A graph as text that reads well and diffs well."""

import hashlib
from dataclasses import fields

import numpy as np

from ir.graph import Graph, Node
from ir.ops import Map
from ir.tensors import Array


def to_text(graph: Graph) -> str:
    lines = [f"symbol {each.name} in {each.low}..{each.high}" for each in graph.symbols]
    lines += [f"input {name!r}: {graph.types[name]}" for name in graph.inputs]
    lines += [_line(graph, node) for node in graph.nodes]
    lines += [f"output {public!r} = {name!r}" for public, name in graph.outputs.items()]
    return "\n".join(lines) + "\n"


def _line(graph: Graph, node: Node) -> str:
    arguments = [_constant(graph.constants[name]) if name in graph.constants else repr(name) for name in node.inputs]
    if not isinstance(node.op, Map):
        settings = node.op.attributes
        arguments += [f"{f.name}={settings[f.name]}" for f in fields(node.op) if settings[f.name] != f.default]
    line = f"{node.output!r}: {graph.types[node.output]} = {node.kind}({', '.join(arguments)})  # {node.name!r}"
    if span := graph.ranges.get(node.output):
        line += f", range {np.min(span.low):.6g}..{np.max(span.high):.6g}"
    return line


def _constant(value: Array) -> str:
    """Small ones in full; large ones by a hash, so that a diff shows when they change."""
    if value.size <= 4:
        return str(value.tolist()) if value.ndim else str(value)
    return f"{value.dtype}{list(value.shape)}@{hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()[:8]}"
