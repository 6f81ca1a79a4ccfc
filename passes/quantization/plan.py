"""A plan, and what it is chosen from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ir import Array, Graph
from ir.formats import UINT8_CODES, CodeFormat, WeightFormat
from ir.ops import Op
from passes.calibration.profile import Sensitivity
from passes.quantization.activations import ActivationFormat
from passes.quantization.policy import Policy


@dataclass(frozen=True, eq=False)
class Choice:
    """One way to compute a layer."""

    name: str  # of its node in the model
    source: str  # its input, in the float graph
    cycles: float
    inputs: ActivationFormat | None = None  # None stands for float, in both
    weights: WeightFormat | None = None
    density: float = 1  # the share of its input's codes that are not 0, if that is low enough to be of use
    input_noise: Array | float = 0  # the variance that rounding adds to each input channel
    output_noise: Array | float = 0  # and that rounding the weights adds to each output channel
    harm: float = 0  # the ratio of noise to signal that those are expected to cause at the outputs
    reason: str = ""  # why it is wider than usual
    least_time_per_db: float = 0  # from which it may be chosen
    op: Op | None = None  # for a node that rounds its own operands, such as attention: what it becomes

    @property
    def codes(self) -> CodeFormat:
        """Those that its weights must suit. A float input may be codes after all, if other layers share them."""
        return self.inputs.codes if self.inputs else UINT8_CODES

    def harm_under(self, sensitivity: Sensitivity) -> float:
        return float(np.sum(sensitivity.inputs * self.input_noise) + np.sum(sensitivity.outputs * self.output_noise))


@dataclass(frozen=True)
class Option:
    """One format for a tensor, and the choices that it leaves each layer that reads the tensor."""

    format: ActivationFormat | None
    cycles: float  # to round the tensor
    choices: Mapping[str, list[Choice]]  # by the layer's output


@dataclass(frozen=True)
class Decision:
    """A choice that the compiler made by itself, for the report."""

    name: str  # of the node or the tensor, as in the model
    choice: str
    reason: str


@dataclass(frozen=True, eq=False)
class Plan:
    """How each layer of a float graph is to be computed."""

    graph: Graph
    policy: Policy
    choices: Mapping[str, Choice]  # by the layer's output, in the graph's order
    skipped: frozenset[str]  # the names of the nodes, layers or not, that the config keeps in float
    dictated: frozenset[str]  # the layers, by output, whose input's range or whose run the user has set

    @property
    def formats(self) -> dict[str, ActivationFormat]:
        """Of the tensors that are rounded."""
        return {choice.source: choice.inputs for choice in self.choices.values() if choice.inputs}

    @property
    def cycles(self) -> float:
        return sum(choice.cycles for choice in self.choices.values())

    @property
    def harm(self) -> float:
        return sum(choice.harm for choice in self.choices.values())

    @property
    def is_quantized(self) -> bool:
        return any(choice.weights for choice in self.choices.values())

    @property
    def decisions(self) -> list[Decision]:
        """The layers that are wider than usual."""
        return [Decision(each.name, _wording(each), each.reason) for each in self.choices.values() if each.reason]


def _wording(choice: Choice) -> str:
    if choice.inputs:
        return "computed in 16 bits"
    return "input kept in float" if choice.weights else "kept in float"
