"""Walking an ONNX graph, and calling each node's importer."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.logger import G_LOGGER

from ir.errors import UserError, require
from ir.graph import Graph
from ir.onnx import doubles, structure
from ir.onnx.blame import blaming
from ir.onnx.dtypes import SUPPORTED, computed_as, numpy_type
from ir.onnx.function_bodies import expand_function
from ir.onnx.functions import inlined
from ir.onnx.inputs import Shapes, input_types, model_inputs
from ir.onnx.registry import OLDEST_OPSET, Importer, canonical, find_importer
from ir.onnx.scope import Result, Scope
from ir.onnx.shadowing import without_shadowing
from ir.onnx.site import Site
from ir.onnx.values import Emitter, Value, check_size
from ir.tensors import TensorType

_signature = cache(inspect.signature)


def import_model(model: onnx.ModelProto, shapes: Shapes | None = None) -> Graph:
    """A model as a graph of core operators. `shapes` gives, by input, a size or (low, high) for each axis."""
    with blaming("the model"), G_LOGGER.suppress():
        model = without_shadowing(inlined(model))
        graph, opsets = gs.import_onnx(model), structure.opsets_of(model)
        structure.name_nodes(graph)
        structure.arrange(graph)
        structure.check_opset(graph, opsets.get("", OLDEST_OPSET))
        structure.check_support(graph, opsets)
    types = input_types(model_inputs(model), shapes or {})
    emitter = Emitter(each.name for node in structure.walk(graph) for each in (*node.inputs, *node.outputs))
    scope = Scope(emitter, opsets, _translate)
    results = scope.run(graph, [_enter(emitter, each.name, types[each.name]) for each in graph.inputs])
    outputs = {info.name: _leave(info, result) for info, result in zip(model.graph.output, results)}
    return _of_supported_types(emitter.finish(outputs))


def _translate(scope: Scope, node: gs.Node) -> dict[str, Result]:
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

    def run(*operands: Result) -> tuple[Result, ...]:
        returned = function(site, *operands, **attributes)
        return returned if isinstance(returned, tuple) else (returned,)

    is_ours = function.__module__.startswith(f"{__package__}.")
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


def _enter(emitter: Emitter, name: str, kind: TensorType) -> Value:
    with blaming(f"input {name!r}"):
        require(name not in emitter.types, "two inputs have this name")
        check_size(kind)
        emitter.begin(name)
        return Value(emitter, emitter.input(name, kind)).cast(computed_as(kind.dtype))


def _leave(info: onnx.ValueInfoProto, result: Result) -> str:
    place = f"output {info.name!r}"
    if not isinstance(result, Value):
        raise UserError("the output is not a tensor", place=place, cure="Export the model with tensors as outputs.")
    with blaming(place):
        declared = numpy_type(info.type.tensor_type.elem_type) if info.type.tensor_type.elem_type else result.dtype
        fits = computed_as(declared) == result.dtype or declared.kind == result.dtype.kind == "f"
        require(fits, f"it is declared as {declared}, but is {result.dtype}")
        result.emitter.begin(info.name)
        return result.cast(declared).name


def _of_supported_types(graph: Graph) -> Graph:
    """Other types may only be those of constants, which folding has turned into something else by now."""
    for name, kind in graph.types.items():
        if kind.dtype not in SUPPORTED:
            cure = "Export the model with that tensor as float32 or as 8- to 64-bit integers."
            raise UserError(f"tensors of {kind.dtype} are not supported", place=f"tensor {name!r}", cure=cure)
    return graph
