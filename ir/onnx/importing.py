"""From an ONNX model to a graph of core operators."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.logger import G_LOGGER

from ir import ops
from ir.dims import Dim, highest, symbols_in
from ir.errors import UserError, nearest, require
from ir.graph import Graph
from ir.onnx import structure
from ir.onnx.blame import TooLargeError, blaming
from ir.onnx.dtypes import SUPPORTED, computed_as, numpy_type
from ir.onnx.evidence import observed_counts
from ir.onnx.functions import inlined
from ir.onnx.inputs import ModelInput, Shapes, constant_inputs, input_types, model_inputs, optional_inputs
from ir.onnx.measuring import LEAST_ROOM, Measurer, SteadyInputs
from ir.onnx.registry import OLDEST_OPSET
from ir.onnx.scope import Result, Scope
from ir.onnx.shadowing import without_shadowing
from ir.onnx.translation import translate
from ir.onnx.usage import Usage
from ir.onnx.values import Emitter, Value, check_size, count_false, where
from ir.tensors import Array, TensorType

ROOM = 4  # times the largest size that values give the samples
MOST_GROWTH = 16  # times more, where `shapes` allows inputs that much longer than the samples
ROOMY_BYTES = 1 << 29  # a tensor that would be larger than this gets less room


def import_model(model: onnx.ModelProto, shapes: Shapes | None = None, usage: Usage | None = None) -> Graph:
    """`shapes` gives, by input, a size or (low, high) for each axis."""
    shapes, usage = shapes or {}, usage or Usage()
    supplied = _supplied(optional_inputs(model), shapes, usage)
    source = _Source.of(model, {each.name for each in supplied})
    inputs = [*model_inputs(model), *supplied]
    constants = constant_inputs(inputs, usage.constants)
    types = input_types([each for each in inputs if each.name not in constants], shapes, usage.samples)
    steady: dict[str, Array] = {}  # inputs that decide a shape, and have one value in all samples
    while True:
        try:
            graph = _with_bounds(partial(source.translated, types, constants, steady), usage)
            break
        except SteadyInputs as found:
            steady |= found.values
    for name, value in steady.items():
        usage.tell(f"Input {name!r} decides a shape, and is {value.tolist()} in all samples. It is fixed at that.")
    return _of_supported_types(graph)


def prepared(model: onnx.ModelProto) -> tuple[gs.Graph, Mapping[str, int]]:
    """The nodes that count, inlined, named and in order; and the opsets."""
    with blaming("the model"), G_LOGGER.suppress():
        model = without_shadowing(inlined(model))
        graph = gs.import_onnx(model)
        structure.name_nodes(graph)
        structure.arrange(graph)
        return graph, structure.opsets_of(model)


def _supplied(optional: Sequence[ModelInput], shapes: Shapes, usage: Usage) -> list[ModelInput]:
    """The optional inputs that do not keep their defaults."""
    given = {*shapes, *usage.constants, *(usage.samples[0] if optional and usage.samples else ())}
    return [each for each in optional if each.name in given]


@dataclass(frozen=True)
class _Source:
    """The prepared model, which may be translated several times before its bounds are settled."""

    graph: gs.Graph
    opsets: Mapping[str, int]
    outputs: Sequence[onnx.ValueInfoProto]

    @classmethod
    def of(cls, model: onnx.ModelProto, supplied: Collection[str]) -> "_Source":
        graph, opsets = prepared(_without_defaults(model, supplied))
        with blaming("the model"):
            structure.check_opset(graph, opsets.get("", OLDEST_OPSET))
            structure.check_support(graph, opsets)
        return cls(graph, opsets, model.graph.output)

    def translated(
        self,
        types: Mapping[str, TensorType],
        constants: Mapping[str, Array],
        steady: Mapping[str, Array],
        measurer: Measurer,
    ) -> Graph:
        """Both `constants` and `steady` fix inputs, but the graph still takes the steady ones, and checks them."""
        emitter = Emitter(structure.tensor_names(self.graph))
        scope, names = Scope(emitter, self.opsets, translate, measurer), [each.name for each in self.graph.inputs]
        given = {name: _enter(emitter, name, types[name]) for name in names if name not in constants}
        checks = [_check_steady(given[name], name, value) for name, value in steady.items()]
        given |= {name: scope.store(value) for name, value in {**constants, **steady}.items()}
        results = scope.run(self.graph, [given[name] for name in names])
        first, *others = (_tensor(info, result) for info, result in zip(self.outputs, results))
        emitter.begin(self.outputs[0].name)
        for check in checks:  # which only runs if an output reads it
            first = where(check, first, first)
        return emitter.finish({info.name: _leave(info, x) for info, x in zip(self.outputs, (first, *others))})


def _with_bounds(translated: Callable[[Measurer], Graph], usage: Usage) -> Graph:
    """If values decide sizes that nothing else bounds, the first graph is only to run the samples on."""
    measurer = Measurer(usage)
    graph = translated(measurer)
    if measurer.sampled:
        counts = observed_counts(graph, measurer.keys, usage.samples)
        for room in sorted({ROOM * _growth(graph, usage), ROOM, LEAST_ROOM}, reverse=True):
            measurer = Measurer(usage, counts, room)
            try:
                graph = translated(measurer)
            except TooLargeError:
                if room == LEAST_ROOM:
                    raise
                continue
            if _largest_bytes(graph, measurer.sampled) <= ROOMY_BYTES:
                break
    _tell_bounds(graph, measurer, usage)
    return graph


def _growth(graph: Graph, usage: Usage) -> float:
    """How much longer than any sample an input may be."""
    longest: dict[Dim, int] = {}
    for sample in usage.samples:
        for name in set(graph.inputs) & sample.keys():
            for dim, size in zip(graph.types[name].shape, sample[name].shape):
                longest[dim] = max(longest.get(dim, 1), size)
    return min(MOST_GROWTH, max([1, *(highest(dim) / size for dim, size in longest.items())]))


def _largest_bytes(graph: Graph, symbols: set[str]) -> int:
    affected = (kind for kind in graph.types.values() if symbols & {each.name for each in symbols_in(kind.shape)})
    return max((kind.max_bytes for kind in affected), default=0)


def _tell_bounds(graph: Graph, measurer: Measurer, usage: Usage) -> None:
    if unknown := sorted(usage.bounds.keys() - measurer.bounds.keys()):
        cure = f"Use a name such as {nearest(unknown[0], measurer.bounds)}." if measurer.bounds else "Leave it out."
        raise UserError(f"no size that values decide is named {unknown[0]!r}", place="bounds", cure=cure)
    for key in dict.fromkeys(measurer.keys[node.op.name] for node in graph.nodes if isinstance(node.op, ops.Measure)):
        bound = measurer.bounds[key]
        usage.tell(f"The size {key!r} may be {bound.low}..{bound.high}, {bound.reason}. `bounds` can set another.")


def _without_defaults(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    if not names:
        return model
    model = copy.copy(model)
    for index, tensor in reversed(list(enumerate(model.graph.initializer))):
        if tensor.name in names:
            del model.graph.initializer[index]
    return model


def _enter(emitter: Emitter, name: str, kind: TensorType) -> Value:
    with blaming(f"input {name!r}"):
        require(name not in emitter.types, "two inputs have this name")
        check_size(kind)
        emitter.begin(name)
        return Value(emitter, emitter.input(name, kind)).cast(computed_as(kind.dtype))


def _check_steady(x: Value, name: str, value: Array) -> Value:
    x.emitter.begin(name)
    differences = count_false(x.equals(value))
    message = f"input '{name}' must be {value.tolist()}, as in all samples, since it decides a shape; "
    return differences.equals(0).apply(ops.Require(message + "for other values, compile again with samples of them"))


def _tensor(info: onnx.ValueInfoProto, result: Result) -> Value:
    if not isinstance(result, Value):
        cure = "Export the model with tensors as outputs."
        raise UserError("the output is not a tensor", place=f"output {info.name!r}", cure=cure)
    return result


def _leave(info: onnx.ValueInfoProto, result: Value) -> str:
    with blaming(f"output {info.name!r}"):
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
