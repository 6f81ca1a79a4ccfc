"""A convolution's weights as its kernels read them: panels of 16 filters, the same for every target."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from ir import Array, Node
from ir.dims import ceil_div
from ir.ops import QConv
from ir.tensors import CODE, FLOAT
from passes.codegen.convolution.layer import Layer
from passes.codegen.layout import PANEL, PANEL_STEP, STEP
from passes.codegen.runs import longest_safe_run
from passes.codegen.scales import zero_point_sums
from passes.codegen.step import Address, Step, Value
from passes.support import memory


class Filters:
    """Making one stores all that any kernel may read of them, so the choice of a kernel cannot change weights.bin."""

    def __init__(self, step: Step, node: Node) -> None:
        self.step, self.node = step, node
        self.values = step.graph.constants.get(node.inputs[1])
        shape, dtype = Layer.of(step.graph, node), step.type(node.inputs[0]).dtype
        self.merged, self.groups, self.panels = shape.merged_groups, shape.groups, shape.panels
        self.outputs, self.depth = shape.outputs // self.groups, shape.depth * self.merged  # of one group
        self.reads_codes = dtype != FLOAT
        self.layer = self._with_bounds(shape, dtype) if self.reads_codes else shape
        self.stored = self._store_panels() if self.values is not None else None
        sums_codes = self.reads_codes and not shape.depthwise
        self.offsets = self._store_offsets() if sums_codes else None  # what the zero points take from each sum
        self.peaks = self._store_peaks() if sums_codes and shape.density < 1 else None
        memory.release_constants()  # float weights that wait on disk now have a copy

    @cached_property
    def matrix(self) -> Array:
        """[outputs, depth], with zeros where a filter of a merged group meets another group's inputs."""
        assert self.values is not None
        rows = len(self.values)
        if self.merged == 1:
            return self.values.reshape(rows, self.depth)
        taps = self.values.reshape(self.groups, self.merged, self.outputs // self.merged, -1, 1, self.values.shape[3])
        own = np.eye(self.merged, dtype=bool).reshape(self.merged, 1, 1, self.merged, 1)
        return np.where(own, taps, 0).reshape(rows, self.depth)

    @property
    def zeros(self) -> Array:
        return self.step.graph.constants[self.node.inputs[4]]

    def as_floats(self) -> Address:
        """[panels][depth][16]."""
        size = self.panels * self.depth * PANEL * FLOAT.itemsize
        if self.stored is None:
            packed, source = self.step.temporary(size), self.step.at(self.node.inputs[1])
            shape: dict[str, Any] = {"groups": self.groups, "group_outputs": self.outputs, "depth": self.depth}
            self.step.call("pack_filters", file="packing", work=size // 4, source=source, target=packed, **shape)
            return packed
        return self.stored if self.matrix.dtype == FLOAT else self.repacked("weights_as_floats", size)

    def by_tap(self, one_tap: Layer) -> "Filters":
        """The same stored weights, as a panel for each tap of each panel."""
        parts = copy(self)
        parts.layer, parts.depth, parts.panels = one_tap, one_tap.depth, self.panels * self.depth // one_tap.depth
        if self.zeros.any():
            zeros, is_int16 = self.step.at(self.node.inputs[4]), self.matrix.dtype == np.int16
            parts.offsets = parts.repacked("zero_offsets", parts.panels * PANEL_STEP, zeros=zeros, is_int16=is_int16)
        return parts

    def repacked(self, kernel: str, size: int, file: str = "packing", **arguments: Value) -> Address:
        """Another form of the panels, by default of the stored ones, made when the model is loaded."""
        given: dict[str, Any] = {"source": self.stored, "panels": self.panels, "depth": self.depth} | arguments
        return self.step.prepare(kernel, size, file=file, **given)

    def _with_bounds(self, shape: Layer, dtype: np.dtype[Any]) -> Layer:
        """The padding is a code too."""
        top = int(max(self.step.bounds[self.node.inputs[index]].magnitude for index in (0, 4)))
        limit = max(int(self.matrix.max(initial=0)), -int(self.matrix.min(initial=0)))
        has_runs = dtype == CODE and self.step.target.narrow and not shape.depthwise
        return shape.reading(dtype, top, limit, longest_safe_run(self.matrix, top) if has_runs else 0)

    def _store_panels(self) -> Address:
        """[panels][steps][16][one step of a filter]."""
        in_step = STEP // self.matrix.itemsize
        whole_steps = np.pad(self.matrix, [(0, 0), (0, ceil_div(self.depth, in_step) * in_step - self.depth)])
        return self.step.store(self._in_panels(np.ascontiguousarray(whole_steps).view(np.uint32)).transpose(0, 2, 1))

    def _store_offsets(self) -> Address:
        assert self.values is not None and isinstance(self.layer.op, QConv)
        return self.step.store(self._in_panels(-zero_point_sums(self.layer.op, self.values, self.zeros).reshape(-1, 1)))

    def _store_peaks(self) -> Address:
        """For each input channel, the size of its largest weight."""
        columns = self.matrix.reshape(-1, self.layer.channels)
        return self.step.store(np.maximum(columns.max(0), -columns.min(0).astype(np.int16)).astype(CODE))

    def _in_panels(self, rows: Array) -> Array:
        grouped = rows.reshape(self.groups, self.outputs, rows.shape[1])
        if self.outputs % PANEL:
            grouped = np.pad(grouped, [(0, 0), (0, -self.outputs % PANEL), (0, 0)])
        return grouped.reshape(self.panels, PANEL, rows.shape[1])
