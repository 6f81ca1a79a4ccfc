"""Recurrent as a Scan. ONNX's own recurrent operators neither take the gates' inputs nor give every state."""

from dataclasses import dataclass

import numpy as np
import onnx

from ir.onnx.export.elementwise import ONE, apply
from ir.onnx.export.writer import Operand, Writer, exporter
from ir.ops import Recurrent
from ir.ops.recurrent import CELLS


@exporter(Recurrent)
def recurrent(writer: Writer, op: Recurrent, x: str, weights: str, start: str, lengths: str, *extra: str) -> str:
    steps = writer.node("Range", *map(writer.size, (0, writer.result.shape[1], 1)))
    limits = writer.node("Unsqueeze", lengths, writer.sizes([1]))
    with writer.subgraph(inputs=3) as (body, (states, gates, step)):
        cell = _Cell(writer, op, weights, extra)
        following = getattr(cell, op.cell)(gates, *(cell.row(states, index) for index in range(CELLS[op.cell].states)))
        stacked = writer.node(
            "Concat", *(writer.node("Unsqueeze", each, writer.sizes([0])) for each in following), axis=0
        )
        states = writer.node("Where", writer.node("Less", step, limits), stacked, states)
        body.output.extend(onnx.ValueInfoProto(name=name) for name in (states, writer.node("Identity", states)))
    ways = {"scan_input_directions": [int(op.reverse)] * 2, "scan_output_directions": [int(op.reverse)]}
    return writer.node_with_outputs(
        2, "Scan", start, x, steps, body=body, num_scan_inputs=2, scan_output_axes=[1], **ways
    )[1]


@dataclass(frozen=True)
class _Cell:
    """One step, as `Recurrent.evaluate` takes it."""

    writer: Writer
    op: Recurrent
    weights: str
    extra: tuple[str, ...]

    def rnn(self, x: str, h: str) -> list[str]:
        return [self.gate(0, self.plus_product(x, h, self.weights))]

    def gru(self, x: str, h: str) -> list[str]:
        node = self.writer.node
        (x_update, x_reset, x_new), (w_update, w_reset, w_new) = self.split(x), self.split(self.weights)
        update = self.gate(0, self.plus_product(x_update, h, w_update))
        reset = self.gate(0, self.plus_product(x_reset, h, w_reset))
        if self.extra:
            total = self.fma(reset, self.plus_product(self.extra[0], h, w_new), x_new)
        else:
            total = self.plus_product(x_new, node("Mul", reset, h), w_new)
        return [self.fma(node("Sub", ONE, update), self.gate(1, total), node("Mul", update, h))]

    def lstm(self, x: str, h: str, c: str) -> list[str]:
        def peeping(total: str, peephole: int, state: str) -> str:
            return self.gate(0, self.fma(self.row(self.extra[0], peephole), state, total) if self.extra else total)

        enter, leave, forget, new = self.split(self.plus_product(x, h, self.weights))
        c = self.fma(peeping(forget, 2, c), c, self.writer.node("Mul", peeping(enter, 0, c), self.gate(1, new)))
        return [self.writer.node("Mul", peeping(leave, 1, c), self.activate(2, c)), c]

    def gate(self, which: int, total: str) -> str:
        bound = np.float32(self.op.clip)
        return self.activate(which, self.writer.node("Clip", total, -bound, bound) if bound else total)

    def activate(self, which: int, x: str) -> str:
        function, *operands = self.op.activations[which]
        return apply(self.writer, str(function), x, *map(np.float32, operands))

    def plus_product(self, addend: str, h: str, weights: str) -> str:
        return self.writer.node("Add", addend, self.writer.node("MatMul", h, weights))

    def fma(self, *operands: Operand) -> str:
        return apply(self.writer, "Fma", *operands)

    def row(self, x: str, index: int) -> str:
        return self.writer.node("Gather", x, np.int64(index))

    def split(self, x: str) -> list[str]:
        gates = CELLS[self.op.cell].gates
        return self.writer.node_with_outputs(gates, "Split", x, axis=1, num_outputs=gates)
