"""What a model says about itself. A build carries it into the bundle and into quantized.onnx."""

import json
from typing import Any

import onnx

OUR_KEYS = "octavo."  # how they start
ORIGIN_KEY = "octavo.origin"  # JSON of what an ONNX model holds outside its metadata_props


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    """The metadata_props less any lock, and the origin. A quantized.onnx keeps that of the model it was made from."""
    entries = {_text(entry.key): _text(entry.value) for entry in model.metadata_props}
    own = {key: value for key, value in entries.items() if not key.startswith(OUR_KEYS)}
    return own | {ORIGIN_KEY: entries.get(ORIGIN_KEY) or json.dumps(_origin(model))}


def _origin(model: onnx.ModelProto) -> dict[str, Any]:
    """Under the names that ONNX Runtime gives them."""
    return {
        "producer_name": _text(model.producer_name),
        "graph_name": _text(model.graph.name),
        "domain": _text(model.domain),
        "description": _text(model.doc_string),
        "graph_description": _text(model.graph.doc_string),
        "version": model.model_version if model.HasField("model_version") else 2**63 - 1,
        "inputs": {each.name: _declared(each) for each in model.graph.input},
        "outputs": {each.name: _declared(each) for each in model.graph.output},
    }


def _declared(info: onnx.ValueInfoProto) -> dict[str, Any]:
    """An axis is a number, a name, or None. So is the whole shape None if the rank is not given."""

    def axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None

    tensor = info.type.tensor_type
    element = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return {"type": f"tensor({element})", "shape": [*map(axis, tensor.shape.dim)] if tensor.HasField("shape") else None}


def _text(value: str | bytes) -> str:
    """protobuf hands over text that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")
