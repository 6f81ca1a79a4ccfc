"""Importing a loop. It stays a loop, unless it computes only constants, or its body needs to know its index."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_graphsurgeon as gs

from ir import limits, ops
from ir.dims import highest, maximum, symbol, symbols_in
from ir.errors import UserError
from ir.onnx.choices import settled
from ir.onnx.dtypes import computed_as
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, stack
from ir.tensors import INDEX

# Room for a loop whose length nothing bounds. Memory that a run does not reach costs nothing.
MOST_STACKED, MOST_GROWTHS, MOST_BYTES = 1 << 16, 1 << 12, 1 << 28
MOST_FOLDED = 1 << 10  # iterations on constants alone; more are quicker to run than to import
FEW_ITERATIONS = 32  # so few are unrolled if their shapes change, which keeps every size exact
_FIX_COUNT = "Export the model with a fixed trip count, or give the sizes that it depends on one value under `shapes`."


@dataclass(frozen=True)
class Rows:
    """A sequence whose length only the run knows. Its elements are alike, and lie along the first axis."""

    tensor: Value


@dataclass(frozen=True)
class Body:
    """What Loop and Scan have in common."""

    # From the index and the carried values to: whether to go on, the next carried values, and those to stack.
    iterate: Callable[[Site, Value, list[Any]], list[Any]]
    stacked: Sequence[gs.Tensor]  # as the model declares them
    lists: Collection[int] = ()  # the slots of the carried sequences to which each iteration only appends


def run_loop(site: Site, body: Body, limit: Value | None, condition: Value | None, initial: list[Any]) -> list[Any]:
    """The last carried values, and then the stacked ones."""
    limit = limit.reshape() if limit else None
    going = condition.reshape() if condition else site.value(True)
    trial = replace(site, scope=replace(site.scope, caller=site.scope.caller or site.node))  # this names no tensors
    if (folded := _unrolled(trial, body, limit, going, initial, must_fold=True)) is not None:
        return folded
    try:
        return LoopBuilder(site, trial, body, limit, going, initial).results()
    except (UserError, limits.LimitError) as refusal:
        if (unrolled := _unrolled(site, body, limit, going, initial, must_fold=False)) is None:
            raise refusal from None
        return unrolled


def _unrolled(
    site: Site, body: Body, limit: Value | None, going: Value, carried: list[Any], must_fold: bool
) -> list[Any] | None:
    """None if only the run knows how many iterations there are, or if one that must fold computes anything."""
    if limit and limit.constant is None:
        return None
    rows: list[list[Any]] = []
    for index in range(site.integer(limit)) if limit else itertools.count():
        if going.constant is None:
            return None
        if not going.constant:
            break
        if must_fold and (index == MOST_FOLDED or not _is_known([*carried, *rows[-1:]])):
            return None
        site.scope.emitter.iterations.add(0 if must_fold else 1)
        again, *results = map(settled, _iterate(body, site, site.value(index, INDEX), carried))
        going, carried = again.reshape(), results[: len(carried)]
        rows.append(results[len(carried) :])
    if not rows:
        return [*carried, *(_nothing(site, tensor) for tensor in body.stacked)]
    return [*carried, *(stack(each, 0) for each in zip(*rows))]


def _iterate(body: Body, site: Site, index: Value, carried: list[Any]) -> list[Any]:
    scope = replace(site.scope, iterations=(*site.scope.iterations, index))
    return body.iterate(replace(site, scope=scope), index, carried)


def _is_known(result: Any) -> bool:
    if isinstance(result, list):
        return all(map(_is_known, result))
    return isinstance(result, Value) and result.known is not None


def _nothing(site: Site, declared: Any) -> Value:
    """What a loop that never runs has gathered."""
    if declared.dtype is None or declared.shape is None or not all(isinstance(dim, int) for dim in declared.shape):
        raise site.error(f"the loop never runs, and the shape of {declared.name!r} is not declared")
    return site.value(0, computed_as(declared.dtype)).expand(0, *declared.shape)


@dataclass(frozen=True)
class ImportedBody:
    """The body, imported once."""

    index: Value
    again: Value  # by the body's own condition
    carried: dict[int, Value]  # by slot
    following: list[Any]  # for every slot
    stacked: list[Value]


class LoopBuilder:
    """Makes the nodes of `ir.ops.control`."""

    def __init__(
        self, site: Site, trial: Site, body: Body, limit: Value | None, going: Value, initial: list[Any]
    ) -> None:
        self.site, self.trial, self.body = site, trial, body
        self.limit, self.going, self.initial = limit, going, initial
        self.name = f"{site.node.name} {len(site.scope.emitter.types)}"
        self.tensors = {slot: each for slot, each in enumerate(initial) if slot not in body.lists}
        if not all(isinstance(each, Value) for each in self.tensors.values()):
            raise site.error("only the run knows the trip count, so a sequence can only be appended to", _FIX_COUNT)
        self.shapes = {slot: each.shape for slot, each in self.tensors.items()}
        self.known_limit = limit.known.item() if limit and limit.known is not None else None

    def results(self) -> list[Any]:
        with self.site.scope.tentatively():  # import the body until the carried shapes settle, and then for good
            while self._widen(self._import(self.trial)):
                pass
        imported = self._import(self.site)
        if isinstance(self.known_limit, int) and self._runs_to_its_limit(imported):
            limits.enforce(self.known_limit, limits.MOST_TRIPS, "the count of loop iterations")
        again = imported.again & (imported.index + 1 < self.limit) if self.limit else imported.again
        appended = {slot: imported.following[slot][0] for slot in self.body.lists}
        operands = [*imported.carried.values(), *(imported.following[slot] for slot in imported.carried)]
        to_stack = [*imported.stacked, *appended.values()]
        count = imported.index.apply(ops.Repeat(len(imported.carried)), again, *operands, *to_stack)
        last: dict[int, Any] = {slot: self._final(count, slot, x) for slot, x in imported.carried.items()}
        stacked = self._stack(imported, count, to_stack)
        for slot, rows in zip(appended, stacked[len(imported.stacked) :]):
            before = self.initial[slot]
            earlier = [before.tensor] if isinstance(before, Rows) else [each.unsqueeze(0) for each in before]
            last[slot] = Rows(concat([*earlier, rows], 0))
        return [*(last[slot] for slot in sorted(last)), *stacked[: len(imported.stacked)]]

    def _import(self, site: Site) -> ImportedBody:
        enters = self.going & (self.limit > 0) if self.limit else self.going
        index = enters.apply(ops.Iteration(self.name))
        carried = {slot: index.apply(ops.Carried(slot, self.shapes[slot]), x) for slot, x in self.tensors.items()}
        inner = replace(site, scope=replace(site.scope.assuming({}), active=site.scope.active or site.value(True)))
        given: list[Any] = [carried.get(slot, []) for slot in range(len(self.initial))]
        again, *results = map(settled, _iterate(self.body, inner, index, given))
        return ImportedBody(index, again.reshape(), carried, results[: len(given)], results[len(given) :])

    def _widen(self, imported: ImportedBody) -> bool:
        """Give a symbol to each size that an iteration changes. Says whether there were any more of them."""
        before = dict(self.shapes)
        is_first = all(x.shape == self.shapes[slot] for slot, x in self.tensors.items())
        for slot, start in self.tensors.items():
            following = imported.following[slot]
            if not isinstance(following, Value) or following.rank != start.rank:
                raise self.site.error("an iteration changes the rank of a value that it carries", _FIX_COUNT)
            for axis, (first, now, then) in enumerate(zip(start.shape, self.shapes[slot], following.shape)):
                if now == first and then != first:
                    # Suppose that every iteration adds as much as the first. The run checks that.
                    growth = highest(then - first) * self._most(imported, MOST_GROWTHS) if is_first else 0
                    room = MOST_BYTES // max(1, start.type.with_axis(axis).max_bytes)
                    high = max(highest(first), highest(then), min(highest(first) + growth, room))
                    size = symbol(f"axis {axis} of value {slot} in {self.name}", 0, high)
                    self.shapes[slot] = (*self.shapes[slot][:axis], size, *self.shapes[slot][axis + 1 :])
        is_short = isinstance(self.known_limit, int) and self.known_limit <= FEW_ITERATIONS
        if self.shapes != before and is_short and self._runs_to_its_limit(imported):
            raise self.site.error("the shapes change from one iteration to the next")  # so it is unrolled
        return self.shapes != before

    def _final(self, count: Value, slot: int, carried: Value) -> Value:
        sizes = zip(self.tensors[slot].shape, carried.shape)
        shape = tuple(now if now == first else symbol(f"last {now}", 0, highest(now)) for first, now in sizes)
        return count.apply(ops.Final(shape), carried)

    def _stack(self, imported: ImportedBody, count: Value, values: list[Value]) -> list[Value]:
        emitter = self.site.scope.emitter
        names = list(emitter.types)
        before_loop = names[: names.index(imported.index.name)]
        outer = set(symbols_in(dim for name in before_loop for dim in emitter.shape(name)))
        if any(not outer.issuperset(symbols_in(x.shape)) for x in values):
            raise self.site.error("the iterations give results of different shapes", _FIX_COUNT)
        if self.known_limit is not None and self._runs_to_its_limit(imported):
            op = ops.Stacked(maximum(self.known_limit, 0), counted=False)
        else:
            room = MOST_BYTES // max([1, *(x.type.max_bytes for x in values)])
            most = self._most(imported, max(1, min(MOST_STACKED, room)))
            op = ops.Stacked(symbol(f"iterations of {self.name}", 0, most), counted=True)
        return [count.apply(op, x) for x in values]

    def _runs_to_its_limit(self, imported: ImportedBody) -> bool:
        return all(flag.constant is not None and flag.constant for flag in (self.going, imported.again))

    def _most(self, imported: ImportedBody, default: int) -> int:
        """A bound on the trip count. Exporters write a huge number where they have none."""
        proved = _counted_bounds(imported.again, imported, self.tensors)
        if self.known_limit is not None:
            proved.append(max(0, highest(self.known_limit)))
        return min((bound for bound in proved if bound <= MOST_BYTES), default=default)


def _counted_bounds(flag: Value, imported: ImportedBody, initial: dict[int, Value]) -> list[int]:
    """The most iterations that a condition such as `i < n and not done` allows, where i is a counter."""
    if parts := flag.operands("And", "Reshape", "Cast"):
        return [bound for part in parts for bound in _counted_bounds(part, imported, initial)]
    if not (sides := flag.operands("Less", "LessOrEqual")) or sides[1].known is None or sides[1].size != 1:
        return []
    counter, end = sides
    if end.dtype.kind != "i":
        return []
    starts: dict[str, Any] = {imported.index.name: 0}
    for slot, now in imported.carried.items():
        known, terms = initial[slot].known, imported.following[slot].operands("Add")
        steps = [x.constant for x in terms if x.constant is not None and x.size == 1 and x.constant >= 1]
        if steps and now.name in (x.name for x in terms) and known is not None and known.size == 1:
            starts |= dict.fromkeys([now.name, imported.following[slot].name], known.item())
    if counter.name not in starts:
        return []
    assert end.known is not None
    # In iteration k the counter is at least start + k, and iteration k + 1 needs that to be at most `end`.
    return [max(1, highest(end.known.item() - starts[counter.name]) + 2)]
