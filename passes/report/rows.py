"""The report's rows: one for each layer, and one for each tensor that is rounded."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ir import Array, Graph, Node, Range, model_name
from ir.dims import typical
from ir.ops import CachedAttention, QAttention, QConv
from ir.tensors import CODE, WIDE_CODE
from passes.codegen.program import StepInfo
from passes.context import Context
from passes.quantization.activations import PerRow, Split
from passes.report.comparison import Comparison, results_of
from passes.report.facts import Layer, Tensor

REARRANGEMENTS = ("Reshape", "Transpose", "Quantize")
BINS = 64
MARGIN = 0.04  # of a histogram's width, left empty at each end
SLACK = 1 / 510  # of a range: a value within half a code of it is only rounded


def work_by_layer(graph: Graph) -> dict[Node, int]:
    """The nodes that multiply and add, and how often at the typical sizes."""
    counts = {node: typical(node.op.macs(graph.types[node.output], *graph.input_types(node))) for node in graph.nodes}
    return {node: count for node, count in counts.items() if count}


def describe_tensors(
    graph: Graph, values: Mapping[str, Array], ranges: Mapping[str, Range | None]
) -> dict[str, Tensor]:
    seen = {name: rows for name, rows in values.items() if rows.size}
    return {name: _describe_tensor(_known_name(graph, name), rows, ranges[name]) for name, rows in seen.items()}


def _describe_tensor(name: str, rows: Array, chosen: Range | None) -> Tensor:
    finite = rows[np.isfinite(rows)].astype(np.float64)
    bounds = (float(np.min(chosen.low)), float(np.max(chosen.high))) if chosen else (0.0, 0.0)
    low, high = float(finite.min(initial=bounds[0])), float(finite.max(initial=bounds[1]))
    margin = max(MARGIN * (high - low), 1e-6 * abs(high), 1e-30)
    span = low - margin, high + margin
    counts = np.histogram(finite, BINS, span)[0].tolist()
    if chosen is None:
        return Tensor(name, span, counts)
    slack = SLACK * (chosen.high - chosen.low)
    clamped = float(np.mean((rows < chosen.low - slack) | (rows > chosen.high + slack)))
    median = float(np.median(chosen.low)), float(np.median(chosen.high))
    return Tensor(name, span, counts, bounds, None if median == bounds else median, clamped)


def describe_layers(
    graph: Graph,
    steps: Sequence[StepInfo],
    comparison: Comparison | None,
    tensors: Mapping[str, Tensor],
    context: Context,
) -> Iterator[Layer]:
    work, plan = work_by_layer(graph), context.plan.choices if context.plan else {}
    all_work, all_harm = sum(work.values()), sum(choice.harm for choice in plan.values())
    # A step that only rounds a layer's input bears its name too, but comes before the layer's own.
    kernels = {name: step.kernel for step in steps if step.macs for name in step.nodes}
    for node, macs in work.items():
        choice = next((plan[name] for name in results_of(graph, node) if name in plan), None)
        sqnr = comparison.sqnr.get(node) if comparison else None
        source, precision = choice.source if choice else node.inputs[0], _precision(graph, node)
        if choice and isinstance(choice.inputs, PerRow):
            precision += " per row, split" if isinstance(choice.inputs, Split) else " per row"
        yield Layer(
            name=node.name,
            operator=node.kind,
            input=_known_name(context.reference or graph, source),
            precision=precision,
            kernel=kernels.get(node.name, ""),
            work=macs / all_work,
            db=sqnr.db if sqnr else None,
            cosine=sqnr.cosine if sqnr else None,
            clamped=tensors[source].clamped if precision == "int8" and source in tensors else None,
            harm=float(choice.harm / all_harm) if choice and all_harm else None,
        )


def _precision(graph: Graph, node: Node) -> str:
    if isinstance(node.op, QAttention):
        return f"int{node.op.score_bits} scores, int{node.op.value_bits} values"
    if isinstance(node.op, CachedAttention) and node.op.bits == 16:
        return "int16"
    if not isinstance(node.op, QConv):
        return "float32"
    if graph.types[node.inputs[0]].dtype == WIDE_CODE:
        return "int16"
    return "int8" if graph.types[node.inputs[0]].dtype == CODE else "int8 weights"


def _known_name(graph: Graph, tensor: str) -> str:
    """The model's name for the values, where the compiler has rearranged them under a name of its own."""
    while re.search(r"#\d+$", tensor) and tensor in graph.types:
        if not (node := graph.producer(tensor)) or node.kind not in REARRANGEMENTS:
            break
        tensor = node.inputs[0]
    return model_name(tensor)
