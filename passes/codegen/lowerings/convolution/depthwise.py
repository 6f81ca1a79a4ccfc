"""Depthwise convolutions, alone or with the layer that feeds them."""

from ir import Dim
from ir.dims import ceil_div, highest
from passes.codegen.costs import FAR_BYTES
from passes.codegen.lowerings.convolution.filters import Filters
from passes.codegen.lowerings.convolution.gemm import Product
from passes.codegen.lowerings.convolution.operands import feature_map, finish
from passes.codegen.program import aligned
from passes.codegen.step import Step, Table

STRIP_PIXELS, BATCH_PIXELS = 96, 49  # short rows are fed, and finished, several at a time


def depthwise(step: Step, filters: Filters) -> None:
    node, op, group = filters.node, filters.layer.op, step.group
    source = step.type(node.inputs[0])
    height, width = (highest(source.rows), 1) if op.is_pointwise else map(highest, source.shape[1:3])
    positions = 1 if op.is_pointwise else filters.layer.positions[2]
    reach = [(size - 1) * dilation for size, dilation in zip(op.kernel, op.dilations)]
    tile = _tile_width(positions, step.target.registers)
    padded = ceil_div(positions, tile) * tile
    row_pixels = max(highest(op.pads[1]) + width, (padded - 1) * op.strides[1] + reach[1] + 1)
    sum_pixels = max(positions, BATCH_PIXELS) + tile
    strip, cycles, label = 1, filters.layer.float_cycles(step.target), f"depthwise {op.kernel[0]}x{op.kernel[1]}"
    pixel_bytes: Dim = source.channels * source.dtype.itemsize
    product = None
    if group.feeder:
        product = Product(step, group.feeder, Filters(step, group.feeder.head), keep=True)
        strip, pixel_bytes = max(1, min(height, STRIP_PIXELS // max(1, width))), product.row_bytes
        cycles, label = cycles + product.cycles, f"{product.label} + {label}"
    band_bytes = op.strides[0] * width * highest(pixel_bytes) + positions * filters.outputs
    band = max(16 * reach[0] // op.strides[0], FAR_BYTES // max(1, band_bytes), 1)
    patches = product.scratch_bytes(min(height, band * op.strides[0] + reach[0]) * width) if product else 0
    step.reserve_scratch(((reach[0] + strip) * row_pixels + sum_pixels) * 64 + aligned(8 * op.kernel[0]) + patches)
    shape = ", ".join(map(str, (op.kernel[1], op.strides[1], op.dilations[1], tile)))
    row = (
        "void NAME(float *sums, const float *const *rows, size_t count, const float *weights, size_t width,\n"
        f"    size_t columns)\n{{\n    depthwise_tiles(sums, rows, count, weights, width, columns, {shape});\n}}\n"
    )
    step.call(
        "depthwise",
        work=cycles,
        label=label,
        input=feature_map(step, filters, in_memory=not product),
        feeder=Table("gemm_args", [product.arguments]) if product else None,
        channels=filters.outputs,
        weights=filters.as_floats(),
        row=step.variant("depthwise_row", row),
        row_pixels=row_pixels,
        batch_pixels=BATCH_PIXELS,
        sum_pixels=sum_pixels,
        strip=strip,
        band=band,
        finish=finish(step, group, filters),
    )


def _tile_width(positions: int, registers: int) -> int:
    """The outputs that are summed at once: enough to hide latency, and with the least left over in a row."""
    widest = registers // 2 + 2 if registers <= 16 else 16
    return min(range(min(max(1, positions), 6), widest + 1), key=lambda tile: ceil_div(positions, tile) * (tile + 1))
