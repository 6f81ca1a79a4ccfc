"""What every convolution kernel is given: its input map, and the stage that it ends in."""

import numpy as np

from ir.dims import highest
from ir.ops import QConv
from passes.codegen.convolution.filters import Filters
from passes.codegen.fusion import Group
from passes.codegen.stages import Stage, epilogue
from passes.codegen.step import Address, Step, Value


def finish(step: Step, group: Group, filters: Filters, keep: bool = False) -> Value:
    node = group.head

    def scale(stage: Stage, sums: str) -> str:
        if isinstance(node.op, QConv):
            return f"vf_Fma({sums}, {stage.value(node.inputs[2])}, {stage.value(node.inputs[3])})"
        return f"vf_Add({sums}, {stage.value(node.inputs[2])})"

    def scale_with_shortcut(stage: Stage, sums: str) -> str:
        assert group.feeder
        [shortcut] = group.feeder.results(step.graph)
        stage.values[shortcut] = stage.define("vf_load_over(kept + r * LANES, lanes)")
        return scale(stage, sums)

    has_shortcut = group.feeder is not None and not filters.layer.depthwise
    integers = filters.reads_codes and not filters.layer.depthwise
    return epilogue(
        step,
        group,
        panel=True,
        columns=filters.outputs,
        integers=integers,
        scale=scale_with_shortcut if has_shortcut else scale,
        keep=keep,
    )


def feature_map(step: Step, filters: Filters, in_memory: bool = True) -> Value:
    """A pointwise layer of any rank is one column of pixels."""
    node, op = filters.node, filters.layer.op
    source = step.type(node.inputs[0])
    images, *sizes = (1, source.rows, 1) if op.is_pointwise else source.shape[:3]
    positions = sizes if op.is_pointwise else step.type(node.output).shape[1:3]
    if op.is_pointwise and not filters.layer.depthwise:
        sizes = positions = sizes[::-1]  # one row, so that gathering copies long stretches

    def sweep(axis: int) -> Value:
        window = {"kernel": op.kernel[axis], "stride": op.strides[axis], "dilation": op.dilations[axis]}
        return {"size": sizes[axis], "positions": positions[axis], **window, "before": op.pads[axis]}

    padding: Address | None = None
    if filters.reads_codes:
        padding = step.at(node.inputs[4])
    elif not filters.layer.depthwise:
        padding = step.store(np.zeros(0 if op.is_pointwise else highest(source.channels), source.dtype))
    data = step.at(node.inputs[0]) if in_memory else None
    stride = step.stride(node.inputs[0]) * source.dtype.itemsize
    return {"data": data, "stride": stride, "images": images, "y": sweep(0), "x": sweep(1), "padding": padding}
