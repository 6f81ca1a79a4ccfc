"""A table that is also a layer's weights, as a language model's embeddings are. It is read from the layer's panels."""

import numpy as np

from ir import Node
from ir.dims import ceil_div
from ir.ops import Convolution, Gather
from passes.codegen.convolution.filters import Filters
from passes.codegen.layout import PANEL, STEP
from passes.codegen.step import Step


def look_up_filters(step: Step, node: Node, fault: str) -> bool:
    """Lowers a Gather of such a table, and says whether it is one."""
    if not (layer := _tied_layer(step, node)):
        return False
    table = step.graph.constants[node.inputs[0]]
    step.call(
        "gather_filters",
        file="gather",
        work=step.type(node.output).size,
        fault=fault,
        panels=Filters(step, layer).stored,
        indices=step.at(node.inputs[1]),
        target=step.at(node.output),
        count=step.type(node.inputs[1]).size,
        filters=len(table),
        steps=ceil_div(table[0].nbytes, STEP),
        panel_filters=PANEL,
    )
    return True


def _tied_layer(step: Step, node: Node) -> Node | None:
    constants = step.graph.constants
    table = constants.get(node.inputs[0]) if node.op == Gather(0) else None
    if table is None or len(table) < PANEL or not table.size or table[0].nbytes % STEP:
        return None
    for other in step.graph.nodes:
        weights = constants.get(other.inputs[1]) if isinstance(other.op, Convolution) and other.op.groups == 1 else None
        if weights is None or (weights.dtype, len(weights), weights.size) != (table.dtype, len(table), table.size):
            continue
        if np.array_equal(weights.reshape(table.shape), table):
            return other
    return None
