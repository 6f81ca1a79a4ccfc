"""Convolutions and pools. Maps are channels last: [batch, height, width, channels]."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ir.dims import Dim, Shape, highest, product, same
from ir.errors import require
from ir.intervals import Interval, at_corners, hull
from ir.ops.base import Op, numbers, require_float
from ir.ops.primitives import fma
from ir.tensors import CODE, FLOAT, WIDE_CODE, Array, TensorType


@dataclass(frozen=True)
class Window(Op):
    """The geometry that convolutions and pools share."""

    kernel: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    pads: tuple[Dim, Dim, Dim, Dim] = (0, 0, 0, 0)  # top, left, bottom, right
    dilations: tuple[int, int] = (1, 1)

    @property
    def is_pointwise(self) -> bool:
        """Each output reads one position, so the input may have any rank: this is how a dense layer is written."""
        return self.kernel == self.strides == (1, 1) and not any(self.pads)

    def positions(self, shape: Shape) -> Shape:
        """The output's shape, less the channels."""
        if self.is_pointwise:
            return shape[:-1]
        require(len(shape) == 4, f"the input must be [batch, height, width, channels], not {list(shape)}")
        require(min(*self.kernel, *self.strides, *self.dilations) > 0, "kernel, strides and dilations must be positive")
        require(all(pad >= 0 for pad in self.pads if isinstance(pad, int)), "a pad is negative")
        spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations)]
        padded = [shape[1 + i] + self.pads[i] + self.pads[2 + i] for i in range(2)]
        return shape[0], *((size - span) // stride + 1 for size, span, stride in zip(padded, spans, self.strides))

    def taps(self, x: Array, fill: float = 0) -> Iterator[Array]:
        """For each cell of the kernel, row by row, the inputs that it meets: a view shaped like the output."""
        if self.is_pointwise:
            yield x
            return
        top, left, bottom, right = numbers(self.pads)
        _, height, width = numbers(self.positions(x.shape))
        padded = (
            np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=fill) if any(self.pads) else x
        )
        for row, column in np.ndindex(*self.kernel):
            corner = padded[:, row * self.dilations[0] :, column * self.dilations[1] :]
            yield corner[:, :: self.strides[0], :: self.strides[1]][:, :height, :width]

    def handed_back(self, shape: tuple[int, ...], part: Callable[[int], Array]) -> Array:
        """The reverse of `taps`: at each input of this shape, the sum of `part(cell)` over the cells that met it."""
        if self.is_pointwise:
            return part(0)
        (batch, height, width, channels), (top, left, bottom, right) = shape, numbers(self.pads)
        total = np.zeros((batch, top + height + bottom, left + width + right, channels), FLOAT)
        for cell, view in enumerate(replace(self, pads=(0, 0, 0, 0)).taps(total)):
            view += part(cell)
        return total[:, top : top + height, left : left + width]


@dataclass(frozen=True)
class Convolution(Window):
    """What Conv and QConv share. Weights are [outputs, kernel height, kernel width, inputs / groups]."""

    groups: int = 1

    def is_depthwise(self, weights: TensorType) -> bool:
        return weights.shape[0] == self.groups > 1 and weights.shape[3] == 1

    def result(self, x: TensorType, weights: TensorType, *per_output: TensorType) -> TensorType:
        fits = weights.rank == 4 and weights.is_static and weights.shape[1:3] == self.kernel
        require(fits, f"the weights must be [outputs, {self.kernel[0]}, {self.kernel[1]}, inputs], not {weights}")
        outputs, _, _, inputs = numbers(weights.shape)
        require(x.rank > 0 and self.groups > 0 and outputs % self.groups == 0, f"{outputs} filters do not fill groups")
        same(x.channels, inputs * self.groups, "the channels of the input and the weights")
        require(all(each == TensorType(FLOAT, [outputs]) for each in per_output), f"it needs {outputs} float32 biases")
        return TensorType(FLOAT, (*self.positions(x.shape), outputs))

    def macs(self, result: TensorType, *inputs: TensorType) -> Dim:
        return result.size * product(inputs[1].shape[1:])

    def sums(self, x: Array, weights: Array) -> Array:
        """In the type of x. A depthwise float sum is exact to the bit: one fma for each tap, in order."""
        shape = (*numbers(self.positions(x.shape)), len(weights))
        filters = weights.astype(x.dtype).reshape(self.groups, len(weights) // self.groups, -1, weights.shape[3])
        total = np.zeros(shape, x.dtype)
        for index, tap in enumerate(self.taps(x)):
            if not self.is_depthwise(TensorType.of(weights)):
                rows = tap.reshape(-1, self.groups, weights.shape[3]).transpose(1, 0, 2)
                total += (rows @ filters[:, :, index].transpose(0, 2, 1)).transpose(1, 0, 2).reshape(shape)
            elif x.dtype == FLOAT:
                total = fma(tap, filters[:, 0, index, 0], total)
            else:
                total += tap * filters[:, 0, index, 0]
        return total


@dataclass(frozen=True)
class Conv(Convolution):
    """(x, weights, bias), all float32."""

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        require_float(x, weights)
        return self.result(x, weights, bias)

    def evaluate(self, x: Array, weights: Array, bias: Array) -> Array:
        return self.sums(x, weights) + bias

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array | None:
        if operand != 0:
            return None
        x, weights, _ = inputs
        # [cells of the kernel, groups, outputs of a group, inputs of a group]
        cells = weights.reshape(self.groups, len(weights) // self.groups, -1, weights.shape[3]).transpose(2, 0, 1, 3)
        if cells.shape[2:] == (1, 1):
            return self.handed_back(x.shape, lambda cell: upstream * cells[cell].ravel())
        rows = upstream.reshape(-1, *cells.shape[1:3]).transpose(1, 0, 2)
        positions = upstream.shape[:-1]
        return self.handed_back(x.shape, lambda cell: (rows @ cells[cell]).transpose(1, 0, 2).reshape(*positions, -1))

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        return inputs[1:2]


@dataclass(frozen=True)
class QConv(Convolution):
    """(x, integer weights, scale, bias, zero): fma(sum((x - zero) * weights), scale, bias), as float32.

    With uint8 x, the sum is exact in int32; `zero` has a code for each input channel, which is also the padding.
    int16 x takes int16 weights, in a layer that is not depthwise; the others take int8.
    With float32 x only the weights are quantized, and `zero` is not used. All but x are constants.
    """

    density: float = 1  # the share of codes that are expected not to be 0: it chooses a kernel, and changes no result

    def infer(
        self, x: TensorType, weights: TensorType, scale: TensorType, bias: TensorType, zero: TensorType
    ) -> TensorType:
        if x.dtype == WIDE_CODE:
            fits, codes = weights.dtype == np.int16 and not self.is_depthwise(weights), WIDE_CODE
        else:
            fits, codes = weights.dtype == np.int8 and x.dtype in (CODE, FLOAT), CODE
        require(fits, f"it cannot multiply {x} by {weights}")
        require(zero == TensorType(codes, [x.channels]), f"it needs {x.channels} {codes} zero points, not {zero}")
        return self.result(x, weights, scale, bias)

    def evaluate(self, x: Array, weights: Array, scale: Array, bias: Array, zero: Array) -> Array:
        if x.dtype == FLOAT:
            return fma(self.sums(x, weights), scale, bias)
        exact = self.sums(x.astype(np.float64) - zero, weights)  # float64 holds these integers, and has BLAS
        return fma(exact.astype(np.int64).astype(np.int32).astype(FLOAT), scale, bias)

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval | None:
        """|sum| <= depth * largest |x - zero| * largest |weight|. Twice that covers the rounding of a float sum."""
        x, weights, scale, bias, zero = operands
        depth = highest(product(types[1].shape[1:]))
        reach = 2 * depth * max(x.magnitude, zero.magnitude) * weights.magnitude
        if not x.is_finite or depth >= 2**23 or reach >= 2**100:  # then partial sums might be inexact or overflow
            return None
        return at_corners(fma, FLOAT, Interval(-reach, reach), scale, bias)


@dataclass(frozen=True)
class Pool(Window):
    """What the pools share. Padding never takes part."""

    def result(self, x: TensorType) -> TensorType:
        require(x.rank == 4 and x.dtype in (CODE, FLOAT), f"it needs a uint8 or float32 map, not {x}")
        return x.with_shape((*self.positions(x.shape), x.channels))

    @property
    def pools(self) -> bool:
        return True

    def keeps_channels(self, x: TensorType, result: TensorType) -> bool:
        return True


@dataclass(frozen=True)
class MaxPool(Pool):
    """Of uint8 or float32. A NaN makes its windows NaN."""

    def infer(self, x: TensorType) -> TensorType:
        return self.result(x)

    def evaluate(self, x: Array) -> Array:
        least = -np.inf if x.dtype == FLOAT else 0
        best = np.array(least, x.dtype)
        for tap in self.taps(x, least):
            best = np.where((tap > best) | np.isnan(tap), tap, best)
        return best

    def bounds(self, types: Sequence[TensorType], /, *operands: Interval) -> Interval:
        """A window with no number in it gives the type's least value."""
        x = hull(*operands)
        may_be_empty = x.may_be_nan or any(self.pads)
        return Interval(Interval.of_type(types[0].dtype).low if may_be_empty else x.low, x.high, x.may_be_nan)

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        winners = [tap == output for tap in self.taps(inputs[0], -np.inf)]
        return self.handed_back(inputs[0].shape, lambda cell: upstream * winners[cell])


@dataclass(frozen=True)
class AveragePool(Pool):
    """The float32 mean of the cells inside the picture. uint8 is summed in 32 bits; float32 column by column."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(FLOAT, self.result(x).shape)

    def evaluate(self, x: Array) -> Array:
        taps, width = list(self.taps(x if x.dtype == FLOAT else x.astype(np.int32))), self.kernel[1]
        total = np.asarray(sum(sum(taps[column::width]) for column in range(width)), FLOAT)
        cells = np.asarray(sum(self.taps(np.ones((1, *x.shape[1:3], 1), np.int32))), FLOAT)
        return total / cells

    def gradient(self, operand: int, upstream: Array, inputs: Sequence[Array], output: Array) -> Array:
        share = upstream / (self.kernel[0] * self.kernel[1])
        return self.handed_back(inputs[0].shape, lambda _: share)

    def gradient_needs(self, inputs: Sequence[str], output: str) -> Sequence[str]:
        return ()
