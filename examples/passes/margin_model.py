"""Write build/margin.onnx: the digit classifier, with a second output from the operator example.Margin."""

from pathlib import Path

import onnx
from onnx import helper

HERE = Path(__file__).parent

model = onnx.load(HERE.parent / "digits" / "digits.onnx")
model.opset_import.append(helper.make_opsetid("example", 1))
model.graph.node.append(helper.make_node("Margin", ["logits"], ["margin"], domain="example"))
model.graph.output.append(helper.make_tensor_value_info("margin", onnx.TensorProto.FLOAT, ["batch"]))
(HERE / "build").mkdir(exist_ok=True)
onnx.save(model, HERE / "build" / "margin.onnx")
