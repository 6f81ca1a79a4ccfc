"""What the report says. report.json is these classes as they stand; None marks what does not apply or is unknown."""

from dataclasses import dataclass

from passes.evaluation.verdict import Verdict
from passes.quantization import Decision


@dataclass(frozen=True)
class Layer:
    name: str
    operator: str
    input: str
    precision: str
    kernel: str
    work: float  # its share of the multiply-adds
    db: float | None  # of its result, with the error of all the layers before it
    cosine: float | None
    clamped: float | None  # the share of its input's values that fall outside their range
    harm: float | None  # its share of the predicted noise at the outputs


@dataclass(frozen=True)
class Tensor:
    name: str
    span: tuple[float, float]  # of the histogram
    counts: list[int]
    range: tuple[float, float] | None = None  # over all channels; None if each row is scaled at run time
    median_range: tuple[float, float] | None = None  # if each channel has its own
    clamped: float | None = None


@dataclass(frozen=True)
class Sizes:
    float_bytes: int | None  # of the weights before quantization
    weight_bytes: int
    macs: int  # at the typical sizes
    int8_work: float  # the share of those that are in 8 bits
    wide_time: float | None  # the share of the layers' predicted time that those take which are wider than usual


@dataclass(frozen=True)
class Facts:
    verdict: Verdict | None
    note: str | None  # why there is no verdict
    sizes: Sizes
    layers: list[Layer]
    tensors: list[Tensor]
    decisions: list[Decision]

    def most_harmful(self) -> list[Layer]:
        return sorted((layer for layer in self.layers if layer.harm), key=lambda layer: -(layer.harm or 0))[:3]
