"""What an importer knows of the node that it is reducing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from numpy.typing import DTypeLike

from ir import ops
from ir.dims import Dim, Expr, maximum, minimum
from ir.errors import UserError
from ir.onnx.scope import Scope
from ir.onnx.values import Value, count_false, where
from ir.tensors import INDEX, Array

_MAKE_CONSTANT = "If an input decides it, give that input's value under `constants`. Or export it as a constant."


@dataclass(frozen=True)
class Site:
    scope: Scope
    node: gs.Node
    opset: int  # of the node's domain

    @property
    def operator(self) -> str:
        return self.node.op

    @property
    def output_count(self) -> int:
        return len(self.node.outputs)

    def wants(self, output: int) -> bool:
        """Whether the node names an optional output."""
        return output < self.output_count and bool(self.node.outputs[output].name)

    def error(self, cause: str, cure: str = "Change the model to avoid this, or replace the importer.") -> UserError:
        return UserError(cause, place=self.scope.place(self.node), cure=cure)

    def emit(self, op: ops.Op, *operands: Value) -> Value:
        return self.scope.emitter.apply(op, *operands)

    def value(self, data: Any, dtype: DTypeLike | None = None) -> Value:
        """A tensor of constants or dimensions. Floats are float32 unless a type is given."""
        return self.scope.emitter.value(data, dtype)

    def iota(self, count: Dim, dtype: DTypeLike = INDEX) -> Value:
        return self.emit(ops.Iota(count)).cast(dtype)

    def constant(self, x: Value, what: str = "an input") -> Array:
        """The value of an input that must be a constant."""
        if (array := x.constant) is None:
            self.scope.measurer.fix_sources(x)
            raise self.error(f"{what} must be a constant, but {x.name!r} is computed at run time", _MAKE_CONSTANT)
        return array

    def dims(self, x: Value | Sequence[int], what: str = "a shape") -> list[Dim]:
        """The sizes in an input, or in the attribute that older opsets have in its place.

        One that only the run can compute becomes a new symbol, and counts as 0 if it is negative.
        """
        if not isinstance(x, Value):
            return list(map(int, x))
        if (known := x.cast(INDEX).known) is not None:
            return [each if isinstance(each, Expr) else int(each) for each in known.flat]
        self.static(x.size, f"the length of {what}")
        key = self.node.name or (self.scope.caller or self.node).name  # ONNX's function bodies name no nodes
        return self.scope.measurer.sizes(x, key, self.scope.place(self.node))

    def offsets(self, x: Value | Sequence[int], what: str) -> list[Dim]:
        """Like `dims`, for amounts that may be negative."""
        if not isinstance(x, Value) or x.known is not None:
            return self.dims(x, what)
        return [maximum(a, 0) - maximum(b, 0) for a, b in zip(self.dims(x, what), self.dims(-x, what))]

    def elements(self, x: Value) -> list[Value]:
        """As scalars, each of which is a constant or a size if it can be, whatever the others are."""
        count = self.static(x.size, f"the length of {x.name!r}")
        return [self.scope.measurer.scalars.element(x, index) for index in range(count)]

    def integers(self, x: Value | Sequence[int], what: str = "the axes") -> list[int]:
        return list(map(int, self.constant(x, what).flat if isinstance(x, Value) else x))

    def integer(self, x: Value | int, what: str = "the axis") -> int:
        return int(np.asarray(self.constant(x, what) if isinstance(x, Value) else x).item())

    def static(self, dim: Dim, what: str) -> int:
        """A dimension that must be one number."""
        if isinstance(dim, Expr):
            raise self.error(f"{what} must be fixed, but is {dim}", "Under `shapes`, give that axis a single size.")
        return dim

    def choice(self, attribute: str, given: str, options: Any) -> None:
        if given not in options:
            raise self.error(f"{attribute} is {given!r}, which is none of {', '.join(map(repr, options))}")

    def run(self, graph: gs.Graph, inputs: Sequence[Any] = (), condition: Value | None = None) -> list[Any]:
        """The outputs of a subgraph, which only count if the condition holds."""
        active = self.scope.active
        if condition:
            active = condition & active if active else condition
        return replace(self.scope, active=active).run(graph, inputs)

    def true_places(self, mask: Value) -> Value:
        """The row-major positions at which a bool tensor is true."""
        flat = mask.reshape(mask.size)
        return self.trim(flat.apply(ops.NonZero()), flat.cast(INDEX).reduce("sum", 0))

    def trim(self, x: Value, count: Value) -> Value:
        """The first entries of axis 0. If only the run knows how many, their number is a new symbol."""
        if (known := count.known) is not None:
            return x.slice(0, 0, minimum(known.item(), x.shape[0]))
        return self.emit(ops.Trim(f"count {len(self.scope.emitter.types)}"), x, count.reshape())

    def requiring(self, x: Value, condition: Value, message: str) -> Value:
        """x, in a run that fails with the message unless the condition holds everywhere."""
        holds = self.checked(count_false(condition)).equals(0).apply(ops.Require(message))
        return where(holds, x, x)  # a check only runs if something reads it

    def as_operator(self, operator: str) -> Site:
        """The site as the importer of a standard operator must see it."""
        return replace(self, node=gs.Node(operator, self.node.name))

    def checked(self, indices: Value) -> Value:
        """Indices that fail the run if they are out of range, unless they are in a branch that is not taken."""
        indices, active = indices.cast(INDEX), self.scope.active
        return indices if active is None or indices.constant is not None else where(active, indices, 0)
