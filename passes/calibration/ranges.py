"""The pass that turns statistics into the range that each tensor's codes will span."""

from dataclasses import dataclass

import numpy as np

from ir import Array, Graph, Node, Range, model_name
from ir.tensors import FLOAT
from passes.calibration import methods
from passes.calibration.balance import HELD_OUT, Stakes, channel_ranges
from passes.calibration.carry import ANYTHING, UNKNOWN, carry
from passes.calibration.layers import readers, unknown
from passes.calibration.statistics import Statistics, TensorStatistics
from passes.calibration.watch import downstream
from passes.config.settings import Config
from passes.context import Context
from passes.support.parallel import one_blas_thread

MOST_GROWTH = 1.5  # of a tensor's range over what was seen
LEAST_LATTICE = 250  # of the 255 steps of 8-bit data; with fewer seen, it is not clear where the rest lie


@dataclass(frozen=True)
class FoldRanges:
    """Give each tensor that a layer reads its final range, in `graph.ranges`."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        config, statistics = context.config, context.statistics
        limits, overrides = carry(graph, {}, ANYTHING), _overrides(graph, context)
        computed = downstream(graph, [node for node in graph.nodes if node.kind == "Conv"])
        chosen, ranges = {}, {}
        for name, nodes in calibrated(graph, statistics).items():
            with one_blas_thread():
                chosen[name] = ranges[name] = _choose(graph, nodes, limits[name], name not in computed, context)
            if not np.isnan(given := overrides[name]).all():
                own = np.array([chosen[name].low, chosen[name].high]).reshape(2, -1)
                low, high = np.where(np.isnan(given), own, given) if np.isnan(given).any() else given
                ranges[name] = _aligned(low, high, config)
        theirs = {name: span for name, span in graph.ranges.items() if is_imposed(graph, name, statistics)}
        statistics.ranges = chosen
        return graph.with_ranges(ranges | theirs)


def calibrated(graph: Graph, statistics: Statistics) -> dict[str, list[Node]]:
    """The tensors that can be rounded, with their layers: all were seen, and all values were finite."""
    return {
        name: nodes
        for name, nodes in readers(graph).items()
        if name in statistics.tensors and statistics.tensors[name].is_finite
        if all(node.output in statistics.correlations for node in nodes)
    }


def is_imposed(graph: Graph, tensor: str, statistics: Statistics) -> bool:
    """Whether a tensor's range comes from the config or from a pass of the user's. Such a one is used as it is."""
    return tensor in graph.ranges and graph.ranges[tensor] is not statistics.ranges.get(tensor)


def code_bounds(config: Config) -> tuple[int, int]:
    """The codes that the two ends of a range get."""
    clamp = config.quantization.activation_clamp
    return (128 - clamp, 128 + clamp) if clamp else (0, 255)


def _choose(graph: Graph, nodes: list[Node], limits: Array, is_input: bool, context: Context) -> Range:
    config, seen = context.config, context.statistics.tensors[nodes[0].inputs[0]]
    by_tensor = config.quantization.granularity == "tensor"
    base = methods.classic_range(seen, config, is_input)
    low, high = min(0, float(base.low[-1])), max(0, float(base.high[-1]))
    if config.calibration.method == "auto":
        if is_input and not (by_tensor or methods.is_symmetric(config)) and (pixels := _lattice(seen, config)):
            return pixels
        inner = seen.ranked(HELD_OUT)
        low = max(low * _growth(low, inner.low[-1], seen.samples), min(0, limits[0].min()))
        high = min(high * _growth(high, inner.high[-1], seen.samples), max(0, limits[1].max()))
    if by_tensor or low == high:
        return _aligned(np.array(low), np.array(high), config)
    stakes = Stakes.of(graph, nodes, context.statistics, config.quantization.narrow_sums)
    found = channel_ranges(seen, Range(base.low[:-1], base.high[:-1]), Range(np.array(low), np.array(high)), stakes)
    return _aligned(found.low, found.high, config)


def _growth(outermost: float, inner: float, samples: int) -> float:
    """An end that the last few samples still pushed outwards is likely to move as far again."""
    ratio = outermost / inner if outermost * inner > 0 else MOST_GROWTH
    return min(ratio * (1 + 0.5 / samples), MOST_GROWTH)


def _lattice(seen: TensorStatistics, config: Config) -> Range | None:
    """Pictures are 8-bit already: codes that fall on their values lose nothing."""
    if code_bounds(config) != (0, 255) or not np.all(spans := seen.high - seen.low):
        return None
    shares = (seen.rows - seen.low) / spans
    counts = np.arange(255, LEAST_LATTICE - 1, -1)[:, None]
    fits = np.array([np.abs(shares * count - np.rint(shares * count)).max(0) < 0.01 for count in counts])
    if not fits.any(0).all():
        return None
    steps = spans / counts[fits.argmax(0), 0]
    low = seen.low - steps * ((255 - counts[fits.argmax(0), 0]) // 2)
    return Range(low, low + 255 * steps) if np.all((low <= 0) & (low + 255 * steps >= 0)) else None


def _aligned(low: Array, high: Array, config: Config) -> Range:
    """The nearest range in which zero has a code."""
    first, last = code_bounds(config)
    low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
    if methods.is_symmetric(config):
        step, zero = np.maximum(-low, high) / (last - 128), np.array(128.0)
    else:
        step = (high - low) / (last - first)
        zero = first + np.rint(-low / np.where(step > 0, step, 1))
    step = np.where(step > 0, np.maximum(step, 1e-20), step.max() or 1 / 255)  # what was always zero may not stay so
    return Range((first - zero) * step, (last - zero) * step)


def _overrides(graph: Graph, context: Context) -> dict[str, Array]:
    """The config's ranges, carried to the tensors that are rounded. NaN where none arrives."""
    names = [name for name, kind in graph.types.items() if kind.dtype == FLOAT and name not in graph.constants]
    rounded = readers(graph)
    given: dict[str, Array] = {}
    for wanted, bounds in context.config.quantization.ranges.items():
        if not (found := {name: np.array(bounds)[:, None] for name in names if model_name(name) == wanted}):
            raise unknown("tensor", wanted, dict.fromkeys(map(model_name, names)), "ranges")
        reached = carry(graph, found, UNKNOWN)
        if all(np.isnan(reached[name]).all() for name in rounded):
            context.log.warning("The range given for %r has no effect: that tensor is never rounded to 8 bits.", wanted)
        given |= found
    return carry(graph, given, UNKNOWN)
