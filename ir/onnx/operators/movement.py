"""Operators that reshape, cut, join and pad."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import TypeAlias

from ir import ops
from ir.dims import Dim, Expr, ceil_div, highest, lowest, maximum, minimum, product, typical
from ir.errors import require
from ir.onnx.broadcasting import expanded
from ir.onnx.ranks import ignores_axis
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, concat, where
from ir.tensors import INDEX

Integers: TypeAlias = Value | Sequence[int]  # an input, which older opsets have as an attribute


@importer("Identity")
def identity(site: Site, x: Value) -> Value:
    return x


@importer("Dropout")
def dropout(
    site: Site, x: Value, ratio: Value | float = 0.5, training: Value | None = None, *, seed: int = 0
) -> tuple[Value, Value]:
    """Not in training mode."""
    if training and site.constant(training, "training_mode") and site.constant(x.like(ratio), "the ratio"):
        raise site.error("the node is in training mode", cure="Export the model in evaluation mode.")
    return x, site.value(1, bool if site.opset >= 10 else x.dtype).expand(*x.shape)


@importer("Reshape")
def reshape(site: Site, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = site.dims(shape) if shape.known is not None else _computed_shape(site, x, shape, allowzero)
    dims = [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(sizes)]
    if -1 in dims:
        dims[dims.index(-1)] = x.size // product(dim for dim in dims if dim != -1)
    return x.reshape(*dims)


def _computed_shape(site: Site, x: Value, shape: Value, allowzero: int) -> list[Dim]:
    """A size that only the run gives may turn out to be Reshape's 0 or -1."""
    counts = site.elements(shape)
    known = [site.scope.measurer.known(each) for each in counts]
    may_be_empty = lowest(x.size) == 0
    if sum(each is None or each == -1 for each in known) == 1 and not may_be_empty:  # the others leave it no choice
        return [-1 if each is None else each for each in known]
    if not allowzero:
        counts = [where(n.equals(0), size, n) for n, size in zip(counts, x.shape)] + counts[x.rank :]
    rest = site.value(x.size, INDEX) / -reduce(Value.__mul__, counts)  # a -1 among them makes their product negative
    resolved = [where(each.equals(-1), rest, each) for each in counts]
    if not may_be_empty:
        resolved = [each.minimum(x.size) for each in resolved]  # which proves a bound
    return [site.dims(count)[0] if size is None else size for count, size in zip(resolved, known)]


@importer("Flatten")
def flatten(site: Site, x: Value, *, axis: int = 1) -> Value:
    require(abs(axis) <= x.rank, f"{x.type} has no axis {axis}")
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@importer("Squeeze")
def squeeze(site: Site, x: Value, axes: Integers | None = None) -> Value:
    """With no axes, a symbolic one stays even when it is 1: see [Sizes](#sizes)."""
    chosen = [x.axis(each) for each in site.integers(axes or [])]
    if not chosen:
        x, chosen = _axes_to_squeeze(site, x)
    return x.reshape(*(dim for axis, dim in enumerate(x.shape) if axis not in chosen))


def _axes_to_squeeze(site: Site, x: Value) -> tuple[Value, list[int]]:
    """A graph has one rank, so where the rank would matter, the x that this returns checks that it is the samples'."""
    chosen: list[int] = []
    for axis, size in enumerate(x.shape):
        may_be_one = isinstance(size, Expr) and lowest(size) <= 1
        matters = may_be_one and not ignores_axis(site.node.outputs[0], len(chosen) == axis, site.opset)
        if size == 1 or (matters and typical(size) == 1):
            chosen.append(axis)  # and the Reshape checks it
        elif matters:
            message = f"the size {size} must not be 1, since that would change the rank; compile for 1 by itself"
            x = where((~site.value(size, INDEX).equals(1)).apply(ops.Require(message)), x, x)
    return x, chosen


@importer("Unsqueeze")
def unsqueeze(site: Site, x: Value, axes: Integers) -> Value:
    added, shape = site.integers(axes), list(x.shape)
    for axis in sorted(x.axis(each, extra=len(added)) for each in added):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@importer("Transpose")
def transpose(site: Site, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return x.transpose(*(map(x.axis, perm) if perm else reversed(range(x.rank))))


@importer("Expand")
def expand(site: Site, x: Value, shape: Value) -> Value:
    return expanded(x, site.dims(shape))


@importer("Tile")
def tile(site: Site, x: Value, repeats: Value) -> Value:
    counts = site.dims(repeats, "the repeats")
    require(len(counts) == x.rank, f"{x.type} needs {x.rank} repeats, not {len(counts)}")
    for axis, count in reversed(list(enumerate(counts))):
        if count != 1:
            x = x.unsqueeze(axis).expand(count, *x.shape[axis:]).merge_axes(axis, axis + 2)
    return x


@importer("Concat")
def join(site: Site, *parts: Value, axis: int) -> Value:
    return concat(parts, axis)


@importer("Split")
def split(
    site: Site, x: Value, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Value, ...]:
    if not (sizes := site.dims(split or [], "the split")):
        size, count = x.shape[x.axis(axis)], site.output_count
        sizes = [ceil_div(size, count)] * (count - 1) + [size - ceil_div(size, count) * (count - 1)]
    return tuple(cut(x, axis, sizes))


def cut(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    *starts, total = accumulate(sizes, initial=0)
    x = x.split_axis(axis, total)  # so that the run checks the total, if only it can
    return [x.slice(axis, start, size) for start, size in zip(starts, sizes)]


@importer("Slice")
def strided_slice(
    site: Site, x: Value, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Value | None = None
) -> Value:
    """Steps must be constants. Starts and ends may depend on the data."""
    firsts, lasts = (x.emitter.value(each) if isinstance(each, Sequence) else each for each in (starts, ends))
    count = site.static(firsts.size, "the number of starts")
    chosen, strides = site.integers(axes or range(count)), site.integers(steps or [1] * count, "the steps")
    require(lasts.size == len(chosen) == len(strides) == count, "starts, ends, axes and steps differ in length")
    for index, (axis, step) in enumerate(zip(map(x.axis, chosen), strides)):
        require(step != 0, "a step is 0")
        start, end = (each.reshape(count).at(0, index).cast("int64") for each in (firsts, lasts))
        if start.known is None or end.known is None:
            x = _slice_by_data(site, x, axis, start, end, step)
        else:
            x = _slice_by_sizes(x, axis, start.known.item(), end.known.item(), step)
    return x


def _slice_by_sizes(x: Value, axis: int, start: Dim, end: Dim, step: int) -> Value:
    size, backwards = x.shape[axis], step < 0

    def clamped(place: Dim, low: int) -> Dim:
        is_negative = minimum(maximum(-place, 0), 1)
        return minimum(maximum(place + is_negative * size, low), size - backwards)

    start, end = clamped(start, 0), clamped(end, -backwards)
    step = max(min(step, highest(size) + 1), -highest(size) - 1)
    return x.slice(axis, start, maximum(ceil_div(start - end if backwards else end - start, abs(step)), 0), step)


def _slice_by_data(site: Site, x: Value, axis: int, start: Value, end: Value, step: int) -> Value:
    size, backwards = x.shape[axis], step < 0
    start, end = (where(each < 0, each + size, each) for each in (start, end))
    places = start.clip(0, size - backwards) + site.iota(ceil_div(size, abs(step))) * step
    inside = places > end.maximum(-1) if backwards else places < end.minimum(size)
    return x.take(axis, site.trim(places, inside.cast("int64").reduce("sum", 0)))


@importer("Pad")
def pad(
    site: Site,
    x: Value,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    site.choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    chosen, sizes = [x.axis(each) for each in site.integers(axes or range(x.rank))], site.offsets(pads, "the pads")
    require(len(sizes) == 2 * len(chosen), f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(sizes)}")
    amounts = dict(zip(chosen, zip(sizes, sizes[len(chosen) :])))
    if mode == "constant":
        fill = x.like(value or 0)
        return x.pad(amounts, 0 if fill.size == 0 else fill.reshape())
    x = x.pad({axis: (minimum(before, 0), minimum(after, 0)) for axis, (before, after) in amounts.items()})
    for axis, (before, after) in amounts.items():
        if highest(before) > 0 or highest(after) > 0:
            x = _extend(site, x, axis, maximum(before, 0), maximum(after, 0), mode)
    return x


def _extend(site: Site, x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    size = x.shape[axis]

    def border(start: Dim, count: Dim) -> Value:
        places = site.iota(count) + start
        if mode == "edge":
            return x.take(axis, places.clip(0, size - 1))
        period = size if mode == "wrap" else maximum(2 * size - 2, 1)
        places = (places.map("Remainder", period) + period).map("Remainder", period)
        return x.take(axis, places if mode == "wrap" else places.minimum(-places + period))

    return concat([border(-before, before), x, border(size, after)], axis)


@importer("DepthToSpace")
def depth_to_space(site: Site, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    site.choice("mode", mode, ("DCR", "CRD"))
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    channels, pixels = depth // blocksize**2, x.move_axis(1, -1)
    if mode == "DCR":
        cells = pixels.split_axis(3, *block, channels).transpose(0, 1, 3, 2, 4, 5)
    else:
        cells = pixels.split_axis(3, channels, *block).transpose(0, 1, 4, 2, 5, 3)
    return cells.reshape(batch, height * blocksize, width * blocksize, channels).move_axis(-1, 1)


@importer("SpaceToDepth")
def space_to_depth(site: Site, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    site.choice("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = x.shape
    cells = x.move_axis(1, -1).reshape(batch, height // blocksize, blocksize, width // blocksize, blocksize, channels)
    order = (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return cells.transpose(*order).merge_axes(3, 6).move_axis(-1, 1)
