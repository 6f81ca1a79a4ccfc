"""The built-in passes, in order."""

from dataclasses import dataclass

from ir import Graph
from ir.onnx.export import save_onnx
from passes.bundle import Codegen
from passes.calibration import Calibrate, FoldRanges, Instrument
from passes.context import Context
from passes.driver.manager import Entry
from passes.quantization import Guard, InsertScales, QuantizeWeights
from passes.report import MeetBudget, Report, has_budget
from passes.samples import EmbedImage
from passes.simplify import SIMPLIFICATIONS, InferShapes


@dataclass(frozen=True)
class ExportOnnx:
    """Write quantized.onnx, from which the same results can be built again with no samples."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        save_onnx(graph, context.folder / "quantized.onnx")
        return graph


def _is_open(context: Context) -> bool:
    return context.given != "locked"


def _embeds(context: Context) -> bool:
    return _is_open(context) and context.config.image.embed


def _quantizes(context: Context) -> bool:
    return context.quantizes


CODEGEN = Entry(Codegen())
BUILT_IN = (
    Entry(EmbedImage(), _embeds),
    Entry(InferShapes(), _is_open),
    *(Entry(simplification(), _is_open, optional=True) for simplification in SIMPLIFICATIONS),
    Entry(Instrument(), _quantizes),
    Entry(Calibrate(), _quantizes),
    Entry(FoldRanges(), _quantizes),
    Entry(MeetBudget(), has_budget),
    Entry(Guard(), _quantizes, optional=True),
    Entry(InsertScales(), _quantizes),
    Entry(QuantizeWeights(), _quantizes),
    CODEGEN,
    Entry(ExportOnnx(), optional=True),
    Entry(Report(), optional=True),
)
