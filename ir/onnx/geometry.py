"""How a window slides: the attributes that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ir.dims import Dim, ceil_div, highest, maximum, minimum
from ir.errors import require
from ir.onnx.values import Value, concat

PAD_MODES = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """Along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def positions(self, size: Dim) -> Dim:
        return (size + self.before + self.after - self.span) // self.stride + 1

    def padded_to_keep(self, size: Dim, auto_pad: str) -> "Slide":
        total = maximum((ceil_div(size, self.stride) - 1) * self.stride + self.span - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return replace(self, before=before, after=total - before)

    def rounded_up(self, size: Dim) -> "Slide":
        """With padding for a last, partial window, unless that would start beyond the data."""
        whole = ceil_div(size + self.before + self.after - self.span, self.stride)
        last = minimum(whole, (size + self.before - 1) // self.stride)
        return replace(self, after=maximum(last * self.stride + self.span - size - self.before, 0))

    def taps(self, x: Value, axis: int, fill: Any = 0) -> list[Value]:
        """For each cell of the kernel, the elements that it meets."""
        padded, count = x.pad({axis: (self.before, self.after)}, fill), self.positions(x.shape[axis])
        return [padded.slice(axis, cell * self.dilation, count, self.stride) for cell in range(self.kernel)]


class Geometry(tuple[Slide, ...]):
    @classmethod
    def of(
        cls,
        sizes: Sequence[Dim],
        kernel: Sequence[int],
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> "Geometry":
        rank = len(sizes)
        strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
        fits = len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank > 0
        require(fits, f"the kernel, strides, dilations and pads do not all fit {rank} spatial axes")
        numbers = (*kernel, *strides, *dilations, *(pad + 1 for pad in pads))
        sound = all(isinstance(each, int) and 0 < each < 1 << 31 for each in numbers)
        require(sound, "the kernel, strides and dilations must be positive, and pads not negative, within 31 bits")
        require(auto_pad in (*PAD_MODES, ""), f"auto_pad is {auto_pad!r}, which is none of {', '.join(PAD_MODES)}")
        pads = [0] * 2 * rank if auto_pad == "VALID" else pads
        slides = [Slide(*each) for each in zip(kernel, strides, dilations, pads, pads[rank:])]
        if auto_pad.startswith("SAME"):
            slides = [slide.padded_to_keep(size, auto_pad) for slide, size in zip(slides, sizes)]
        return cls(slides)

    def require_room(self, sizes: Sequence[Dim]) -> None:
        fits = all(highest(slide.positions(size)) > 0 for slide, size in zip(self, sizes))
        require(fits, f"the window {[slide.span for slide in self]} is larger than the padded input {list(sizes)}")

    def raised(self) -> "Geometry":
        """With one more axis in front, along which nothing happens."""
        return Geometry((Slide(), *self))

    def window(self) -> dict[str, Any]:
        """The attributes of a core operator, which has two axes."""
        rows, columns = self
        return {
            "kernel": (rows.kernel, columns.kernel),
            "strides": (rows.stride, columns.stride),
            "pads": (rows.before, columns.before, rows.after, columns.after),
            "dilations": (rows.dilation, columns.dilation),
        }

    def windows(self, x: Value, fill: Any) -> Value:
        """[batch, channels, ...] as [batch, channels, ..., cells]: what the window holds at each position."""
        x = x.unsqueeze(-1)
        for axis, slide in reversed(list(enumerate(self, 2))):
            x = concat(slide.taps(x, axis, fill), -1)
        return x
