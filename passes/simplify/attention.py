"""Recognising attention: two products of activations around a Softmax, with any scales and masks between."""

from dataclasses import dataclass, replace

import numpy as np

from ir import Builder, Dim, Graph, Node, Shape, rewrite
from ir.dims import product
from ir.ops import Attention, Expand, Reduce, Transpose
from passes.context import Context
from passes.simplify.identities import unexpanded
from passes.simplify.layout import choose_layouts
from passes.simplify.matching import both_ways, padded, peel_gain, private_producer, scalar
from passes.simplify.views import View, before_reshape, ratio, reshape, transpose

MOST_STEPS = 8  # between the scores and the Softmax
ABSORBING = -1e20  # adding any score to a mask below this leaves the mask
SILENCING = -1e4  # a score below this gets no weight beside a real one
TOKENS_FIRST = (0, 2, 1, 3)


@dataclass(frozen=True)
class RecognizeAttention:
    """Make one Attention node of each, which reads the projections where they lie."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        fused = rewrite(graph, attention)
        # Its Transposes cancel those of the model, or must be carried to where they do.
        return choose_layouts(fused) if any(isinstance(node.op, Attention) for node in fused.nodes) else fused


@dataclass(frozen=True)
class Step:
    """One thing done to the scores, while they have this shape."""

    shape: Shape
    gain: float = 1
    addend: str | None = None
    condition: str | None = None  # where it equals `masks`, the score is replaced by `fill`
    masks: bool = False
    fill: float = 0


def attention(builder: Builder, node: Node) -> str | None:
    if node.kind != "MatMul":
        return None
    weights, values = node.inputs
    rank = builder.types[weights].rank
    swap = (*range(rank - 2), rank - 1, rank - 2)
    turned = private_producer(builder, values)
    if turned and turned.op == Transpose(swap) and builder.producer(turned.inputs[0], "Softmax"):  # v' p' is (p v)'
        result = _attend(builder, turned.inputs[0], transpose(builder, weights, swap))
        return result and transpose(builder, result, swap)
    return _attend(builder, weights, values)


def _attend(builder: Builder, weights: str, values: str) -> str | None:
    """The product of weights and values, if the weights are a Softmax of scores."""
    shape = builder.shape(weights)
    softmax, zeroes_nan = _softmax(builder, weights)
    if not softmax or not (traced := _trace(builder, softmax.inputs[0], shape[-2:], MOST_STEPS)):
        return None
    scores, steps = traced
    if not _is_additive(steps):
        return None
    batch, heads = _batch_and_heads(builder, values, [shape, *(step.shape for step in steps)])

    def split(tensor: str, order: tuple[int, ...]) -> str:
        return transpose(builder, reshape(builder, tensor, (batch, heads, *builder.shape(tensor)[-2:])), order)

    (queries, query_gain), (keys, key_gain) = (_unscaled(builder, name) for name in scores.inputs)
    scale = float(np.float32(query_gain * key_gain * np.prod([step.gain for step in steps])))
    mask = _mask(builder, steps, batch, heads)
    operands = split(queries, TOKENS_FIRST), split(keys, (0, 3, 1, 2)), split(values, TOKENS_FIRST)
    builder.origin = softmax.name
    result = builder.emit(Attention(scale), *operands, *filter(None, [mask]))
    if zeroes_nan and mask and not _is_finite(builder, mask):
        attends = builder.map("Less", -np.inf, builder.emit(Reduce("max", 3), mask))
        result = builder.map("Where", transpose(builder, attends, TOKENS_FIRST), result, 0.0)
    return reshape(builder, transpose(builder, result, TOKENS_FIRST), (*shape[:-1], builder.shape(values)[-1]))


def _softmax(builder: Builder, weights: str) -> tuple[Node | None, bool]:
    """The Softmax, and whether rows that are wholly masked, and so NaN, are then set to 0."""
    node = private_producer(builder, weights)
    if node and node.kind == "Reshape" and builder.shape(node.inputs[0])[-2:] == builder.shape(weights)[-2:]:
        node = private_producer(builder, node.inputs[0])
    if not node or node.kind != "Where":
        return (node if node and node.kind == "Softmax" else None), False
    test, kept, zero = node.inputs
    if negation := builder.producer(test, "Not"):
        test, kept, zero = negation.inputs[0], zero, kept
    equal = builder.producer(test, "Equal")
    guards = equal and equal.inputs == (kept, kept) and scalar(builder, zero) == 0 and builder.uses[kept] == 3
    return (builder.producer(kept, "Softmax") if guards else None), True


def _trace(builder: Builder, tensor: str, matrix: Shape, depth: int) -> tuple[Node, list[Step]] | None:
    """The MatMul that a tensor of scores comes from, and the steps since."""
    node, shape = private_producer(builder, tensor), builder.shape(tensor)
    if not node or not depth or shape[-2:] != matrix:
        return None
    if node.kind == "MatMul":
        return node, [Step(shape)]
    for earlier, step in _steps_to(builder, node):
        if builder.types[earlier].size == product(shape) and (traced := _trace(builder, earlier, matrix, depth - 1)):
            return traced[0], [*traced[1], step]
    return None


def _steps_to(builder: Builder, node: Node) -> list[tuple[str, Step]]:
    """The ways to read a node as a step, each with the scores before it."""
    step = Step(builder.shape(node.output))
    if node.kind == "Reshape":
        return [(node.inputs[0], step)]
    if node.kind == "Add":
        return [(scores, replace(step, addend=addend)) for scores, addend in both_ways(node)]
    if node.kind == "Where":
        condition, chosen, other = node.inputs
        ways = [(chosen, False, scalar(builder, other)), (other, True, scalar(builder, chosen))]
        return [(x, replace(step, condition=condition, masks=masks, fill=fill)) for x, masks, fill in ways if fill]
    scaled = peel_gain(builder, node.output)
    return [(scaled[0], replace(step, gain=scaled[1]))] if scaled and scaled[1] > 0 else []


def _is_additive(steps: list[Step]) -> bool:
    """Whether adding a mask can do what replacing scores does, even in a row where all are replaced."""
    maskings = [step for step in steps if step.addend or step.condition]
    for index, step in enumerate(steps):
        fill = step.fill * np.prod([later.gain for later in steps[index + 1 :]])
        if step.condition and not fill <= (SILENCING if len(maskings) == 1 else ABSORBING):
            return False
    return True


def _mask(builder: Builder, steps: list[Step], batch: Dim, heads: Dim) -> str | None:
    """What the steps would make of scores that are all 0."""
    mask = None
    for step in steps:
        if step.addend:
            addend = _by_head(builder, step.addend, step.shape, batch, heads)
            mask = builder.map("Add", mask, addend) if mask else addend
        elif step.condition:
            choices = (min(step.fill, ABSORBING), mask or 0.0)
            condition = _by_head(builder, step.condition, step.shape, batch, heads)
            mask = builder.map("Where", condition, *(choices if step.masks else reversed(choices)))
        elif mask and step.gain != 1:
            mask = builder.map("Mul", mask, step.gain)
    return mask


def _by_head(builder: Builder, operand: str, scores: Shape, batch: Dim, heads: Dim) -> str:
    """An operand of scores of this shape, as the least tensor that broadcasts to [batch, heads, queries, keys]."""
    shape = padded(builder.shape(operand), len(scores))
    leading, matrix = scores[:-2], shape[-2:]
    cut = next((cut for cut in range(len(leading) + 1) if product(leading[:cut]) == batch), None)
    parts = [slice(0, cut), slice(cut, len(leading))] if cut is not None else [slice(0, len(leading))] * 2
    varies = [product(shape[part]) != 1 for part in parts]
    spread = list(shape)
    for part in (part for part, needed in zip(parts, varies) if needed):
        spread[part] = leading[part]
    whole = builder.emit(Expand(tuple(spread)), builder.reshape(operand, shape)) if tuple(spread) != shape else operand
    least = unexpanded(
        builder, reshape(builder, whole, (batch if varies[0] else 1, heads if varies[1] else 1, *matrix))
    )
    return reshape(builder, least, padded(builder.shape(least), 4))


def _batch_and_heads(builder: Builder, values: str, shapes: list[Shape]) -> tuple[Dim, Dim]:
    """Where heads are folded into the batch, they are the part of it that lies within a token in memory."""
    widest = max(shapes, key=len)
    count, heads = product(widest[:-2]), widest[-3] if len(widest) > 3 else 1
    if len(widest) == 3 and (axes := View.of(builder, values).axes()) and len(axes) == 3:
        outer, tokens, _ = axes
        inner = [digit for digit in outer if tokens and digit.place > tokens[-1].place]
        heads = inner[-1].size if inner else 1
    batch = ratio(count, heads)
    return (count, 1) if batch is None else (batch, heads)


def _unscaled(builder: Builder, tensor: str) -> tuple[str, float]:
    view = View.of(builder, tensor)
    if (scaled := peel_gain(builder, view.source)) and scaled[1] > 0:
        return replace(view, source=scaled[0]).emit(builder), scaled[1]
    return tensor, 1.0


def _is_finite(builder: Builder, mask: str) -> bool:
    """Whether a mask surely holds no infinity."""
    mask = before_reshape(builder, mask)
    choices = where.inputs[1:] if (where := builder.producer(mask, "Where")) else [mask]
    return all(name in builder.constants and np.isfinite(builder.constants[name]).all() for name in choices)
