"""RNN, GRU and LSTM."""

from collections.abc import Sequence
from typing import Any

from ir import ops
from ir.dims import lowest
from ir.errors import require
from ir.onnx.layers import matmul
from ir.onnx.registry import importer
from ir.onnx.site import Site
from ir.onnx.values import Value, stack, where
from ir.ops.recurrent import CELLS, Activation
from ir.tensors import INDEX

_DEFAULT_ACTIVATIONS = {"rnn": ["Tanh"], "gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"]}
_ACTIVATIONS: dict[str, Activation] = {  # the core function, with the defaults of alpha and beta
    "sigmoid": ("Sigmoid",),
    "tanh": ("Tanh",),
    "relu": ("Relu",),
    "softplus": ("Softplus",),
    "leakyrelu": ("LeakyRelu", 0.01),
    "elu": ("Elu", 1.0),
    "hardsigmoid": ("HardSigmoid", 0.2, 0.5),
    "affine": ("Fma", 1.0, 0.0),
}
_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@importer("RNN", "GRU", "LSTM")
def recurrent(
    site: Site,
    x: Value,
    weights: Value,
    recurrence: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = 0.0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> tuple[Value, ...]:
    """Not with `input_forget`, or the activations Softsign, ScaledTanh and ThresholdedRelu."""
    site.choice("direction", direction, _REVERSALS)
    if input_forget:
        raise site.error("input_forget is not supported")
    kind, reversals, hidden = site.operator.lower(), _REVERSALS[direction], recurrence.shape[-1]
    require(hidden_size in (0, hidden), f"hidden_size is {hidden_size}, but the weights are {recurrence.type}")
    cell, names = CELLS[kind], activations or _DEFAULT_ACTIVATIONS[kind] * len(reversals)
    functions = _activations(site, names, activation_alpha, activation_beta)
    x = x.move_axis(layout, 0)
    steps, batch, _ = x.shape
    zeros = x.like(0).expand(len(reversals), batch, hidden)
    start = stack([each.move_axis(layout, 0) if each else zeros for each in (initial_h, initial_c)[: cell.states]], 1)
    ends = lengths.cast(INDEX) if lengths else site.value(steps, INDEX).expand(batch)
    biases = (biases or x.like(0).expand(len(reversals), 2 * weights.shape[1])).split_axis(1, 2, weights.shape[1])
    histories, finals = [], []
    for index, reverse in enumerate(reversals):
        input_bias, state_bias = (biases.at(0, index).at(0, half) for half in range(2))
        extra = [peepholes.at(0, index).reshape(3, hidden)] if peepholes else []
        if linear_before_reset:  # the new state's bias goes inside the reset gate's product
            extra = [state_bias.slice(0, 2 * hidden, hidden).reshape(1, hidden)]
            state_bias = state_bias.slice(0, 0, 2 * hidden).pad({0: (0, hidden)})
        gates = matmul(x, weights.at(0, index).transpose(1, 0), input_bias + state_bias)
        op = ops.Recurrent(kind, tuple(functions[index * cell.activations :][: cell.activations]), reverse, clip)
        states = gates.apply(op, recurrence.at(0, index).transpose(1, 0), start.at(0, index), ends, *extra)
        histories.append(states.at(0, 0))
        if lowest(steps) == 0:  # then the last state is this padding
            states = states.pad({1: (0, 1) if reverse else (1, 0)})
        finals.append(states.at(1, 0 if reverse else states.shape[1] - 1))
    history, final = stack(histories, 1), stack(finals, 1)
    if lengths:
        history = where(site.iota(steps).along(0, 4) < ends.along(2, 4), history, 0)
        final = where(ends.along(2, 4) > 0, final, 0)  # as ONNX Runtime has it; ONNX does not say
    last_states = (final.at(0, state).move_axis(0, layout) for state in range(cell.states))
    return history.move_axis(2, 0) if layout else history, *last_states


def _activations(site: Site, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each function takes the next alpha and beta, if it has a use for them."""
    supplies = iter(alphas), iter(betas)
    functions: list[Any] = []
    for name in names:
        site.choice("an activation", name.lower(), _ACTIVATIONS)
        function, *defaults = _ACTIVATIONS[name.lower()]
        functions.append((function, *(next(supply, default) for supply, default in zip(supplies, defaults))))
    return functions
