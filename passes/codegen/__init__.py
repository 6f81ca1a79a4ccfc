"""Lowering a graph to C for one target."""

from passes.codegen import lowerings
from passes.codegen.lower import Lowerer, compiled_graph, lower
from passes.codegen.program import Program
from passes.codegen.scales import fold_scales
from passes.codegen.step import Step, lowering
