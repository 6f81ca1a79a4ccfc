"""report.html: one file that needs no network, and no script but for sorting."""

import math
from collections.abc import Sequence

import jinja2

from passes.evaluation.sqnr import EXACT_DB
from passes.report import wording
from passes.report.facts import Facts, Layer, Tensor

CHART_CEILING_DB = 60


def render(facts: Facts) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(wording, name) for name in ("db", "percent", "amount", "basis", "score")}
    environment.filters |= {"skyline": skyline, "ticks": db_ticks, "extent": extent}
    return environment.get_template("report.html").render(
        vars(facts), harmful=facts.most_harmful(), uncertain=wording.UNCERTAIN
    )


def db_ticks(layers: Sequence[Layer]) -> list[int]:
    """Round marks from the top of the chart to its foot."""
    values = [min(layer.db, CHART_CEILING_DB) for layer in layers if layer.db is not None and layer.db < EXACT_DB]
    low, high = min([0, *values]), max([10, *values])
    step = 10 if high - low <= 70 else 20
    return list(range(math.ceil(high / step) * step, math.floor(low / step) * step - 1, -step))


def extent(tensor: Tensor, bounds: tuple[float, float]) -> tuple[float, float]:
    """The start and the width of a range in its histogram, in bins."""
    low, high = tensor.span
    start, end = (len(tensor.counts) * (bound - low) / (high - low) for bound in bounds)
    return round(start, 2), round(end - start, 2)


def skyline(counts: Sequence[int]) -> str:
    """An SVG path 100 high. The scale is logarithmic, since a range is decided by the rare values."""
    top = math.log1p(max(1, *counts))
    return "M0 100" + "".join(f"V{100 - 94 * math.log1p(count) / top:.0f}h1" for count in counts) + "V100z"
