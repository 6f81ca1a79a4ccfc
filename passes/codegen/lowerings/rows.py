"""Normalisation, softmax, and products of two activations."""

from typing import Any

from ir import Dim, Node
from ir.dims import ceil_div, highest, product
from ir.ops import Attention, MatMul, Normalize, Softmax
from passes.codegen.costs import FAR_BYTES, TILE_MULTIPLE
from passes.codegen.layout import PANEL
from passes.codegen.row_passes import lower_row_passes
from passes.codegen.stages import epilogue
from passes.codegen.step import Step, lowering

QUERY_BLOCK = TILE_MULTIPLE


def _whole_vectors(count: Dim) -> int:
    return highest(ceil_div(count, PANEL)) * PANEL


@lowering(Normalize, strided=True)
def normalize(step: Step, node: Node, op: Normalize) -> None:
    lower_row_passes(step)


@lowering(Softmax, strided=True)
def softmax(step: Step, node: Node, op: Softmax) -> None:
    kind = step.type(node.output)
    step.reserve_scratch(4 * _whole_vectors(kind.channels))
    step.call(
        "softmax",
        file="rows",
        work=kind.size + 60 * kind.rows,
        source=step.at(node.inputs[0]),
        stride=step.stride(node.inputs[0]),
        rows=kind.rows,
        columns=kind.channels,
        finish=epilogue(step, step.group, panel=False),
    )


@lowering(MatMul, strided=True)
def matmul(step: Step, node: Node, op: MatMul) -> None:
    (a, b), result = node.inputs, step.type(node.output)
    depth = step.type(a).channels
    step.link("tiles", "packing")
    step.reserve_scratch(4 * PANEL * depth)
    step.call(
        "matmul",
        work=result.size * depth // PANEL,
        a=step.at(a),
        b=step.at(b),
        a_stride=step.stride(a),
        b_stride=step.stride(b),
        batches=product(result.shape[:-2]),
        rows=result.shape[-2],
        depth=depth,
        columns=result.channels,
        block_rows=max(4, FAR_BYTES // max(1, 4 * highest(depth)) // TILE_MULTIPLE) * TILE_MULTIPLE,
        finish=epilogue(step, step.group, panel=True),
    )


def attention_arguments(step: Step, node: Node) -> dict[str, Any]:
    """The operands and their shapes, which the float kernel and the integer one take alike."""
    q, k, v, *mask = node.inputs
    batches, queries, heads, depth = step.type(q).shape
    masks = step.type(mask[0]).shape if mask else (1,) * 4
    return {
        "q": step.at(q),
        "k": step.at(k),
        "v": step.at(v),
        "mask": step.at(mask[0]) if mask else None,
        "target": step.at(node.output),
        "batches": batches,
        "heads": heads,
        "queries": queries,
        "keys": step.type(k).shape[1],
        "depth": depth,
        "value_depth": step.type(v).channels,
        "mask_strides": [0 if size == 1 else product(masks[axis + 1 :]) for axis, size in enumerate(masks)],
    }


@lowering(Attention)
def attention(step: Step, node: Node, op: Attention) -> None:
    q, k, v = step.graph.input_types(node)[:3]
    keys, depth, value_depth = k.shape[1], q.channels, v.channels
    step.link("tiles", "packing", "rows")
    packed = _whole_vectors(keys) * depth + _whole_vectors(value_depth) * keys
    step.reserve_scratch(4 * (packed + QUERY_BLOCK * (_whole_vectors(keys) + PANEL + 1)))  # scores, sums and gains
    step.call(
        "attention",
        work=op.macs(step.type(node.output), *step.graph.input_types(node)) // 8,
        **attention_arguments(step, node),
        query_block=QUERY_BLOCK,
        scale=op.scale,
    )
