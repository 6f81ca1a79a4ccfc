"""Convolutions of codes a tap at a time, which spends nothing on padding."""

import math
from dataclasses import replace

from ir.dims import ceil_div, highest, typical
from ir.tensors import FLOAT
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.gemm import GEMM, Product
from passes.codegen.convolution.kernel import Kernel
from passes.codegen.convolution.layer import Layer
from passes.codegen.costs import finish_cycles
from passes.codegen.layout import MOST_SEPARATE_TAPS, PANEL, PANEL_STEP
from passes.codegen.step import Step
from passes.codegen.targets import Target

CALL_CYCLES = 60  # of each tap's product with a panel, for its short tiles and its bookkeeping


def _applies(layer: Layer, target: Target) -> bool:
    """Each tap's weights must be whole runs, and its pixels whole vectors."""
    op = layer.op
    if layer.dtype == FLOAT or op.groups > 1 or not any(op.pads) or not 1 < math.prod(op.kernel) <= MOST_SEPARATE_TAPS:
        return False
    return layer.channels % PANEL == 0 and _one_tap(layer).steps % max(1, layer.run) == 0


def _one_tap(layer: Layer) -> Layer:
    return replace(layer, depth=layer.channels)


def _share_inside(layer: Layer, axis: int) -> float:
    """Of the pairs of an output and a tap along an axis."""
    op, positions = layer.op, max(1, layer.positions[1 + axis])
    padded = 0
    for tap in range(op.kernel[axis]):
        for pad in (op.pads[axis], op.pads[2 + axis]):  # the taps are alike from either end
            padded += min(positions, max(0, ceil_div(typical(pad) - tap * op.dilations[axis], op.strides[axis])))
    return max(0, 1 - padded / (op.kernel[axis] * positions))


def _cycles(layer: Layer, target: Target) -> float:
    """Those of the patches' product, less the padding's share, and more for adding up the taps."""
    taps, inside = math.prod(layer.op.kernel), _share_inside(layer, 0) * _share_inside(layer, 1)
    fewer = replace(layer, positions=(math.ceil(inside * layer.rows),))
    adding = finish_cycles(fewer.rows * layer.panels * taps, target)
    return GEMM.cycles(fewer, target) + adding + layer.panels * taps * CALL_CYCLES


def _lower(step: Step, filters: Filters) -> None:
    layer, taps = filters.layer, math.prod(filters.layer.op.kernel)
    product = Product(step, step.group, filters.by_tap(_one_tap(layer)))
    _, height, width = map(highest, step.type(filters.node.output).shape[:3])
    line_bytes = max(1, layer.positions[2]) * taps * product.row_bytes
    block_lines = max(1, min(height, 2 * step.target.far_bytes // line_bytes))  # padding takes no room
    sums = step.target.tile_panels * block_lines * width * PANEL_STEP
    regions = step.scratch(totals=sums, sums=sums, **product.scratch(taps * block_lines * width))
    step.call(
        "taps",
        work=_cycles(layer, step.target),
        label=product.label.replace("gemm", "taps"),
        layer=product.arguments(regions),
        outputs=filters.outputs,
        block_lines=block_lines,
        totals_at=regions["totals"],
        sums_at=regions["sums"],
    )


TAPS = Kernel(_applies, _cycles, _lower)
