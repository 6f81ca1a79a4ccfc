"""Running the nodes of a graph, and finding the tensors that they read."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from ir import limits
from ir.errors import require
from ir.onnx.blame import blaming
from ir.onnx.choices import Either, decided, on_both_sides, settled
from ir.onnx.dtypes import computed_as
from ir.onnx.measuring import Measurer
from ir.onnx.reading import tensor_value
from ir.onnx.values import Emitter, Value, check_size
from ir.tensors import Array, TensorType

Result: TypeAlias = Value | list[Value] | None  # a tensor, a sequence, or an empty optional


@dataclass(frozen=True)
class Scope:
    """The tensors that the nodes of a graph, a subgraph or a function body can see."""

    emitter: Emitter
    opsets: Mapping[str, int]
    translate: Callable[[Scope, gs.Node], dict[str, Result]]  # calls a node's importer, which may run subgraphs
    measurer: Measurer
    tensors: ChainMap[str, Result] = field(default_factory=ChainMap)
    stored: dict[int, tuple[gs.Constant, Value]] = field(default_factory=dict)  # initializers, read once each
    returned: frozenset[str] = frozenset()  # the names of its outputs
    depth: int = 0
    active: Value | None = None  # whether it takes effect, if only the run can tell
    assumed: dict[str, bool] = field(default_factory=dict)  # which way the conditions around it went, by name
    iterations: tuple[Value, ...] = ()  # the indices of the loops around it, on which random draws depend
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
            inner._define(inner._translate(node))
        with blaming(f"the outputs of graph {graph.name!r}"):
            outputs = [inner.find(tensor) for tensor in graph.outputs]
            if not self.depth:  # the model's own
                outputs = list(map(settled, outputs))
        self.begin(origin)
        return outputs

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Take back the nodes made meanwhile, which might else pass for those that find the sizes of later ones."""
        count = len(self.emitter.nodes)
        try:
            yield
        finally:
            while len(self.emitter.nodes) > count:
                self.emitter.nodes.popitem()
            self.measurer.forget()

    def assuming(self, outcomes: Mapping[str, bool]) -> Scope:
        return replace(self, assumed={**self.assumed, **outcomes})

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
        return Value(self.emitter, self.emitter.constant(array, computed_as(array.dtype)))

    def _translate(self, node: gs.Node) -> dict[str, Result]:
        """A node that reads an Either is imported for each of its sides."""
        found = (decided(self.tensors.get(tensor.name), self.assumed) for tensor in node.inputs)
        if not (either := next((each for each in found if isinstance(each, Either)), None)):
            return self.translate(self, node)
        names: list[str] = []

        def side(holds: bool) -> list[Result]:
            results = self.assuming({either.condition.name: holds})._translate(node)
            names[:] = results
            return list(results.values())

        with blaming(self.place(node)):
            joined = on_both_sides(either.condition, side, self.assumed)
        return dict(zip(names, joined))

    def _define(self, results: dict[str, Result]) -> None:
        if self.caller is None:
            values = {name: each for name, each in results.items() if isinstance(each, Value)}
            wanted = {each.name: name for name, each in values.items()}
            # Naming a view also renames what it is a view of, unless that has its own name by then.
            renamed = {old: self.emitter.name(old, wanted[old]) for old in self.emitter.in_order_made(values.values())}
            results |= {name: replace(each, name=renamed.get(each.name, each.name)) for name, each in values.items()}
        self.tensors.update(results)

    def find(self, tensor: gs.Tensor) -> Result:
        if not isinstance(tensor, gs.Constant):
            require(not tensor.name or tensor.name in self.tensors, f"it reads {tensor.name!r}, which nothing computes")
            return decided(self.tensors.get(tensor.name), self.assumed)
        if id(tensor) not in self.stored:
            self.begin(tensor.name)
            value = self.store(_array(tensor))
            self.stored[id(tensor)] = tensor, replace(value, name=self.emitter.name(value.name, tensor.name))
        return self.stored[id(tensor)][1]

    def begin(self, origin: str) -> None:
        if self.caller is None:
            self.emitter.begin(origin)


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
