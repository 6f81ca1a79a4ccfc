"""Outputs of which only the last position is wanted, as the logits of a prompt are."""

from dataclasses import dataclass, replace

from ir import Graph, Node, UserError
from ir.errors import nearest
from ir.ops import Slice
from passes.context import Context
from passes.evaluation.results import logits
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
    for name, axis in checked_axes(graph, axes).items():
        length = graph.types[graph.outputs[name]].shape[axis]
        graph = with_sliced_output(graph, name, Slice(axis, length - 1, 1), f"the last of {name}")
    return graph


def with_sliced_output(graph: Graph, output: str, op: Slice, tensor: str) -> Graph:
    """The output becomes a slice of what it was, in a new tensor of this name."""
    whole = graph.outputs[output]
    producer = graph.producer(whole)
    return replace(
        graph,
        nodes=(*graph.nodes, Node(op, (whole,), tensor, producer.name if producer else output)),
        types={**graph.types, tensor: op.infer(graph.types[whole])},
        outputs={**graph.outputs, output: tensor},
    )


def checked_axes(graph: Graph, axes: dict[str, int]) -> dict[str, int]:
    """The setting, with its axes counted from the front."""
    checked = {}
    for name, axis in axes.items():
        if name not in graph.outputs:
            cure = f"Use the name of an output, such as {nearest(name, graph.outputs)}."
            raise UserError(f"the model has no output named {name!r}", place="keep_last", cure=cure)
        kind = graph.types[graph.outputs[name]]
        cure = "Give the axis of the positions, counted from 0. For a language model's logits it is 1."
        if not -kind.rank <= axis < kind.rank:
            raise UserError(f"output {name!r} is {kind}, which has no axis {axis}", place="keep_last", cure=cure)
        has_classes = graph.outputs[name] in logits(graph) and isinstance(kind.channels, int)
        if has_classes and axis in (-1, kind.rank - 1):  # -1 is easily taken for "the last position"
            cause = f"output {name!r} is {kind}, whose axis {axis} holds its classes"
            raise UserError(cause, place="keep_last", cure=cure)
        if name in graph.state.values():
            cure = "Leave it out of `keep_last`, or out of `state`."
            raise UserError(f"output {name!r} is state, which the next run needs whole", place="keep_last", cure=cure)
        checked[name] = axis % kind.rank
    return checked
