"""Finding all that keeps a model from compiling, where import stops at the first thing.

A survey imports the model at made-up sizes, and gives a node that fails made-up results, so that the nodes after it
can still be tried. It reports only what no config could overcome, and skips a node that merely does not fit.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import onnx_graphsurgeon as gs

from ir.dims import highest
from ir.errors import UserError
from ir.onnx import structure
from ir.onnx.blame import TooLargeError, blaming
from ir.onnx.dtypes import computed_as
from ir.onnx.evidence import LARGEST_SETTING
from ir.onnx.importing import prepared
from ir.onnx.inputs import describe_input
from ir.onnx.measuring import Bound, Measurer, SteadyInputs
from ir.onnx.registry import OLDEST_OPSET
from ir.onnx.scope import Result, Scope
from ir.onnx.translation import translate
from ir.onnx.usage import Usage
from ir.onnx.values import Emitter, Value
from ir.tensors import FLOAT, TensorType

MADE_UP_LENGTH = 64  # survives the five halvings of most backbones


def find_obstacles(model: onnx.ModelProto) -> list[UserError]:
    try:
        graph, opsets = prepared(model)
    except UserError as error:
        return [error]
    survey = _Survey(opsets)
    with survey.noting():
        structure.check_opset(graph, opsets.get("", OLDEST_OPSET))
    with survey.noting():
        structure.check_support(graph, opsets)
    emitter = Emitter(structure.tensor_names(graph))
    declared = {info.name: info for info in model.graph.input}
    with survey.noting():
        inputs = [survey.made_up_input(emitter, declared[each.name]) for each in graph.inputs]
        Scope(emitter, opsets, survey.translate, _Guesser(Usage())).run(graph, inputs)
    return survey.obstacles()


def refusal(obstacles: Sequence[UserError]) -> UserError:
    """One error for all of them."""
    if len(obstacles) == 1:
        return obstacles[0]
    lines = [f"the model has {len(obstacles)} obstacles:"]
    for number, each in enumerate(obstacles, 1):
        details = f"{each.cause}\nin:  {each.place}\nfix: {each.cure}"
        lines.append(f"{number}. {textwrap.indent(details, '   ').lstrip()}")
    return UserError("\n".join(lines), place="the model", cure="Remove each of them, as it says.")


@contextmanager
def listing_obstacles(model: onnx.ModelProto) -> Iterator[None]:
    """Add the model's other obstacles to a refusal, so that the user need not meet them one by one."""
    try:
        yield
    except TooLargeError:
        raise  # at once: a survey would take as long again
    except UserError as first:
        obstacles = find_obstacles(model)
        is_at_a_node = first.place.startswith("node ")  # its cause may name the real sizes
        if not any(x.cause == first.cause or (is_at_a_node and x.place.startswith(first.place)) for x in obstacles):
            obstacles.insert(0, first)
        if len(obstacles) == 1 and obstacles[0].place == first.place:
            raise
        raise refusal(obstacles) from first


class _Guesser(Measurer):
    """Stands in for the samples, which would bound any size, and could fix any small input."""

    def _bound(self, count: Value, key: str, name: str, place: str) -> Bound:
        return Bound(0, MADE_UP_LENGTH)

    def fix_sources(self, x: Value, must: bool = True) -> None:
        graph = x.emitter.finish({x.name: x.name})
        sources = graph.upstream([x.name]) & set(graph.inputs)
        if all(highest(graph.types[name].size) <= LARGEST_SETTING for name in sources):
            raise SteadyInputs({})


class _Survey:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = opsets
        self._found: dict[tuple[str, str], list[UserError]] = {}  # by cause and cure

    def obstacles(self) -> list[UserError]:
        """Each cause once, at its first place."""
        merged = []
        for first, *others in self._found.values():
            place = f"{first.place} and {len(others)} more" if others else first.place
            merged.append(UserError(first.cause, place=place, cure=first.cure))
        return merged

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            with blaming("the model"):
                yield
        except SteadyInputs:
            pass
        except UserError as error:
            if type(error) is UserError:  # its subclasses are about sizes
                self._found.setdefault((error.cause, error.cure), []).append(error)

    def made_up_input(self, emitter: Emitter, info: onnx.ValueInfoProto) -> Value:
        kind = TensorType(FLOAT, [1])
        with self.noting():
            described = describe_input(info)
            kind = _made_up_type(described.dtype, described.dims or ())
        return Value(emitter, emitter.input(info.name, kind))

    def translate(self, scope: Scope, node: gs.Node) -> dict[str, Result]:
        if scope.depth > 1:  # what goes wrong in a subgraph is for the node around it to handle
            return translate(scope, node)
        inner = (each for subgraph in structure.subgraphs(node) for each in structure.walk(subgraph))
        if all(structure.is_supported(each, self.opsets) for each in (node, *inner)):
            with self.noting():
                return translate(scope, node)
        return {tensor.name: _made_up_result(scope, node, tensor) for tensor in node.outputs if tensor.name}


def _made_up_result(scope: Scope, node: gs.Node, tensor: gs.Tensor) -> Value:
    """Of the type that the model declares for it, or else of the node's first input."""
    first = scope.tensors.get(node.inputs[0].name) if node.inputs else None
    kind = first.type if isinstance(first, Value) else TensorType(FLOAT, [1])
    if tensor.shape is not None and hasattr(tensor.dtype, "kind"):
        kind = _made_up_type(tensor.dtype, tensor.shape)
    return Value(scope.emitter, scope.emitter.input(tensor.name, kind))


def _made_up_type(dtype: Any, dims: Sequence[Any]) -> TensorType:
    """A batch of one."""
    guesses = [1, *[MADE_UP_LENGTH] * len(dims)]
    sizes = (dim if isinstance(dim, int) and dim >= 0 else guess for dim, guess in zip(dims, guesses))
    return TensorType(computed_as(dtype), sizes)
