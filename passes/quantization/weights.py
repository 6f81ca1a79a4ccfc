"""The pass that rounds weights, and folds into them the scales of the codes that they read."""

from dataclasses import dataclass

import numpy as np

from ir import Array, Builder, Graph, Node, ops, rewrite
from ir.dims import highest
from ir.tensors import CODE, FLOAT
from passes.calibration.layers import by_weight, filters, layers
from passes.calibration.methods import admm_scale
from passes.context import Context, Decision
from passes.quantization.options import skipped
from passes.quantization.rounding import choose_scales, round_filters, weight_limit
from passes.support import cache, memory
from passes.support.parallel import in_parallel

LEAST_TABLE = (512, 16)  # rows and columns; a smaller one would add noise to save a few kilobytes


@dataclass(frozen=True, eq=False)
class Source:
    """A layer's input, as (tensor - zero) * size * step + offset. The size is a tensor, with a value for each row."""

    tensor: str
    zeros: Array
    size: str | None
    steps: Array
    offsets: Array

    @classmethod
    def of(cls, graph: Graph, x: str) -> "Source":
        """Reads what `insert_scales` wrote. Anything else is a float input."""
        ones = np.ones(highest(graph.types[x].channels), FLOAT)

        def per_channel(node: Node | None, kind: str, *indices: int) -> list[Array]:
            names = [node.inputs[index] for index in indices] if node and node.kind == kind else []
            fit = all(name in graph.constants and graph.types[name].shape in ((), ones.shape) for name in names)
            return [graph.constants[name] * ones for name in names] if fit else []

        def has_codes(node: Node) -> bool:
            return (
                graph.types[node.inputs[0]].dtype == CODE and graph.types[node.inputs[0]].shape == graph.types[x].shape
            )

        last = graph.producer(x)
        if last and (found := per_channel(last, "Dequantize", 1, 2)) and has_codes(last) and np.all(found[0] > 0):
            steps, zeros = found
            whole = np.clip(np.rint(zeros), 0, 255)
            return cls(last.inputs[0], whole, None, steps, (whole - zeros) * steps)
        if last and (found := per_channel(last, "Fma", 1, 2)) and (rows := graph.producer(last.inputs[0])):
            zero = per_channel(rows, "Dequantize", 2)
            if zero and has_codes(rows) and graph.types[rows.inputs[1]].channels == 1:
                return cls(rows.inputs[0], zero[0], rows.inputs[1], *found)
        return cls(x, 0 * ones, None, ones, 0 * ones)


@dataclass(frozen=True, eq=False)
class Rounded:
    """A layer's int8 constants, and what they were made from, so that a second try at the model can reuse them."""

    original: Array
    settings: str
    weights: Array
    scales: Array
    correction: Array  # for the bias


@dataclass(frozen=True)
class QuantizeWeights:
    """Turn each layer of the plan into a QConv, and store embedding tables in 8 bits."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        _note_wide_layers(context)
        if not context.quantized or context.quantized[0] is not graph:
            context.quantized = graph, self._quantize(graph, context)
        return context.quantized[1]

    def _quantize(self, graph: Graph, context: Context) -> Graph:
        plan, kept = context.plan, skipped(graph, context)
        nodes = [node for node in layers(graph) if node.output in plan and plan[node.output].precision != "float"]
        sources = {node.output: Source.of(graph, node.inputs[0]) for node in nodes}
        rounded = in_parallel(lambda node: _round(graph, node, sources[node.output], context), nodes)
        context.rounded |= zip(sources, list(context.progress(rounded, "rounding weights", len(nodes))))

        def rule(builder: Builder, node: Node) -> str | None:
            if node.output in sources:
                op = ops.QConv(**node.op.attributes, density=plan[node.output].density)
                return _emit_layer(builder, op, node, sources[node.output], context.rounded[node.output])
            return _emit_table(builder, node) if _is_embedding(graph, node) and node.name not in kept else None

        return rewrite(graph, rule)


def _round(graph: Graph, node: Node, source: Source, context: Context) -> Rounded:
    settings, original, choice = context.config.quantization, graph.constants[node.inputs[1]], context.plan[node.output]
    rules = f"{choice.run} {choice.top} {settings.weights} {settings.weight_clamp}"
    key = cache.digest(rules, source.steps.tobytes(), source.offsets.tobytes())
    if (earlier := context.rounded.get(node.output)) and earlier.original is original and earlier.settings == key:
        return earlier
    weights, unit = filters(graph, node), source.steps.max()
    steps, offsets = by_weight(source.steps / unit, graph, node), by_weight(source.offsets, graph, node)
    folded, limit = weights * steps[:, None], weight_limit(weights.shape[2], settings.weight_clamp)
    if settings.weights == "auto":
        seen = context.statistics.correlations[node.output]
        codes, scales = round_filters(folded, steps, seen, choice.run, limit, choice.top)
        usual = seen.mean  # the bias makes the output right for this input
    else:
        scales, usual = choose_scales(folded, 0, limit)[0], offsets
        if settings.weights == "admm":
            live = folded.any(2)
            scales[live] = admm_scale(folded[live], scales[live] / 1.25, limit, 1000)
        codes = np.clip(np.rint(folded / scales[..., None]), -limit, limit).astype(np.int8)
    exact = np.vecdot(weights, usual[:, None].astype(FLOAT))
    correction = exact - scales * np.vecdot(codes.astype(FLOAT), ((usual - offsets) / steps)[:, None].astype(FLOAT))
    memory.release_constants()
    return Rounded(
        original, key, np.ascontiguousarray(codes).reshape(original.shape), scales.ravel() * unit, correction.ravel()
    )


def _emit_layer(builder: Builder, op: ops.QConv, node: Node, source: Source, rounded: Rounded) -> str:
    bias = builder.constants[node.inputs[2]] + rounded.correction
    own_bias = np.zeros_like(bias) if source.size else bias
    result = builder.emit(op, source.tensor, rounded.weights, rounded.scales, own_bias, source.zeros.astype(CODE))
    return builder.map("Fma", result, source.size, bias) if source.size else result


def _is_embedding(graph: Graph, node: Node) -> bool:
    table = graph.constants.get(node.inputs[0]) if node.op == ops.Gather(0) else None
    if table is None or table.dtype != FLOAT or table.ndim != 2 or not np.all(np.array(table.shape) >= LEAST_TABLE):
        return False
    return all(each.op == node.op for each in graph.consumers(node.inputs[0])) and bool(np.isfinite(table.sum()))


def _emit_table(builder: Builder, node: Node) -> str:
    """Columns are evened out, and then each row spans the codes."""
    table = builder.constants[node.inputs[0]]
    columns = np.sqrt(np.einsum("rc,rc->c", table, table) / len(table)) + np.float32(1e-20)
    codes, (steps, zeros) = np.empty(table.shape, CODE), np.empty((2, len(table), 1), FLOAT)
    for start in range(0, len(table), 1024):
        part = slice(start, start + 1024)
        rows = table[part] / columns
        low, high = rows.min(1, keepdims=True, initial=0), rows.max(1, keepdims=True, initial=0)
        steps[part] = np.maximum((high - low) / 255, 1e-20)
        zeros[part] = np.rint(-low / steps[part])
        codes[part] = np.clip(np.rint(rows / steps[part]) + zeros[part], 0, 255)
    picked = (builder.emit(node.op, each, node.inputs[1]) for each in (codes, steps, zeros))
    return builder.map("Mul", builder.emit(ops.Dequantize(), *picked), columns)


def _note_wide_layers(context: Context) -> None:
    wording = {"float": "kept in float", "weights": "input kept in float"}
    others = [decision for decision in context.decisions if decision.choice not in wording.values()]
    wide = [Decision(c.name, wording[c.precision], c.reason) for c in context.plan.values() if c.reason]
    context.decisions[:] = others + wide
