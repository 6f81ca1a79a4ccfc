"""The choices for each attention: float, or a width for each of its two products."""

import itertools
from dataclasses import replace
from functools import partial

from ir import Node
from ir.ops import Attention, QAttention
from ir.ops.integer_attention import WIDTHS
from passes.codegen.lowerings.integer_attention import attention_cycles
from passes.quantization import timing
from passes.quantization.options import Problem
from passes.quantization.plan import Choice, Option

NOISE = {8: 1.0, 10: 1 / 12}  # beside that of 8 bits: a step a quarter as large, but weights gain only one bit


def attention_options(problem: Problem, node: Node) -> list[Option]:
    """An attention rounds its own operands, so it is a group by itself, with one option."""
    assert isinstance(node.op, Attention)
    types, harms = problem.graph.input_types(node), problem.profile.sensitivities.get(node.output)

    def choice(op: Attention) -> Choice:
        return Choice(node.name, node.inputs[0], timing.on_references(partial(attention_cycles, op, types)), op=op)

    choices = [replace(choice(node.op), reason=problem.policy.kept_in_float.get(node.output, ""))]
    if harms and problem.is_automatic and node.name not in problem.skipped and not choices[0].reason:
        for score_bits, value_bits in itertools.product(WIDTHS, WIDTHS):
            rounded = choice(QAttention(node.op.scale, score_bits, value_bits))
            noisy = replace(rounded, input_noise=NOISE[score_bits], output_noise=NOISE[value_bits])
            choices.append(replace(noisy, harm=noisy.harm_under(harms)))
    return [Option(None, 0, {node.output: choices})]
