"""Walking an ONNX graph, and calling each node's importer."""

from __future__ import annotations

import inspect
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.logger import G_LOGGER

from ir import limits
from ir.errors import GraphError, UserError, require
from ir.graph import Graph
from ir.onnx import structure
from ir.onnx.dtypes import SUPPORTED, computed_as, numpy_type
from ir.onnx.function_bodies import expand_function
from ir.onnx.inputs import Shapes, input_types, model_inputs
from ir.onnx.reading import tensor_value
from ir.onnx.registry import OLDEST_OPSET, Importer, canonical, find_importer
from ir.onnx.site import MismatchError, Site
from ir.onnx.values import Emitter, Value, check_size
from ir.tensors import FLOAT, Array, TensorType

Result: TypeAlias = Value | list[Value] | None  # a tensor, a sequence, or an empty optional

# How nonsense in a model shows: in our importers, in onnx or in onnx-graphsurgeon.
_SYMPTOMS = (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)
_SYMPTOMS_IN_LIBRARIES = (gs.OnnxGraphSurgeonException, onnx.checker.ValidationError)
_signature = cache(inspect.signature)


def import_model(model: onnx.ModelProto, shapes: Shapes | None = None) -> Graph:
    """A model as a graph of core operators. `shapes` gives, by input, a size or (low, high) for each axis."""
    with _blaming("the model"), G_LOGGER.suppress():
        model = structure.inlined(model)
        graph, opsets = gs.import_onnx(model), structure.opsets_of(model)
        structure.name_nodes(graph)
        structure.arrange(graph)
        structure.check_opset(graph, opsets.get("", OLDEST_OPSET))
        structure.check_support(graph, opsets)
    types = input_types(model_inputs(model), shapes or {})
    emitter = Emitter(each.name for node in structure.walk(graph) for each in (*node.inputs, *node.outputs))
    scope = Scope(emitter, opsets)
    results = scope.run(graph, [_enter(emitter, each.name, types[each.name]) for each in graph.inputs])
    outputs = {info.name: _leave(info, result) for info, result in zip(model.graph.output, results)}
    return _of_supported_types(emitter.finish(outputs))


@dataclass(frozen=True)
class Scope:
    """The tensors that the nodes of a graph, a subgraph or a function body can see."""

    emitter: Emitter
    opsets: Mapping[str, int]
    tensors: ChainMap[str, Result] = field(default_factory=ChainMap)
    stored: dict[int, tuple[gs.Constant, Value]] = field(default_factory=dict)  # initializers, read once each
    returned: frozenset[str] = frozenset()  # the names of its outputs
    depth: int = 0
    active: Value | None = None  # whether it takes effect, if only the run can tell
    caller: gs.Node | None = None  # in a function body: the model's node, whose name all that is made here takes
    arguments: Mapping[str, Any] = field(default_factory=dict)  # in a function body: the call's attributes

    def place(self, node: gs.Node) -> str:
        return f"node {(self.caller or node).name!r} ({(self.caller or node).op})"

    def run(self, graph: gs.Graph, inputs: Sequence[Result]) -> list[Result]:
        """The outputs of a graph that lies within this scope."""
        limits.enforce(self.depth, limits.MOST_NESTING, "the nesting of subgraphs and functions")
        require(len(inputs) == len(graph.inputs), f"a subgraph takes {len(graph.inputs)} inputs, not {len(inputs)}")
        given = {tensor.name: value for tensor, value in zip(graph.inputs, inputs)}
        returned, origin = frozenset(tensor.name for tensor in graph.outputs), self.emitter.origin
        inner = replace(self, tensors=self.tensors.new_child(given), returned=returned, depth=self.depth + 1)
        self.emitter.visits.add(len(graph.nodes))
        for node in graph.nodes:
            inner._translate(node)
        with _blaming(f"the outputs of graph {graph.name!r}"):
            outputs = [inner._find(tensor) for tensor in graph.outputs]
        self._begin(origin)
        return outputs

    def attributes(self, node: gs.Node) -> dict[str, Any]:
        """With tensors as arrays, and references to a function's attributes resolved."""
        resolved = {
            name: self.arguments.get(value.name) if isinstance(value, gs.Node.AttributeRef) else value
            for name, value in node.attrs.items()
            if not name.startswith("_")  # notes that tools leave for themselves
        }
        return {k: _array(v) if isinstance(v, gs.Constant) else v for k, v in resolved.items() if v is not None}

    def store(self, array: Array) -> Value:
        """A constant that the model itself holds."""
        self.emitter.folded.most += limits.FOLDED_BYTES_PER_STORED_BYTE * array.nbytes
        if array.dtype == np.float64:  # the lowest float64, a common mask, must not become an infinity
            array = np.where(np.isinf(array), array, array.clip(np.finfo(FLOAT).min, np.finfo(FLOAT).max))
        return Value(self.emitter, self.emitter.constant(array, computed_as(array.dtype)))

    def _translate(self, node: gs.Node) -> None:
        domain, place = canonical(node.domain), self.place(node)
        site = Site(self, node, self.opsets.get(domain, 1))
        function = find_importer(domain, node.op, site.opset) or expand_function
        with _blaming(place):
            inputs, attributes = [self._find(tensor) for tensor in node.inputs], self.attributes(node)
            while inputs and not node.inputs[len(inputs) - 1].name:
                inputs.pop()
            _check_call(site, function, inputs, attributes)
        self._begin(node.name)
        with _blaming(place, ours=function.__module__.startswith(f"{__package__}.")):
            returned = function(site, *inputs, **attributes)
        results = returned if isinstance(returned, tuple) else (returned,)
        if any(map(site.wants, range(len(results), site.output_count))):
            raise site.error(f"it has {site.output_count} outputs, and only {len(results)} are supported")
        self._define({tensor.name: result for tensor, result in zip(node.outputs, results) if tensor.name})

    def _define(self, results: dict[str, Result]) -> None:
        if self.caller is None:
            values = {name: each for name, each in results.items() if isinstance(each, Value)}
            wanted = {each.name: name for name, each in values.items()}
            # Naming a view also renames what it is a view of, unless that has its own name by then.
            renamed = {old: self.emitter.name(old, wanted[old]) for old in self.emitter.in_order_made(values.values())}
            results |= {name: replace(each, name=renamed.get(each.name, each.name)) for name, each in values.items()}
        self.tensors.update(results)

    def _find(self, tensor: gs.Tensor) -> Result:
        if not isinstance(tensor, gs.Constant):
            require(not tensor.name or tensor.name in self.tensors, f"it reads {tensor.name!r}, which nothing computes")
            return self.tensors.get(tensor.name)
        if id(tensor) not in self.stored:
            self._begin(tensor.name)
            value = self.store(_array(tensor))
            self.stored[id(tensor)] = tensor, replace(value, name=self.emitter.name(value.name, tensor.name))
        return self.stored[id(tensor)][1]

    def _begin(self, origin: str) -> None:
        if self.caller is None:
            self.emitter.begin(origin)


@contextmanager
def _blaming(place: str, ours: bool = True) -> Iterator[None]:
    """Turn what goes wrong into a message. A fault in a user's own importer keeps its traceback."""
    try:
        yield
    except (limits.LimitError, MemoryError) as error:
        cure = "Use a smaller model, or lower bounds under `shapes`."
        raise UserError(f"the model is too large: {str(error) or 'memory ran out'}", place=place, cure=cure) from None
    except GraphError as error:
        cure = "Check the sizes under `shapes`. If they are right, the model is damaged: export it again."
        raise MismatchError(str(error), place=place, cure=cure) from error
    except (*_SYMPTOMS, *_SYMPTOMS_IN_LIBRARIES) as error:
        if not ours:
            raise
        cause = f"its inputs or attributes are not valid ({type(error).__name__}: {error})"
        raise UserError(cause, place=place, cure=structure.DAMAGED) from error


def _check_call(site: Site, function: Importer, inputs: list[Result], attributes: dict[str, Any]) -> None:
    try:
        _signature(function).bind(site, *inputs, **attributes)
    except TypeError as error:
        raise site.error(f"its inputs and attributes are not those of {site.operator}: {error}") from None


def _array(constant: gs.Constant) -> Array:
    """onnx-graphsurgeon's own loading copies the data twice, and cannot find external files."""
    proto = constant._values.tensor
    if not isinstance(proto, onnx.SparseTensorProto):
        return tensor_value(proto)
    values, indices = tensor_value(proto.values), tensor_value(proto.indices)
    check_size(TensorType(values.dtype, proto.dims))
    dense = np.zeros(math.prod(proto.dims), values.dtype)
    dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), proto.dims)] = values
    return dense.reshape(proto.dims)


def _enter(emitter: Emitter, name: str, kind: TensorType) -> Value:
    with _blaming(f"input {name!r}"):
        require(name not in emitter.types, "two inputs have this name")
        check_size(kind)
        emitter.begin(name)
        return Value(emitter, emitter.input(name, kind)).cast(computed_as(kind.dtype))


def _leave(info: onnx.ValueInfoProto, result: Result) -> str:
    place = f"output {info.name!r}"
    if not isinstance(result, Value):
        raise UserError("the output is not a tensor", place=place, cure="Export the model with tensors as outputs.")
    with _blaming(place):
        declared = numpy_type(info.type.tensor_type.elem_type) if info.type.tensor_type.elem_type else result.dtype
        require(computed_as(declared) == result.dtype, f"it is declared as {declared}, but is {result.dtype}")
        result.emitter.begin(info.name)
        return result.cast(declared).name


def _of_supported_types(graph: Graph) -> Graph:
    """Other types may only be those of constants, which folding has turned into something else by now."""
    for name, kind in graph.types.items():
        if kind.dtype not in SUPPORTED:
            cure = "Export the model with that tensor as float32 or as 8- to 64-bit integers."
            raise UserError(f"tensors of {kind.dtype} are not supported", place=f"tensor {name!r}", cure=cure)
    return graph
