"""The built-in passes, in order."""

from passes.context import Context
from passes.driver.manager import Entry
from passes.driver.outputs import Codegen, ExportOnnx, Report
from passes.driver.quantizing import Calibrate, FoldRanges, Guard, InsertScales, Instrument, MeetBudget, QuantizeWeights
from passes.quantization.budget import has_budget
from passes.samples import EmbedImage
from passes.simplify import SIMPLIFICATIONS, InferShapes
from passes.state import KeepCaches, KeepLast, RestoreLogits, ThinLogits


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


def _may_thin(context: Context) -> bool:
    """A budget is met on the whole outputs, and a pass of the user's may expect them."""
    return context.quantizes and not _has_budget(context) and not context.config.passes


CODEGEN = Entry(Codegen())
BUILT_IN = (
    Entry(EmbedImage(), _embeds),
    Entry(InferShapes(), _is_open),
    *(Entry(simplification(), _is_open, optional=True) for simplification in SIMPLIFICATIONS),
    Entry(ThinLogits(), _may_thin),
    Entry(Instrument(), _quantizes),
    Entry(Calibrate(), _quantizes),
    Entry(FoldRanges(), _quantizes),
    Entry(MeetBudget(), _has_budget),
    Entry(Guard(), _quantizes, optional=True),
    Entry(InsertScales(), _quantizes),
    Entry(QuantizeWeights(), _quantizes),
    Entry(RestoreLogits(), _may_thin),
    Entry(KeepCaches(), _is_open, optional=True),
    Entry(KeepLast(), _keeps_last),
    CODEGEN,
    Entry(ExportOnnx(), optional=True),
    Entry(Report(), optional=True),
)
