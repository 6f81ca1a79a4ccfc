"""The lock: a description of the core graph in a model's metadata, and a digest that shows whether it still applies.

Every later release must read what this writes; docs/formats.md defines it.
"""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ir.errors import GraphError, UserError, require
from ir.graph import Graph, Node
from ir.limits import MOST_TENSOR_BYTES, LimitError, enforce
from ir.onnx.dtypes import SUPPORTED
from ir.onnx.export.attributes import decode, decode_op, encode, encode_op
from ir.onnx.export.digest import digest_of
from ir.onnx.export.upgrades import VERSION, upgrade
from ir.onnx.export.writer import Writer
from ir.onnx.reading import tensor_value
from ir.tensors import Array, TensorType
from ir.verify import verify

VERSION_KEY, GRAPH_KEY, DIGEST_KEY = "octavo.version", "octavo.graph", "octavo.digest"
PLACE = "the model's metadata"


def attach(model: onnx.ModelProto, graph: Graph, writer: Writer) -> None:
    description = {
        "inputs": {name: _describe_type(graph.types[name]) for name in graph.inputs},
        "constants": {name: _describe_constant(name, value, writer) for name, value in graph.constants.items()},
        "nodes": [_describe_node(graph, node) for node in graph.nodes],
        "outputs": dict(graph.outputs),
        "state": dict(graph.state),
    }
    text = json.dumps(description, separators=(",", ":"))
    digest = digest_of(model, text, writer.initializers, VERSION)
    lock = {VERSION_KEY: str(VERSION), GRAPH_KEY: text, DIGEST_KEY: digest}
    onnx.helper.set_model_props(model, {**lock, **graph.metadata})


def has_lock(model: onnx.ModelProto) -> bool:
    """Whether Octavo wrote the model. If so and `locked_graph` gives None, it has been edited since."""
    return {VERSION_KEY, GRAPH_KEY, DIGEST_KEY} <= {entry.key for entry in model.metadata_props}


def locked_graph(model: onnx.ModelProto) -> Graph | None:
    """The graph that a model was written from; None if Octavo did not write it, or if it has been edited since."""
    if not has_lock(model):
        return None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if metadata[VERSION_KEY] not in map(str, range(1, VERSION + 1)):
        cause = f"the model has a lock of version {metadata[VERSION_KEY]!r}, and this release reads up to {VERSION}"
        raise UserError(cause, place=PLACE, cure="Upgrade Octavo.")
    try:
        initializers = {tensor.name: tensor_value(tensor) for tensor in model.graph.initializer}
        version = int(metadata[VERSION_KEY])
        if digest_of(model, metadata[GRAPH_KEY], initializers, version) != metadata[DIGEST_KEY]:
            return None
        description = json.loads(metadata[GRAPH_KEY])
        upgrade(description, version)
        graph = _rebuild(description, initializers)
        verify(graph)
    except (GraphError, LimitError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise UserError(f"the model is damaged: {error}", place=PLACE, cure="Build it again.") from None
    others = {key: value for key, value in metadata.items() if key not in (VERSION_KEY, GRAPH_KEY, DIGEST_KEY)}
    return replace(graph, metadata=others)


def _describe_type(kind: TensorType) -> dict[str, Any]:
    return {"dtype": kind.dtype.name, "shape": encode(kind.shape)}


def _describe_constant(name: str, value: Array, writer: Writer) -> dict[str, Any]:
    described = _describe_type(TensorType.of(value))
    if name not in writer.stored:  # the standard nodes hold it in a form that loses bits, such as 1 / gain
        return described | {"bytes": base64.b64encode(value.tobytes()).decode()}
    initializer, perm = writer.stored[name]
    return described | {"initializer": initializer} | ({"perm": perm} if list(perm) != sorted(perm) else {})


def _describe_node(graph: Graph, node: Node) -> dict[str, Any]:
    described = encode_op(node.op) | {"inputs": node.inputs, "output": node.output, "name": node.name}
    declared = graph.types[node.output]
    return described if node.op.infer(*graph.input_types(node)) == declared else described | _describe_type(declared)


def _rebuild(description: Any, initializers: Mapping[str, Array]) -> Graph:
    constants = {name: _constant(entry, initializers) for name, entry in description["constants"].items()}
    types = {name: _type(entry) for name, entry in description["inputs"].items()}
    types |= {name: TensorType.of(value) for name, value in constants.items()}
    nodes = []
    for entry in description["nodes"]:
        op = decode_op(entry["op"], entry["attributes"], place=f"node {entry['name']!r}")
        nodes.append(node := Node(op, tuple(entry["inputs"]), entry["output"], entry["name"]))
        require(isinstance(node.output, str) and isinstance(node.name, str), "a name is not text")
        types[node.output] = _type(entry) if "shape" in entry else op.infer(*(types[name] for name in node.inputs))
    for name, kind in types.items():
        require(kind.dtype in SUPPORTED, f"{name!r} is of type {kind.dtype}")
        enforce(kind.max_bytes, MOST_TENSOR_BYTES, f"the size in bytes of {name!r}")
    inputs, outputs, state = (dict(description.get(key, {})) for key in ("inputs", "outputs", "state"))
    return Graph(tuple(inputs), outputs, tuple(nodes), constants, types, state=state)


def _type(entry: Any) -> TensorType:
    return TensorType(entry["dtype"], decode(entry["shape"]))


def _constant(entry: Any, initializers: Mapping[str, Array]) -> Array:
    shape = entry["shape"]
    if "bytes" in entry:
        return np.frombuffer(base64.b64decode(entry["bytes"]), entry["dtype"]).reshape(shape)
    perm = entry.get("perm", range(len(shape)))
    stored = initializers[entry["initializer"]].reshape([shape[axis] for axis in perm])
    return np.asarray(stored.transpose(np.argsort(perm).tolist()), order="C")
