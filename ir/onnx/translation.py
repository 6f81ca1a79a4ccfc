"""Calling a node's importer."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import onnx_graphsurgeon as gs

from ir.onnx import broadcasting, doubles
from ir.onnx.blame import blaming
from ir.onnx.function_bodies import expand_function
from ir.onnx.registry import Importer, canonical, find_importer
from ir.onnx.scope import Result, Scope
from ir.onnx.site import Site

_signature = cache(inspect.signature)


def translate(scope: Scope, node: gs.Node) -> dict[str, Result]:
    """The results of one node, by name."""
    domain, place = canonical(node.domain), scope.place(node)
    site = Site(scope, node, scope.opsets.get(domain, 1))
    function = find_importer(domain, node.op, site.opset) or expand_function
    with blaming(place):
        inputs, attributes = [scope.find(tensor) for tensor in node.inputs], scope.attributes(node)
        while inputs and not node.inputs[len(inputs) - 1].name:
            inputs.pop()
        _check_call(site, function, inputs, attributes)
    scope.begin(node.name)
    is_ours = function.__module__.startswith(f"{__package__}.")

    def run(*operands: Any) -> tuple[Result, ...]:
        if is_ours and not domain and node.op in broadcasting.OPERATORS:
            operands = tuple(broadcasting.stretched(operands))
        returned = function(site, *operands, **attributes)
        return returned if isinstance(returned, tuple) else (returned,)

    with blaming(place, ours=is_ours):
        if function is expand_function:
            results = run(*inputs)
        else:
            results = doubles.call(node.op if is_ours and not domain else None, run, inputs)
    if any(map(site.wants, range(len(results), site.output_count))):
        raise site.error(f"it has {site.output_count} outputs, and only {len(results)} are supported")
    return {tensor.name: result for tensor, result in zip(node.outputs, results) if tensor.name}


def _check_call(site: Site, function: Importer, inputs: list[Result], attributes: dict[str, Any]) -> None:
    try:
        _signature(function).bind(site, *inputs, **attributes)
    except TypeError as error:
        raise site.error(f"its inputs and attributes are not those of {site.operator}: {error}") from None
