"""From a profile to the range that each tensor's codes will span."""

from collections.abc import Mapping

import numpy as np

from ir import Array, Graph, Node, Range, UserError, model_name
from ir.formats import UINT8_CODES, CodeFormat
from ir.tensors import FLOAT
from passes.calibration import methods
from passes.calibration.balance import HELD_OUT, LEAST_SCALE, HarmModel, channel_ranges
from passes.calibration.carry import ANYTHING, UNKNOWN, carry
from passes.calibration.layers import readers, unknown
from passes.calibration.profile import Profile
from passes.calibration.statistics import TensorStatistics
from passes.config.settings import Config
from passes.support.parallel import one_blas_thread

MOST_GROWTH = 1.5  # of a tensor's range over what was seen: a little over half a bit
LEAST_LATTICE = 250  # of the 255 intervals of 8-bit data; with fewer seen, it is not clear where the rest lie
LATTICE_TOLERANCE = 0.01  # of an interval: far above float32's error, and far below chance


def calibrated(graph: Graph, profile: Profile) -> dict[str, list[Node]]:
    """The tensors that can be rounded, with their layers: all were seen, and all values were finite."""
    return {
        name: nodes
        for name, nodes in readers(graph).items()
        if name in profile.tensors and profile.tensors[name].is_finite
        if all(node.output in profile.hessians for node in nodes)
    }


def code_format(config: Config) -> CodeFormat:
    clamp = config.quantization.activation_clamp
    return UINT8_CODES.around_middle(clamp) if clamp else UINT8_CODES


def choose_ranges(graph: Graph, profile: Profile, config: Config) -> dict[str, Range]:
    """By the config's method, for each tensor that can be rounded."""
    limits = carry(graph, {}, ANYTHING)
    computed = graph.downstream(node.output for node in graph.nodes if node.kind == "Conv")
    with one_blas_thread():
        return {
            name: _choose(graph, nodes, profile, config, limits[name], is_input=name not in computed)
            for name, nodes in calibrated(graph, profile).items()
        }


def configured_ranges(graph: Graph, chosen: Mapping[str, Range], config: Config) -> dict[str, Range]:
    """Those of `quantization.ranges`, carried to the tensors that are rounded. Other channels keep the chosen ones."""
    if not config.quantization.ranges:
        return {}
    carried, ranges = carry(graph, _named_ranges(graph, config), UNKNOWN), {}
    for name, own in chosen.items():
        bounds, is_open = carried[name], np.isnan(carried[name])
        if is_open.all():
            continue
        if is_open.any():
            bounds = np.where(is_open, np.array([own.low, own.high]).reshape(2, -1), bounds)
        ranges[name] = _aligned(bounds[0], bounds[1], config)
    return ranges


def _named_ranges(graph: Graph, config: Config) -> dict[str, Array]:
    names = [name for name, kind in graph.types.items() if kind.dtype == FLOAT and name not in graph.constants]
    given: dict[str, Array] = {}
    for wanted, bounds in config.quantization.ranges.items():
        if not (found := {name: np.array(bounds)[:, None] for name in names if model_name(name) == wanted}):
            raise unknown("tensor", wanted, dict.fromkeys(map(model_name, names)), "ranges")
        reached = carry(graph, found, UNKNOWN)
        if all(np.isnan(reached[name]).all() for name in readers(graph)):
            cause = f"the range for {wanted!r} cannot apply: that tensor is never rounded to 8 bits"
            raise UserError(cause, place="quantization.ranges", cure="Remove it, or name a tensor that a layer reads.")
        given |= found
    return given


def _choose(graph: Graph, nodes: list[Node], profile: Profile, config: Config, limits: Array, is_input: bool) -> Range:
    """For the tensor that these layers read. No value of it can lie outside the limits."""
    seen = profile.tensors[nodes[0].inputs[0]]
    by_tensor = config.quantization.granularity == "tensor"
    base = methods.classic_range(seen, config, is_input)
    low, high = min(0, float(base.low[-1])), max(0, float(base.high[-1]))
    if config.calibration.method == "auto":
        is_free = not by_tensor and not methods.is_symmetric(config) and code_format(config) == UINT8_CODES
        if is_input and is_free and (pixels := _lattice(seen)):
            return pixels
        inner = seen.ranked(HELD_OUT)
        low = max(low * _growth(low, inner.low[-1], seen.samples), min(0, limits[0].min()))
        high = min(high * _growth(high, inner.high[-1], seen.samples), max(0, limits[1].max()))
        low, high = min(low, float(seen.variants.low.min())), max(high, float(seen.variants.high.max()))
    envelope = Range(np.array(low), np.array(high))
    if by_tensor or low == high:
        return _aligned(envelope.low, envelope.high, config)
    model = HarmModel.of(graph, nodes, profile, config.quantization.narrow_sums)
    found = channel_ranges(seen, Range(base.low[:-1], base.high[:-1]), envelope, model)
    return _aligned(found.low, found.high, config)


def _growth(outermost: float, inner: float, samples: int) -> float:
    """An end that the last few samples still pushed outwards is likely to move as far again."""
    ratio = outermost / inner if outermost * inner > 0 else MOST_GROWTH
    return min(ratio * (1 + 0.5 / samples), MOST_GROWTH)


def _lattice(seen: TensorStatistics) -> Range | None:
    """Pictures are 8-bit already: codes that fall on their values lose nothing."""
    spans, intervals = seen.high - seen.low, UINT8_CODES.intervals
    if not spans.all():
        return None
    shares = (seen.rows - seen.low) / spans
    counts = np.arange(intervals, LEAST_LATTICE - 1, -1)[:, None]  # of the intervals that a channel's span may hold
    fits = np.array([np.abs(shares * count - np.rint(shares * count)).max(0) < LATTICE_TOLERANCE for count in counts])
    if not fits.any(0).all():
        return None
    spanned = counts[fits.argmax(0), 0]
    scales = spans / spanned
    low = seen.low - scales * ((intervals - spanned) // 2)
    high = low + intervals * scales
    return Range(low, high) if np.all((low <= 0) & (high >= 0)) else None


def _aligned(low: Array, high: Array, config: Config) -> Range:
    """The nearest range in which zero has a code."""
    codes = code_format(config)
    low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
    if methods.is_symmetric(config):
        scale, zero_point = np.maximum(-low, high) / (codes.top - codes.middle), np.array(float(codes.middle))
    else:
        scale = (high - low) / codes.intervals
        zero_point = codes.bottom + np.rint(-low / np.where(scale > 0, scale, 1))
    idle_scale = scale.max() or 1 / UINT8_CODES.intervals  # what was always zero may not stay so
    scale = np.where(scale > 0, np.maximum(scale, LEAST_SCALE), idle_scale)
    return Range((codes.bottom - zero_point) * scale, (codes.top - zero_point) * scale)
