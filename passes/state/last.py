"""Outputs of which only the last position is wanted, as the logits of a prompt are."""

from dataclasses import dataclass, replace

from ir import Graph, Node, UserError
from ir.errors import nearest
from ir.ops import Slice
from passes.context import Context
from passes.simplify import TrimWork


@dataclass(frozen=True)
class KeepLast:
    """Cut the outputs under `keep_last`, and compute no more than is left. Calibration has seen all their positions."""

    def __call__(self, graph: Graph, context: Context) -> tuple[Graph, Context]:
        def cut(whole: Graph) -> Graph:
            return TrimWork()(with_last_only(whole, context.config.keep_last), context)

        if context.config.passes:  # they may yet change the graph, and the report must then judge what they made
            return cut(graph), replace(context, reference=context.reference and cut(context.reference))
        return cut(graph), replace(context, uncut=graph)


def with_last_only(graph: Graph, axes: dict[str, int]) -> Graph:
    nodes, types, outputs = list(graph.nodes), dict(graph.types), dict(graph.outputs)
    for name, axis in checked_axes(graph, axes).items():
        tensor, last = graph.outputs[name], f"the last of {name}"
        op, producer = Slice(axis, types[tensor].shape[axis] - 1, 1), graph.producer(tensor)
        nodes.append(Node(op, (tensor,), last, producer.name if producer else name))
        types[last], outputs[name] = op.infer(types[tensor]), last
    return replace(graph, nodes=tuple(nodes), types=types, outputs=outputs)


def checked_axes(graph: Graph, axes: dict[str, int]) -> dict[str, int]:
    """The setting, with its axes counted from the front."""
    checked = {}
    for name, axis in axes.items():
        if name not in graph.outputs:
            cure = f"Use the name of an output, such as {nearest(name, graph.outputs)}."
            raise UserError(f"the model has no output named {name!r}", place="keep_last", cure=cure)
        kind = graph.types[graph.outputs[name]]
        if not -kind.rank <= axis < kind.rank:
            cure = "Give the axis of the positions, counted from 0. For a language model's logits it is 1."
            raise UserError(f"output {name!r} is {kind}, which has no axis {axis}", place="keep_last", cure=cure)
        if name in graph.state.values():
            cure = "Leave it out of `keep_last`, or out of `state`."
            raise UserError(f"output {name!r} is state, which the next run needs whole", place="keep_last", cure=cure)
        checked[name] = axis % kind.rank
    return checked
