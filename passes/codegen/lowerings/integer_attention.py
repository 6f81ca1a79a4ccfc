"""Integer attention: the form that each target holds its codes in, the scratch, and the cost."""

from collections.abc import Sequence
from enum import IntEnum

from ir import Node, TensorType
from ir.dims import ceil_div, highest, typical
from ir.ops import Attention, QAttention
from ir.ops.integer_attention import HIDING_GAP, LEAST_PEAK
from passes.codegen.formulas import float_literal
from passes.codegen.layout import PANEL, PANEL_STEP, STEP
from passes.codegen.lowerings.rows import attention_arguments
from passes.codegen.lowerings.walks import instantiate
from passes.codegen.step import Step, lowering
from passes.codegen.targets import Target

# Measured, in the time of a float multiply-add of one vector: for each vector of scores, and of each operand.
SOFTMAX_STEPS, FLOAT_SOFTMAX_STEPS = 12, 16
ROUNDING_STEPS, PACKING_STEPS = 8, 4


class Form(IntEnum):
    """`code_form` in exact_products.h: the codes in a word."""

    AS_FLOATS = 1
    AS_INT16 = 2
    AS_BYTES = 4


def product_cycles(bits: int, target: Target) -> dict[Form, float]:
    """For each form that is exact on a target, the cycles to multiply one code by 16."""
    words = {Form.AS_FLOATS: target.float_cycles, Form.AS_INT16: target.int16_cycles}
    if bits == 8 and not target.narrow:
        words[Form.AS_BYTES] = target.code_cycles
    return {form: cycles / form for form, cycles in words.items()}


def quickest_form(bits: int, target: Target) -> Form:
    cycles = product_cycles(bits, target)
    return min(cycles, key=cycles.__getitem__)


def attention_cycles(op: Attention, types: Sequence[TensorType], target: Target) -> float:
    """Of an attention in float or in integers, at the sizes that the samples have."""
    batches, queries, heads, depth = map(typical, types[0].shape)
    keys, value_depth = typical(types[1].shape[1]), typical(types[2].channels)
    vectors = ceil_div(depth, PANEL) + ceil_div(value_depth, PANEL)
    if not isinstance(op, QAttention):
        scores = queries * ceil_div(keys, PANEL) * (depth + value_depth + FLOAT_SOFTMAX_STEPS)
        return batches * heads * (scores + keys * vectors * PACKING_STEPS) * target.float_cycles
    per_score, per_value = (min(product_cycles(bits, target).values()) for bits in (op.score_bits, op.value_bits))
    per_vector = depth * per_score + value_depth * per_value + SOFTMAX_STEPS * target.float_cycles
    panels = ceil_div(queries, PANEL)
    rounding = (panels * PANEL + keys) * vectors * ROUNDING_STEPS * target.float_cycles
    return batches * heads * (panels * keys * per_vector + rounding)


@lowering(QAttention)
def integer_attention(step: Step, node: Node, op: QAttention) -> None:
    q, k, v, *mask = node.inputs
    keys, depth, value_depth = step.type(k).shape[1], highest(step.type(q).channels), highest(step.type(v).channels)
    score_form, value_form = quickest_form(op.score_bits, step.target), quickest_form(op.value_bits, step.target)
    form, mask_by_query = op.value_format, bool(mask) and step.type(mask[0]).shape[2] != 1
    constants = {
        "depth": depth,
        "value_depth": value_depth,
        "key_block": form.key_block,
        "score_form": score_form.name,
        "value_form": value_form.name,
        "score_levels": op.score_levels(depth),
        "weight_levels": form.weight_levels,
        "value_levels": form.value_levels,
        "least_peak": float_literal(LEAST_PEAK),
        "rough_exp": int(form.exp == "RoughExp"),
        "mask_by_query": int(mask_by_query),
        "unsigned_bytes": int(not step.target.signed),
    }
    most_keys, room, value_room = (ceil_div(highest(size), PANEL) * PANEL for size in (keys, depth, value_depth))
    block, tile_step = min(most_keys, form.key_block), step.target.tile_panels * PANEL_STEP
    sizes = {
        **dict.fromkeys(("visible", "biases", "seen"), most_keys * STEP),
        "mask_columns": most_keys * tile_step if mask_by_query else 0,
        "key_codes": most_keys * room * STEP // score_form,
        "query_gains": room * STEP,
        "value_codes": most_keys * value_room * STEP // value_form,
        **dict.fromkeys(("value_steps", "value_means"), value_room * STEP),
        "value_offsets": ceil_div(most_keys, form.key_block) * value_room * STEP,
        "query_columns": room * PANEL_STEP,
        "query_codes": room * tile_step // score_form,
        "scores": block * tile_step,
        "weight_codes": block * tile_step // value_form,
        "sums": value_room * tile_step,
    }
    step.call(
        "integer_attention",
        label=f"attention int{op.score_bits}, int{op.value_bits}",
        work=attention_cycles(op, step.graph.input_types(node), step.target),
        **attention_arguments(step, node),
        key_multiple=PANEL,
        scale=op.scale,
        hiding_gap=float(HIDING_GAP),
        regions=step.scratch(**sizes),
        attend=instantiate(step, "attention_head", "attention_head", *(f".{x} = {y}" for x, y in constants.items())),
    )
