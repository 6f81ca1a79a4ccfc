"""3x3 convolutions by Winograd's F(4x4, 3x3)."""

import numpy as np

from passes.codegen.costs import PANEL, TILE_MULTIPLE
from passes.codegen.lowerings.convolution.filters import Filters
from passes.codegen.lowerings.convolution.operands import feature_map, finish
from passes.codegen.step import Step

BLOCK_TILES = 18  # enough to pay for streaming the weights


def is_exact(filters: Filters) -> bool:
    """Whether every sum of codes is within what winograd.h can recover."""
    positive = np.maximum(filters.matrix, 0).sum(1, np.int64)
    return bool(255 * np.maximum(positive, positive - filters.matrix.sum(1, np.int64)).max() < 2**25)


def winograd(step: Step, filters: Filters) -> None:
    layer, channels = filters.layer, filters.depth // 9
    tile_bytes = 36 * channels * (2 if filters.reads_codes else 4)
    block = max(1, layer.winograd_tiles) if layer.winograd_tiles <= TILE_MULTIPLE else BLOCK_TILES
    step.reserve_scratch(block * (tile_bytes + 2 * 37 * 64) + 36 * 192)  # with sums for two panels
    size = filters.panels * PANEL * tile_bytes
    if filters.reads_codes:
        weights, offsets = filters.repacked("winograd_int16", size, "winograd"), filters.offsets
    else:
        weights, offsets = filters.repacked("winograd_floats", size, "winograd", source=filters.as_floats()), None
    step.call(
        "winograd",
        work=layer.winograd_cycles(step.target),
        label="winograd int16" if filters.reads_codes else "winograd float",
        weights=weights,
        offsets=offsets,
        input=feature_map(step, filters),
        channels=channels,
        outputs=filters.outputs,
        block_tiles=block,
        finish=finish(step, step.group, filters),
    )
