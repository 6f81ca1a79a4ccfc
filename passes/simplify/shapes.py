"""Deriving every tensor's type."""

from dataclasses import dataclass, replace

from ir import Graph, GraphError, TensorType
from passes.context import Context


@dataclass(frozen=True)
class InferShapes:
    """Derive every type afresh from those of the inputs, by the operators' type rules."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        types = {name: graph.types[name] for name in graph.inputs}
        types |= {name: TensorType.of(value) for name, value in graph.constants.items()}
        for node in graph.nodes:
            try:
                types[node.output] = node.op.infer(*(types[name] for name in node.inputs))
            except GraphError as error:
                raise GraphError(f"node {node.name!r} ({node.kind}): {error}") from None
        return replace(graph, types=types).with_outputs(graph.outputs)
