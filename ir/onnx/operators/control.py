"""Branches and loops."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_graphsurgeon as gs

from ir.dims import same
from ir.errors import require
from ir.onnx.choices import on_both_sides
from ir.onnx.loops import Body, run_loop
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, stack
from ir.tensors import INDEX


@importer("If")
def branch(site: Site, condition: Value, *, then_branch: gs.Graph, else_branch: gs.Graph) -> tuple[Any, ...]:
    scope = site.scope
    if (holds := scope.assumed.get(condition.name, condition.constant)) is not None:
        return tuple(site.run(then_branch if holds else else_branch))
    flag = condition.reshape()

    def side(holds: bool) -> list[Any]:
        inner = replace(site, scope=scope.assuming({condition.name: holds, flag.name: holds}))
        # Only in a loop could an index be computed though its branch is not taken: once, before the first iteration.
        taken = (flag if holds else ~flag) if scope.active else None
        return inner.run(then_branch if holds else else_branch, condition=taken)

    return tuple(on_both_sides(flag, side, scope.assumed))


@importer("Loop")
def loop(
    site: Site, limit: Value | None = None, condition: Value | None = None, *initial: Any, body: gs.Graph
) -> tuple[Any, ...]:
    require(limit or condition, "it has neither a trip count nor a condition, so it never ends")

    def iterate(inner: Site, index: Value, carried: list[Any]) -> list[Any]:
        again, *results = inner.run(body, [index, site.value(True), *carried])
        return [again if condition else site.value(True), *results]

    gathered = {slot for slot in range(len(initial)) if _is_only_appended_to(body, slot)}
    described = Body(iterate, body.outputs[1 + len(initial) :], gathered)
    return tuple(run_loop(site, described, limit, condition, list(initial)))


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
    states, zeros = list(inputs[:-num_scan_inputs]), itertools.repeat(0)
    given = zip(inputs[-num_scan_inputs:], scan_input_axes or zeros, scan_input_directions or zeros)
    sources = [_directed(x.move_axis(axis, 0), backwards) for x, axis, backwards in given]
    length = sources[0].shape[0]
    for x in sources:
        length = same(length, x.shape[0], "the lengths of the scanned inputs")
    sources = [x.split_axis(0, length) for x in sources]  # which makes the run check them

    def iterate(inner: Site, index: Value, carried: list[Any]) -> list[Any]:
        return [site.value(True), *inner.run(body, [*carried, *(x.take(0, index) for x in sources)])]

    results = run_loop(site, Body(iterate, body.outputs[len(states) :]), site.value(length, INDEX), None, states)
    targets = zip(results[len(states) :], scan_output_axes or zeros, scan_output_directions or zeros)
    return *results[: len(states)], *(_directed(x, backwards).move_axis(0, axis) for x, axis, backwards in targets)


@importer("Scan", since_opset=8)
def batched_scan(
    site: Site, lengths: Value | None, *inputs: Value, directions: Sequence[int] = (), **attributes: Any
) -> tuple[Value, ...]:
    """At opset 8, the batch must be fixed."""
    if lengths:
        raise site.error("sequence_lens is not supported", "Export the model with opset 9 or later.")
    rows = ([x.at(0, row) for x in inputs] for row in range(site.static(inputs[0].shape[0], "the batch of a scan")))
    results = [scan(site, *row, scan_input_directions=directions, **attributes) for row in rows]
    return tuple(stack(each, 0) for each in zip(*results))


def _directed(x: Value, backwards: int) -> Value:
    return x.flip(0) if backwards else x


def _is_only_appended_to(body: gs.Graph, slot: int) -> bool:
    """Whether a carried value is a list to which each iteration adds one tensor, as `outputs.append(y)` does."""
    tensor, result, inserts = body.inputs[2 + slot], body.outputs[1 + slot], 0
    while tensor is not result:
        readers = tensor.outputs
        if len(readers) != 1 or any(tensor is each for each in body.outputs):
            return False
        if readers[0].op == "SequenceInsert" and sum(bool(each.name) for each in readers[0].inputs) == 2:
            inserts += 1
        elif readers[0].op != "Identity":
            return False
        tensor = readers[0].outputs[0]
    return inserts == 1 and not result.outputs
