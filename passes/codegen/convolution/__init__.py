"""Convolutions and dense layers. Each kernel has a record, which the planner and codegen both read."""

from collections.abc import Iterator

from ir import Node
from ir.ops import Conv, Convolution, QConv
from ir.tensors import CODE
from passes.codegen.convolution.depthwise import DEPTHWISE
from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.gemm import GEMM
from passes.codegen.convolution.grouped import GROUPED
from passes.codegen.convolution.kernel import Kernel
from passes.codegen.convolution.layer import Layer
from passes.codegen.convolution.sparse import SPARSE
from passes.codegen.convolution.taps import TAPS
from passes.codegen.convolution.winograd import WINOGRAD
from passes.codegen.step import Step, lowering
from passes.codegen.targets import TARGETS, Target

KERNELS = [GEMM, TAPS, GROUPED, SPARSE, WINOGRAD, DEPTHWISE]


def fastest(layer: Layer, target: Target) -> Kernel:
    return next(_fastest_first(layer, target))


def cycles(layer: Layer, target: Target) -> float:
    return fastest(layer, target).cycles(layer, target)


def gains_by_runs(layer: Layer, run: int) -> bool:
    """Whether weights that allow narrow sums would make an int8 layer quicker on AVX2."""
    narrow, plain = (cycles(layer.reading(CODE, 255, 127, each), TARGETS["avx2"]) for each in (run, 0))
    return narrow < plain


@lowering(Conv, QConv, strided=True)
def convolution(step: Step, node: Node, op: Convolution) -> None:
    filters = Filters(step, node)
    kernel = next(each for each in _fastest_first(filters.layer, step.target) if each.accepts(filters))
    step.link("gemm", "patches", "tiles")
    kernel.lower(step, filters)


def _fastest_first(layer: Layer, target: Target) -> Iterator[Kernel]:
    usable = (kernel for kernel in KERNELS if kernel.applies(layer, target))
    return iter(sorted(usable, key=lambda kernel: kernel.cycles(layer, target)))
