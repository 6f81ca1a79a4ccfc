"""The part of a recurrent layer that must go step by step. The rest, the product with the input, is a Conv."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ir.dims import Dim, same
from ir.errors import require
from ir.ops.base import Op, require_float
from ir.ops.elementwise import Map
from ir.ops.formula import evaluate
from ir.tensors import FLOAT, INDEX, Array, TensorType

Activation: TypeAlias = tuple[str, *tuple[float, ...]]  # an elementwise function, and its operands after the first


@dataclass(frozen=True)
class Cell:
    """How many of each thing a kind of cell has."""

    gates: int
    states: int
    activations: int
    extras: int


CELLS = {"rnn": Cell(1, 1, 1, 0), "gru": Cell(3, 1, 2, 1), "lstm": Cell(4, 2, 3, 3)}


@dataclass(frozen=True)
class Recurrent(Op):
    """(x, weights, start, lengths[, extra]): the states after each step, [states, steps, batch, hidden].

    x        [steps, batch, gates * hidden]: the input's share of each gate, with the biases, in ONNX's order
    weights  [hidden, gates * hidden]
    start    [states, batch, hidden]: h, and for an lstm c
    lengths  int64 [batch]: steps from there on leave the states as they are, so the last step taken has the final ones
    extra    an lstm's peepholes [3, hidden]; or a gru's bias [1, hidden], which makes it linear before the reset
    """

    cell: str
    activations: tuple[Activation, ...]
    reverse: bool = False
    clip: float = 0  # bounds the gates' sums, unless it is 0

    def infer(
        self, x: TensorType, weights: TensorType, start: TensorType, lengths: TensorType, *extra: TensorType
    ) -> TensorType:
        require(self.cell in CELLS, f"no cell is named {self.cell}")
        cell = CELLS[self.cell]
        require(len(self.activations) == cell.activations, f"it needs {cell.activations} activations")
        for function, *operands in self.activations:
            require_float(Map(str(function)).infer(*[TensorType(FLOAT, ())] * (1 + len(operands))))
        require_float(x, weights, start, *extra)
        require(x.rank == start.rank == 3 and lengths.rank == 1, f"it cannot run {x} from {start} for {lengths} steps")
        hidden = start.channels
        require(weights.is_static and weights.shape == (hidden, cell.gates * hidden), f"{weights} does not fit {start}")
        require(x.channels == weights.channels and start.shape[0] == cell.states, f"{x} does not fit {start}")
        require([each.shape for each in extra] in ([], [(cell.extras, hidden)]), f"{extra} does not fit {start}")
        require(lengths.dtype == INDEX, f"lengths must be int64, not {lengths.dtype}")
        batch = same(same(x.shape[1], start.shape[1]), lengths.shape[0], "the batch and the count of lengths")
        return x.with_shape((cell.states, x.shape[0], batch, hidden))

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        return inputs[0].size * result.channels

    def evaluate(self, x: Array, weights: Array, start: Array, lengths: Array, *extra: Array) -> Array:
        advance = {"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}[self.cell]
        states, history = start, np.empty((len(start), len(x), *start.shape[1:]), FLOAT)
        for step in range(len(x))[:: -1 if self.reverse else 1]:
            states = np.where(step < lengths[:, None], advance(x[step], weights, states, extra), states)
            history[:, step] = states
        return history

    def _activate(self, which: int, x: Array) -> Array:
        function, *operands = self.activations[which]
        return evaluate(str(function), x, *(np.array(each, FLOAT) for each in operands))

    def _gate(self, which: int, total: Array) -> Array:
        return self._activate(which, total.clip(-self.clip, self.clip) if self.clip else total)

    def _rnn(self, x: Array, weights: Array, states: Array, extra: tuple[Array, ...]) -> list[Array]:
        return [self._gate(0, x + states[0] @ weights)]

    def _gru(self, x: Array, weights: Array, states: Array, extra: tuple[Array, ...]) -> list[Array]:
        h, (x_update, x_reset, x_new), (w_update, w_reset, w_new) = states[0], np.hsplit(x, 3), np.hsplit(weights, 3)
        update, reset = self._gate(0, x_update + h @ w_update), self._gate(0, x_reset + h @ w_reset)
        new = self._gate(1, x_new + (reset * (extra[0] + h @ w_new) if extra else (reset * h) @ w_new))
        return [(1 - update) * new + update * h]

    def _lstm(self, x: Array, weights: Array, states: Array, extra: tuple[Array, ...]) -> list[Array]:
        h, c = states
        enter, leave, forget, new = np.hsplit(x + h @ weights, 4)
        if extra:
            enter, forget = enter + extra[0][0] * c, forget + extra[0][2] * c
        c = self._gate(0, forget) * c + self._gate(0, enter) * self._gate(1, new)
        return [self._gate(0, leave + extra[0][1] * c if extra else leave) * self._activate(2, c), c]
