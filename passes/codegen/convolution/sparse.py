"""Convolutions that skip the codes that are zero."""

import math

from ir.dims import ceil_div
from ir.tensors import CODE
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.kernel import Kernel, has_no_feeder
from passes.codegen.convolution.layer import Layer
from passes.codegen.convolution.operands import feature_map, finish
from passes.codegen.costs import FAR_BYTES, STREAM_BYTES, finish_cycles
from passes.codegen.layout import SPARSE_BAND, SPARSE_SEGMENT
from passes.codegen.step import Step
from passes.codegen.targets import Target

CHANNEL_MULTIPLE = 32  # a register of codes, with AVX2
BLOCK_ROWS = 224  # a 14x14 map is one block
ENTRY_BYTES = 8  # of a pointer, and the most that a list takes for a code
USUAL_CODE = 25  # among those that are not zero, in the ResNets' last layers


def _applies(layer: Layer, target: Target) -> bool:
    has_its_shape = layer.op.groups == 1 and layer.channels % CHANNEL_MULTIPLE == 0
    return target.sparse is not None and layer.dtype == CODE and layer.density < 1 and has_its_shape


def _cycles(layer: Layer, target: Target) -> float:
    costs = target.sparse
    assert costs
    taps, bands = math.prod(layer.op.kernel), ceil_div(layer.outputs, SPARSE_BAND)
    present, lists = layer.density * layer.channels, ceil_div(layer.channels, SPARSE_SEGMENT)
    stops: float = lists
    if costs.is_narrow:  # a 16-bit sum ends when it could be full; weights that allow long runs are small
        peak = min(110, 128 / math.sqrt(max(1, layer.run)))
        stops = present * USUAL_CODE * peak / 2**15 + lists / 2
    pixels = layer.rows * min(taps, math.prod(layer.op.strides))
    listing = pixels * (present * costs.list_cycles + layer.channels * costs.scan_cycles)
    products = layer.rows * taps * (present * costs.code_cycles + stops * costs.stop_cycles)
    streaming = layer.depth * SPARSE_BAND / STREAM_BYTES
    return listing + bands * max(products, streaming) + finish_cycles(layer.rows * layer.panels, target)


def _lower(step: Step, filters: Filters) -> None:
    layer = filters.layer
    room = FAR_BYTES + BLOCK_ROWS * math.prod(layer.op.kernel) * ENTRY_BYTES
    step.scratch(lists=room + 2 * layer.depth * ENTRY_BYTES)  # at worst each code has an entry to itself
    size = ceil_div(layer.outputs, SPARSE_BAND) * SPARSE_BAND * layer.depth
    step.call(
        "sparse",
        work=_cycles(layer, step.target),
        label="sparse int8",
        weights=filters.repacked("sparse_weights", size, "sparse"),
        offsets=filters.offsets,
        peaks=filters.peaks,
        input=feature_map(step, filters),
        channels=layer.channels,
        outputs=layer.outputs,
        block_rows=BLOCK_ROWS,
        room=room,
        finish=finish(step, step.group, filters),
    )


SPARSE = Kernel(_applies, _cycles, _lower, has_no_feeder)
