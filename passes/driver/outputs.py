"""The passes that write the bundle's files."""

from dataclasses import dataclass, replace

from ir import Graph
from ir.onnx.export import save_onnx
from passes.bundle import write_bundle
from passes.context import Context
from passes.report import write_report


@dataclass(frozen=True)
class Codegen:
    """Lower the graph to C for each target, and build the library."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        config = context.config
        write_bundle(graph, context.folder, context.toolchain, config.target, config.prefix, context.lower)
        return graph


@dataclass(frozen=True)
class ExportOnnx:
    """Write quantized.onnx, from which the same results can be built again with no samples."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        save_onnx(replace(graph, metadata=context.metadata), context.folder / "quantized.onnx")
        return graph


@dataclass(frozen=True)
class Report:
    """Write report.html and report.json, and print the verdict."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        write_report(context.uncut or graph, context)
        return graph
