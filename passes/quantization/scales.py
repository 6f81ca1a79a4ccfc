"""The pass that rounds activations. Its result still has float weights, and reads the codes through Dequantize."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ir import Array, Builder, Graph, Node, ops, rewrite
from ir.dims import highest
from ir.ops.windows import Pool
from passes.calibration.layers import is_shared
from passes.config.settings import Config
from passes.context import Context
from passes.quantization.choices import Choice
from passes.quantization.encodings import PerRow, Static
from passes.quantization.options import skipped
from passes.quantization.plan import make_plan

QUICK = {"Silu": "QuickSilu", "Gelu": "QuickGelu"}  # as good, beside the rounding that follows
LEAST_PEAK = 1e-30


@dataclass(frozen=True)
class Rehearsal:
    question: tuple[Graph, Config, dict[str, str]]
    graph: Graph
    plan: dict[str, Choice]


@dataclass(frozen=True)
class InsertScales:
    """Decide how each layer is computed, in `context.plan`, and put Quantize and Dequantize before it."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        question = graph, context.config, dict(context.widened)
        # A pass of the user's may have changed the statistics in place.
        if context.config.passes or not context.rehearsal or context.rehearsal.question != question:
            context.rehearsal = Rehearsal(question, rewrite(graph, Inserter(graph, context).rule), context.plan)
        context.plan = context.rehearsal.plan
        return context.rehearsal.graph


class Inserter:
    def __init__(self, graph: Graph, context: Context) -> None:
        context.plan, self._encodings = make_plan(graph, context)
        self._graph, self._skipped = graph, skipped(graph, context)
        self._made: dict[str, str] = {}  # by tensor: its codes if its scales are static, or else its rounded values
        self._readers: dict[str, set[str]] = {}  # by tensor: the nodes that take its codes
        for tensor, encoding in self._encodings.items():
            nodes = graph.consumers(tensor)
            choices = {node.output: context.plan[node.output] for node in nodes if node.output in context.plan}
            takers = {name for name, choice in choices.items() if choice.precision == encoding.precision}
            is_wanted = any(c.reason for c in choices.values()) or any(n.name in self._skipped for n in nodes)
            if isinstance(encoding, Static) and is_shared(graph, tensor) and not is_wanted:
                takers = {node.output for node in nodes}
            self._readers[tensor] = takers

    def rule(self, builder: Builder, node: Node) -> str | None:
        op = ops.Map(QUICK[node.kind]) if node.kind in QUICK and node.name not in self._skipped else node.op
        rounded = [name for name in node.inputs if node.output in self._readers.get(name, ())]
        if not rounded:
            return None if op is node.op else builder.emit(op, *node.inputs)
        encoding = self._encodings[rounded[0]]
        if isinstance(op, ops.Conv) and isinstance(encoding, PerRow) and encoding.taps > 1:
            return _layer_on_patches(builder, node, op, encoding)
        if isinstance(op, Pool):
            return self._read(builder, node.inputs[0], op)
        return builder.emit(op, *(self._read(builder, name) if name in rounded else name for name in node.inputs))

    def _read(self, builder: Builder, tensor: str, pool: Pool | None = None) -> str:
        """The tensor's values after rounding. A pool works on the codes."""
        encoding = self._encodings[tensor]
        if isinstance(encoding, PerRow):
            if tensor not in self._made:
                self._made[tensor] = _round_by_rows(builder, tensor, encoding)
            return self._made[tensor]
        if tensor not in self._made:
            others = {node.output for node in self._graph.consumers(tensor)} - self._readers[tensor]
            self._made[tensor] = self._codes(builder, tensor, encoding, not others)
        codes = builder.emit(pool, self._made[tensor]) if pool else self._made[tensor]
        return builder.emit(ops.Dequantize(), codes, _compact(encoding.steps), _compact(encoding.zeros))

    def _codes(self, builder: Builder, x: str, encoding: Static, is_only_use: bool) -> str:
        """Round before whatever only moves the values: it then moves bytes, and the rounding joins the layer before."""
        node = builder.producer(x)
        if not (node and is_only_use and x not in self._graph.returned and _commutes(builder, node, encoding)):
            return _quantize(builder, x, encoding)
        moved = node.inputs if isinstance(node.op, ops.Concat) else node.inputs[:1]
        joins_channels = isinstance(node.op, ops.Concat) and node.op.axis == builder.types[x].rank - 1
        inputs, start = [], 0
        for name in moved:
            own = slice(start, start + highest(builder.types[name].channels))
            start = own.stop if joins_channels else 0
            alone = name in self._graph.types and self._graph.only_consumer(name) is not None
            inputs.append(
                self._codes(builder, name, Static(encoding.steps[own], encoding.zeros[own], encoding.codes), alone)
            )
        if isinstance(node.op, ops.Pad):
            fill = builder.constants[_quantize(builder, node.inputs[1], encoding)]
            inputs.append(builder.constant(fill.flat[0]))
        reader, builder.origin = builder.origin, node.name
        result = builder.emit(node.op, *inputs, *node.inputs[len(inputs) :])
        builder.origin = reader
        return result


def _commutes(builder: Builder, node: Node, encoding: Static) -> bool:
    """Whether rounding the node's inputs gives the codes of its output, and is not much more work."""
    if not node.inputs:
        return False
    op, before, after = node.op, builder.types[node.inputs[0]], builder.types[node.output]
    if isinstance(op, ops.Concat):
        return all(
            isinstance(kind.channels, int) and kind.max_bytes for kind in map(builder.types.__getitem__, node.inputs)
        )
    if not before.rank or before.channels != after.channels or node.inputs[0] in builder.constants:
        return False
    if isinstance(op, ops.Pad) and node.inputs[1] in builder.constants:
        return not np.ptp(builder.constants[_quantize(builder, node.inputs[1], encoding)])
    if isinstance(op, ops.Slice | ops.Gather):
        return op.axis < before.rank - 1 and before.max_bytes <= 4 * after.max_bytes
    if isinstance(op, ops.Transpose):
        return op.perm[-1] == before.rank - 1
    return isinstance(op, ops.MaxPool | ops.Reshape | ops.Expand)


def _quantize(builder: Builder, x: str, encoding: Static) -> str:
    if encoding.codes[0]:
        x = builder.map("Clip", x, *(_compact((code - encoding.zeros) * encoding.steps) for code in encoding.codes))
    return builder.emit(ops.Quantize(encoding.top), x, _compact(1 / encoding.steps), _compact(encoding.zeros))


def _layer_on_patches(builder: Builder, node: Node, op: ops.Conv, encoding: PerRow) -> str:
    """One sum can have only one scale, so each patch is rounded by itself, for a pointwise layer to read."""
    x, weights, bias = node.inputs
    _, height, width = op.positions(builder.shape(x))

    def taps(padded: str) -> list[str]:
        starts = (np.multiply(cell, op.dilations).tolist() for cell in np.ndindex(*op.kernel))
        return [
            builder.slice(builder.slice(padded, 1, top, height, op.strides[0]), 2, left, width, op.strides[1])
            for top, left in starts
        ]

    if any(op.pads):
        x = builder.emit(ops.Pad((0, *op.pads[:2], 0), (0, *op.pads[2:], 0)), x, 0.0)
    filters = builder.constants[weights]
    patches = _round_by_rows(builder, x, encoding, taps)
    return builder.emit(ops.Conv(), patches, filters.reshape(len(filters), 1, 1, -1), bias)


def _round_by_rows(builder: Builder, x: str, encoding: PerRow, taps: Callable[[str], list[str]] = lambda x: [x]) -> str:
    gain, offset = 1 / encoding.steps, -encoding.centres / encoding.steps
    if (affine := builder.producer(x, "Fma")) and all(name in builder.constants for name in affine.inputs[1:]):
        x, own_gain, own_offset = affine.inputs  # as after a LayerNorm
        gain, offset = builder.constants[own_gain] * gain, builder.constants[own_offset] * gain + offset
    evened = builder.map("Fma", x, gain, offset)
    last = builder.types[evened].rank - 1
    peaks = taps(builder.emit(ops.Reduce("peak", last), evened))
    peak = builder.map("Max", reduce(partial(builder.map, "Max"), peaks), LEAST_PEAK)
    row_gain = builder.map("Div", encoding.levels, peak)
    parts = [builder.emit(ops.Quantize(encoding.top), each, row_gain, float(encoding.zero)) for each in taps(evened)]
    codes = builder.emit(ops.Concat(last), *parts) if encoding.taps > 1 else parts[0]
    rounded = builder.emit(ops.Dequantize(), codes, builder.map("Mul", peak, 1 / encoding.levels), float(encoding.zero))
    return builder.map("Fma", rounded, *(np.tile(each, encoding.taps) for each in (encoding.steps, encoding.centres)))


def _compact(per_channel: Array) -> Array:
    """One number, if all are the same."""
    values = per_channel.astype(np.float32)
    return values if np.ptp(values) else np.array(values[0])
