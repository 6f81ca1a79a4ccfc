"""Depthwise convolutions, alone or with the layer that feeds them."""

from ir import Dim
from ir.dims import ceil_div, highest, lowest, typical
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.gemm import Product
from passes.codegen.convolution.kernel import Kernel
from passes.codegen.convolution.layer import Layer
from passes.codegen.convolution.operands import feature_map, finish
from passes.codegen.costs import FAR_BYTES, STREAM_BYTES, finish_cycles
from passes.codegen.layout import PANEL_STEP, WIDEST_DEPTHWISE_TILE
from passes.codegen.step import Code, Step, Table
from passes.codegen.targets import Target

STRIP_PIXELS, BATCH_PIXELS = 98, 56  # short rows are fed, and finished, several at a time, to repay the calls
RING_BYTES = 28 << 10  # of the first cache, for the rings of the panels that are computed together
LEAST_TILE = 6  # fewer sums would wait for each other
BAND_REACHES = 16  # a band's rows, in the kernel's heights: the rows between two bands are computed twice


def _applies(layer: Layer, target: Target) -> bool:
    return layer.depthwise


def _cycles(layer: Layer, target: Target) -> float:
    products = layer.depth * max(layer.rows * target.float_cycles, PANEL_STEP / STREAM_BYTES)
    return layer.panels * products + finish_cycles(layer.rows * layer.panels, target)


def _lower(step: Step, filters: Filters) -> None:
    node, op, group, target = filters.node, filters.layer.op, step.group, step.target
    source = step.type(node.inputs[0])
    sizes: tuple[Dim, ...] = (source.rows, 1) if op.is_pointwise else source.shape[1:3]
    positions: Dim = 1 if op.is_pointwise else step.type(node.output).shape[2]
    height, width = (max(1, highest(size)) for size in sizes)
    reach, usual_width = (op.kernel[0] - 1) * op.dilations[0], max(1, typical(sizes[1]))
    cycles, label = _cycles(filters.layer, target), f"depthwise {op.kernel[0]}x{op.kernel[1]}"
    pixel_bytes = highest(source.channels) * source.dtype.itemsize
    product = None
    if group.feeder:
        product = Product(step, group.feeder, Filters(step, group.feeder.head), keep=True)
        cycles, label, pixel_bytes = cycles + product.cycles, f"{product.label} + {label}", product.row_bytes

    strip = max(1, min(height, STRIP_PIXELS // usual_width))
    slots = min(ceil_div(reach + strip, strip) * strip, height)
    rings = max(1, min(target.tile_panels, RING_BYTES // (slots * usual_width * PANEL_STEP))) if product else 1
    batch = max(1, BATCH_PIXELS // max(1, typical(positions)))
    band_bytes = op.strides[0] * usual_width * pixel_bytes + typical(positions) * filters.outputs
    band = max(BAND_REACHES * reach // op.strides[0], FAR_BYTES // max(1, band_bytes), 1)
    band_height = min(height, band * op.strides[0] + reach)
    regions = step.scratch(
        rings=rings * slots * width * PANEL_STEP,
        sums=batch * highest(positions) * PANEL_STEP,
        places=8 * band_height,
        **(product.scratch(band_height * width) if product else {}),
    )
    step.call(
        "depthwise",
        work=cycles,
        label=label,
        input=feature_map(step, filters, in_memory=not product),
        feeder=Table("product", [product.arguments(regions)]) if product else None,
        channels=filters.outputs,
        weights=filters.as_floats(),
        convolve=_variant(step, filters.layer, sizes[1], positions),
        strip=strip,
        slots=slots,
        rings=rings,
        batch=batch,
        band=band,
        rings_at=regions["rings"],
        sums_at=regions["sums"],
        places_at=regions["places"],
        finish=finish(step, group, filters),
    )


def _variant(step: Step, layer: Layer, size: Dim, positions: Dim) -> Code:
    """The loop for this shape of kernel. Rows that may be narrower than its tile are taken an output at a time."""
    op, tile = layer.op, _tile_width(typical(positions), step.target.registers)
    shape = {"kernel": op.kernel[1], "stride": op.strides[1], "dilation": op.dilations[1], "tile": tile}
    shape |= {"before": highest(op.pads[1]), "after": highest(op.pads[3])}
    if isinstance(size, int) and isinstance(op.pads[1], int) and positions == tile:
        shape["size"] = size

    def call(fields: dict[str, int]) -> str:
        return f"depthwise_tiles(task, (row_shape){{{', '.join(f'.{key} = {n}' for key, n in fields.items())}}});"

    body = call(shape)
    if lowest(positions) < tile:
        body = f"if (task->input->x.positions < {tile})\n        {call(shape | {'tile': 1})}\n    else\n        {body}"
    return step.variant("depthwise_rows", f"void NAME(const depthwise_task *task)\n{{\n    {body}\n}}\n")


def _tile_width(positions: int, registers: int) -> int:
    """The outputs that are summed at once: enough to hide latency, and with the least repeated in a row."""
    widest = registers // 2 + 2 if registers <= 16 else WIDEST_DEPTHWISE_TILE
    if positions <= widest:
        return max(1, positions)
    return min(range(LEAST_TILE, widest + 1), key=lambda tile: ceil_div(positions, tile) * (tile + 1))


DEPTHWISE = Kernel(_applies, _cycles, _lower)
