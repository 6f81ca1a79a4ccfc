"""The operators that make indices, and those that follow them."""

from ir import Node
from ir.dims import as_symbol, highest, product
from ir.ops import (
    Gather,
    GatherAlong,
    Iota,
    Locate,
    Measure,
    NonMaxSuppression,
    NonZero,
    Require,
    Resample,
    Scatter,
    Sizes,
    TopK,
    Trim,
)
from ir.ops.roi_align import MOST_POINTS, RoiAlign
from passes.codegen.convolution.tied import look_up_filters
from passes.codegen.layout import PANEL
from passes.codegen.lowerings.movement import copy_whole
from passes.codegen.lowerings.walks import byte_strides, instantiate, number_type
from passes.codegen.step import Step, Table, Value, lowering

COMBINERS = {"Add": "COMBINE_SUM", "Mul": "COMBINE_PRODUCT", "Min": "COMBINE_MIN", "Max": "COMBINE_MAX"}
RANKED_BYTES, BOX_BYTES = 16, 20  # at most, as in rank.h and rank.c
LEAST_BATCH = 4  # of TopK's candidates


def _outside(size: object) -> str:
    return f"an index is outside an axis of {size} elements"


def _copy_first_input(step: Step, node: Node) -> None:
    copy_whole(step, node, step.at(node.inputs[0]), byte_strides(step, node.inputs[0]))


@lowering(Sizes)
def sizes(step: Step, node: Node, op: Sizes) -> None:
    values = Table("int64_t", op.values)
    step.call("sizes", file="indices", values=values, target=step.at(node.output), count=len(op.values))


@lowering(Iota)
def iota(step: Step, node: Node, op: Iota) -> None:
    step.call("iota", file="indices", work=op.count, target=step.at(node.output), count=op.count)


@lowering(Locate)
def locate(step: Step, node: Node, op: Locate) -> None:
    step.call(
        "locate",
        file="indices",
        work=2 * step.type(node.inputs[0]).size,
        fault=f"an index is outside the shape {list(op.shape)}",
        coordinates=step.at(node.inputs[0]),
        shape=Table("int64_t", op.shape),
        target=step.at(node.output),
        count=step.type(node.output).size,
        rank=len(op.shape),
    )


def _moves(step: Step, node: Node, op: Gather | GatherAlong | Scatter, source: str) -> dict[str, Value]:
    """An indexed_moves."""
    data, indices = map(step.type, node.inputs[:2])
    shared = isinstance(op, Gather)
    count, inner = (indices.size, 1) if shared else (indices.shape[op.axis], product(indices.shape[op.axis + 1 :]))
    return {
        "source": step.at(source),
        "target": step.at(node.output),
        "indices": step.at(node.inputs[1]),
        "outer": product(data.shape[: op.axis]),
        "size": data.shape[op.axis],
        "count": count,
        "inner": inner,
        "unit": data.dtype.itemsize * (product(data.shape[op.axis + 1 :]) if inner == 1 else 1),
        "index_step": 0 if shared else count * inner,
    }


@lowering(Gather, GatherAlong)
def gather(step: Step, node: Node, op: Gather | GatherAlong) -> None:
    fault = _outside(step.type(node.inputs[0]).shape[op.axis])
    if look_up_filters(step, node, fault):
        return
    moves = _moves(step, node, op, node.inputs[0])
    step.call("gather", work=step.type(node.output).size // 2, fault=fault, moves=moves)


@lowering(Scatter)
def scatter(step: Step, node: Node, op: Scatter) -> None:
    kind, combine = step.type(node.output), None
    if op.function in COMBINERS:
        combine = instantiate(step, "scatter_combiner", "numbers", number_type(kind), COMBINERS[op.function])
    _copy_first_input(step, node)
    step.call(
        "scatter",
        file="gather",
        work=step.type(node.inputs[2]).size,
        fault=_outside(kind.shape[op.axis]),
        moves=_moves(step, node, op, node.inputs[2]),
        combine=combine,
    )


@lowering(Resample)
def resample(step: Step, node: Node, op: Resample) -> None:
    x, indices, weights = node.inputs
    shape, (count, taps) = step.type(x).shape, step.type(indices).shape
    outer, size, inner = product(shape[: op.axis]), shape[op.axis], product(shape[op.axis + 1 :])
    group = PANEL if highest(inner) < PANEL <= highest(outer) else 1
    if group > 1:
        step.reserve_scratch(4 * group * inner * (size + count))
    step.call(
        "resample",
        work=step.type(node.output).size * taps // 4,
        fault=_outside(size),
        source=step.at(x),
        indices=step.at(indices),
        weights=step.at(weights),
        target=step.at(node.output),
        outer=outer,
        size=size,
        count=count,
        inner=inner,
        taps=taps,
        group=group,
    )


@lowering(TopK)
def top_k(step: Step, node: Node, op: TopK) -> None:
    kind, batch = step.type(node.inputs[0]), max(LEAST_BATCH, highest(op.count))
    goal = "COMBINE_MAX" if op.largest else "COMBINE_MIN"
    step.reserve_scratch(2 * RANKED_BYTES * (op.count + batch))
    step.call(
        "top_k",
        file="rank",
        work=kind.size + 100 * step.type(node.output).size,
        fault=f"there are not {op.count} elements among {kind.channels}",
        scan=instantiate(step, "rank_scanner", "rank_keys", number_type(kind), goal),
        source=step.at(node.inputs[0]),
        target=step.at(node.output),
        rows=kind.rows,
        size=kind.channels,
        row_bytes=kind.channels * kind.dtype.itemsize,
        count=op.count,
        batch=batch,
    )


@lowering(NonZero)
def non_zero(step: Step, node: Node, op: NonZero) -> None:
    count = step.type(node.output).size
    step.call("non_zero", file="indices", source=step.at(node.inputs[0]), target=step.at(node.output), count=count)


@lowering(NonMaxSuppression)
def non_max_suppression(step: Step, node: Node, op: NonMaxSuppression) -> None:
    images, classes, size = step.type(node.inputs[1]).shape
    step.reserve_scratch(2 * RANKED_BYTES * size + BOX_BYTES * (size + PANEL))
    boxes, scores, overlap, floor = map(step.at, node.inputs)
    step.call(
        "suppress",
        file="rank",
        work=4 * images * classes * size,
        boxes=boxes,
        scores=scores,
        overlap=overlap,
        floor=floor,
        target=step.at(node.output),
        images=images,
        classes=classes,
        size=size,
        count=op.count,
    )


@lowering(Trim)
def trim(step: Step, node: Node, op: Trim) -> None:
    capacity, symbol = step.type(node.inputs[0]).shape[0], as_symbol(step.type(node.output).shape[0])
    step.call(
        "trim",
        file="indices",
        fault=f"a count is negative, or over {capacity}",
        count=step.at(node.inputs[1]),
        size=step.size_slot(symbol) if symbol else None,
        capacity=capacity,
    )
    _copy_first_input(step, node)


@lowering(RoiAlign)
def roi_align(step: Step, node: Node, op: RoiAlign) -> None:
    x, boxes, images = node.inputs
    batch, height, width, channels = step.type(x).shape
    step.call(
        "roi_align",
        work=step.type(node.output).size * 2,  # about 16 weighted cells for each result, a vector at a time
        fault="a box's image is outside the batch",
        source=step.at(x),
        boxes=step.at(boxes),
        images=step.at(images),
        target=step.at(node.output),
        batch=batch,
        height=height,
        width=width,
        channels=channels,
        count=step.type(boxes).shape[0],
        rows=op.bins[0],
        columns=op.bins[1],
        points=op.points,
        most_points=MOST_POINTS,
        is_max=int(op.function == "max"),
        half_pixel=int(op.half_pixel),
    )


@lowering(Measure)
def measure(step: Step, node: Node, op: Measure) -> None:
    symbol = as_symbol(step.type(node.output).shape[0])
    step.call(
        "measure",
        fault=op.refusal,
        count=step.at(node.inputs[0]),
        size=step.size_slot(symbol) if symbol else None,
        target=step.at(node.output),
        low=op.low,
        high=op.high,
    )


@lowering(Require)
def require(step: Step, node: Node, op: Require) -> None:
    condition, target = step.at(node.inputs[0]), step.at(node.output)
    step.call("require", file="measure", fault=op.message, condition=condition, target=target)
