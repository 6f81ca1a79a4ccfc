"""Whether it matters to a tensor's readers if an axis of size 1 is there or not."""

import onnx_graphsurgeon as gs

from ir.onnx import broadcasting

_OF_EACH_ELEMENT = frozenset({
    *("Identity", "Dropout", "Cast", "Abs", "Neg", "Exp", "Log", "Sqrt", "Erf", "Floor", "Ceil", "Round", "Clip"),
    *("Relu", "LeakyRelu", "Elu", "Selu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus", "Mish"),
})  # fmt: skip
_OF_ROWS = ("Softmax", "LogSoftmax", "LayerNormalization")


def ignores_axis(tensor: gs.Tensor, is_first: bool, opset: int) -> bool:
    """True if all that is made of the tensor has the same values either way."""
    waiting, seen = [tensor], set()
    while waiting:
        x = waiting.pop()
        for node in (node for node in x.outputs if node.name not in seen):
            seen.add(node.name)
            if node.op == "Reshape" and isinstance(node.inputs[1], gs.Constant) and node.inputs[1].values.all():
                continue  # its result has a shape of its own
            if node.op not in _OF_EACH_ELEMENT and not (is_first and _counts_from_the_end(node, x, opset)):
                return False
            waiting += node.outputs
    return True


def _counts_from_the_end(node: gs.Node, x: gs.Tensor, opset: int) -> bool:
    if node.op in _OF_ROWS:
        return bool(node.attrs.get("axis", -1 if opset >= 13 else 1) == -1)
    if node.op in ("MatMul", "Gemm"):
        return node.inputs[0] is x and isinstance(node.inputs[1], gs.Constant)
    return node.op in broadcasting.OPERATORS
