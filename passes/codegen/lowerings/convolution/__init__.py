"""Choosing a kernel for each convolution."""

from ir import Node
from ir.ops import Conv, Convolution, QConv
from passes.codegen.lowerings.convolution.depthwise import depthwise
from passes.codegen.lowerings.convolution.filters import Filters
from passes.codegen.lowerings.convolution.gemm import gemm
from passes.codegen.lowerings.convolution.sparse import sparse
from passes.codegen.lowerings.convolution.winograd import is_exact, winograd
from passes.codegen.step import Step, lowering


@lowering(Conv, QConv, strided=True)
def convolution(step: Step, node: Node, op: Convolution) -> None:
    filters = Filters(step, node)
    layer, target = filters.layer, step.target
    step.link("gemm", "tiles")
    if layer.depthwise:
        return depthwise(step, filters)
    if not filters.reads_codes:
        return (winograd if filters.values is not None and layer.prefers_float_winograd else gemm)(step, filters)
    if layer.may_be_sparse:
        _ = filters.peaks  # every target stores the same
    cycles = {gemm: layer.direct_cycles(filters.run, target), sparse: layer.sparse_cycles(filters.run, target)}
    if layer.winograd_cycles(target) < min(cycles.values()) and is_exact(filters):
        return winograd(step, filters)
    min(cycles, key=cycles.__getitem__)(step, filters)
