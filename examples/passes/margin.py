from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ir import Array, Node, TensorType
from ir.errors import require
from ir.onnx import Site, Value, importer
from ir.ops import Op
from passes.codegen import Step, lowering


@dataclass(frozen=True)
class Margin(Op):
    """How far the best score of each row is ahead of the second best."""

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype == np.float32 and x.rank > 0, f"it needs rows of float32, not {x}")
        return x.with_shape(x.shape[:-1])

    def evaluate(self, x: Array) -> Array:
        ranked = np.sort(x)
        return ranked[..., -1] - ranked[..., -2]


@importer("Margin", domain="example")
def import_margin(site: Site, x: Value) -> Value:
    return site.emit(Margin(), x)


@lowering(Margin)
def lower_margin(step: Step, node: Node, op: Margin) -> None:
    x = step.type(node.inputs[0])
    places = {"scores": step.at(node.inputs[0]), "margins": step.at(node.output)}
    step.call("margin", file=Path(__file__).with_suffix(".c"), work=x.size, rows=x.rows, columns=x.channels, **places)
