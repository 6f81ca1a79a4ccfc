"""Normalising each channel of a map where it lies, with no Transpose before or after."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ir import Builder, Node
from ir.dims import highest, product
from ir.ops import Normalize, Reduce
from passes.simplify.ordering import Order, essence
from passes.simplify.views import View

FEWEST_CHANNELS = 16  # a vector; sums down fewer columns are slower than the two copies


@dataclass(frozen=True)
class NormalizeDownColumns:
    """A rule, for a Normalize whose input and whose readers both have its axis outside the channels."""

    wanted: Mapping[str, set[Order]]

    def __call__(self, builder: Builder, node: Node) -> str | None:
        if not isinstance(node.op, Normalize) or not node.op.centred:
            return None
        view = View.of(builder, node.inputs[0])
        if not view.moves or not (axes := view.axes()) or len(axes[-1]) != 1:
            return None
        stored = sorted(view.digits)
        if axes[-1][0] not in stored:
            return None
        axis = stored.index(axes[-1][0])
        outer, channels = (product(digit.size for digit in side) for side in (stored[:axis], stored[axis + 1 :]))
        readers = {essence(order, view.shape) for order in self.wanted[node.output]}
        if highest(channels) < FEWEST_CHANNELS or readers != {essence(view.memory_order(), view.shape)}:
            return None
        x = builder.reshape(view.source, (outer, view.shape[-1], channels))
        mean = builder.emit(Reduce("mean", 1), x)
        deviation = builder.map("Sub", mean, x)  # not x - mean: one node for both uses would be stored in between
        variance = builder.emit(Reduce("mean", 1), builder.map("Mul", deviation, deviation))
        gain = builder.map("Div", 1.0, builder.map("Sqrt", builder.map("Add", variance, node.op.epsilon)))
        return replace(view, source=builder.map("Mul", builder.map("Sub", x, mean), gain)).emit(builder)
