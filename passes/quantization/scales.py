"""Rounding activations: the nodes that stand for each format, how to write them, and how to read them back.

The result still has float weights, and reads the codes through Dequantize, so it can be run and rewritten as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ir import Array, Builder, Graph, Node, ops, rewrite
from ir.dims import highest
from ir.ops.windows import Pool
from ir.tensors import CODE, FLOAT
from passes.calibration.layers import is_shared
from passes.quantization.activations import LEAST_PEAK, PerRow, Split, Static
from passes.quantization.plan import Plan

QUICK = {"Silu": "QuickSilu", "Gelu": "QuickGelu"}  # as good, beside the rounding that follows
MOST_ROUNDED_IN_VAIN = 4  # bytes are a quarter of floats, so moving them repays rounding so many times the values


def insert_scales(plan: Plan) -> Graph:
    return rewrite(plan.graph, _Inserter(plan).rule)


class _Inserter:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._graph, self._formats = plan, plan.graph, plan.formats
        self._made: dict[str, str] = {}  # by tensor: its codes if its scales are static, or else its rounded values
        self._takers = {tensor: self._takers_of(tensor) for tensor in self._formats}

    def _takers_of(self, tensor: str) -> set[str]:
        """The nodes that read a tensor's codes in place of its float values."""
        if isinstance(self._formats[tensor], Split):  # its error is slight, and only a QConv can read its two rows
            return set()
        plan, nodes = self._plan, self._graph.consumers(tensor)
        choices = {node.output: plan.choices[node.output] for node in nodes if node.output in plan.choices}
        form, stays_float = self._formats[tensor], any(each.reason and not each.inputs for each in choices.values())
        needs_float = stays_float or any(node.name in plan.skipped for node in nodes)
        if isinstance(form, Static) and is_shared(self._graph, tensor) and not needs_float:
            return {node.output for node in nodes if form.codes.dtype == CODE or not isinstance(node.op, Pool)}
        return {name for name, choice in choices.items() if choice.inputs}

    def rule(self, builder: Builder, node: Node) -> str | None:
        op = ops.Map(QUICK[node.kind]) if node.kind in QUICK and node.name not in self._plan.skipped else node.op
        if (choice := self._plan.choices.get(node.output)) and choice.op:
            op = choice.op
        rounded = [name for name in node.inputs if node.output in self._takers.get(name, ())]
        if not rounded:
            return None if op is node.op else builder.emit(op, *node.inputs)
        form = self._formats[rounded[0]]
        if isinstance(op, ops.Conv) and isinstance(form, PerRow) and form.taps > 1:
            return _layer_on_patches(builder, node, op, form)
        if isinstance(op, Pool):
            return self._read(builder, node.inputs[0], op)
        return builder.emit(op, *(self._read(builder, name) if name in rounded else name for name in node.inputs))

    def _read(self, builder: Builder, tensor: str, pool: Pool | None = None) -> str:
        """The tensor's values after rounding. A pool works on the codes."""
        form = self._formats[tensor]
        if isinstance(form, PerRow):
            if tensor not in self._made:
                self._made[tensor] = _round_by_rows(builder, tensor, form)
            return self._made[tensor]
        if tensor not in self._made:
            others = {node.output for node in self._graph.consumers(tensor)} - self._takers[tensor]
            self._made[tensor] = self._codes(builder, tensor, form, is_only_use=not others)
        codes = builder.emit(pool, self._made[tensor]) if pool else self._made[tensor]
        return builder.emit(ops.Dequantize(), codes, _compact(form.scales), _compact(form.zero_points))

    def _codes(self, builder: Builder, x: str, form: Static, is_only_use: bool) -> str:
        """Round before whatever only moves the values: it then moves bytes, and the rounding joins the layer before."""
        node = builder.producer(x)
        if not (node and is_only_use and x not in self._graph.returned and _commutes(builder, node, form)):
            return _quantize(builder, x, form)
        moved = node.inputs[:1] if isinstance(node.op, ops.Pad | ops.MaxPool) else tuple(node.op.moved(node.inputs))
        joins_channels = isinstance(node.op, ops.Concat) and node.op.axis == builder.types[x].rank - 1
        inputs, start = [], 0
        for name in moved:
            channels = slice(start, start + highest(builder.types[name].channels))
            start = channels.stop if joins_channels else 0
            is_alone = name in self._graph.types and self._graph.only_consumer(name) is not None
            inputs.append(self._codes(builder, name, form.of_channels(channels), is_alone))
        if isinstance(node.op, ops.Pad):
            fill = builder.constants[_quantize(builder, node.inputs[1], form)]
            inputs.append(builder.constant(fill.flat[0]))
        reader, builder.origin = builder.origin, node.name
        result = builder.emit(node.op, *inputs, *node.inputs[len(inputs) :])
        builder.origin = reader
        return result


def _commutes(builder: Builder, node: Node, form: Static) -> bool:
    """Whether rounding the node's inputs gives the codes of its output, and is not much more work."""
    if not node.inputs:
        return False
    op, before, after = node.op, builder.types[node.inputs[0]], builder.types[node.output]
    if isinstance(op, ops.Concat):
        kinds = [builder.types[name] for name in node.inputs]
        return all(isinstance(kind.channels, int) and kind.max_bytes for kind in kinds)
    if not (op.is_move or isinstance(op, ops.MaxPool)) or node.inputs[0] in builder.constants:
        return False
    if isinstance(op, ops.Pad | ops.MaxPool) and form.codes.dtype != CODE:  # ONNX Runtime has neither for int16
        return False
    if not before.rank or before.channels != after.channels or not op.keeps_channels(before, after):
        return False
    if isinstance(op, ops.Pad):  # its value must have one code in all channels
        value = node.inputs[1]
        return value in builder.constants and not np.ptp(builder.constants[_quantize(builder, value, form)])
    return op.pools or before.max_bytes <= MOST_ROUNDED_IN_VAIN * after.max_bytes


def _quantize(builder: Builder, x: str, form: Static) -> str:
    codes = form.codes
    if codes.bottom:  # Quantize itself stops only at 0
        ends = (_compact((code - form.zero_points) * form.scales) for code in (codes.bottom, codes.top))
        x = builder.map("Clip", x, *ends)
    return builder.emit(ops.Quantize(codes.top), x, _compact(1 / form.scales), _compact(form.zero_points))


def _layer_on_patches(builder: Builder, node: Node, op: ops.Conv, form: PerRow) -> str:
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
    patches = _round_by_rows(builder, x, form, taps)
    return builder.emit(ops.Conv(), patches, filters.reshape(len(filters), 1, 1, -1), bias)


def _round_by_rows(builder: Builder, x: str, form: PerRow, taps: Callable[[str], list[str]] = lambda x: [x]) -> str:
    """evened = (x - centre) / scale;  code = round(evened * levels / max |evened|) + zero point"""
    gain, offset = 1 / form.scales, -form.centres / form.scales
    if (affine := builder.producer(x, "Fma")) and all(name in builder.constants for name in affine.inputs[1:]):
        x, own_gain, own_offset = affine.inputs  # as after a LayerNorm
        gain, offset = builder.constants[own_gain] * gain, builder.constants[own_offset] * gain + offset
    evened = builder.map("Fma", x, gain, offset)
    last, zero_point = builder.types[evened].rank - 1, float(form.zero_point)
    peaks = taps(builder.emit(ops.Reduce("peak", last), evened))
    peak = builder.map("Max", reduce(partial(builder.map, "Max"), peaks), LEAST_PEAK)
    row_gain = builder.map("Div", form.levels, peak)
    parts = [builder.emit(ops.Quantize(form.codes.top), each, row_gain, zero_point) for each in taps(evened)]
    codes = builder.emit(ops.Concat(last), *parts) if form.taps > 1 else parts[0]
    rounded = builder.emit(ops.Dequantize(), codes, builder.map("Mul", peak, 1 / form.levels), zero_point)
    return builder.map("Fma", rounded, np.tile(form.scales, form.taps), np.tile(form.centres, form.taps))


def _compact(per_channel: Array) -> Array:
    """One number, if all are the same."""
    values = per_channel.astype(np.float32)
    return values if np.ptp(values) else np.array(values[0])


@dataclass(frozen=True, eq=False)
class LayerInput:
    """A layer's input, as (tensor - zero point) * row scale * scale + offset.

    It is read from the graph and not from the plan, since a pass of the user's may have changed the nodes.
    """

    tensor: str  # codes, or else the float input itself
    zero_points: Array
    row_scales: str | None  # a tensor
    scales: Array
    offsets: Array

    @classmethod
    def of(cls, graph: Graph, x: str, dtype: np.dtype) -> "LayerInput":
        """Codes of another type than the layer's are read as the floats that they stand for."""
        found = _read_static(graph, x) or _read_per_row(graph, x)
        if found and graph.types[found.tensor].dtype == dtype:
            return found
        ones = np.ones(highest(graph.types[x].channels), FLOAT)
        return cls(x, 0 * ones, None, ones, 0 * ones)


def _read_static(graph: Graph, x: str) -> LayerInput | None:
    """Dequantize(codes, scales, zero points)"""
    if (node := _dequantizer(graph, x)) is None:
        return None
    codes, *operands = node.inputs
    scales, zero_points = (_per_channel(graph, name, x) for name in operands)
    if scales is None or zero_points is None or not np.all(scales > 0):
        return None
    whole = np.clip(np.rint(zero_points), 0, np.iinfo(graph.types[codes].dtype).max)
    return LayerInput(codes, whole, None, scales, (whole - zero_points) * scales)


def _read_per_row(graph: Graph, x: str) -> LayerInput | None:
    """Fma(Dequantize(codes, row scales, zero point), scales, centres)"""
    affine = graph.producer(x)
    if not affine or affine.kind != "Fma" or (node := _dequantizer(graph, affine.inputs[0])) is None:
        return None
    codes, row_scales, zero_point = node.inputs
    zero_points, scales, centres = (_per_channel(graph, name, x) for name in (zero_point, *affine.inputs[1:]))
    if zero_points is None or scales is None or centres is None:
        return None
    fits = graph.types[row_scales].channels == 1 and graph.types[codes].shape == graph.types[x].shape
    return LayerInput(codes, zero_points, row_scales, scales, centres) if fits else None


def _dequantizer(graph: Graph, x: str) -> Node | None:
    """The node that makes each element of x from a code of its own."""
    node = graph.producer(x)
    if not node or node.kind != "Dequantize":
        return None
    codes = graph.types[node.inputs[0]]
    return node if codes.dtype != FLOAT and codes.shape == graph.types[x].shape else None


def _per_channel(graph: Graph, constant: str, x: str) -> Array | None:
    """A constant's value for each channel of x, unless it varies along another axis."""
    ones = np.ones(highest(graph.types[x].channels), FLOAT)
    fits = constant in graph.constants and graph.types[constant].shape in ((), ones.shape)
    return graph.constants[constant] * ones if fits else None
