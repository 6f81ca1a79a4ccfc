"""The cost model: cycles on one core, estimated from shapes alone, so that builds are reproducible."""

import math
from dataclasses import dataclass

from ir import Graph, Node
from ir.dims import ceil_div, highest
from ir.ops import Convolution, QConv
from passes.codegen.runs import STEP
from passes.codegen.targets import REFERENCE, Target

PANEL = 16  # the columns of a tile, and the lanes of a vector
TILE_MULTIPLE = 24  # every target's tile of rows divides this
NEAR_BYTES, FAR_BYTES = 16 << 10, 224 << 10  # what an operand may take of the first and the second cache
STREAM_BYTES = 6.0  # of weights a cycle, from beyond the core's own cache
FINISH_CYCLES = 5.0  # to scale, activate and store one vector
GATHER_BYTES = 12.0  # of patches a cycle
WINOGRAD_INPUT_CYCLES, WINOGRAD_OUTPUT_CYCLES = 100.0, 130.0  # for one tile: of 32 bytes a pixel, and of a panel
BAND, SEGMENT = 128, 256  # the filters, and the channels, that sparse.c takes at once: keep the two in step
LIST_CYCLES, SCAN_CYCLES, RUN_CYCLES = 3.5, 0.4, 50.0  # for a code that is not zero, for any, and to end a run
USUAL_CODE = 25  # among those that are not zero


@dataclass(frozen=True)
class Layer:
    """A convolution at its largest size."""

    op: Convolution
    positions: tuple[int, ...]
    rows: int
    outputs: int
    depth: int  # the weights of one filter
    depthwise: bool
    density: float = 1  # as in QConv

    @classmethod
    def of(cls, graph: Graph, node: Node) -> "Layer":
        assert isinstance(node.op, Convolution)
        result, weights = graph.types[node.output], graph.types[node.inputs[1]]
        positions, rows = tuple(map(highest, result.shape[:-1])), highest(result.rows)
        outputs, depth = highest(weights.shape[0]), highest(weights.with_axis(0, 1).size)
        density = node.op.density if isinstance(node.op, QConv) else 1
        return cls(node.op, positions, rows, outputs, depth, node.op.is_depthwise(weights), density)

    @property
    def panels(self) -> int:
        return ceil_div(self.outputs, PANEL)

    @property
    def channels(self) -> int:
        """Of one group's input."""
        return self.depth // math.prod(self.op.kernel)

    @property
    def winograd_tiles(self) -> int:
        images, height, width = self.positions
        return images * ceil_div(height, 4) * ceil_div(width, 4)

    @property
    def merged_groups(self) -> int:
        """How many narrow groups share one panel, as a block-diagonal matrix."""
        room = PANEL * self.op.groups // max(1, self.outputs)
        return 1 if self.depthwise else max(n for n in range(1, max(1, room) + 1) if self.op.groups % n == 0)

    def float_cycles(self, target: Target = REFERENCE) -> float:
        if self.prefers_float_winograd:
            return self._winograd(self.depth // 9, target.float_cycles)
        return self._direct(self.depth * self.merged_groups, target.float_cycles)

    @property
    def prefers_float_winograd(self) -> bool:
        """Its float sums round differently from direct ones, so the reference decides for every target."""
        cycles = REFERENCE.float_cycles
        return self._winograd(self.depth // 9, cycles) < self._direct(self.depth, cycles)

    def direct_cycles(self, run: int, target: Target = REFERENCE) -> float:
        """From codes, with weights that allow runs of this many steps; 0 stands for any weights."""
        steps = ceil_div(self.depth * self.merged_groups, STEP)
        if not target.narrow:
            return self._direct(steps, target.code_cycles)
        if run == 0:
            return self._direct(2 * steps, target.int16_cycles)
        return self._direct(steps, target.code_cycles + target.widen_cycles * ceil_div(steps, run) / max(1, steps))

    def winograd_cycles(self, target: Target = REFERENCE) -> float:
        """From codes. Infinite where F(4x4, 3x3) does not apply."""
        return self._winograd(self.depth // 18, target.int16_cycles)

    @property
    def may_be_sparse(self) -> bool:
        return self.density < 1 and self.op.groups == 1 and self.channels % 32 == 0

    def sparse_cycles(self, run: int, target: Target = REFERENCE) -> float:
        """From codes, skipping those that are zero. Weights that allow long runs are small, which helps here too."""
        if not self.may_be_sparse:
            return math.inf
        taps, bands = math.prod(self.op.kernel), ceil_div(self.outputs, BAND)
        present, peak = self.density * self.channels, min(110, 128 / math.sqrt(max(1, run)))
        runs = present * USUAL_CODE * peak / 2**15 + ceil_div(self.channels, SEGMENT) / 2
        pixels = self.rows * min(taps, math.prod(self.op.strides))
        listing = pixels * (present * LIST_CYCLES + self.channels * SCAN_CYCLES)
        products = self.rows * taps * (present / 2 * target.sparse_cycles + runs * RUN_CYCLES)
        streaming = self.depth * BAND / STREAM_BYTES
        return listing + bands * max(products, streaming) + self.rows * self.panels * FINISH_CYCLES

    def int8_cycles(self, run: int, target: Target = REFERENCE) -> float:
        """With the best kernel for these weights. Where the run makes no difference, narrowing gains nothing."""
        if self.depthwise:
            return self.float_cycles(target)
        return min(self.direct_cycles(run, target), self.winograd_cycles(target), self.sparse_cycles(run, target))

    def _winograd(self, steps: int, step_cycles: float) -> float:
        op = self.op
        if (op.kernel, op.strides, op.dilations, op.groups) != ((3, 3), (1, 1), (1, 1), 1) or self.depth % (9 * PANEL):
            return math.inf
        products = self.panels * 36 * steps * max(self.winograd_tiles * step_cycles, 2 * 64 / STREAM_BYTES)
        transforms = self.winograd_tiles * (steps / 8 * WINOGRAD_INPUT_CYCLES + self.panels * WINOGRAD_OUTPUT_CYCLES)
        return products + transforms + self.rows * self.panels * FINISH_CYCLES

    def _direct(self, steps: int, step_cycles: float) -> float:
        groups = 1 if self.depthwise else self.op.groups // self.merged_groups
        panels = groups * ceil_div(self.outputs // groups, PANEL)
        gathering = 0 if self.op.is_pointwise or self.depthwise else self.rows * groups * steps * STEP / GATHER_BYTES
        products = steps * max(self.rows * step_cycles, 64 / STREAM_BYTES)
        return gathering + panels * (products + self.rows * FINISH_CYCLES)
