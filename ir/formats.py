"""The integer formats of a quantized layer: the codes that it reads, and its weights."""

from dataclasses import dataclass, replace

import numpy as np

LARGEST_SUM = 2**31 - 1  # of a layer's products, which are added in int32


@dataclass(frozen=True)
class CodeFormat:
    """The integers, from `bottom` to `top`, that stand for a tensor's values: x = (code - zero point) * scale."""

    dtype: np.dtype
    bottom: int
    top: int

    @property
    def intervals(self) -> int:
        """How many times the scale fits into the range."""
        return self.top - self.bottom

    @property
    def middle(self) -> int:
        """The zero point of a symmetric range."""
        return (self.bottom + self.top + 1) // 2

    def up_to(self, top: int) -> "CodeFormat":
        return replace(self, top=top)

    def around_middle(self, distance: int) -> "CodeFormat":
        return replace(self, bottom=self.middle - distance, top=self.middle + distance)


@dataclass(frozen=True)
class WeightFormat:
    """Integers from `-limit` to `limit`, with a scale for each filter.

    With a `run`, they are also so small that a 16-bit lane can add that many steps of products: see
    `passes.codegen.runs`. A run of 0 promises nothing. With a `largest_sum`, each filter's scale is also so coarse
    that no input makes its sum larger than that.
    """

    dtype: np.dtype
    limit: int
    run: int = 0
    largest_sum: int = 0

    def with_run(self, run: int) -> "WeightFormat":
        return replace(self, run=run)

    def clamped(self, limit: int) -> "WeightFormat":
        return replace(self, limit=min(self.limit, limit))

    def summable(self, depth: int, codes: CodeFormat) -> "WeightFormat":
        """With a limit at which no sum of `depth` products can leave int32. It is 0 if no weight is that small."""
        return self.clamped(LARGEST_SUM // (codes.top * depth))

    def pairable(self, codes: CodeFormat) -> "WeightFormat":
        """So small that a code plus a weight fits a byte, as paired products need: see kernels/paired.h."""
        return self.clamped((255 - codes.top) // 2)


UINT8_CODES = CodeFormat(np.dtype(np.uint8), 0, 255)
INT8_WEIGHTS = WeightFormat(np.dtype(np.int8), 127)
# Half of the type each, so that a code plus a weight fits too.
INT16_CODES = CodeFormat(np.dtype(np.int16), 0, 2**14 - 1)
INT16_WEIGHTS = WeightFormat(np.dtype(np.int16), 2**14 - 1, largest_sum=LARGEST_SUM)
