"""Convolutions that skip the codes that are zero."""

from ir.dims import ceil_div
from passes.codegen.costs import BAND, FAR_BYTES
from passes.codegen.lowerings.convolution.filters import Filters
from passes.codegen.lowerings.convolution.operands import feature_map, finish
from passes.codegen.step import Step

BLOCK_ROWS = 224
ENTRY_BYTES = 8  # of a pair, or of a pointer


def sparse(step: Step, filters: Filters) -> None:
    layer = filters.layer
    taps = layer.depth // layer.channels
    room = FAR_BYTES + BLOCK_ROWS * taps * ENTRY_BYTES
    step.reserve_scratch(room + 2 * layer.depth * ENTRY_BYTES)  # at worst each code has a pair to itself
    step.call(
        "sparse",
        work=layer.sparse_cycles(filters.run, step.target),
        label="sparse int8",
        weights=filters.repacked("sparse_weights", ceil_div(layer.outputs, BAND) * BAND * layer.depth, "sparse"),
        offsets=filters.offsets,
        peaks=filters.peaks,
        input=feature_map(step, filters),
        channels=layer.channels,
        outputs=layer.outputs,
        block_rows=BLOCK_ROWS,
        room=room,
        finish=finish(step, step.group, filters),
    )
