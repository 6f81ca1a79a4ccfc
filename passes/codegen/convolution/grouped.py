"""Convolutions in small groups, as in ResNeXt and RegNet, with many groups in each product."""

import math

from ir.dims import ceil_div, highest
from ir.tensors import CODE
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.kernel import Kernel
from passes.codegen.convolution.layer import Layer
from passes.codegen.convolution.operands import feature_map, finish
from passes.codegen.costs import STREAM_BYTES, finish_cycles
from passes.codegen.layout import PANEL, PANEL_STEP, STEP
from passes.codegen.step import Step
from passes.codegen.targets import Target

SLAB = 64  # the channels of a register
BAND_BYTES = 32 << 10  # of padded pixels, which stay in the first cache
SHUFFLE_CYCLES = 3.0  # for a vector of outputs: to copy its pixel, and to put its sums in order


def _applies(layer: Layer, target: Target) -> bool:
    is_square = layer.op.groups > 1 and layer.outputs == layer.op.groups * layer.channels
    fills_panels = layer.outputs // layer.groups == max(PANEL, layer.channels)
    fits = is_square and fills_panels and layer.channels in (4, 8, 16, 32) and not layer.op.is_pointwise
    return fits and layer.dtype == CODE and target.register_bytes == SLAB


def _cycles(layer: Layer, target: Target) -> float:
    panels, steps = ceil_div(layer.outputs, SLAB) * SLAB // PANEL, layer.depth // STEP
    products = steps * max(layer.rows * target.code_cycles, PANEL_STEP / STREAM_BYTES)
    return panels * (products + layer.rows * SHUFFLE_CYCLES) + finish_cycles(layer.rows * layer.panels, target)


def _lower(step: Step, filters: Filters) -> None:
    layer, op = filters.layer, filters.layer.op
    _, height, width = map(highest, step.type(filters.node.output).shape[:3])

    def extent(axis: int, positions: int) -> int:
        return (max(1, positions) - 1) * op.strides[axis] + (op.kernel[axis] - 1) * op.dilations[axis] + 1

    # At least two windows high, since those between two bands are copied twice.
    fitting = BAND_BYTES // (SLAB * op.strides[0] * extent(1, layer.positions[2]))
    band = max(1, min(height, max(fitting, 2 * extent(0, 1))))
    taps, group_steps = math.prod(op.kernel), layer.channels // STEP
    size = ceil_div(layer.outputs, SLAB) * SLAB * layer.depth
    regions = step.scratch(pixels=SLAB * extent(0, band) * extent(1, width))
    step.call(
        "grouped",
        work=_cycles(layer, step.target),
        label="grouped int8",
        input=feature_map(step, filters),
        channels=layer.outputs,
        group_steps=group_steps,
        weights=filters.repacked("grouped_weights", size, "grouped", taps=taps, group_steps=group_steps),
        offsets=filters.offsets,
        band=band,
        pixels_at=regions["pixels"],
        finish=finish(step, step.group, filters),
    )


GROUPED = Kernel(_applies, _cycles, _lower)
