"""The built-in passes, in order."""

from passes.context import Context
from passes.driver.manager import Entry
from passes.driver.outputs import Codegen, ExportOnnx, Report
from passes.driver.quantizing import Calibrate, FoldRanges, Guard, InsertScales, Instrument, MeetBudget, QuantizeWeights
from passes.quantization.budget import has_budget
from passes.samples import EmbedImage
from passes.simplify import SIMPLIFICATIONS, InferShapes
from passes.state import KeepCaches, KeepLast


def _is_open(context: Context) -> bool:
    return context.given != "locked"


def _embeds(context: Context) -> bool:
    return _is_open(context) and context.config.image.embed


def _keeps_last(context: Context) -> bool:
    return _is_open(context) and bool(context.config.keep_last)


def _quantizes(context: Context) -> bool:
    return context.quantizes


def _has_budget(context: Context) -> bool:
    return context.quantizes and has_budget(context.config.validation)


CODEGEN = Entry(Codegen())
BUILT_IN = (
    Entry(EmbedImage(), _embeds),
    Entry(InferShapes(), _is_open),
    *(Entry(simplification(), _is_open, optional=True) for simplification in SIMPLIFICATIONS),
    Entry(Instrument(), _quantizes),
    Entry(Calibrate(), _quantizes),
    Entry(FoldRanges(), _quantizes),
    Entry(MeetBudget(), _has_budget),
    Entry(Guard(), _quantizes, optional=True),
    Entry(InsertScales(), _quantizes),
    Entry(QuantizeWeights(), _quantizes),
    Entry(KeepLast(), _keeps_last),
    Entry(KeepCaches(), _is_open, optional=True),
    CODEGEN,
    Entry(ExportOnnx(), optional=True),
    Entry(Report(), optional=True),
)
