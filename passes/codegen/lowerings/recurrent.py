"""Recurrent layers."""

from ir import Node
from ir.dims import ceil_div, highest
from ir.ops import Recurrent
from ir.ops.recurrent import CELLS, Activation
from passes.codegen.formulas import float_literal
from passes.codegen.layout import RECURRENT_BAND, RECURRENT_EXTRAS, RECURRENT_PAD, RECURRENT_SLOTS
from passes.codegen.lowerings.walks import instantiate
from passes.codegen.step import Code, Step, lowering


@lowering(Recurrent)
def recurrent(step: Step, node: Node, op: Recurrent) -> None:
    x, weights, start, lengths, *extra = node.inputs
    _, steps, batch, hidden = step.type(node.output).shape
    gates, width = CELLS[op.cell].gates, highest(ceil_div(hidden, RECURRENT_PAD)) * RECURRENT_PAD
    size = 4 * gates * width * highest(hidden)
    layer = {"weights": step.at(weights), "hidden": hidden, "gates": gates}
    if weights in step.graph.constants:
        panels = step.prepare("pack_recurrent", size, file="recurrent", layer=layer)
    else:
        panels = step.temporary(size)
        step.call("pack_recurrent", file="recurrent", work=size // 8, layer=layer, target=panels)
    clips = (op.clip, op.clip, 0)  # an lstm's third activation takes its memory, which is not clipped
    step.reserve_scratch(4 * width * (RECURRENT_EXTRAS + RECURRENT_SLOTS * min(RECURRENT_BAND, highest(batch))))
    step.call(
        "recurrent",
        work=steps * (batch - 1) * size // 32,  # threads share the batch
        label=op.cell,
        cell=Code(f"CELL_{op.cell.upper()}"),
        activate=[_activation(step, each, clip) for each, clip in zip(op.activations, clips)],
        source=step.at(x),
        panels=panels,
        start=step.at(start),
        extra=step.at(extra[0]) if extra else None,
        lengths=step.at(lengths),
        target=step.at(node.output),
        steps=steps,
        batch=batch,
        hidden=hidden,
        reverse=op.reverse,
    )


def _activation(step: Step, activation: Activation, clip: float) -> Code:
    def call(function: str, x: str, *operands: float) -> str:
        return f"vf_{function}({', '.join([x, *(f'vf_splat({float_literal(each)})' for each in operands)])})"

    function, *operands = activation
    x = call("Clip", "x", -clip, clip) if clip else "x"
    return instantiate(step, "recurrent_activation", "recurrent", call(function, x, *operands))
