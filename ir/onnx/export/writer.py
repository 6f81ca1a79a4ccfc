"""Collecting the ONNX nodes and initializers that stand for a graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from numpy.typing import DTypeLike

from ir.dims import Atom, Dim, Expr, Symbol, as_symbol, highest, lowest
from ir.graph import Graph, Node
from ir.ops import Op
from ir.tensors import INDEX, Array, TensorType

Operand: TypeAlias = str | Array | np.generic  # a tensor's name, or a value to make an initializer of
Exporter: TypeAlias = Callable[..., str]
F = TypeVar("F", bound=Exporter)

CUSTOM_DOMAIN = "octavo.custom"
EXPORTERS: dict[type[Op], Exporter] = {}


def exporter(*classes: type[Op]) -> Callable[[F], F]:
    """Register a function that writes core operators as ONNX nodes.

    It is called with a `Writer`, the operator and the names of its inputs, and returns the name of the result.
    """

    def register(function: F) -> F:
        EXPORTERS.update(dict.fromkeys(classes, function))
        return function

    return register


def element_type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    """Exporters pass the graph's own tensor names; a constant becomes an initializer when a node first reads it."""

    def __init__(self, graph: Graph) -> None:
        self.types, self.constants = graph.types, graph.constants
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self.stored: dict[str, tuple[str, tuple[int, ...]]] = {}  # a constant's initializer, and its order of axes
        self._origin = self._output = ""
        self._taken = {*graph.types, *graph.outputs}
        self._serials: Counter[str] = Counter()
        self._made: dict[Any, str] = {}  # small initializers and sizes, each written once
        # A tensor that the caller receives takes the caller's name, and any other tensor gives that name up.
        self._names = {name: self._fresh(name) for name in graph.outputs if name not in graph.inputs}
        self._names |= {name: public for public, name in graph.outputs.items() if name not in graph.inputs}
        self._homes: dict[Symbol | None, tuple[str, int]] = {}
        for name in (*graph.inputs, *(node.output for node in graph.nodes)):
            for axis, dim in enumerate(graph.types[name].shape):
                self._homes.setdefault(as_symbol(dim), (name, axis))

    def finish(self, outputs: Mapping[str, str]) -> None:
        for public, name in outputs.items():
            if (source := self._operand(name)) != public:
                self.nodes.append(onnx.helper.make_node("Identity", [source], [public]))

    @property
    def result(self) -> TensorType:
        """The type of the node being written."""
        return self.types[self._output]

    def node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.node_with_outputs(1, operator, *operands, **attributes)[0]

    def node_with_outputs(self, count: int, operator: str, *operands: Operand, **attributes: Any) -> list[str]:
        inputs, outputs = [self._operand(each) for each in operands], [self._fresh(self._origin) for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs

    def cast(self, x: Operand, dtype: DTypeLike) -> str:
        return self.node("Cast", x, to=element_type(dtype))

    def reshape(self, x: Operand, shape: Iterable[Dim]) -> str:
        return self.node("Reshape", x, self.sizes(shape), allowzero=1)

    def rearranged(self, x: str, perm: tuple[int, ...], shape: Sequence[int]) -> str:
        """Weights, transposed and then reshaped. Constant ones are stored that way, and only that way."""
        if x not in self.constants:
            return self.reshape(self.node("Transpose", x, perm=perm), shape)
        if (key := (x, perm, tuple(shape))) not in self._made:
            self._made[key] = name = self._fresh(x)
            self.initializers[name] = self.constants[x].transpose(perm).reshape(shape)
            self.stored.setdefault(x, (name, perm))
        return self._made[key]

    def sizes(self, dims: Iterable[Dim]) -> str:
        """An int64 vector of dimensions, symbolic or not."""
        dims = tuple(dims)
        if not any(isinstance(dim, Expr) for dim in dims):
            return self._operand(np.array(dims, INDEX))
        if dims not in self._made:
            if len(dims) == 1 and isinstance(dims[0], Expr):
                self._made[dims] = self._polynomial(dims[0])
            else:
                self._made[dims] = self.node("Concat", *(self.sizes([dim]) for dim in dims), axis=0)
        return self._made[dims]

    def size(self, dim: Dim) -> Operand:
        """An int64 scalar."""
        return self.reshape(self.sizes([dim]), ()) if isinstance(dim, Expr) else np.int64(dim)

    @contextmanager
    def subgraph(self, inputs: int) -> Iterator[tuple[onnx.GraphProto, list[str]]]:
        """The nodes written meanwhile go into a body with this many inputs. Its outputs are for the caller to add."""
        names, outer, made = [self._fresh(self._origin) for _ in range(inputs)], self.nodes, dict(self._made)
        body = onnx.GraphProto(name=self._fresh(self._origin), input=[onnx.ValueInfoProto(name=x) for x in names])
        self.nodes, known_as = [], dict(self._names)
        yield body, names
        body.node.extend(self.nodes)
        self.nodes, self._made, self._names = outer, made, known_as

    def begin(self, origin: str) -> None:
        """Name the node on whose behalf the next ones are written."""
        self._origin = origin

    def rename(self, tensors: Sequence[str], names: Sequence[str] = ()) -> None:
        """From here to the end of the subgraph, these tensors go by other names; by default, by fresh ones."""
        self._names |= zip(tensors, names or map(self._fresh, tensors))

    def write(self, node: Node) -> None:
        self._origin, self._output, count = node.name, node.output, len(self.nodes)
        result = EXPORTERS.get(type(node.op), _custom)(self, node.op, *node.inputs)
        if (
            len(self.nodes) == count
            or result not in self.nodes[-1].output
            or result == next(reversed(self._made.values()), None)
        ):
            result = self.node("Identity", result)
        outputs = self.nodes[-1].output
        outputs[list(outputs).index(result)] = self._names.get(node.output, node.output)

    def _operand(self, operand: Operand) -> str:
        if not isinstance(operand, str):
            value = np.asarray(operand)
            if (key := (value.dtype.name, value.shape, value.tobytes())) not in self._made:
                self._made[key] = self._fresh(self._origin)
                self.initializers[self._made[key]] = value
            return self._made[key]
        name = self._names.get(operand, operand)
        if operand in self.constants:
            self.initializers[name] = self.constants[operand]
            self.stored.setdefault(operand, (name, tuple(range(self.types[operand].rank))))
        return name

    def _polynomial(self, dim: Expr) -> str:
        terms = []
        for atoms, coefficient in dim.terms:
            factors = [*map(self._atom, atoms), *([self.sizes([coefficient])] if coefficient != 1 or not atoms else [])]
            terms.append(reduce(lambda a, b: self.node("Mul", a, b), factors))
        return reduce(lambda a, b: self.node("Add", a, b), terms)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            tensor, axis = self._homes[atom]
            return self.node("Shape", tensor, start=axis, end=axis + 1)
        left, right = self.sizes([atom.left]), self.sizes([atom.right])
        if atom.function != "floordiv":
            return self.node(atom.function.title(), left, right)
        if lowest(atom.right) <= 0 <= highest(atom.right):  # a dimension divided by 0 is 0
            empty = self.node("Equal", right, np.int64(0))
            left, right = self.node("Where", empty, np.int64(0), left), self.node("Where", empty, np.int64(1), right)
        return self.node("Div", self.node("Sub", left, self.node("Mod", left, right)), right)

    def _fresh(self, stem: str) -> str:
        while True:
            self._serials[stem] += 1
            if (name := f"{stem}:{self._serials[stem]}") not in self._taken:
                self._taken.add(name)
                return name


def _custom(writer: Writer, op: Op, *inputs: str) -> str:
    """The attributes are only for people to read; the lock has them in full."""
    plain = {
        name: value if isinstance(value, int | float | str) else repr(value) for name, value in op.attributes.items()
    }
    result = writer.node(op.kind, *inputs, domain=CUSTOM_DOMAIN)
    writer.nodes[-1].attribute.extend(onnx.helper.make_attribute(name, value) for name, value in plain.items())
    return result
