"""Running a large batch a slice at a time, so that what one layer writes is still in cache when the next reads it.

Each series of nodes that treats the items of the batch apart becomes a loop over slices. No bit changes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ir import Builder, Dim, Graph, Node, TensorType, ops
from ir.dims import lowest, symbols_in, typical
from ir.regions import has_control_flow
from ir.tensors import FLOAT
from passes.codegen.convolution.layer import Layer
from passes.codegen.convolution.winograd import WEIGHT_GROWTH, has_its_shape, suits_floats

# What a slice's largest tensor should fit. A quarter of it gained no more on one thread, and lost on two.
SLICE_BYTES = 4 << 20
LEAST_ROWS = 96  # of a layer in one slice; with fewer it would wait for its weights...
LIGHT_WEIGHTS = 256 << 10  # ...unless those are no more bytes than this
LEAST_REUSE = 4  # of the bytes that layers write within a series, over those that are copied in and out


def slice_batches(graph: Graph) -> Graph:
    inputs = [graph.types[name] for name in graph.inputs]
    batches = [kind.shape[0] for kind in inputs if kind.rank and typical(kind.shape[0]) > 1]
    largest = max((_bytes(graph.types[node.output]) for node in graph.nodes), default=0)
    if not batches or largest <= SLICE_BYTES or has_control_flow(graph) or graph.caches:
        return graph
    if set(graph.symbols) != set(symbols_in(dim for kind in inputs for dim in kind.shape)):
        return graph  # the nodes that find sizes must keep their turns
    slices = _slice_count(batches[0], largest)
    builder = Builder(graph.types)
    builder.types |= graph.types
    builder.constants |= graph.constants
    for series in _series(graph, slices):
        if _is_worth_slicing(graph, series):
            _emit_loop(builder, graph, series, slices)
        else:
            builder.nodes |= {node.output: node for node in series}
    return replace(graph, nodes=tuple(builder.nodes.values()), constants=builder.constants, types=builder.types)


def _bytes(kind: TensorType) -> int:
    return typical(kind.size) * kind.dtype.itemsize


def _slice_count(batch: Dim, largest: int) -> Dim:
    """The fewest equal slices that fit. If the batch has no fixed size, each item is one."""
    if not isinstance(batch, int):
        return batch
    return next((count for count in range(2, batch) if batch % count == 0 and largest <= count * SLICE_BYTES), batch)


def _series(graph: Graph, slices: Dim) -> Iterator[list[Node]]:
    """All nodes, in an order in which they can run. One that cannot be sliced is a series by itself."""
    # What follows no layer, such as a mask, comes first, so that it interrupts nothing.
    late = graph.downstream(node.output for node in graph.nodes if isinstance(node.op, ops.Convolution))
    series: dict[str, Node] = {}
    for node in sorted(graph.nodes, key=lambda node: node.output in late):
        can_slice = _can_slice(graph, node, slices)
        if not can_slice or any(name in series and not is_cut for name, is_cut in _operands(graph, node)):
            yield list(series.values())
            series = {}
        if can_slice:
            series[node.output] = node
        else:
            yield [node]
    yield list(series.values())


def _cut_operands(graph: Graph, node: Node) -> list[bool]:
    """Which operands must be cut along their first axis for the result to be; none if that would not do."""
    types, result = graph.input_types(node), graph.types[node.output]
    first_only = [index == 0 for index in range(len(types))]
    match node.op:
        case ops.Map() | ops.Cast() | ops.Quantize() | ops.Dequantize() | ops.Expand() | ops.Attention():
            return [kind.rank == result.rank and kind.shape[0] != 1 for kind in types]
        case ops.Window() | ops.Normalize() | ops.Softmax() if result.rank > 1:
            return first_only
        case ops.MatMul() if result.rank > 2:
            return [True, True]
        case ops.Concat(axis) if axis > 0:
            return [True for _ in types]
        case ops.Slice(axis) | ops.Gather(axis) | ops.Resample(axis) | ops.Reduce(_, axis) if axis > 0:
            return first_only
        case ops.Gather(0) if types[1].rank:
            return [False, True]
        case ops.Reshape() | ops.Transpose((0, *_)) | ops.Pad((0, *_), (0, *_)):
            return first_only
    return [False for _ in types]


def _operands(graph: Graph, node: Node) -> list[tuple[str, bool]]:
    return list(zip(node.inputs, _cut_operands(graph, node)))


def _can_slice(graph: Graph, node: Node, slices: Dim) -> bool:
    if not graph.types[node.output].rank or not any(cut := _cut_operands(graph, node)):
        return False
    kinds = [graph.types[node.output], *(kind for kind, is_cut in zip(graph.input_types(node), cut) if is_cut)]
    if not all(kind.rank and kind.shape[0] // slices * slices == kind.shape[0] for kind in kinds):
        return False
    if not isinstance(node.op, ops.Convolution):
        return True
    layer = Layer.of(graph, node)
    part = replace(layer, positions=(layer.positions[0] // typical(slices), *layer.positions[1:]))
    if kinds[1].dtype == FLOAT and suits_floats(layer) != suits_floats(part):
        return False  # its sums would round otherwise
    growth = WEIGHT_GROWTH if has_its_shape(layer) else 1
    has_light_weights = growth * graph.types[node.inputs[1]].max_bytes <= LIGHT_WEIGHTS
    return has_light_weights or lowest(kinds[0].rows // slices) >= growth * LEAST_ROWS


def _ends(graph: Graph, series: Sequence[Node]) -> tuple[list[str], list[str]]:
    """The tensors whose slices are copied in, and those that are put together from slices."""
    inside = {node.output for node in series}
    cut = (name for x in series for name, is_cut in _operands(graph, x) if is_cut)
    needed = graph.returned.union(*(node.inputs for node in graph.nodes if node.output not in inside))
    return [name for name in dict.fromkeys(cut) if name not in inside], [x.output for x in series if x.output in needed]


def _is_worth_slicing(graph: Graph, series: Sequence[Node]) -> bool:
    written = [_bytes(graph.types[node.output]) for node in series if isinstance(node.op, ops.Convolution)]
    if len(written) < 2 or max(written) <= SLICE_BYTES:
        return False
    sources, results = _ends(graph, series)
    return sum(written) >= LEAST_REUSE * sum(_bytes(graph.types[name]) for name in (*sources, *results))


def _emit_loop(builder: Builder, graph: Graph, series: Sequence[Node], slices: Dim) -> None:
    sources, results = _ends(graph, series)
    builder.begin(series[0].name)
    total = builder.sizes(slices)
    index = builder.emit(ops.Iteration(series[0].output), builder.map("Less", 0, total))
    parts = {}
    for name in sources:
        first, *others = builder.shape(name)
        parts[name] = builder.emit(ops.Gather(0), builder.reshape(name, (slices, first // slices, *others)), index)
    for node in series:
        op = node.op
        if isinstance(op, ops.Reshape | ops.Expand):
            first, *others = graph.types[node.output].shape
            op = replace(op, shape=(first // slices, *others))
        builder.begin(node.name)
        parts[node.output] = builder.emit(op, *(parts[x] if is_cut else x for x, is_cut in _operands(graph, node)))
    again = builder.map("Less", builder.map("Add", index, 1), total)
    count = builder.emit(ops.Repeat(0), index, again, *(parts[name] for name in results))
    for node in series:
        del builder.types[node.output]
    for name in results:
        builder.types[name] = graph.types[name]
        stacked = builder.emit(ops.Stacked(slices, counted=False), count, parts[name])
        builder.nodes[name] = Node(ops.Reshape(graph.types[name].shape), (stacked,), name, builder.origin)
