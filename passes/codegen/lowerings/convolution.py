"""Choosing a kernel for each convolution, and sizing its blocks for the caches."""

import numpy as np

from ir import Dim, Node
from ir.dims import highest
from ir.ops import Conv, Convolution, QConv
from passes.codegen.costs import PANEL
from passes.codegen.fusion import Group
from passes.codegen.lowerings.filters import Filters
from passes.codegen.program import aligned
from passes.codegen.runs import STEP, longest_safe_run
from passes.codegen.stages import Stage, epilogue
from passes.codegen.step import Address, Code, Step, Table, Value, lowering

NEAR_BYTES, FAR_BYTES = 16 << 10, 224 << 10  # what an operand may take of the first and the second cache
CHUNK_ROWS = 96  # as in gemm.h
WINOGRAD_BLOCK = 18  # tiles: enough to pay for streaming the weights
TILE_MULTIPLE = 24  # every target's tile of rows divides this


@lowering(Conv, QConv, strided=True)
def convolution(step: Step, node: Node, op: Convolution) -> None:
    filters = Filters(step, node)
    step.link("gemm", "tiles")
    if filters.layer.depthwise:
        return _depthwise(step, filters)
    run = longest_safe_run(filters.matrix) if filters.reads_codes else 0
    if _prefers_winograd(step, filters, run):
        return _winograd(step, filters)
    product = Product(step, step.group, filters, run)
    step.reserve_scratch(product.scratch_bytes(product.block_rows + TILE_MULTIPLE))
    step.call("gemm", work=product.cycles, label=product.label, **product.arguments)  # type: ignore[arg-type]


class Product:
    """A convolution as patches times panels: the arguments of gemm, which depthwise takes for its feeder too."""

    def __init__(self, step: Step, group: Group, filters: Filters, run: int, keep: bool = False) -> None:
        layer, target = filters.layer, step.target
        itemsize = step.type(group.head.inputs[0]).dtype.itemsize
        self.form = "IN_PLACE" if layer.op.is_pointwise and filters.depth * itemsize % STEP == 0 else "COPIED"
        self.cycles = layer.direct_cycles(run, target) if filters.reads_codes else layer.float_cycles(target)
        steps, offsets = filters.steps, None
        if not filters.reads_codes:
            self.label, kind, steps, weights = "gemm float", "floats", filters.depth, filters.as_floats()
        elif target.narrow and run == 0:
            self.label, kind, steps, self.form = "gemm int16", "pairs", 2 * steps, "WIDENED"
            weights, offsets = filters.repacked("weights_as_pairs", filters.panels * steps * 64), filters.offsets
        else:
            self.label, kind = f"gemm int8, runs of {run}" if target.narrow else "gemm int8", "codes"
            weights, stored = filters.as_int8, filters.offsets  # even zeros are stored, since other targets read them
            if target.signed:
                self.form, offsets = "FLIPPED", filters.repacked("flipped_offsets", filters.panels * 64, offsets=stored)
            elif filters.zeros.any():
                offsets = stored
        # Skipping a row of the kernel must leave the runs where they are, and take no zero point with it.
        row_steps, spare = divmod(filters.depth, layer.op.kernel[0] * STEP)
        may_skip = kind == "codes" and target.narrow and not (offsets or spare or row_steps % run) and row_steps < steps
        self.row_bytes = max(1, steps * STEP)
        # Weights that stay in cache can be read again for every few rows; others are worth a long block.
        room = NEAR_BYTES if filters.panels * steps * 64 <= FAR_BYTES else FAR_BYTES
        self.block_rows = min(max(2, room // self.row_bytes // TILE_MULTIPLE) * TILE_MULTIPLE, 2 * CHUNK_ROWS + 48)
        self.block_rows = min(self.block_rows, max(1, layer.rows))
        self.arguments: dict[str, Value] = {
            "input": _feature_map(step, filters),
            "groups": filters.groups,
            "group_bytes": highest(step.type(group.head.inputs[0]).channels) // filters.groups * itemsize,
            "group_outputs": filters.outputs,
            "form": Code(self.form),
            "block_rows": self.block_rows,
            "multiply": Code(f"KERNEL(multiply_{kind})"),
            "weights": weights,
            "offsets": offsets,
            "steps": steps,
            "run": run if target.narrow else steps,
            "blank_steps": row_steps if may_skip else 0,
            "finish": _finish(step, group, filters, keep),
        }

    def scratch_bytes(self, rows: int) -> int:
        return 0 if self.form == "IN_PLACE" else rows * (self.row_bytes + 64)


def _finish(step: Step, group: Group, filters: Filters, keep: bool = False) -> Value:
    node = group.head

    def scale(stage: Stage, sums: str) -> str:
        if isinstance(node.op, QConv):
            return f"vf_Fma({sums}, {stage.value(node.inputs[2])}, {stage.value(node.inputs[3])})"
        return f"vf_Add({sums}, {stage.value(node.inputs[2])})"

    integers = filters.reads_codes and not filters.layer.depthwise
    return epilogue(step, group, panel=True, columns=filters.outputs, integers=integers, scale=scale, keep=keep)


def _feature_map(step: Step, filters: Filters, in_memory: bool = True) -> Value:
    """A pointwise layer of any rank is one column of pixels."""
    node, op = filters.node, filters.layer.op
    source = step.type(node.inputs[0])
    images, *sizes = (1, source.rows, 1) if op.is_pointwise else source.shape[:3]
    positions = sizes if op.is_pointwise else step.type(node.output).shape[1:3]
    if op.is_pointwise and not filters.layer.depthwise:
        sizes = positions = sizes[::-1]  # one row, so that gathering copies long stretches
    y, x = ([sizes[i], positions[i], op.kernel[i], op.strides[i], op.dilations[i], op.pads[i]] for i in range(2))
    padding: Address | None = None
    if filters.reads_codes:
        padding = step.at(node.inputs[4])
    elif not filters.layer.depthwise:
        padding = step.store(np.zeros(0 if op.is_pointwise else highest(source.channels), source.dtype))
    data = step.at(node.inputs[0]) if in_memory else None
    return [data, step.stride(node.inputs[0]) * source.dtype.itemsize, images, y, x, padding]


def _prefers_winograd(step: Step, filters: Filters, run: int) -> bool:
    if not filters.reads_codes:
        return filters.values is not None and filters.layer.prefers_float_winograd
    if filters.layer.winograd_cycles(step.target) >= filters.layer.direct_cycles(run, step.target):
        return False
    positive = np.maximum(filters.matrix, 0).sum(1, np.int64)
    return bool(255 * np.maximum(positive, positive - filters.matrix.sum(1, np.int64)).max() < 2**25)


def _winograd(step: Step, filters: Filters) -> None:
    layer, channels = filters.layer, filters.depth // 9
    tile_bytes = 36 * channels * (2 if filters.reads_codes else 4)
    block = max(1, layer.winograd_tiles) if layer.winograd_tiles <= TILE_MULTIPLE else WINOGRAD_BLOCK
    step.reserve_scratch(block * (tile_bytes + 37 * 64) + 36 * 192)
    size = filters.panels * PANEL * tile_bytes
    if filters.reads_codes:
        weights, offsets = filters.repacked("winograd_pairs", size, "winograd"), filters.offsets
    else:
        weights, offsets = filters.repacked("winograd_floats", size, "winograd", source=filters.as_floats()), None
    step.call(
        "winograd",
        work=layer.winograd_cycles(step.target),
        label="winograd int16" if filters.reads_codes else "winograd float",
        weights=weights,
        offsets=offsets,
        input=_feature_map(step, filters),
        channels=channels,
        outputs=filters.outputs,
        block_tiles=block,
        finish=_finish(step, step.group, filters),
    )


def _depthwise(step: Step, filters: Filters) -> None:
    node, op, group = filters.node, filters.layer.op, step.group
    source = step.type(node.inputs[0])
    height, width = (highest(source.rows), 1) if op.is_pointwise else map(highest, source.shape[1:3])
    positions = 1 if op.is_pointwise else filters.layer.positions[2]
    reach = [(size - 1) * dilation for size, dilation in zip(op.kernel, op.dilations)]
    tile = _tile_width(positions, step.target.registers)
    padded = -(-positions // tile) * tile
    row_pixels = max(highest(op.pads[1]) + width, (padded - 1) * op.strides[1] + reach[1] + 1)
    sum_pixels = max(positions, CHUNK_ROWS // 2 + 1) + tile
    strip, cycles, label = 1, filters.layer.float_cycles(step.target), f"depthwise {op.kernel[0]}x{op.kernel[1]}"
    pixel_bytes: Dim = source.channels * source.dtype.itemsize
    product = None
    if group.feeder:
        before = Filters(step, group.feeder.head)
        product = Product(
            step, group.feeder, before, longest_safe_run(before.matrix) if before.reads_codes else 0, True
        )
        strip, pixel_bytes = max(1, min(height, CHUNK_ROWS // max(1, width))), product.row_bytes
        cycles, label = cycles + product.cycles, f"{product.label} + {label}"
    band_bytes = op.strides[0] * width * highest(pixel_bytes) + positions * filters.outputs
    band = max(16 * reach[0] // op.strides[0], FAR_BYTES // max(1, band_bytes), 1)
    patches = product.scratch_bytes(min(height, band * op.strides[0] + reach[0]) * width) if product else 0
    step.reserve_scratch(((reach[0] + strip) * row_pixels + sum_pixels) * 64 + aligned(8 * op.kernel[0]) + patches)
    shape = ", ".join(map(str, (*op.kernel, op.strides[1], op.dilations[1], tile)))
    row = (
        "void NAME(float *sums, const float *const *rows, const float *weights, size_t width, size_t columns)\n"
        f"{{\n    depthwise_tiles(sums, rows, weights, width, columns, {shape});\n}}\n"
    )
    step.call(
        "depthwise",
        work=cycles,
        label=label,
        input=_feature_map(step, filters, in_memory=not product),
        feeder=Table("gemm_args", [product.arguments]) if product else None,
        channels=filters.outputs,
        weights=filters.as_floats(),
        row=step.variant("depthwise_row", row),
        row_pixels=row_pixels,
        sum_pixels=sum_pixels,
        strip=strip,
        band=band,
        finish=_finish(step, group, filters),
    )


def _tile_width(positions: int, registers: int) -> int:
    """The outputs that are summed at once: enough to hide latency, and with the least left over in a row."""
    widest = registers // 2 + 2 if registers <= 16 else 16
    return min(range(min(max(1, positions), 6), widest + 1), key=lambda tile: -(-positions // tile) * (tile + 1))
