"""What a pass knows beside the graph."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from ir import Array, Graph
from passes.bundle import Toolchain
from passes.calibration import Profile
from passes.codegen import Lowerer
from passes.config.settings import Config
from passes.evaluation.pool import Pool
from passes.evaluation.testbed import Testbed
from passes.quantization import Plan, Planner, Policy
from passes.support.progress import LOG, progress
from passes.support.store import Sample


@dataclass(frozen=True, eq=False)
class Context:
    """It never changes. A built-in pass that learns something returns a new one beside its graph."""

    config: Config
    folder: Path = Path()  # where the bundle is being staged; whatever a pass writes here becomes part of it
    samples: Sequence[Sample] = ()  # to calibrate on; read from disk when indexed, from any thread
    held_out: Sequence[Sample] = ()  # the validation set, or samples held back; empty if there are very few
    labels: Array | None = None  # a class for each batch row of each held-out sample, in one flat array
    given: Literal["float", "quantized", "locked"] = "float"  # the model; `locked` is a quantized.onnx of our own
    metadata: Mapping[str, str] = field(default_factory=dict)  # what the model says about itself
    # Info is the summary, which a cached build repeats. Timings belong in debug.
    log: logging.Logger = field(default_factory=lambda: LOG.getChild(str(threading.get_ident())))
    lower: Lowerer = field(default_factory=Lowerer)

    reference: Graph | None = None  # from `instrument`: the float graph that it was given
    uncut: Graph | None = None  # before `keep_last`, so that the report can judge all positions
    statistics: Profile = field(default_factory=Profile)  # from `calibrate`
    pool: Pool | None = None  # from `calibrate`: the samples, by family, and their variants
    planner: Planner | None = None  # from `calibrate`, until the weights are rounded
    policy: Policy | None = None  # from `fold_ranges`; the budget and the guard revise it
    plan: Plan | None = None  # from `insert_scales`

    progress = staticmethod(progress)

    @property
    def quantizes(self) -> bool:
        return self.given == "float" and self.config.precision == "int8"

    @property
    def toolchain(self) -> Toolchain:
        return Toolchain(self.config.compiler)

    @property
    def testbed(self) -> Testbed:
        assert self.pool, "it comes from `calibrate`"
        return Testbed(self.pool, self.labels, self.config.validation, self.toolchain, self.lower)


Pass: TypeAlias = Callable[[Graph, Context], Graph | tuple[Graph, Context]]
