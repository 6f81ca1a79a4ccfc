"""Branches and loops. The graph has neither: a branch is chosen or both are computed, and a loop is unrolled."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx_graphsurgeon as gs

from ir import limits
from ir.dims import maximum
from ir.errors import require
from ir.onnx.blame import MismatchError
from ir.onnx.dtypes import computed_as
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, stack, where
from ir.tensors import INDEX

_FIX_CONDITION = "Export the model with that decided, or give the sizes that it depends on one value under `shapes`."


@importer("If")
def branch(site: Site, condition: Value, *, then_branch: gs.Graph, else_branch: gs.Graph) -> tuple[Any, ...]:
    """If only the run knows the condition, both branches are computed, and must agree in all axes but the first."""
    condition = condition.reshape()
    if condition.constant is not None:
        return tuple(site.run(then_branch if condition.constant else else_branch))
    outcomes, failures = [], []
    for graph, taken in ((then_branch, condition), (else_branch, ~condition)):
        try:
            outcomes.append((taken, site.run(graph, condition=taken)))
        except MismatchError as failure:  # as when a branch is for inputs of another size
            failures.append(failure)
    if not outcomes:
        raise failures[0]
    if failures:
        [(taken, results)] = outcomes
        return tuple(_only_if(site, taken, each) for each in results)
    return tuple(_choose(site, condition, a, b) for a, b in zip(outcomes[0][1], outcomes[1][1], strict=True))


@importer("Loop")
def loop(
    site: Site, limit: Value | None = None, condition: Value | None = None, *initial: Any, body: gs.Graph
) -> tuple[Any, ...]:
    """The trip count, or a bound on it, must follow from constants and fixed sizes."""
    most = site.static(site.dims(limit, "the trip count")[0], "the trip count") if limit else None
    going, carried = condition.reshape() if condition else site.value(True), list(initial)
    scanned, flags = [], []
    if not condition:
        require(limit, "it has neither a trip count nor a condition, so it never ends")
        _reserve(site, most or 0, body)
    for index in itertools.count() if most is None else range(most):
        if going.constant is None and (most is None or most > limits.MOST_ITERATIONS):
            raise site.error("only the run can tell when the loop ends", "Export the model with a fixed trip count.")
        if going.constant is not None and not going.constant:
            break
        site.scope.emitter.iterations.add(1 if condition else 0)
        unsure = going if going.constant is None else None
        again, *results = site.run(body, [site.value(index, INDEX), going, *carried], unsure)
        updated = results[: len(carried)]
        carried = [_choose(site, going, new, old) for new, old in zip(updated, carried)] if unsure else updated
        scanned.append(results[len(carried) :])
        flags.append(going)
        if condition:
            going = going & again.reshape()
    if not flags:
        return *carried, *(_nothing(site, tensor) for tensor in body.outputs[1 + len(carried) :])
    count = stack(flags, 0).cast(INDEX).reduce("sum", 0)
    return *carried, *(site.trim(stack(each, 0), count) for each in zip(*scanned))


@importer("Scan", since_opset=9)
def scan(
    site: Site,
    *inputs: Value,
    body: gs.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    """The length must be fixed."""
    states, zeros = list(inputs[:-num_scan_inputs]), itertools.repeat(0)
    sources = list(zip(inputs[-num_scan_inputs:], scan_input_axes or zeros, scan_input_directions or zeros))
    lengths = {site.static(x.shape[x.axis(axis)], "the length of a scan") for x, axis, _ in sources}
    require(len(lengths) == 1, f"the scanned inputs differ in length: {sorted(lengths)}")
    _reserve(site, length := lengths.pop(), body)
    scanned = []
    for index in range(length):
        elements = [x.at(axis, length - 1 - index if backwards else index) for x, axis, backwards in sources]
        results = site.run(body, [*states, *elements])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    if not scanned:
        return *states, *(_nothing(site, tensor) for tensor in body.outputs[len(states) :])
    targets = zip(zip(*scanned), scan_output_axes or zeros, scan_output_directions or zeros)
    return *states, *(stack(parts[::-1] if backwards else parts, axis) for parts, axis, backwards in targets)


@importer("Scan", since_opset=8)
def batched_scan(
    site: Site, lengths: Value | None, *inputs: Value, directions: Sequence[int] = (), **attributes: Any
) -> tuple[Value, ...]:
    if lengths:
        raise site.error("sequence_lens is not supported", "Export the model with opset 9 or later.")
    rows = ([x.at(0, row) for x in inputs] for row in range(site.static(inputs[0].shape[0], "the batch of a scan")))
    results = [scan(site, *row, scan_input_directions=directions, **attributes) for row in rows]
    return tuple(stack(each, 0) for each in zip(*results))


def _reserve(site: Site, iterations: int, body: gs.Graph) -> None:
    site.scope.emitter.iterations.add(max(iterations, 0))
    limits.enforce(iterations * len(body.nodes), limits.MOST_NODES, "the number of nodes in the unrolled loop")


def _choose(site: Site, condition: Value, a: Any, b: Any) -> Any:
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return [_choose(site, condition, *pair) for pair in zip(a, b)]
    if isinstance(a, Value) and isinstance(b, Value):
        if a.type == b.type:
            return where(condition, a, b)
        if a.rank and b.rank and a.type.with_axis(0) == b.type.with_axis(0):  # as when no box was found
            places = site.iota(maximum(a.shape[0], b.shape[0])) + where(condition, site.value(0), a.shape[0])
            count = where(condition, site.value(a.shape[0]), b.shape[0])
            return concat([a, b], 0).take(0, site.trim(places, count))
    first, second = (each.type if isinstance(each, Value) else "no tensor" for each in (a, b))
    raise site.error(f"only the run can tell whether a result is {first} or {second}", _FIX_CONDITION)


def _only_if(site: Site, condition: Value, x: Value) -> Value:
    """x, or a failed run: the index is out of range unless the condition holds."""
    return x.unsqueeze(0).take(0, site.checked(~condition))


def _nothing(site: Site, declared: gs.Variable) -> Value:
    """What a loop that never runs has gathered."""
    if declared.dtype is None or declared.shape is None or not all(isinstance(dim, int) for dim in declared.shape):
        raise site.error(f"the loop never runs, and the shape of {declared.name!r} is not declared")
    return site.value(0, computed_as(declared.dtype)).expand(0, *declared.shape)
