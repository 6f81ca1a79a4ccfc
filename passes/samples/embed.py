"""`image.embed`: the bundle normalises pixels itself."""

from dataclasses import dataclass, replace

import numpy as np

from ir import Builder, Graph, TensorType
from ir.onnx import ModelInput
from ir.tensors import CODE, FLOAT
from passes.context import Context
from passes.samples.pictures import PictureInput
from passes.samples.slots import make_slots, only_slot


@dataclass(frozen=True)
class EmbedImage:
    """Take uint8 pixels, channels last, in place of the normalised input."""

    def __call__(self, graph: Graph, context: Context) -> Graph:
        declared = [_as_declared(name, graph.types[name]) for name in graph.inputs]
        picture = PictureInput(only_slot(make_slots(declared, {}), "a picture", "image.embed"), context.config.image)
        picture.require_room(np.arange(256)[:, None].repeat(picture.channels, axis=1), "image.embed")
        name = picture.slot.name
        kind, builder = graph.types[name], Builder(graph.types)
        sizes = dict(zip(picture.layout, kind.shape))
        builder.begin("normalise")
        x = builder.input(name, TensorType(CODE, [sizes.get(letter, 1) for letter in "nhwc"]))
        if kind.dtype.kind == "f":
            x = builder.map("Fma", builder.cast(x, FLOAT), *picture.affine)
        # The model's own transpose to channels last follows, and the two cancel.
        x = builder.transpose(x, (0, 3, 1, 2)) if picture.layout.endswith("chw") else x
        x = builder.cast(builder.reshape(x, kind.shape), kind.dtype)
        moved = {name: x}
        rest = (replace(node, inputs=tuple(moved.get(each, each) for each in node.inputs)) for node in graph.nodes)
        return Graph(
            graph.inputs,
            {public: moved.get(tensor, tensor) for public, tensor in graph.outputs.items()},
            (*builder.nodes.values(), *rest),
            {**graph.constants, **builder.constants},
            {**graph.types, **builder.types},
            state=graph.state,
        )


def _as_declared(name: str, kind: TensorType) -> ModelInput:
    return ModelInput(name, kind.dtype, tuple(dim if isinstance(dim, int) else repr(dim) for dim in kind.shape))
