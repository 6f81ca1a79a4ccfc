"""Turning layers into QConv nodes: the scales of the codes are folded into the weights, which are then rounded."""

import logging
from dataclasses import dataclass

import numpy as np

from ir import Array, Builder, Graph, Node, ops, rewrite
from ir.tensors import CODE, FLOAT
from passes.calibration import Profile
from passes.calibration.layers import by_weight, filters, layers
from passes.quantization.activations import Split
from passes.quantization.plan import Choice, Plan
from passes.quantization.rounding import round_filters, round_to_nearest
from passes.quantization.scales import LayerInput
from passes.quantization.splitting import emit_split_codes, emit_split_layer
from passes.quantization.tables import emit_lookup, is_embedding
from passes.quantization.tying import emit_tied_lookup, tied_tables
from passes.support import cache, memory
from passes.support.parallel import in_parallel
from passes.support.progress import progress


@dataclass(frozen=True, eq=False)
class RoundedLayer:
    weights: Array
    scales: Array  # of the filters
    correction: Array  # for the bias


class WeightRounder:
    """Remembers each layer's last rounding, which the next plan is likely to ask for again."""

    def __init__(self, profile: Profile, log: logging.Logger) -> None:
        self._hessians, self._log = profile.hessians, log
        self._last: dict[str, tuple[Array, str, RoundedLayer]] = {}  # with the float weights and a key of the rest

    def quantize(self, graph: Graph, plan: Plan) -> Graph:
        """Of a graph into which the plan's scales have been inserted. Embedding tables get 8 bits too."""
        choices, method = plan.choices, plan.policy.config.quantization.weights
        nodes = [node for node in layers(graph) if node.output in choices and choices[node.output].weights]
        inputs = {node.output: self._input_of(graph, node, choices[node.output]) for node in nodes}
        nodes = [node for node in nodes if _can_multiply(graph, inputs[node.output], choices[node.output])]
        work = in_parallel(lambda x: self._rounded(graph, x, inputs[x.output], choices[x.output], method), nodes)
        rounded = dict(
            zip([node.output for node in nodes], progress(work, "rounding weights", len(nodes)), strict=True)
        )

        tied, constants = tied_tables(graph, nodes), dict[str, str]()

        def integers(builder: Builder, layer: str) -> str:
            if layer not in constants:
                constants[layer] = builder.constant(rounded[layer].weights)
            return constants[layer]

        splits: dict[str, tuple[str, str]] = {}  # by tensor, since its readers share them

        def split_layer(builder: Builder, node: Node, form: Split) -> str:
            source, layer = node.inputs[0], rounded[node.output]
            if source not in splits:
                splits[source] = emit_split_codes(builder, source, form)
            op, weights = ops.QConv(**node.op.attributes), integers(builder, node.output)
            bias = builder.constants[node.operands["bias"]] + layer.correction
            return emit_split_layer(builder, op, splits[source], form, weights, layer.scales, bias)

        def rule(builder: Builder, node: Node) -> str | None:
            if (name := node.output) in rounded and isinstance(form := choices[name].inputs, Split):
                return split_layer(builder, node, form)
            if name in rounded:
                return _emit_layer(builder, node, choices[name], inputs[name], rounded[name], integers(builder, name))
            if not is_embedding(graph, node) or node.name in plan.skipped:
                return None
            if name not in tied:
                return emit_lookup(builder, node)
            layer = tied[name].output
            return emit_tied_lookup(
                builder, node, integers(builder, layer), rounded[layer].scales, inputs[layer].scales
            )

        return rewrite(graph, rule)

    def _input_of(self, graph: Graph, node: Node, choice: Choice) -> LayerInput:
        if isinstance(form := choice.inputs, Split):
            return LayerInput(node.inputs[0], np.zeros_like(form.scales), None, form.scales, form.centres)
        found = LayerInput.of(graph, node.inputs[0], choice.codes.dtype)
        if choice.inputs and graph.types[found.tensor].dtype == FLOAT and found.tensor not in graph.constants:
            self._log.warning("The layer %r runs in float: a pass has come between it and its codes.", node.name)
        return found

    def _rounded(self, graph: Graph, node: Node, x: LayerInput, choice: Choice, method: str) -> RoundedLayer:
        original = graph.constants[node.operands["weights"]]
        key = cache.digest(f"{choice.weights} {choice.codes} {method}", x.scales.tobytes(), x.offsets.tobytes())
        last = self._last.get(node.output)
        if not last or last[0] is not original or last[1] != key:
            last = self._last[node.output] = original, key, self._round(graph, node, x, choice, method)
            memory.release_constants()
        return last[2]

    def _round(self, graph: Graph, node: Node, x: LayerInput, choice: Choice, method: str) -> RoundedLayer:
        """The bias is corrected so that the output is exact for one usual input u:

        correction = weights · u - filter scale * integers · (u - offsets) / input scales
        """
        assert choice.weights
        weights, unit = filters(graph, node), x.scales.max()
        input_scales, offsets = by_weight(x.scales / unit, graph, node), by_weight(x.offsets, graph, node)
        folded = weights * input_scales[:, None]
        if method == "auto":
            hessian = self._hessians[node.output]
            zero_points = by_weight(x.zero_points, graph, node)[:, None]
            integers, scales = round_filters(folded, input_scales, hessian, choice.weights, choice.codes, zero_points)
            usual = hessian.mean
        else:
            integers, scales = round_to_nearest(folded, choice.weights, fit_scales=method == "admm")
            usual = offsets
        exact = np.vecdot(weights, usual[:, None].astype(FLOAT))
        found = scales * np.vecdot(integers.astype(FLOAT), ((usual - offsets) / input_scales)[:, None].astype(FLOAT))
        shape = graph.constants[node.operands["weights"]].shape
        return RoundedLayer(
            np.ascontiguousarray(integers).reshape(shape), scales.ravel() * unit, (exact - found).ravel()
        )


def _can_multiply(graph: Graph, x: LayerInput, choice: Choice) -> bool:
    """int16 weights need their codes."""
    return choice.codes.dtype == CODE or graph.types[x.tensor].dtype != FLOAT


def _emit_layer(
    builder: Builder, node: Node, choice: Choice, x: LayerInput, rounded: RoundedLayer, weights: str
) -> str:
    op = ops.QConv(**node.op.attributes, density=choice.density)
    bias = builder.constants[node.operands["bias"]] + rounded.correction
    zero_points = x.zero_points.astype(choice.codes.dtype)
    if x.row_scales is None:
        return builder.emit(op, x.tensor, weights, rounded.scales, bias, zero_points)
    sums = builder.emit(op, x.tensor, weights, rounded.scales, np.zeros_like(bias), zero_points)
    return builder.map("Fma", sums, x.row_scales, bias)
