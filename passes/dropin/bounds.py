"""Bounds for a recorded model's sizes: well beyond those that were seen, as far as the model allows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx

from ir import UserError
from ir.dims import ceil_div
from ir.onnx import import_model, model_inputs

Span: TypeAlias = tuple[int, int]
Spans: TypeAlias = dict[str, list[Span]]  # by input, for each axis

MOST_CHANNELS = 4  # an axis that was never longer, and never changed, holds colours or coordinates
LARGEST_TENSOR_BYTES = 1 << 30  # a run reserves room for a few at their bounds, which a small machine must grant


@dataclass(frozen=True)
class Room:
    """How far to go beyond what was seen."""

    factor: int
    least_batch: int = 0  # 0: a batch that never changed stays as it is
    least_length: int = 0  # likewise, for the other axes

    def widen(self, span: Span, is_batch: bool) -> Span:
        low, high = span
        is_batch = is_batch or span == (1, 1)  # as in a recurrent state, whose batch is not its first axis
        least = self.least_batch if is_batch else self.least_length
        if low == high and (not least or (not is_batch and 0 < high <= MOST_CHANNELS)):
            return span
        wanted = max(self.factor * high, least, 1)
        step = 1 << max(wanted.bit_length() - 2, 0)
        return min(low, 1), ceil_div(wanted, step) * step  # a round number: 2048, 3072, 4096, 6144...


# The most generous first. 512 is the length of most text encoders, and 32 the batch of most libraries.
ROOMS = [Room(4, 32, 512), Room(4, 4, 512), Room(4, 0, 512), Room(3, 0, 512), Room(2, 0, 512), Room(2)]


def seen_spans(folder: Path) -> Spans:
    """The least and greatest sizes of all the processes that have recorded the model."""
    spans: Spans = {}
    for file in sorted(folder.glob("*.json")):
        for name, axes in json.loads(file.read_bytes()).items():
            spans[name] = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(axes, spans.get(name, axes))]
    return spans


def generous_shapes(model: onnx.ModelProto, seen: Spans) -> Spans:
    """For the inputs with symbolic axes, the widest bounds at which the model imports and stays of a modest size."""
    declared = {each.name: each.dims for each in model_inputs(model) if each.name in seen}
    symbolic = {
        name: [f"{name}[{axis}]" for axis in range(len(seen[name]))] if dims is None else dims
        for name, dims in declared.items()
        if dims is None or any(isinstance(dim, str) for dim in dims)
    }
    if not symbolic:
        return {}
    candidates = [_widened(symbolic, seen, room) for room in ROOMS]
    exact = {name: seen[name] for name in symbolic}
    for index, shapes in enumerate([*candidates, exact]):
        if shapes in candidates[:index]:
            continue
        try:
            graph = import_model(model, shapes)
        except UserError:
            continue
        if (
            shapes == exact
            or max(kind.max_bytes for kind in graph.types.values() if not kind.is_static) <= LARGEST_TENSOR_BYTES
        ):
            return shapes
    return candidates[-1]  # the bounds are not the obstacle: the build will name it, or overcome it with the samples


def _widened(declared: Mapping[str, Sequence[int | str]], seen: Spans, room: Room) -> Spans:
    batches = {dims[0] for dims in declared.values() if len(dims) > 1}  # by name, so that its axes all agree
    return {
        name: [
            room.widen(span, dim in batches) if isinstance(dim, str) else span for dim, span in zip(dims, seen[name])
        ]
        for name, dims in declared.items()
    }
