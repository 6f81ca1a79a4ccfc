"""Convolutions as patches times panels, in blocks that suit the caches."""

from ir.dims import highest
from passes.codegen.costs import FAR_BYTES, NEAR_BYTES, TILE_MULTIPLE
from passes.codegen.fusion import Group
from passes.codegen.lowerings.convolution.filters import Filters
from passes.codegen.lowerings.convolution.operands import feature_map, finish
from passes.codegen.runs import STEP
from passes.codegen.step import Code, Step, Value

MOST_BLOCK_ROWS = 240


def gemm(step: Step, filters: Filters) -> None:
    product = Product(step, step.group, filters)
    step.reserve_scratch(product.scratch_bytes(product.block_rows + TILE_MULTIPLE))
    step.call("gemm", work=product.cycles, label=product.label, **product.arguments)  # type: ignore[arg-type]


class Product:
    """The arguments of gemm, which depthwise takes for its feeder too."""

    def __init__(self, step: Step, group: Group, filters: Filters, keep: bool = False) -> None:
        layer, target, run = filters.layer, step.target, filters.run
        itemsize = step.type(group.head.inputs[0]).dtype.itemsize
        self.form = "IN_PLACE" if layer.op.is_pointwise and filters.depth * itemsize % STEP == 0 else "COPIED"
        self.cycles = layer.direct_cycles(run, target) if filters.reads_codes else layer.float_cycles(target)
        steps, offsets = filters.steps, None
        if not filters.reads_codes:
            self.label, kind, steps, weights = "gemm float", "floats", filters.depth, filters.as_floats()
        elif target.narrow and run == 0:
            self.label, kind, steps, self.form = "gemm int16", "int16", 2 * steps, "WIDENED"
            weights, offsets = filters.repacked("weights_as_int16", filters.panels * steps * 64), filters.offsets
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
        self.block_rows = min(max(2, room // self.row_bytes // TILE_MULTIPLE) * TILE_MULTIPLE, MOST_BLOCK_ROWS)
        self.block_rows = min(self.block_rows, max(1, layer.rows))
        self.arguments: dict[str, Value] = {
            "input": feature_map(step, filters),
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
            "finish": finish(step, group, filters, keep),
        }

    def scratch_bytes(self, rows: int) -> int:
        return 0 if self.form == "IN_PLACE" else rows * (self.row_bytes + 64)
