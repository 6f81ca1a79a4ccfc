"""What a lowering works with: it turns one node into calls of kernels.

    @lowering(Gather)
    def gather(step: Step, node: Node, op: Gather) -> None:
        step.call("gather", source=step.at(node.inputs[0]), target=step.at(node.output), count=..., work=...)

becomes `KERNEL(gather)(&(gather_args){.source = ..., .target = ..., .count = ...}, self)`.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ir import Array, Dim, Graph, Node, TensorType
from ir.dims import Symbol, highest
from ir.intervals import Interval
from ir.ops import Op
from passes.codegen.fusion import Group
from passes.codegen.program import TEMPLATES, StepInfo, aligned
from passes.codegen.targets import Target
from passes.codegen.views import Views

GLANCE = 256  # bytes, evenly spaced, that tell most arrays apart
PARALLEL_CYCLES = 12_000  # a shorter step gains less from a second thread than the hand-over costs


@dataclass(frozen=True)
class Address:
    """A `void *`: some bytes into the weights, the prepared memory, the sizes, or a buffer (see memory.py)."""

    region: str
    buffer: str = ""
    offset: Dim = 0

    def __add__(self, offset: Dim) -> "Address":
        return Address(self.region, self.buffer, self.offset + offset)


@dataclass(frozen=True)
class Code:
    """C text, such as the name of a function or of an enum's member. Never a user's text."""

    text: str


@dataclass(frozen=True)
class Table:
    """A pointer to an array of any length, of a C type."""

    element: str
    values: Sequence["Value"]


# A sequence initialises an array and a mapping a struct; None is NULL.
Value: TypeAlias = Dim | float | Address | Code | Table | Sequence["Value"] | Mapping[str, "Value"] | None


@dataclass(frozen=True)
class Call:
    kernel: str
    arguments: Mapping[str, Value]
    parallel: bool
    info: StepInfo


@dataclass
class Step:
    """The schedule so far, and the group of nodes that is being lowered."""

    graph: Graph
    target: Target
    views: Views
    prove_bounds: Callable[[], dict[str, Interval]]  # it remembers its answer
    group: Group = field(init=False)
    calls: list[Call] = field(default_factory=list)
    preparation: list[Call] = field(default_factory=list)
    files: dict[Path, None] = field(default_factory=dict)
    variants: dict[str, tuple[str, str]] = field(default_factory=dict)  # from a definition to its name and type
    weights: dict[int, Array] = field(default_factory=dict)
    temporaries: dict[str, int] = field(default_factory=dict)
    overwritable: dict[str, list[str]] = field(default_factory=dict)  # for a result: operands that it may replace
    weight_bytes: int = 0
    prepared_bytes: int = 0
    scratch_bytes: int = 0
    _by_glance: dict[tuple[int, bytes], list[int]] = field(default_factory=dict)  # offsets, by size and some bytes
    _stored: dict[str, Address] = field(default_factory=dict)
    _prepared: dict[str, Address] = field(default_factory=dict)

    @property
    def bounds(self) -> dict[str, Interval]:
        return self.prove_bounds()

    def type(self, tensor: str) -> TensorType:
        return self.graph.types[tensor]

    def at(self, tensor: str) -> Address:
        """Where a tensor is, to read or to write. It is dense, unless the lowering is declared `strided`."""
        place = self.views.place(tensor)
        offset = place.offset * self.type(tensor).dtype.itemsize
        if place.root not in self.graph.constants:
            return Address("tensor", place.root, offset)
        if place.root not in self._stored:
            self._stored[place.root] = self.store(self.graph.constants[place.root])
        return self._stored[place.root] + offset

    def stride(self, tensor: str) -> Dim:
        """The elements from one row of a tensor to the next. A row is one run of the last axis."""
        stride = self.views.place(tensor).stride
        return self.type(tensor).channels if stride is None else stride

    def lies_in(self, tensor: str, node: Node, index: int) -> bool:
        """Whether this input of a Concat was computed in its place there, and needs no copy."""
        return self.views.joined.get(tensor) == (node.output, index)

    def store(self, array: Array) -> Address:
        """Put data in weights.bin, unless it is there already. What is stored must not depend on the target."""
        array = np.ascontiguousarray(array)
        content = array.reshape(-1).view(np.uint8)
        alike = self._by_glance.setdefault((len(content), content[:: 1 + len(content) // GLANCE].tobytes()), [])
        equal = (offset for offset in alike if np.array_equal(self.weights[offset].reshape(-1).view(np.uint8), content))
        offset = next(equal, self.weight_bytes)
        if array.size and offset == self.weight_bytes:
            alike.append(offset)
            self.weights[offset] = array
            self.weight_bytes += aligned(array.nbytes)
        return Address("weights", offset=offset)

    def temporary(self, size: Dim) -> Address:
        """Bytes that the workers share, alive from the first call that is given them to the last."""
        name = str(len(self.temporaries))
        self.temporaries[name] = highest(size)
        return Address("temporary", name)

    def reserve_scratch(self, size: Dim) -> None:
        """Make `self->scratch` hold at least this many bytes."""
        self.scratch_bytes = max(self.scratch_bytes, aligned(highest(size)))

    def scratch(self, **sizes: Dim) -> dict[str, int]:
        """Lay out named regions of so many bytes in `self->scratch`. Returns where each starts, for the kernel."""
        starts, end = {}, 0
        for name, size in sizes.items():
            starts[name] = end
            end += aligned(highest(size))
        self.reserve_scratch(end)
        return starts

    def size_slot(self, symbol: Symbol) -> Address:
        """The int64 that a kernel sets to define a symbol that is not an input's."""
        return Address("sizes", offset=8 * self.graph.symbols.index(symbol))

    def variant(self, typedef: str, definition: str) -> Code:
        """A generated function, instantiated once however often it is asked for. It calls itself NAME."""
        name = f"KERNEL({typedef}_{hashlib.sha256(definition.encode()).hexdigest()[:12]})"
        self.variants[definition] = name, typedef
        return Code(name)

    def link(self, *files: str | Path) -> None:
        """Compile C files into the model: ours by name, a user's by path. Each has a header beside it."""
        self.files.update({TEMPLATES / "kernels" / f"{x}.c" if isinstance(x, str) else x: None for x in files})

    def call(
        self,
        kernel: str,
        *,
        file: str | Path | None = None,
        work: Dim | float = 0,
        label: str = "",
        fault: str = "",
        **arguments: Value,
    ) -> None:
        """Add a step. `file` defaults to the kernel's name; `work`, a guess at its cycles, lets threads share it.

        `label` tells the profiler which variant runs, and `fault` tells the user what `raise_fault` means.
        """
        self.link(file or kernel)
        cycles = work if isinstance(work, float) else highest(work)
        info = StepInfo(self.group.names, label or kernel, fault=fault)
        self.calls.append(Call(kernel, arguments, cycles > PARALLEL_CYCLES, info))

    def prepare(self, kernel: str, size: int, *, file: str | Path | None = None, **arguments: Value) -> Address:
        """Run a kernel once, at load, to fill `size` bytes that it gets as `target`."""
        self.link(file or kernel)
        target = Address("prepared", offset=self.prepared_bytes)
        self.prepared_bytes += aligned(size)
        self.preparation.append(Call(kernel, {**arguments, "target": target}, True, StepInfo(self.group.names, kernel)))
        return target

    def prepare_once(self, kernel: str, size: int, *, file: str | Path | None = None) -> Address:
        """The same, for a kernel with no arguments, whose result all steps share."""
        if kernel not in self._prepared:
            self._prepared[kernel] = self.prepare(kernel, size, file=file)
        return self._prepared[kernel]


Lowering: TypeAlias = Callable[[Step, Node, Any], None]
Function = TypeVar("Function", bound=Lowering)
LOWERINGS: dict[type[Op], Lowering] = {}
STRIDED: set[type[Op]] = set()


def lowering(*ops: type[Op], strided: bool = False) -> Callable[[Function], Function]:
    """Register how operators become calls. A `strided` lowering honours `Step.stride` for all its tensors."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(ops, function))
        STRIDED.update(ops if strided else ())
        return function

    return register
