"""The operators that only move elements. Each is a few strided copies."""

from collections.abc import Iterable, Sequence

from ir import Dim, Node
from ir.ops import Concat, Expand, Pad, Slice, Transpose
from passes.codegen.lowerings.walks import SINGLE, Axis, Walk, byte_strides, call_walks, merged
from passes.codegen.step import Address, Step, lowering

VECTOR_BYTES = 16  # of the shuffles that transpose
SHUFFLED_BYTES = (1, 4)  # the elements that those take
MOVE_BYTES = (1, 2, 3, 4, 8, 12, 16, 32)  # runs that are moved as one element


def copy(
    source: Address, target: Address, unit: int, shape: Iterable[Dim], reads: Iterable[Dim], writes: Iterable[Dim]
) -> Walk:
    """The quickest way to copy elements of `unit` bytes, given the strides of both sides."""
    axes = merged([*map(Axis, shape, reads, writes), Axis(unit, 1, 1)])
    run = axes.pop().size if axes and (axes[-1].source, axes[-1].target) == (1, 1) else 1
    if not isinstance(run, int) or run not in MOVE_BYTES:
        return Walk("copy", ("copy_rows", 1), source, target, [*axes, Axis(run, 1, 1)])
    last = axes[-1] if axes else SINGLE
    adjacent = next((axis for axis in axes[:-1] if axis.source == run), None)
    is_short = isinstance(last.size, int) and last.size * run < VECTOR_BYTES
    if last.target == run and last.source == 0 and VECTOR_BYTES % run == 0 and not is_short:
        return Walk("copy", ("fill_rows", run), source, target, axes)
    if (last.source, last.target) == (2 * run, run) and run in SHUFFLED_BYTES and not (adjacent or is_short):
        return Walk("copy", ("copy_alternate", run), source, target, axes)
    if last.target == run and adjacent and (block := _block(last, adjacent, run)):
        others = [axis for axis in axes[:-1] if axis is not adjacent]
        return Walk("copy", ("transpose_plane", run, *block), source, target, [*others, last, adjacent])
    return Walk("copy", ("copy_elements", run), source, target, axes)


def _block(rows: Axis, columns: Axis, unit: int) -> tuple[int, int] | None:
    """The height and width that `transpose_block` can take at a time, if there are any."""
    lanes = VECTOR_BYTES // unit
    height, width = (min(axis.size, lanes) if isinstance(axis.size, int) else lanes for axis in (rows, columns))
    if unit not in SHUFFLED_BYTES:
        return None
    if height == width == lanes:
        return lanes, lanes
    # Short rows must be packed together, and fill an even number of vectors.
    if width == lanes and columns.target == height * unit:
        return height, lanes << height % 2
    if height == lanes and rows.source == width * unit:
        return lanes << width % 2, width
    return None


def copy_whole(step: Step, node: Node, source: Address, reads: Sequence[Dim]) -> None:
    """Fill a node's result from a source with these strides."""
    kind, writes = step.type(node.output), byte_strides(step, node.output)
    _call(step, node, [copy(source, step.at(node.output), kind.dtype.itemsize, kind.shape, reads, writes)])


def _call(step: Step, node: Node, walks: list[Walk]) -> None:
    kind = step.type(node.output)
    call_walks(step, walks, work=kind.size * kind.dtype.itemsize // 8)


@lowering(Transpose, strided=True)
def transpose(step: Step, node: Node, op: Transpose) -> None:
    reads = byte_strides(step, node.inputs[0])
    copy_whole(step, node, step.at(node.inputs[0]), [reads[axis] for axis in op.perm])


@lowering(Slice, strided=True)
def slice_axis(step: Step, node: Node, op: Slice) -> None:
    reads = byte_strides(step, node.inputs[0])
    source = step.at(node.inputs[0]) + op.start * reads[op.axis]
    reads[op.axis] *= op.step
    copy_whole(step, node, source, reads)


@lowering(Expand, strided=True)
def expand(step: Step, node: Node, op: Expand) -> None:
    (x,) = node.inputs
    reads = [0 if size == 1 else stride for size, stride in zip(step.type(x).shape, byte_strides(step, x))]
    copy_whole(step, node, step.at(x), [0] * (step.type(node.output).rank - len(reads)) + reads)


@lowering(Concat, strided=True)
def concat(step: Step, node: Node, op: Concat) -> None:
    target, writes, walks = step.at(node.output), byte_strides(step, node.output), []
    for index, name in enumerate(node.inputs):
        kind = step.type(name)
        if not step.lies_in(name, node, index):
            walks.append(copy(step.at(name), target, kind.dtype.itemsize, kind.shape, byte_strides(step, name), writes))
        target += kind.shape[op.axis] * writes[op.axis]
    _call(step, node, walks)


@lowering(Pad, strided=True)
def pad(step: Step, node: Node, op: Pad) -> None:
    """Axis by axis, fill the two margins of what is left; the input goes in the middle."""
    (x, value), result = node.inputs, step.type(node.output)
    inside, unit = step.type(x).shape, result.dtype.itemsize
    corner, writes, walks = step.at(node.output), byte_strides(step, node.output), []
    for axis, (before, after) in enumerate(zip(op.before, op.after)):
        for start, width in ((0, before), (before + inside[axis], after)):
            margin = (*inside[:axis], width, *result.shape[axis + 1 :])
            walks.append(copy(step.at(value), corner + start * writes[axis], unit, margin, [0] * result.rank, writes))
        corner += before * writes[axis]
    _call(step, node, [*walks, copy(step.at(x), corner, unit, inside, byte_strides(step, x), writes)])
