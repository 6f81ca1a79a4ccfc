"""What a pass knows beside the graph."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar

from tqdm import tqdm

from ir import Array, Graph
from passes.config.settings import Config

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

    from passes.bundle import Toolchain
    from passes.calibration import Statistics
    from passes.codegen import Program
    from passes.quantization import Choice
    from passes.quantization.scales import Rehearsal
    from passes.quantization.weights import Rounded

Sample: TypeAlias = dict[str, Array]  # one run's inputs, by name
Item = TypeVar("Item")
LOG = logging.getLogger("octavo")
LOG.setLevel(logging.INFO)  # the cache must hear the summary, whether or not a handler shows it


@dataclass(frozen=True)
class Decision:
    """A choice that the compiler made by itself, for the report."""

    name: str  # of the node or the tensor, as in the model
    choice: str
    reason: str


@dataclass(eq=False)
class Context:
    config: Config
    folder: Path = Path()  # where the bundle is being staged; whatever a pass writes here becomes part of it
    samples: Sequence[Sample] = ()  # to calibrate on; read from disk when indexed, from any thread
    held_out: Sequence[Sample] = ()  # the validation set, or samples held back; empty if there are very few
    labels: Array | None = None  # a class for each batch row of each held-out sample, in one flat array
    reference: Graph | None = None  # the float graph, as it was just before `instrument`
    widened: dict[str, str] = field(default_factory=dict)  # layers to keep in float, by output, and why
    plan: dict[str, "Choice"] = field(default_factory=dict)  # how each layer is computed, from `insert_scales`
    rehearsal: "Rehearsal | None" = None  # lets `insert_scales` repeat its last answer
    rounded: dict[str, "Rounded"] = field(default_factory=dict)  # lets `quantize_weights` run again cheaply
    quantized: tuple[Graph, Graph] | None = None  # the last graph that it was given, and its answer
    decisions: list[Decision] = field(default_factory=list)
    given: Literal["float", "quantized", "locked"] = "float"  # the model; `locked` is a quantized.onnx of our own
    # Info is the summary, which a cached build repeats. Timings belong in debug.
    log: logging.Logger = field(default_factory=lambda: LOG.getChild(str(threading.get_ident())))

    @property
    def quantizes(self) -> bool:
        return self.given == "float" and self.config.precision == "int8"

    @cached_property
    def statistics(self) -> "Statistics":
        """Filled by `calibrate`."""
        from passes.calibration import Statistics  # which imports this module

        return Statistics()

    @cached_property
    def toolchain(self) -> "Toolchain":
        from passes.bundle import Toolchain  # which imports this module

        return Toolchain(self.config.compiler)

    @cached_property
    def lower(self) -> "_lru_cache_wrapper[Program]":
        """Remembers its last answer, since the guard, codegen and the report all lower the same graph."""
        from passes.codegen import lower

        return lru_cache(1)(lower)

    def progress(self, items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
        """The same items, with a bar on a terminal if they take a while."""
        is_watched = any(logging.NOTSET < handler.level <= logging.INFO for handler in LOG.handlers)
        hidden = None if is_watched else True  # None: unless it is a terminal
        return tqdm(items, label, total, leave=False, delay=0.5, disable=hidden)


Pass: TypeAlias = Callable[[Graph, Context], Graph]
