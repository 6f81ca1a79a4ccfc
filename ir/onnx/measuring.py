"""Sizes that only the run can compute. Each becomes a symbol, whose bound is set, proved or taken from the samples."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ir import ops
from ir.bounds import proved_bounds
from ir.dims import Dim, highest
from ir.errors import UserError
from ir.graph import Graph
from ir.onnx.evidence import is_length, steady_value, typical_count
from ir.onnx.scalars import Scalars, grid, shape_arithmetic, values_at
from ir.onnx.usage import Usage
from ir.onnx.values import Value
from ir.tensors import INDEX, Array

TRIAL_BOUND = 1 << 24  # stands in until the samples have been run, and is the most that a proof may give
SMALL_BOUND = 1 << 12  # a proved bound up to this costs too little to look for a better one
LEAST_ROOM = 2  # times the largest count of the samples
LEAST_BOUND = 64  # where there is more room than that, since a multiple of a tiny count is little
UNSEEN_BOUND = 1 << 10  # for a size in a branch or loop that no sample enters


class SteadyInputs(Exception):
    """These inputs decide a shape and never vary. Import starts again with them fixed."""

    def __init__(self, values: Mapping[str, Array]) -> None:
        self.values = values


@dataclass(frozen=True)
class Bound:
    low: int
    high: int
    typical: int | None = None
    reason: str = ""  # completes a sentence for the user


@dataclass
class Measurer:
    """For one attempt at import. The first has no `counts`, and leaves a trial graph to run the samples on."""

    usage: Usage
    counts: Mapping[str, Sequence[int]] | None = None  # by key
    room: float = 1  # the multiple of the largest count to allow for
    bounds: dict[str, Bound] = field(default_factory=dict)  # by key, which is what the user calls a size
    keys: dict[str, str] = field(default_factory=dict)  # by symbol; an unrolled loop has several for one key
    sampled: set[str] = field(default_factory=set)  # the symbols whose bounds come from the samples
    scalars: Scalars = field(default_factory=Scalars)
    _sizes: dict[str, Dim] = field(default_factory=dict)  # by the scalar that holds the count
    _serials: Counter[str] = field(default_factory=Counter)

    def sizes(self, x: Value, key: str, place: str) -> list[Dim]:
        """The elements of a tensor. One that is not known counts as 0 if it is negative."""
        count = highest(x.size)
        keys = [key] if count == 1 else [f"{key}[{index}]" for index in range(count)]
        return [self.size(self.integer(x, index), keys[index], place) for index in range(count)]

    def known(self, count: Value) -> Dim | None:
        """The size in an int64 scalar, if that needs no new symbol."""
        return self._sizes.get(count.name) if count.known is None else count.known.item()

    def integer(self, x: Value, index: int) -> Value:
        element = self.scalars.element(x, index)
        return element if element.dtype == INDEX else self.scalars.apply(ops.Cast(INDEX.name), element)

    def forget(self) -> None:
        """Compute every size anew from here on."""
        self.scalars, self._sizes = Scalars(), {}

    def fix_sources(self, x: Value, must: bool = True) -> None:
        """If x is computed only from inputs that never vary, start again with those as constants."""
        graph, samples = x.emitter.finish({x.name: x.name}), self.usage.samples
        sources = graph.upstream([x.name])
        values = {}
        for name in (name for name in graph.inputs if name in sources):
            value = steady_value(name, graph.types[name], samples)
            if value is None or (not must and (len(samples) == 1 or is_length(value, graph, samples[0]))):
                return
            values[name] = value
        if values:
            raise SteadyInputs(values)

    def size(self, count: Value, key: str, place: str) -> Dim:
        if (known := self.known(count)) is not None:
            return known
        self._serials[key] += 1
        name = key if self._serials[key] == 1 else f"{key} ({self._serials[key]})"
        bound = self._bound(count, key, name, place)
        self.keys[name], self.bounds[key] = key, bound
        self._sizes[count.name] = count.apply(ops.Measure(name, bound.low, bound.high, bound.typical)).shape[0]
        return self._sizes[count.name]

    def _bound(self, count: Value, key: str, name: str, place: str) -> Bound:
        if key in self.usage.bounds:
            return Bound(0, self.usage.bounds[key], reason="as `bounds` says")
        if bound := _from_shapes(count):
            return bound
        graph = count.emitter.finish({count.name: count.name})
        proof = proved_bounds(graph)[count.name]
        low, high = (int(np.clip(end, 0, TRIAL_BOUND)) for end in (proof.low.min(), proof.high.max()))
        if high < TRIAL_BOUND and (high <= _modest_count(graph) or not self.usage.samples):
            return Bound(low, high, reason="whatever the inputs")
        if not self.usage.samples:
            cure = f"Give samples under `calibration.data`, or set `bounds: {{{key!r}: 1000}}` to the most it may be."
            cure += "\nIf an input decides it that never varies, give its value under `constants`."
            raise UserError(f"the inputs' values decide the size {key!r}, which has no bound", place=place, cure=cure)
        self.fix_sources(count, must=False)
        self.sampled.add(name)
        if self.counts is None:
            count.emitter.limits_sizes = False
            return Bound(low, high)
        return self._from_samples(low, high, self.counts.get(key, ()))

    def _from_samples(self, low: int, most: int, counts: Sequence[int]) -> Bound:
        if not counts:
            return Bound(low, min(most, max(low, UNSEEN_BOUND)), reason="though no sample needs it")
        wanted = max(max(counts) * self.room, LEAST_BOUND if self.room > LEAST_ROOM else LEAST_ROOM)
        high = min(most, 2 ** math.ceil(math.log2(wanted)))
        return Bound(low, high, typical_count(counts), f"as the samples reach {max(counts)}")


def _modest_count(graph: Graph) -> int:
    """A count of some of a tensor's elements takes no more room than the tensor did."""
    return max(SMALL_BOUND, *(highest(kind.size) for name, kind in graph.types.items() if name not in graph.constants))


def _from_shapes(count: Value) -> Bound | None:
    """For arithmetic on sizes that no polynomial follows, by trying them."""
    if (symbols := shape_arithmetic(count)) is None:
        return None
    sizes, is_whole = grid(symbols)
    counts = np.maximum(values_at(count, sizes), 0)
    low, high = int(counts.min()), int(counts.max())
    if not is_whole:  # the sizes in between may round a little further
        low, high = max(low - low // 16 - 1, 0), high + high // 16 + 1
    usual = {each.name: np.array(each.high if each.typical is None else each.typical) for each in symbols}
    return Bound(low, high, int(np.clip(values_at(count, usual), low, high)), "at the sizes that the inputs may have")
