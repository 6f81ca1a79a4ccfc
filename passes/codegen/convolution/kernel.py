"""What Octavo knows of a convolution kernel."""

from collections.abc import Callable
from dataclasses import dataclass

from passes.codegen.convolution.filters import Filters
from passes.codegen.convolution.layer import Layer
from passes.codegen.step import Step
from passes.codegen.targets import Target


def has_no_feeder(filters: Filters) -> bool:
    return filters.step.group.feeder is None


@dataclass(frozen=True)
class Kernel:
    """All kernels that apply to a layer give the same bytes, so each target takes the one with the fewest cycles.

    `lower` asks `Filters` for the weights in the form that it reads, names its scratch regions, and makes the call.
    It stores nothing itself, since weights.bin is the same for every target.
    """

    applies: Callable[[Layer, Target], bool]
    cycles: Callable[[Layer, Target], float]  # on one core, from shapes alone, so that builds are reproducible
    lower: Callable[[Step, Filters], None]
    accepts: Callable[[Filters], bool] = lambda filters: True  # what only codegen can tell, as a proof from the weights
