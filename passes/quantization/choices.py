"""What the planner chooses between: ways to round a tensor, and to compute each layer that reads it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ir import Array, Range
from passes.calibration.statistics import Sensitivity
from passes.quantization.encodings import Encoding


@dataclass(frozen=True, eq=False)
class Choice:
    """How one layer is computed."""

    name: str  # of its node in the model
    source: str  # its input, in the float graph
    precision: str  # "static" or "per-row" for codes; "weights" for a float input; or "float"
    cycles: float
    run: int = 0
    density: float = 1  # of its input's codes, if that is low enough to be of use
    input_noise: Array | float = 0  # the variance that rounding adds to each input channel
    output_noise: Array | float = 0  # and that rounding the weights adds to each output channel
    harm: float = 0  # the ratio of noise to signal that those are expected to cause at the outputs
    reason: str = ""  # why it is wider than usual
    least_worth: float = 0  # the `time_per_db` from which it is allowed
    top: int = 255  # its input's greatest code
    span: Range | None = None  # the range of its input, if that is rounded

    def harm_under(self, sensitivity: Sensitivity) -> float:
        return float(np.sum(sensitivity.inputs * self.input_noise) + np.sum(sensitivity.outputs * self.output_noise))


@dataclass(frozen=True)
class Way:
    """One encoding of a tensor, and the choices that it leaves each layer that reads it."""

    encoding: Encoding | None
    cycles: float
    options: Mapping[str, list[Choice]]

    def at(self, price: float, worth: float) -> tuple[float, dict[str, Choice]]:
        """The least cost and its choices, when noise costs so many cycles."""

        def cost(choice: Choice) -> float:
            return choice.cycles + price * choice.harm if choice.least_worth <= worth else math.inf

        best = {name: min(choices, key=cost) for name, choices in self.options.items()}
        return self.cycles + sum(map(cost, best.values())), best
