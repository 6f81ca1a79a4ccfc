"""Convolutions as patches times panels, in blocks that suit the caches."""

import math

from ir.dims import ceil_div, highest
from ir.tensors import CODE, FLOAT, WIDE_CODE
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.kernel import Kernel
from passes.codegen.convolution.layer import Layer
from passes.codegen.convolution.limbs import int16_multiplier
from passes.codegen.convolution.operands import feature_map, finish
from passes.codegen.convolution.pairing import paired_row_cycles, pairing
from passes.codegen.convolution.winograd import suits_floats
from passes.codegen.costs import NEAR_BYTES, STREAM_BYTES, TILE_MULTIPLE, finish_cycles, gather_cycles
from passes.codegen.fusion import Group
from passes.codegen.layout import PANEL_STEP, STEP
from passes.codegen.program import ALIGNMENT, aligned
from passes.codegen.step import Code, Step, Table, Value
from passes.codegen.targets import Target

MOST_BLOCK_ROWS = 10 * TILE_MULTIPLE  # a 14x14 map, or a transformer's 197 tokens, is then one block
SHORT_STEPS = 128  # up to here the stage counts for much, and four panels' weights fit the first cache
LINE_PANELS = 4  # whose codes fill a cache line
FEW_ROWS = 4  # so few floats are worth converting int8 weights for as they are read, at a quarter of the traffic
PIECE_CYCLES = 2.5  # to copy a piece of a patch, however short
SPARE_BYTES = 15  # that gathering may write beyond a patch


def _applies(layer: Layer, target: Target) -> bool:
    return not layer.depthwise and not (layer.dtype == FLOAT and suits_floats(layer))


def _cycles(layer: Layer, target: Target) -> float:
    steps = 2 * layer.steps if _is_widened(layer, target) else layer.steps
    gathering = 0.0
    if not layer.op.is_pointwise:  # a row of the window is one piece, unless other groups' channels lie between
        pieces = layer.op.kernel[0] if layer.groups == 1 else math.prod(layer.op.kernel)
        gathering = layer.rows * layer.groups * max(gather_cycles(steps * STEP, target), pieces * PIECE_CYCLES)
    products = layer.rows * layer.groups * min(_plain_row_cycles(layer, target), _paired_row_cycles(layer, target))
    streaming = layer.panels * (steps // 4 if _converts_weights(layer) else steps) * PANEL_STEP / STREAM_BYTES
    return gathering + max(products, streaming) + finish_cycles(layer.rows * layer.panels, target)


def _is_widened(layer: Layer, target: Target) -> bool:
    """Weights that could overflow a narrow sum in one step are multiplied as int16."""
    return layer.dtype == CODE and target.narrow and layer.run == 0


def _converts_weights(layer: Layer) -> bool:
    return layer.dtype == FLOAT and layer.has_int8_weights and layer.rows <= FEW_ROWS and layer.steps % 4 == 0


def _plain_row_cycles(layer: Layer, target: Target) -> float:
    """Of one row by one group's panels."""
    if layer.dtype == FLOAT:
        cycles = layer.steps * target.float_cycles
    elif layer.dtype == WIDE_CODE:
        cycles = layer.steps * target.int16_cycles
    elif _is_widened(layer, target):
        cycles = 2 * layer.steps * target.int16_cycles
    else:
        widenings = ceil_div(layer.steps, layer.run) if target.narrow else 0
        cycles = layer.steps * target.code_cycles + widenings * target.widen_cycles
    return layer.panels // layer.groups * cycles


def _paired_row_cycles(layer: Layer, target: Target) -> float:
    return paired_row_cycles(layer.steps, layer.panels // layer.groups, target) if layer.may_pair else math.inf


def _lower(step: Step, filters: Filters) -> None:
    product, feeder = Product(step, step.group, filters), step.group.feeder
    shortcut = Product(step, feeder, Filters(step, feeder.head), keep=True) if feeder else None
    # Weights that stay in cache can be read again for every few rows; others are worth a long block.
    far_bytes = step.target.far_bytes
    room = NEAR_BYTES if filters.panels * product.steps * PANEL_STEP <= far_bytes else far_bytes
    block_rows = min(max(2, room // product.row_bytes // TILE_MULTIPLE) * TILE_MULTIPLE, MOST_BLOCK_ROWS)
    block_rows = min(block_rows, max(1, highest(step.type(filters.node.output).rows)))
    if shortcut:
        chunk_rows, band_panels = 2 * TILE_MULTIPLE, LINE_PANELS
    elif product.steps <= SHORT_STEPS:
        chunk_rows, band_panels = 3 * TILE_MULTIPLE, LINE_PANELS
    else:  # over a long depth, paired products are quicker by two panels than by four
        chunk_rows, band_panels = 4 * TILE_MULTIPLE, 2 if product.paired else step.target.tile_panels
    chunk_rows = min(chunk_rows, block_rows)
    sums = band_panels * chunk_rows * PANEL_STEP
    of_shortcut = {"shortcut_sums": sums, **shortcut.scratch(block_rows)} if shortcut else {}
    regions = step.scratch(sums=sums, **product.scratch(block_rows), **of_shortcut)
    step.call(
        "gemm",
        work=product.cycles + (shortcut.cycles if shortcut else 0),
        label=f"{product.label} + {shortcut.label}" if shortcut else product.label,
        layer=product.arguments(regions),
        shortcut=Table("product", [shortcut.arguments(regions)]) if shortcut else None,
        group_outputs=filters.outputs,
        block_rows=block_rows,
        chunk_rows=chunk_rows,
        band_panels=band_panels,
        sums_at=regions["sums"],
        shortcut_sums_at=regions.get("shortcut_sums", 0),
        blank_steps=product.blank_steps(),
    )


class Product:
    """The `product` of gemm.h, which may also feed another layer, and then keeps its result out of memory."""

    def __init__(self, step: Step, group: Group, filters: Filters, keep: bool = False) -> None:
        layer, target = filters.layer, step.target
        self.step, self.filters, self.layer = step, filters, layer
        self.role = "feeder_" if keep else ""  # before the names of its regions of scratch
        self.cycles, self.steps = _cycles(layer, target), layer.steps
        self.patch_bytes = filters.depth * layer.dtype.itemsize
        self.form = "IN_PLACE" if layer.op.is_pointwise and self.patch_bytes % STEP == 0 else "COPIED"
        self.weights = filters.stored
        self.offsets = filters.offsets if filters.reads_codes and filters.zeros.any() else None
        if _converts_weights(layer):
            self.label, self.multiplier, self.steps = "gemm float, int8 weights", "floats_by_int8", layer.steps // 4
            step.link("converting")
        elif layer.dtype == FLOAT:
            self.label, self.multiplier, self.weights = "gemm float", "floats", filters.as_floats()
        elif layer.dtype == WIDE_CODE:
            self.label, self.multiplier = "gemm int16", int16_multiplier(step, layer.limit)
        elif _is_widened(layer, target):
            self.label, self.multiplier, self.form, self.steps = "gemm int16", "int16", "WIDENED", 2 * layer.steps
            self.weights = filters.repacked("weights_as_int16", filters.panels * self.steps * PANEL_STEP)
        else:
            self.label, self.multiplier = f"gemm int8, runs of {layer.run}" if target.narrow else "gemm int8", "codes"
            if target.signed and layer.top > 127:
                self.form = "FLIPPED"
                self.offsets = filters.repacked("flipped_offsets", filters.panels * PANEL_STEP, offsets=self.offsets)
        self.paired: Value = None
        if _paired_row_cycles(layer, target) < _plain_row_cycles(layer, target):
            assert self.weights
            shift = layer.limit if layer.dtype == CODE else None
            self.paired = pairing(step, self.weights, filters.panels, self.steps, self.offsets, shift)
            self.label += ", paired"
        self.input, self.finish = feature_map(step, filters), finish(step, group, filters, keep)

    @property
    def row_bytes(self) -> int:
        return max(1, self.steps * STEP, self.patch_bytes)

    @property
    def copy_stride(self) -> int:
        """An odd count of cache lines spreads a tile's rows over the sets of the cache."""
        return (aligned(self.patch_bytes + SPARE_BYTES) // ALIGNMENT | 1) * ALIGNMENT

    def scratch(self, rows: int) -> dict[str, int]:
        """The bytes of each region, for so many patches at once."""
        is_copied = self.form != "IN_PLACE" or (self.paired and self.layer.dtype == CODE)
        return {
            f"{self.role}copy": rows * self.copy_stride if is_copied else 0,
            f"{self.role}widened": 2 * rows * self.copy_stride if self.form == "WIDENED" else 0,
            f"{self.role}row_terms": 4 * rows if self.paired else 0,
        }

    def arguments(self, regions: dict[str, int]) -> Value:
        filters, channels = self.filters, highest(self.step.type(self.filters.node.inputs[0]).channels)
        return {
            "patches": {
                "input": self.input,
                "groups": filters.groups,
                "group_bytes": channels // filters.groups * self.layer.dtype.itemsize,
                "form": Code(self.form),
                "copy_stride": self.copy_stride,
                "copy_at": regions[f"{self.role}copy"],
                "widened_at": regions[f"{self.role}widened"],
            },
            "multiply": Code(f"KERNEL(multiply_{self.multiplier})"),
            "weights": self.weights,
            "offsets": self.offsets,
            "steps": self.steps,
            "run": self.layer.run or self.steps,
            "paired": self.paired,
            "row_terms_at": regions[f"{self.role}row_terms"],
            "finish": self.finish,
        }

    def blank_steps(self) -> int:
        """Skipping a row of the kernel must leave the runs where they are, and take no zero point or term with it."""
        row_steps, spare = divmod(self.patch_bytes, self.layer.op.kernel[0] * STEP)
        keeps_runs = not self.layer.run or row_steps % self.layer.run == 0
        is_plain = self.filters.reads_codes and self.form == "COPIED" and not (self.offsets or self.paired)
        return row_steps if is_plain and keeps_runs and not spare and row_steps < self.steps else 0


GEMM = Kernel(_applies, _cycles, _lower)
