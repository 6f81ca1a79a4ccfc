"""Making graphs: from nothing with a `Builder`, or from another graph with `rewrite`."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ir import folding
from ir.dims import Dim, Expr, Shape
from ir.errors import require
from ir.graph import LAYOUT_MARK, Graph, Node
from ir.ops import Cast, Expand, Map, Op, Reshape, Sizes, Slice, Transpose
from ir.tensors import BOOL, FLOAT, INDEX, Array, TensorType

Operand: TypeAlias = str | float | Array | np.generic  # a tensor's name, or a value to make a constant of


class Builder:
    """Each `emit` infers its type at once and folds what is constant, so callers can always ask for a shape."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.inputs: list[str] = []
        self.types: dict[str, TensorType] = {}
        self.constants: dict[str, Array] = {}
        self.nodes: dict[str, Node] = {}  # by output
        self.uses: Counter[str] = Counter()
        self.origin = "node"
        self._taken = set(reserved)
        self._serials: Counter[str] = Counter()
        self._fresh: dict[str, None] = {}  # made since `begin`, and still free to be renamed

    def begin(self, origin: str) -> None:
        """Name the ONNX node on whose behalf the next nodes are made."""
        self.origin = origin
        self._fresh.clear()

    def input(self, name: str, kind: TensorType) -> str:
        self.inputs.append(name)
        self.types[name] = kind
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """float64 values become float32 unless a type is given."""
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(FLOAT)
        name = self._declare(TensorType.of(array))
        self.constants[name] = array
        return name

    def sizes(self, values: object) -> str:
        """An int64 tensor from one dimension or an array of them, symbolic or not."""
        array = np.asarray(values, object)
        if any(isinstance(each, Expr) for each in array.flat):
            return self.emit(Sizes(tuple(x if isinstance(x, Expr) else int(x) for x in array.flat), array.shape))
        return self.constant(array, INDEX)

    def emit(self, op: Op, *operands: Operand) -> str:
        """Add a node, and return the name of its result."""
        inputs = tuple(each if isinstance(each, str) else self.constant(each) for each in operands)
        result = op.infer(*(self.types[name] for name in inputs))
        if isinstance(op, Reshape | Expand | Cast) and result == self.types[inputs[0]]:
            return inputs[0]
        if all(name in self.constants for name in inputs):
            if (value := folding.constant_result(op, result, [self.constants[name] for name in inputs])) is not None:
                return self.constant(value, result.dtype)
        elif all(known is not None for known in map(self.known, inputs)):
            symbolic = folding.symbolic_result(op, result, [np.asarray(self.known(name)) for name in inputs])
            if symbolic is not None:
                return self.sizes(symbolic) if result.dtype == INDEX else self.constant(symbolic, result.dtype)
        name = self._declare(result)
        self.nodes[name] = Node(op, inputs, name, self.origin)
        self.uses.update(inputs)
        return name

    def map(self, function: str, *operands: Operand) -> str:
        """Emit an elementwise function. Python numbers take the type of the other operands."""
        typed = (self.dtype(x) if isinstance(x, str) else getattr(x, "dtype", None) for x in operands)
        dtypes = [FLOAT if each == np.float64 else each for each in list(typed)[function == "Where" :] if each]
        dtype = dtypes[0] if dtypes else FLOAT
        plain = {int: dtype, float: dtype, bool: BOOL}
        return self.emit(Map(function), *(np.array(x, plain[type(x)]) if type(x) in plain else x for x in operands))

    def reshape(self, x: str, shape: Iterable[Dim]) -> str:
        return self.emit(Reshape(self.types[x].with_shape(shape).shape), x)

    def transpose(self, x: str, perm: Iterable[int]) -> str:
        order = tuple(map(int, perm))
        return x if order == tuple(range(self.types[x].rank)) else self.emit(Transpose(order), x)

    def slice(self, x: str, axis: int, start: Dim, count: Dim, step: int = 1) -> str:
        whole = (start, count, step) == (0, self.shape(x)[axis], 1)
        return x if whole else self.emit(Slice(axis, start, count, step), x)

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.emit(Cast(np.dtype(dtype).name), x)

    def shape(self, tensor: str) -> Shape:
        return self.types[tensor].shape

    def dtype(self, tensor: str) -> np.dtype:
        return self.types[tensor].dtype

    def producer(self, tensor: str, *kinds: str) -> Node | None:
        """The node that computes a tensor; given kinds, only if it is of one of them."""
        node = self.nodes.get(tensor)
        return node if node and (not kinds or node.kind in kinds) else None

    def known(self, tensor: str) -> Array | None:
        """A tensor's value if the compiler knows it: a constant, or an array of dimensions (dtype object)."""
        if (node := self.nodes.get(tensor)) and isinstance(node.op, Sizes):
            return np.array(node.op.values, object).reshape(node.op.shape)
        return self.constants.get(tensor)

    def name(self, tensor: str, wanted: str) -> str:
        """Rename a tensor made since `begin`, and return its name. An older tensor keeps the name it has."""
        if tensor not in self._fresh or wanted in self.types:
            return tensor
        del self._fresh[tensor]
        self.types[wanted] = self.types.pop(tensor)
        self.uses[wanted] += self.uses.pop(tensor, 0)
        if tensor in self.constants:
            self.constants[wanted] = self.constants.pop(tensor)
        recent = []  # renaming must keep the order, so take off the nodes that follow and put them back
        while self.nodes and (tensor in self.nodes or next(reversed(self.nodes)) in self._fresh):
            recent.append(self.nodes.popitem()[1])
        for node in reversed(recent):
            output, *inputs = (wanted if each == tensor else each for each in (node.output, *node.inputs))
            self.nodes[output] = replace(node, inputs=tuple(inputs), output=output)
        if (view := self.producer(wanted, "Transpose", "Reshape")) and wanted + LAYOUT_MARK not in self._taken:
            self.name(view.inputs[0], wanted + LAYOUT_MARK)
        return wanted

    def finish(self, outputs: Mapping[str, str]) -> Graph:
        """The graph, less whatever the outputs do not need."""
        whole = Graph(tuple(self.inputs), outputs, tuple(self.nodes.values()), self.constants, self.types)
        return whole.with_outputs(outputs)

    def _declare(self, kind: TensorType) -> str:
        while True:
            self._serials[self.origin] += 1
            name = f"{self.origin}#{self._serials[self.origin]}"
            if name not in self._taken and name not in self.types:
                self.types[name] = kind
                self._fresh[name] = None
                return name


Rule: TypeAlias = Callable[[Builder, Node], str | None]


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Rebuild a graph node by node. The first rule to return a tensor replaces the node's result with it.

    A rule sees the node with its inputs already rewritten, and looks back through the builder; what it emits and
    does not use is dropped. `builder.uses` counts each tensor's readers, erring on the high side.
    """
    builder = Builder(graph.types)
    builder.constants.update(graph.constants)
    builder.types.update((name, graph.types[name]) for name in graph.constants)
    builder.uses.update([*(name for node in graph.nodes for name in node.inputs), *graph.outputs.values()])
    for name in graph.inputs:
        builder.input(name, graph.types[name])
    moved: dict[str, str] = {}
    for node in graph.nodes:
        if any(name in moved for name in node.inputs):
            node = replace(node, inputs=tuple(moved.get(name, name) for name in node.inputs))
        builder.begin(node.name)
        result = next((made for rule in rules if (made := rule(builder, node)) is not None), None)
        if result is None and not all(name in builder.constants for name in node.inputs):
            builder.nodes[node.output], builder.types[node.output] = node, graph.types[node.output]
            continue
        if result is None:
            result = builder.emit(node.op, *node.inputs)
        before, after = graph.types[node.output], builder.types[result]
        fits = before == after or (not before.is_static and (before.dtype, before.rank) == (after.dtype, after.rank))
        require(fits, f"the replacement for {node.output!r} ({node.kind}) is {after}, but must be {before}")
        builder.uses.subtract(node.inputs)
        if (result := builder.name(result, node.output)) != node.output:
            moved[node.output] = result
            builder.uses[result] += builder.uses[node.output]
    rebuilt = builder.finish({public: moved.get(name, name) for public, name in graph.outputs.items()})
    ranges = {name: span for name, span in graph.ranges.items() if name in rebuilt.types}
    return replace(rebuilt, ranges=ranges, state=graph.state)
