"""What lowering gives: a model for one target, as C and data. passes/bundle wraps it in an API and builds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ir import Array, Dim
from ir.dims import Symbol, ceil_div

TEMPLATES = Path(__file__).resolve().parents[2] / "ctemplates"
ALIGNMENT = 64


@dataclass(frozen=True)
class StepInfo:
    """One step of the schedule, for the profiler, the report and error messages."""

    nodes: tuple[str, ...]  # the ONNX names of what it computes, the main one first
    kernel: str
    macs: Dim = 0
    fault: str = ""  # what it means if this step raises a fault


@dataclass(frozen=True)
class CacheInfo:
    """State that a stream keeps in the form that attention reads."""

    bytes: int
    restarts: bool  # a run may fill it anew, and then needs as many bytes again


@dataclass(frozen=True)
class Program:
    """The C is compiled with -DOCTAVO_SCOPE=name -DOCTAVO_TARGET=identifier, and defines `KERNEL(schedule)`.

    Its includes start at the bundle's folder ("kernels/step.h", "simd/vector.h", "formulas.h"). The frame's inputs
    and outputs are in the graph's order, and its sizes in the order of `symbols`.
    """

    schedule: str  # only calls with their arguments, so not worth optimising
    variants: tuple[str, ...]  # generated kernels, as units that may be empty; all but the first hold stages
    formulas: str  # formulas.h, the same for every target
    kernels: tuple[Path, ...]  # the C files that it calls, for kernels/; each has a header beside it
    weights: Mapping[int, Array]  # by offset, ascending; contiguous, and the same for every target
    weight_bytes: int
    prepared_bytes: int
    arena_bytes: int
    scratch_bytes: int  # for each thread
    symbols: tuple[Symbol, ...]
    steps: tuple[StepInfo, ...]
    caches: Mapping[str, CacheInfo]  # by input


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
