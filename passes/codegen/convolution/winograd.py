"""3x3 convolutions by Winograd's F(4x4, 3x3), or F(2x2, 3x3) for 16-bit codes. kernels/winograd.h has the bounds."""

import math
from dataclasses import replace

import numpy as np

from ir.dims import ceil_div, highest
from ir.tensors import CODE, FLOAT, WIDE_CODE
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.kernel import Kernel
from passes.codegen.convolution.layer import INT16_MAX, Layer
from passes.codegen.convolution.limbs import int16_multiplier
from passes.codegen.convolution.operands import feature_map, finish
from passes.codegen.convolution.pairing import paired_row_cycles, pairing
from passes.codegen.costs import STREAM_BYTES, TILE_MULTIPLE, finish_cycles
from passes.codegen.layout import MOST_WINOGRAD_DILATION, PANEL, PANEL_STEP, STEP
from passes.codegen.program import ALIGNMENT, aligned
from passes.codegen.runs import largest_sums
from passes.codegen.step import Code, Step, Value
from passes.codegen.targets import Target

KINDS = {CODE: "OF_CODES", WIDE_CODE: "OF_WIDE_CODES", FLOAT: "OF_FLOATS"}
CHANNEL_MULTIPLE = 8
# For a tile of 36 points, measured on Zen 3: to transform 32 bytes of each pixel, and a panel's sums.
INPUT_CYCLES, OUTPUT_CYCLES = 100.0, 130.0
WEIGHT_GROWTH = 8  # of int8 weights, once transformed: 36 points of 16 bits for 9 taps
STREAM_SHARE = 0.5  # such weights crowd others out of the last cache
LEAST_BLOCK_TILES = 18  # enough to pay for streaming the weights
LARGEST_POINT = 144 * 128  # of a transformed weight, in either form
CODE_SUM = 2**25 - 1  # the largest that F(4x4, 3x3) can recover
# F(2x2, 3x3) needs 4 top + 9 limit <= INT16_MAX to be paired, and sums under 2^29.
WIDE_TOP, WIDE_LIMIT, WIDE_SUM = 4095, 1820, 2**29 - 1


def has_its_shape(layer: Layer) -> bool:
    op = layer.op
    is_3x3 = (op.kernel, op.strides, op.groups) == ((3, 3), (1, 1), 1) and max(op.dilations) <= MOST_WINOGRAD_DILATION
    return is_3x3 and layer.has_constant_weights and layer.channels % CHANNEL_MULTIPLE == 0 < layer.channels


def suits_floats(layer: Layer) -> bool:
    """Float sums round differently here than in a direct product. So every target and every release must choose
    alike, and this estimate for an AVX2 core is fixed: it follows no change to the other costs."""
    if not has_its_shape(layer) or layer.channels % PANEL or layer.op.dilations != (1, 1):
        return False
    tiles, step_cycles, streaming = _tiles(layer), 1.03, 64 / 6
    products = layer.panels * 36 * layer.channels * max(tiles * step_cycles, 2 * streaming)
    transforms = tiles * (layer.channels / 8 * 100 + layer.panels * 130)
    direct = layer.rows * layer.depth / 3 + layer.panels * layer.depth * max(layer.rows * step_cycles, streaming)
    return products + transforms < direct


def _applies(layer: Layer, target: Target) -> bool:
    if layer.dtype == FLOAT:
        return suits_floats(layer)
    return has_its_shape(layer) and (layer.dtype == CODE or (layer.top <= WIDE_TOP and layer.limit <= WIDE_LIMIT))


def _tile_side(layer: Layer) -> int:
    return 2 if layer.dtype == WIDE_CODE else 4


def _points(layer: Layer) -> int:
    return (_tile_side(layer) + 2) ** 2


def _tiles(layer: Layer) -> int:
    """With a dilation of d, they interleave d at a time."""
    images, *sizes = layer.positions
    down, across = (ceil_div(size, _tile_side(layer) * d) * d for size, d in zip(sizes, layer.op.dilations))
    return images * down * across


def _steps(layer: Layer) -> int:
    """At one point, where codes have become int16."""
    return layer.channels if layer.dtype == FLOAT else layer.channels // 2


def _plain_row_cycles(layer: Layer, target: Target) -> float:
    return layer.panels * _steps(layer) * (target.float_cycles if layer.dtype == FLOAT else target.int16_cycles)


def _paired_row_cycles(layer: Layer, target: Target) -> float:
    return math.inf if layer.dtype == FLOAT else paired_row_cycles(_steps(layer), layer.panels, target)


def _cycles(layer: Layer, target: Target) -> float:
    tiles, points, steps = _tiles(layer), _points(layer), _steps(layer)
    products = tiles * min(_plain_row_cycles(layer, target), _paired_row_cycles(layer, target))
    streaming = layer.panels * steps * PANEL_STEP / (STREAM_SHARE * STREAM_BYTES)
    registers = ceil_div(steps * STEP, target.register_bytes)
    transforms = registers * INPUT_CYCLES + layer.panels * OUTPUT_CYCLES * 32 / target.register_bytes
    finishing = finish_cycles(layer.rows * layer.panels, target)
    return points * max(products, streaming) + tiles * transforms * points / 36 + finishing


def _is_exact(filters: Filters) -> bool:
    """Whether every sum is within what the output transform can recover."""
    if not filters.reads_codes:
        return True
    sums = largest_sums(filters.matrix, np.tile(filters.zeros, 9), filters.layer.top)
    return bool(sums.max() <= (WIDE_SUM if filters.layer.dtype == WIDE_CODE else CODE_SUM))


def _may_pair(filters: Filters) -> bool:
    """Whether a transformed code plus a transformed weight fits int16. In F(4x4, 3x3), a code is within 50 top and a
    weight within 144 * 128, which always fits; but at the point (1, 1) a code is in -32 top..68 top, and a weight is
    16 times the sum of its 9 taps."""
    if filters.layer.dtype == WIDE_CODE:
        return True
    taps = filters.matrix.reshape(len(filters.matrix), 9, -1).sum(1, np.int16)
    return 68 * filters.layer.top + 16 * int(taps.max()) <= INT16_MAX


def _block_tiles(layer: Layer, most: int, target: Target) -> int:
    """Weights that do not stay in the second cache are read again for each block, so its blocks fill that cache."""
    points, row_bytes = _points(layer), _steps(layer) * STEP
    tiles = LEAST_BLOCK_TILES if target.tile_panels == 1 else TILE_MULTIPLE
    if layer.panels * PANEL * points * row_bytes > target.far_bytes:
        tiles = max(tiles, target.far_bytes // (points * row_bytes))
    tiles = max(1, most if most <= max(tiles, TILE_MULTIPLE) else tiles)
    return ceil_div(tiles, layer.op.dilations[1]) * layer.op.dilations[1]


def _lower(step: Step, filters: Filters) -> None:
    layer, target = filters.layer, step.target
    points, steps = _points(layer), _steps(layer)
    largest = replace(layer, positions=tuple(map(highest, step.type(filters.node.output).shape[:3])))
    block = _block_tiles(layer, _tiles(largest), target)
    # The sums of a band share the second cache with the transformed inputs.
    band = target.tile_panels if block <= 2 * LEAST_BLOCK_TILES else min(2, target.tile_panels)
    kind = Code(KINDS[layer.dtype])
    source = filters.stored if filters.reads_codes else filters.as_floats()
    size = filters.panels * points * steps * PANEL_STEP
    weights = filters.repacked("winograd_weights", size, "winograd", kind=kind, source=source, band_panels=band)
    label = "winograd int16" if filters.reads_codes else "winograd float"
    multiplier = int16_multiplier(step, LARGEST_POINT) if filters.reads_codes else "floats"
    paired: Value = None
    if _paired_row_cycles(layer, target) < _plain_row_cycles(layer, target) and _may_pair(filters):
        paired, label = pairing(step, weights, filters.panels * points, steps, None, None), label + ", paired"
    # Odd counts of cache lines spread the points, and the tiles, over the sets of the cache.
    plane_bytes, tile_sums = (aligned(block * steps * STEP) // ALIGNMENT + 1 | 1) * ALIGNMENT, points + 1
    regions = step.scratch(
        planes=points * plane_bytes,
        sums=band * block * tile_sums * PANEL_STEP,
        row_terms=4 * points * block,
    )
    step.call(
        "winograd",
        work=_cycles(layer, target),
        label=label,
        kind=kind,
        input=feature_map(step, filters),
        channels=layer.channels,
        outputs=filters.outputs,
        block_tiles=block,
        band_panels=band,
        weights=weights,
        offsets=filters.offsets,
        multiply=Code(f"KERNEL(multiply_{multiplier})"),
        paired=paired,
        plane_bytes=plane_bytes,
        tile_sums=tile_sums,
        planes_at=regions["planes"],
        sums_at=regions["sums"],
        row_terms_at=regions["row_terms"],
        finish=finish(step, step.group, filters),
    )


WINOGRAD = Kernel(_applies, _cycles, _lower, _is_exact)
