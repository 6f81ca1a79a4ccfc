"""The lock: a description of the core graph in a model's metadata, and a digest that shows whether it still applies.

Every later release must read what this writes; docs/formats.md defines it.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from ir.errors import GraphError, UserError, require
from ir.graph import Graph, Node
from ir.limits import MOST_TENSOR_BYTES, LimitError, enforce
from ir.onnx.dtypes import SUPPORTED
from ir.onnx.export.attributes import decode, decode_op, encode
from ir.onnx.export.writer import Writer
from ir.onnx.reading import tensor_value
from ir.ops import Op
from ir.tensors import Array, TensorType
from ir.verify import verify

VERSION = 2
VERSION_KEY, GRAPH_KEY, DIGEST_KEY = "octavo.version", "octavo.graph", "octavo.digest"
PLACE = "the model's metadata"


def attach(model: onnx.ModelProto, graph: Graph, writer: Writer) -> None:
    description = {
        "inputs": {name: _describe_type(graph.types[name]) for name in graph.inputs},
        "constants": {name: _describe_constant(name, value, writer) for name, value in graph.constants.items()},
        "nodes": [_describe_node(graph, node) for node in graph.nodes],
        "outputs": dict(graph.outputs),
    }
    text = json.dumps(description, separators=(",", ":"))
    digest = _digest(model, text, writer.initializers)
    onnx.helper.set_model_props(model, {VERSION_KEY: str(VERSION), GRAPH_KEY: text, DIGEST_KEY: digest})


def locked_graph(model: onnx.ModelProto) -> Graph | None:
    """The graph that a model was written from; None if Octavo did not write it, or if it has been edited since."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if not {VERSION_KEY, GRAPH_KEY, DIGEST_KEY} <= metadata.keys():
        return None
    if metadata[VERSION_KEY] not in map(str, range(1, VERSION + 1)):
        cause = f"the model has a lock of version {metadata[VERSION_KEY]!r}, and this release reads up to {VERSION}"
        raise UserError(cause, place=PLACE, cure="Upgrade Octavo.")
    try:
        initializers = {tensor.name: tensor_value(tensor) for tensor in model.graph.initializer}
        if _digest(model, metadata[GRAPH_KEY], initializers) != metadata[DIGEST_KEY]:
            return None
        graph = _rebuild(json.loads(metadata[GRAPH_KEY]), initializers)
        verify(graph)
    except (GraphError, LimitError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise UserError(f"the model is damaged: {error}", place=PLACE, cure="Build it again.") from None
    return graph


def _digest(model: onnx.ModelProto, description: str, initializers: Mapping[str, Array]) -> str:
    """Of all that decides what the model computes, but not of where its data is kept."""
    digest = hashlib.sha256()

    def add(part: bytes | Array) -> None:
        digest.update(memoryview(part).nbytes.to_bytes(8, "little"))  # type: ignore[arg-type]
        digest.update(part)  # type: ignore[arg-type]

    add(description.encode())
    for message in (*model.opset_import, *model.functions, *model.graph.input, *model.graph.output, *model.graph.node):
        add(message.SerializeToString(deterministic=True))
    for name, value in sorted(initializers.items()):
        add(json.dumps([name, value.dtype.name, value.shape]).encode())
        add(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return digest.hexdigest()


def _describe_type(kind: TensorType) -> dict[str, Any]:
    return {"dtype": kind.dtype.name, "shape": encode(kind.shape)}


def _describe_constant(name: str, value: Array, writer: Writer) -> dict[str, Any]:
    described = _describe_type(TensorType.of(value))
    if name not in writer.stored:  # the standard nodes hold it in a form that loses bits, such as 1 / gain
        return described | {"bytes": base64.b64encode(value.tobytes()).decode()}
    initializer, perm = writer.stored[name]
    return described | {"initializer": initializer} | ({"perm": perm} if list(perm) != sorted(perm) else {})


def _describe_node(graph: Graph, node: Node) -> dict[str, Any]:
    attributes = {name: encode(value) for name, value in node.op.attributes.items()}
    described = {"op": type(node.op).__name__, "attributes": attributes}
    described |= {"inputs": node.inputs, "output": node.output, "name": node.name}
    declared = graph.types[node.output]
    return described if node.op.infer(*graph.input_types(node)) == declared else described | _describe_type(declared)


def _rebuild(description: Any, initializers: Mapping[str, Array]) -> Graph:
    constants = {name: _constant(entry, initializers) for name, entry in description["constants"].items()}
    types = {name: _type(entry) for name, entry in description["inputs"].items()}
    types |= {name: TensorType.of(value) for name, value in constants.items()}
    nodes = []
    for entry in description["nodes"]:
        if entry["op"] not in Op.classes:
            cure = "List the file that defines it under `passes`, as in the build that wrote this model."
            raise UserError(f"the operator {entry['op']!r} is not known", place=f"node {entry['name']!r}", cure=cure)
        op = decode_op(Op.classes[entry["op"]], entry["attributes"])
        nodes.append(node := Node(op, tuple(entry["inputs"]), entry["output"], entry["name"]))
        require(isinstance(node.output, str) and isinstance(node.name, str), "a name is not text")
        types[node.output] = _type(entry) if "shape" in entry else op.infer(*(types[name] for name in node.inputs))
    for name, kind in types.items():
        require(kind.dtype in SUPPORTED, f"{name!r} is of type {kind.dtype}")
        enforce(kind.max_bytes, MOST_TENSOR_BYTES, f"the size in bytes of {name!r}")
    return Graph(tuple(description["inputs"]), dict(description["outputs"]), tuple(nodes), constants, types)


def _type(entry: Any) -> TensorType:
    return TensorType(entry["dtype"], decode(entry["shape"]))


def _constant(entry: Any, initializers: Mapping[str, Array]) -> Array:
    shape = entry["shape"]
    if "bytes" in entry:
        return np.frombuffer(base64.b64decode(entry["bytes"]), entry["dtype"]).reshape(shape)
    perm = entry.get("perm", range(len(shape)))
    stored = initializers[entry["initializer"]].reshape([shape[axis] for axis in perm])
    return np.asarray(stored.transpose(np.argsort(perm).tolist()), order="C")
