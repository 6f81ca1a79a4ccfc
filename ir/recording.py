"""Looking at tensors inside branches and loops, which a run computes any number of times."""

from collections.abc import Iterable
from dataclasses import replace

from ir.dims import Shape, highest, product, symbol, symbols_in
from ir.graph import Graph, Node
from ir.guards import ALWAYS
from ir.ops import Recorded
from ir.regions import Flow, has_control_flow

RECORD_BYTES = 1 << 24  # for a tensor in a loop: far more rows than calibration draws from one sample


def showing(graph: Graph, tensors: Iterable[str]) -> Graph:
    """A graph that returns these tensors, each under its own name, and perhaps others.

    One that lies in a branch or a loop comes back as a `Recorded`: with no rows if the run never computed it.
    """
    outputs = {name: name for name in tensors}
    if not has_control_flow(graph):
        return graph.with_outputs(outputs)
    flow, nodes, types = Flow(graph), list(graph.nodes), dict(graph.types)
    for name in outputs:
        if name in flow.turns and (flow.loops[name] or flow.guards[name] != ALWAYS):
            record = outputs[name] = f"the record of {name}"
            op = Recorded(_record_shape(flow, name))
            nodes.append(Node(op, (name,), record, graph.nodes[flow.turns[name]].name))
            types[record] = op.infer(types[name])
    # The model's own outputs decide which branches run.
    outputs |= {name: name for name in graph.returned if name not in outputs}
    return replace(graph, nodes=tuple(nodes), types=types).with_outputs(dict(sorted(outputs.items())))


def _record_shape(flow: Flow, tensor: str) -> Shape:
    kind = flow.graph.types[tensor]

    def is_steady(shape: Shape) -> bool:
        return not any(flow.loops[flow.graph.definers[each]] for each in symbols_in(shape))

    inner = kind.shape[1:] if kind.rank > 1 else kind.shape
    while not is_steady(inner):
        inner = inner[1:]
    entry_bytes = max(1, highest(product(inner)) * kind.dtype.itemsize)
    room = max(kind.max_bytes, RECORD_BYTES if flow.loops[tensor] else 0)
    return symbol(f"entries of {tensor}", 0, max(1, -(-room // entry_bytes))), *inner
