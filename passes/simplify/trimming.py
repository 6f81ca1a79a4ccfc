"""Leaving out the rows and channels that no output needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from ir import Builder, Graph, Node, Shape, TensorType, rewrite
from ir.dims import highest, product
from ir.graph import LAYOUT_MARK
from ir.ops import (
    ELEMENTWISE,
    Attention,
    CachedAttention,
    Concat,
    Convolution,
    MatMul,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from passes.context import Context
from passes.simplify.identities import tidy
from passes.simplify.matching import works_on_rows
from passes.simplify.views import ratio

LARGEST_SHARE = 0.75  # of an axis; keeping more saves less than the copy may cost
MOST_SPLITS = 8
FEWEST_FILTERS = 64  # a layer that is split into narrower parts would run slowly


@dataclass(frozen=True)
class TrimWork:
    """Slice before computing. A classifier that reads one token then computes only that one in its last layer."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        graph = rewrite(graph, partial(split_layer, graph))
        return tidy(rewrite(graph, ComputeParts(graph, _worthwhile(graph, _needed_parts(graph)))))


def split_layer(graph: Graph, builder: Builder, node: Node) -> str | None:
    """A dense layer whose channels are only read in slices, such as a joint projection to q, k and v, is several."""
    if not isinstance(node.op, Slice) or node.inputs[0] not in graph.types:
        return None
    tensor, shape = node.inputs[0], graph.types[node.inputs[0]].shape
    part: Slice | None = node.op
    if (view := builder.producer(tensor, "Reshape")) and builder.uses[view.inputs[0]] == 1:
        tensor = view.inputs[0]
        part = _before_reshape(node.op, shape, builder.shape(tensor))
    layer = builder.producer(tensor, "Conv", "QConv")
    if not layer or not part or not works_on_rows(layer.op) or part.axis != builder.types[tensor].rank - 1:
        return None
    if highest(part.count) < FEWEST_FILTERS or not _is_dealt_out(graph, node.inputs[0], node.op.axis):
        return None
    if not (reads := _parts_read(builder.types, layer, part)):
        return None
    builder.begin(layer.name)
    inputs = [builder.emit(read, name) if read else name for name, read in zip(layer.inputs, reads)]
    return builder.reshape(builder.emit(layer.op, *inputs), graph.types[node.output].shape)


def _is_dealt_out(graph: Graph, tensor: str, axis: int) -> bool:
    """Whether a tensor is only read by a few Slices of one axis, which together take no more than all of it."""
    if tensor in graph.returned or not 1 < graph.network.out_degree(tensor) <= MOST_SPLITS:
        return False
    size = highest(graph.types[tensor].shape[axis])
    ops = (reader.op for reader in graph.consumers(tensor))
    return sum(highest(op.count) if isinstance(op, Slice) and op.axis == axis else size for op in ops) <= size


@dataclass(frozen=True)
class ComputeParts:
    """A rule that adds a narrow twin of each chosen node. Once the Slice reads the twins, the originals are dead."""

    graph: Graph
    parts: dict[str, Slice]
    twins: dict[str, str] = field(default_factory=dict)

    def __call__(self, builder: Builder, node: Node) -> str | None:
        if (part := self.parts.get(node.output)) is None:
            return self.twins.get(node.inputs[0]) if isinstance(node.op, Slice) else None
        reads = _parts_read(builder.types, node, part) or ()
        inputs = [self.twins.get(x) or builder.emit(read, x) if read else x for x, read in zip(node.inputs, reads)]
        op = Reshape(part.infer(self.graph.types[node.output]).shape) if isinstance(node.op, Reshape) else node.op
        twin, name = builder.emit(op, *inputs), node.output
        while name in self.graph.types:
            name += LAYOUT_MARK  # so that settings and reports still find it by the model's name
        self.twins[node.output] = builder.name(twin, name)
        return None


def _needed_parts(graph: Graph) -> dict[str, Slice]:
    """The tensors of which all readers need the same small part, and that can be computed in part."""
    needed: dict[str, Slice | None] = dict.fromkeys(graph.returned)  # None is the whole
    parts = {}
    for node in reversed(graph.nodes):
        reads: list[Slice | None] = [None] * len(node.inputs)
        part = needed.get(node.output)
        if isinstance(node.op, Slice):
            kind = graph.types[node.inputs[0]]
            if part and part.axis != node.op.axis and _share(part, kind) < _share(node.op, kind):
                parts[node.output], reads = part, [part]
            elif 0 < _share(node.op, kind) <= LARGEST_SHARE:
                reads = [node.op]
        elif part and (narrowed := _parts_read(graph.types, node, part)):
            parts[node.output], reads = part, narrowed
        for name, read in zip(node.inputs, reads):
            needed[name] = read if needed.get(name, read) == read else None
    return parts


def _share(part: Slice, whole: TensorType) -> float:
    return highest(part.count) / max(1, highest(whole.shape[part.axis]))


def _worthwhile(graph: Graph, parts: dict[str, Slice]) -> dict[str, Slice]:
    """Only from a product onwards: moving a Slice past lighter nodes would just split a fused loop."""
    kept: dict[str, Slice] = {}
    for node in graph.nodes:
        heavy = isinstance(node.op, Convolution | MatMul | Attention | CachedAttention)
        if node.output in parts and (heavy or any(name in kept for name in node.inputs)):
            kept[node.output] = parts[node.output]
    return kept


def _parts_read(types: Mapping[str, TensorType], node: Node, part: Slice) -> list[Slice | None] | None:
    """What a part of a node's result reads of each input (None is all); None if the node cannot work in part."""
    op, axis, operands = node.op, part.axis, [types[name] for name in node.inputs]
    shape, shapes = op.infer(*operands).shape, [kind.shape for kind in operands]
    on_rows = axis < len(shape) - 1

    def along(operand: Shape, axis: int) -> Slice | None:
        """For an operand that may be broadcast."""
        return replace(part, axis=axis) if axis >= 0 and operand[axis] != 1 else None

    match op:
        case _ if isinstance(op, ELEMENTWISE):
            return [along(each, axis - len(shape) + len(each)) for each in shapes]
        case _ if works_on_rows(op) and on_rows:
            return [part, *(None for _ in shapes[1:])]
        case Convolution(groups=1) if not on_rows and isinstance(part.start, int) and isinstance(part.count, int):
            filters = replace(part, axis=0)
            return [None, filters, filters, *([filters, None] if node.kind == "QConv" else [])]
        case MatMul():
            return [part if on_rows else None, part if axis != len(shape) - 2 else None]
        case Attention() if axis == 1:
            return [part, None, None, *(along(mask, 2) for mask in shapes[3:])]
        case CachedAttention() if axis == 1:
            return [part, None, None, None, None, *(along(mask, 2) for mask in shapes[5:])]
        case Concat() | Reduce() | Slice() if axis != op.axis:
            return [part] * len(shapes)
        case Transpose(perm):
            return [replace(part, axis=perm[axis])]
        case Reshape() if before := _before_reshape(part, shape, shapes[0]):
            return [before]
    return None


def _before_reshape(part: Slice, shape: Shape, earlier: Shape) -> Slice | None:
    """The same elements in the shape before, if one of its axes begins where the part's axis does."""
    outer, inner = product(shape[: part.axis]), product(shape[part.axis + 1 :])
    for axis in (axis for axis in range(len(earlier)) if earlier[axis] != 1 and product(earlier[:axis]) == outer):
        run = ratio(inner, product(earlier[axis + 1 :]))
        if run == 1 or (run is not None and part.step == 1):
            return Slice(axis, part.start * run, part.count * run, part.step)
    return None
