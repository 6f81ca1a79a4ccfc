"""A convolution's weights as its kernels read them: panels of 16 filters, the same for every target."""

from functools import cached_property
from typing import Any

import numpy as np

from ir import Array, Node
from ir.dims import ceil_div
from ir.ops import QConv
from ir.tensors import CODE
from passes.codegen.costs import PANEL, Layer
from passes.codegen.runs import STEP, longest_safe_run
from passes.codegen.scales import zero_point_sums
from passes.codegen.step import Address, Step


class Filters:
    """Narrow groups are merged into wider ones; the filters of a depthwise layer count as one group."""

    def __init__(self, step: Step, node: Node) -> None:
        self.step, self.node, self.layer = step, node, Layer.of(step.graph, node)
        self.values = step.graph.constants.get(node.inputs[1])
        self.merged = 1 if self.values is None else self.layer.merged_groups
        self.groups = 1 if self.layer.depthwise else self.layer.op.groups // self.merged
        self.outputs, self.depth = self.layer.outputs // self.groups, self.layer.depth * self.merged  # of one group
        self.panels = self.groups * ceil_div(self.outputs, PANEL)
        self.steps = ceil_div(self.depth, STEP)
        self.reads_codes = step.type(node.inputs[0]).dtype == CODE

    @cached_property
    def matrix(self) -> Array:
        """[outputs, depth], with zeros where a filter of a merged group meets another group's inputs."""
        assert self.values is not None
        if self.merged == 1:
            return self.values.reshape(self.layer.outputs, self.depth)
        taps = self.values.reshape(self.groups, self.merged, self.outputs // self.merged, -1, 1, self.values.shape[3])
        own = np.eye(self.merged, dtype=bool).reshape(self.merged, 1, 1, self.merged, 1)
        return np.where(own, taps, 0).reshape(self.layer.outputs, self.depth)

    @cached_property
    def run(self) -> int:
        if not self.reads_codes:
            return 0
        codes, padding = (self.step.bounds[self.node.inputs[index]].magnitude for index in (0, 4))
        return longest_safe_run(self.matrix, int(max(codes, padding)))

    def as_floats(self) -> Address:
        """[panels][depth][16]."""
        size = self.panels * self.depth * PANEL * 4
        if self.values is None:
            packed, source = self.step.temporary(size), self.step.at(self.node.inputs[1])
            shape: dict[str, Any] = {"groups": self.groups, "group_outputs": self.outputs, "depth": self.depth}
            self.step.call("pack_filters", file="packing", work=size // 4, source=source, target=packed, **shape)
            return packed
        if self.values.dtype == np.int8:
            return self.repacked("weights_as_floats", size)
        return self.step.store(self._in_panels(self.matrix).transpose(0, 2, 1))

    @cached_property
    def as_int8(self) -> Address:
        """[panels][steps][16][4]."""
        whole_steps = np.pad(self.matrix, [(0, 0), (0, self.steps * STEP - self.depth)])
        return self.step.store(self._in_panels(np.ascontiguousarray(whole_steps).view(np.uint32)).transpose(0, 2, 1))

    @cached_property
    def offsets(self) -> Address:
        """What the zero points take from each sum."""
        assert self.values is not None and isinstance(self.layer.op, QConv)
        return self.step.store(self._in_panels(-zero_point_sums(self.layer.op, self.values, self.zeros).reshape(-1, 1)))

    @cached_property
    def peaks(self) -> Address:
        """For each input channel, the size of its largest weight."""
        columns = self.matrix.reshape(-1, self.layer.channels)
        return self.step.store(np.maximum(columns.max(0), -columns.min(0).astype(np.int16)).astype(CODE))

    @property
    def zeros(self) -> Array:
        return self.step.graph.constants[self.node.inputs[4]]

    def repacked(self, kernel: str, size: int, file: str = "packing", **addresses: Address) -> Address:
        """Another form of the panels, by default the int8 ones, made when the model is loaded."""
        addresses = addresses if "source" in addresses else {"source": self.as_int8, **addresses}
        return self.step.prepare(kernel, size, file=file, panels=self.panels, depth=self.depth, **addresses)

    def _in_panels(self, rows: Array) -> Array:
        grouped = rows.reshape(self.groups, self.outputs, rows.shape[1])
        if self.outputs % PANEL:
            grouped = np.pad(grouped, [(0, 0), (0, -self.outputs % PANEL), (0, 0)])
        return grouped.reshape(self.panels, PANEL, rows.shape[1])
