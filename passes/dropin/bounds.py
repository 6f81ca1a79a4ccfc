"""Bounds for a recorded model's sizes: well beyond those that were seen, as far as the model allows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx

from ir import Graph, UserError
from ir.dims import ceil_div
from ir.onnx import import_model, model_inputs
from ir.onnx.reading import all_nodes

Span: TypeAlias = tuple[int, int]
Spans: TypeAlias = dict[str, list[Span]]  # by input, for each axis

MOST_CHANNELS = 4  # an axis that was never longer, and never changed, holds colours or coordinates
LARGEST_TENSOR_BYTES = 1 << 30  # a run reserves room for a few at their bounds, which a small machine must grant


@dataclass(frozen=True)
class Room:
    """How far to go beyond what was seen."""

    factor: int  # times the largest size
    least_batch: int = 0  # 0: a batch that never changed stays as it is
    least_length: int = 0  # likewise, for the other axes

    def widen(self, span: Span, is_batch: bool) -> Span:
        low, high = span
        is_batch = is_batch or span == (1, 1)  # as in a recurrent state, whose batch is not its first axis
        least = self.least_batch if is_batch else self.least_length
        holds_channels = not is_batch and 0 < high <= MOST_CHANNELS
        if low == high and (holds_channels or not least):
            return span
        wanted = max(self.factor * high, least, 1)
        step = 1 << max(wanted.bit_length() - 2, 0)
        return min(low, 1), ceil_div(wanted, step) * step  # a round number: 2048, 3072, 4096, 6144...


# The most generous first. 512 is the length of most text encoders, and 32 the batch of most libraries.
ROOMS = [
    Room(4, least_batch=32, least_length=512),
    Room(4, least_batch=4, least_length=512),
    Room(4, least_length=512),
    Room(3, least_length=512),
    Room(2, least_length=512),
    Room(2),
]


def seen_spans(folder: Path) -> Spans:
    """The least and greatest sizes of all the processes that have recorded the model."""
    spans: Spans = {}
    for file in sorted(folder.glob("*.json")):
        for name, axes in json.loads(file.read_bytes()).items():
            spans[name] = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(axes, spans.get(name, axes))]
    return spans


def generous_shapes(model: onnx.ModelProto, seen: Spans) -> Spans:
    """For the inputs with symbolic axes, the widest bounds at which the model imports and stays of a modest size."""
    symbolic = _symbolic_inputs(model, seen)
    if not symbolic:
        return {}
    candidates = [_widened(symbolic, seen, room) for room in ROOMS]
    exact = {name: seen[name] for name in symbolic}
    for index, shapes in enumerate([*candidates, exact]):
        if shapes in candidates[:index]:  # tried already
            continue
        try:
            graph = import_model(model, shapes)
        except UserError:
            continue
        if output := _output_that_loses_an_axis(model, graph, _least_sizes(shapes, seen)):
            if shapes == exact:
                cause = "a Squeeze with no axes makes its rank differ between the calls, but a bundle's is fixed"
                raise UserError(cause, place=f"output {output!r}", cure="Export the model with that Squeeze's axes.")
        elif shapes == exact or _largest_symbolic_bytes(graph) <= LARGEST_TENSOR_BYTES:
            return shapes
    return candidates[-1]  # the bounds are not the obstacle: the build will name it, or overcome it with the samples


def _symbolic_inputs(model: onnx.ModelProto, seen: Spans) -> dict[str, Sequence[int | str]]:
    symbolic: dict[str, Sequence[int | str]] = {}
    for each in model_inputs(model):
        if each.name not in seen:
            continue
        if each.dims is None:
            symbolic[each.name] = [f"{each.name}[{axis}]" for axis in range(len(seen[each.name]))]
        elif any(isinstance(dim, str) for dim in each.dims):
            symbolic[each.name] = each.dims
    return symbolic


def _least_sizes(shapes: Spans, seen: Spans) -> dict[str, list[int]]:
    """The least batch that the bounds allow. Other axes have the least that was seen, as a model may refuse 1 there."""
    return {name: [low for low, _ in spans[:1] + seen[name][1:]] for name, spans in shapes.items()}


def _output_that_loses_an_axis(model: onnx.ModelProto, graph: Graph, least: Mapping[str, list[int]]) -> str | None:
    """ONNX Runtime squeezes a symbolic axis away when it is 1. A bundle keeps it, which would mislead the program."""
    squeezes = (node for node in all_nodes(model.graph.node) if node.op_type == "Squeeze")
    if all(node.attribute or any(node.input[1:]) for node in squeezes):  # they name their axes
        return None
    try:
        smallest = import_model(model, least)
    except UserError:
        return None
    for output, tensor in graph.outputs.items():
        if graph.types[tensor].rank != smallest.types[smallest.outputs[output]].rank:
            return output
    return None


def _largest_symbolic_bytes(graph: Graph) -> int:
    return max((kind.max_bytes for kind in graph.types.values() if not kind.is_static), default=0)


def _widened(declared: Mapping[str, Sequence[int | str]], seen: Spans, room: Room) -> Spans:
    batches = {dims[0] for dims in declared.values() if len(dims) > 1}  # by name, so that its axes all agree
    return {
        name: [
            room.widen(span, dim in batches) if isinstance(dim, str) else span for dim, span in zip(dims, seen[name])
        ]
        for name, dims in declared.items()
    }
