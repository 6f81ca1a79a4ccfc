"""Where each tensor lies: inside another if it can, and with rows that suit the cache."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ir import Dim, Graph, Node
from ir.dims import product, symbols_in, typical
from ir.ops import Concat, Observe, Reshape, Slice
from ir.regions import Block
from passes.codegen.program import ALIGNMENT

# Rows of a multiple of this get a cache line more, which makes a wide layer 5 to 15% quicker on Zen 5.
CROWDED_BYTES = 512
LEAST_ROWS = 16  # fewer fit the ways of one set


@dataclass(frozen=True)
class Place:
    """In elements. Without a stride the tensor is dense; with one, its rows are that far apart."""

    root: str
    offset: Dim = 0
    stride: Dim | None = None


class Views:
    """Reshapes are always views. Slices, and the inputs of a Concat, are views if they are one dense block, or if
    they are a range of channels, or every n-th row, and every node that touches them can follow a stride."""

    def __init__(self, graph: Graph, is_strided: Callable[[Node], bool], blocks: Iterable[Block]) -> None:
        self.graph = graph
        self.free: set[str] = set()  # the results that take no step to compute
        self.joined: dict[str, tuple[str, int]] = {}  # a tensor, and the Concat and position that it is computed into
        self._parents: dict[str, Place] = {}
        self._places: dict[str, Place] = {}
        self._is_strided = is_strided
        self._blocks = {node.output: index for index, block in enumerate(blocks) for node in block.nodes}
        self._early = set(symbols_in(dim for name in graph.inputs for dim in graph.types[name].shape))
        self._tolerant: set[str] = set()  # all readers can follow a stride
        for node in reversed(graph.nodes):
            if node.output not in graph.returned and all(map(self._follows_stride, graph.consumers(node.output))):
                self._tolerant.add(node.output)
        for node in graph.nodes:
            if isinstance(node.op, Reshape | Observe):
                self._view(node, Place(node.inputs[0]))
            elif isinstance(node.op, Slice):
                self._slice(node, node.op)
            elif isinstance(node.op, Concat):
                self._concat(node, node.op)
        for node in graph.nodes:
            self._pad_rows(node)

    def has_own_memory(self, tensor: str) -> bool:
        return tensor not in self._parents

    def room(self, tensor: str) -> Dim:
        """The bytes of a tensor that has memory of its own."""
        kind, stride = self.graph.types[tensor], self.place(tensor).stride
        return kind.dtype.itemsize * (kind.size if stride is None else kind.rows * stride)

    def place(self, tensor: str) -> Place:
        chain = [tensor]
        while chain[-1] in self._parents and chain[-1] not in self._places:
            chain.append(self._parents[chain[-1]].root)
        place = self._places.get(chain[-1], Place(chain[-1]))
        for name in reversed(chain[:-1]):
            link = self._parents[name]
            stride = link.stride if place.stride is None else place.stride
            place = self._places[name] = Place(place.root, place.offset + link.offset, stride)
        return place

    def _follows_stride(self, node: Node) -> bool:
        kind = self.graph.types[node.inputs[0]]
        if isinstance(node.op, Reshape | Observe):
            return self.graph.types[node.output].channels == kind.channels and node.output in self._tolerant
        if isinstance(node.op, Slice) and self._is_block(node.inputs[0], node.op.axis):
            return False
        return self._is_strided(node)

    def _is_block(self, tensor: str, axis: int) -> bool:
        return product(self.graph.types[tensor].shape[:axis]) == 1

    def _view(self, node: Node, place: Place) -> None:
        self._parents[node.output] = place
        self.free.add(node.output)

    def _slice(self, node: Node, op: Slice) -> None:
        source, kind = node.inputs[0], self.graph.types[node.inputs[0]]
        if op.step == 1 and self._is_block(source, op.axis):
            self._view(node, Place(source, op.start * product(kind.shape[op.axis + 1 :])))
        elif op.step == 1 and op.axis == kind.rank - 1 and node.output in self._tolerant:
            self._view(node, Place(source, op.start, kind.channels))
        elif self._picks_rows(node, op) and node.output in self._tolerant:
            self._view(node, Place(source, op.start * kind.channels, op.step * kind.channels))

    def _picks_rows(self, node: Node, op: Slice) -> bool:
        """Whether a slice takes every n-th row of one matrix, as the taps of a strided 1-D convolution do."""
        source = node.inputs[0]
        return op.step > 1 and op.axis == self.graph.types[source].rank - 2 and self._is_block(source, op.axis)

    def _concat(self, node: Node, op: Concat) -> None:
        kind = self.graph.types[node.output]
        if not self._early.issuperset(symbols_in(kind.shape)):
            return  # the places would not be known in time
        block, start = self._is_block(node.output, op.axis), product([0])
        for index, name in enumerate(node.inputs):
            owner = name
            while block and (view := self.graph.producer(owner)) and isinstance(view.op, Reshape):
                owner = view.inputs[0]
            # What runs at another time, or more often, keeps its own memory.
            producer = self.graph.producer(owner) if self._blocks.get(owner) == self._blocks[node.output] else None
            if producer and owner not in self._parents and self._may_move(producer, block, op.axis == kind.rank - 1):
                offset = start * product(kind.shape[op.axis + 1 :])
                self._parents[owner] = Place(node.output, offset, None if block else kind.channels)
                self.joined[name] = node.output, index
            start += self.graph.types[name].shape[op.axis]
        if all(self.joined.get(name) == (node.output, index) for index, name in enumerate(node.inputs)):
            self.free.add(node.output)

    def _pad_rows(self, node: Node) -> None:
        """Layers write down the columns, which rows a power of two apart would crowd into a few sets of the cache."""
        name, kind = node.output, self.graph.types[node.output]
        if not (self.has_own_memory(name) and name in self._tolerant and self._takes_stride(node)):
            return
        row_bytes = kind.channels * kind.dtype.itemsize
        if not isinstance(row_bytes, int) or row_bytes == 0:
            return
        if row_bytes % CROWDED_BYTES == 0 and typical(kind.rows) >= LEAST_ROWS:
            self._places[name] = Place(name, stride=(row_bytes + ALIGNMENT) // kind.dtype.itemsize)

    def _may_move(self, producer: Node, block: bool, along_channels: bool) -> bool:
        if block:
            return True
        return along_channels and producer.output in self._tolerant and self._takes_stride(producer)

    def _takes_stride(self, producer: Node) -> bool:
        """A Concat passes its stride on to the inputs that lie in it, which a dense block cannot take."""
        dense = isinstance(producer.op, Concat) and self._is_block(producer.output, producer.op.axis)
        return self._is_strided(producer) and not dense
