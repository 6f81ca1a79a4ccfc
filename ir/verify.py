"""The invariants that hold between passes."""

import numpy as np

from ir.errors import GraphError, require
from ir.graph import Graph
from ir.ops import QConv
from ir.tensors import TensorType


def verify(graph: Graph) -> None:
    """Raise a GraphError that names the first broken invariant."""
    require(isinstance(graph, Graph), f"a pass must return a Graph, not {type(graph).__name__}")
    defined = {*graph.inputs, *graph.constants}
    require(len(defined) == len(graph.inputs) + len(graph.constants), "an input is repeated, or is also a constant")
    for name in (*graph.inputs, *graph.constants, *(node.output for node in graph.nodes)):
        require(name in graph.types, f"{name!r} has no type")
    for name, value in graph.constants.items():
        if (value.dtype, value.shape) != ((kind := graph.types[name]).dtype, kind.shape):
            raise GraphError(f"constant {name!r} is {TensorType.of(value)}, but declared {kind}")
    for node in graph.nodes:
        try:
            for name in node.inputs:
                require(name in defined, f"it reads {name!r}, which nothing before it computes")
            require(node.output not in defined, f"{node.output!r} is computed twice")
            inferred, declared = node.op.infer(*graph.input_types(node)), graph.types[node.output]
            if inferred != declared:  # two symbolic shapes can be equal in ways that only a run shows
                loosely = (inferred.dtype, inferred.rank) == (declared.dtype, declared.rank)
                agree = loosely and not (inferred.is_static and declared.is_static)
                require(agree, f"it gives {inferred}, but {node.output!r} is declared {declared}")
            if isinstance(node.op, QConv):
                require(all(name in graph.constants for name in node.inputs[1:]), "its weights are not constants")
        except (GraphError, TypeError) as error:
            raise GraphError(f"node {node.name!r} ({node.kind}): {error}") from None
        defined.add(node.output)
    for public, name in graph.outputs.items():
        require(name in defined, f"nothing computes the output {public!r}")
    for name, output in graph.state.items():
        require(name in graph.inputs and output in graph.outputs, f"the state {name!r}: {output!r} does not exist")
        before, after = graph.types[name], graph.types[graph.outputs[output]]
        require((before.dtype, before.rank) == (after.dtype, after.rank), f"{output!r} cannot become {name!r}")
    for name, span in graph.ranges.items():
        require(name in defined, f"{name!r} has a range, but is not in the graph")
        sound = np.all(np.isfinite(span.low) & np.isfinite(span.high) & (span.low <= span.high))
        require(sound, f"the range of {name!r} is not finite, or its low end is above its high end")
