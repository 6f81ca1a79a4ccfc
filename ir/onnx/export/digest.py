"""The digest that shows whether a model still is what its lock describes."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import onnx

from ir.onnx.reading import all_nodes, bodies_of
from ir.tensors import Array


def digest_of(model: onnx.ModelProto, description: str, initializers: Mapping[str, Array], version: int) -> str:
    """Of all that decides what the model computes, but not of its annotations, nor of where its data is kept."""
    digest = hashlib.sha256()

    def add(part: bytes | Array) -> None:
        digest.update(memoryview(part).nbytes.to_bytes(8, "little"))  # type: ignore[arg-type]
        digest.update(part)  # type: ignore[arg-type]

    add(description.encode())
    graph = _without_annotations(model.graph)
    if version >= 3:  # tools that infer shapes rewrite those of the outputs
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
    for message in (*model.opset_import, *model.functions, *graph.input, *graph.output, *graph.node):
        add(message.SerializeToString(deterministic=True))
    for name, value in sorted(initializers.items()):
        add(json.dumps([name, value.dtype.name, value.shape]).encode())
        add(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
    return digest.hexdigest()


def _without_annotations(graph: onnx.GraphProto) -> onnx.GraphProto:
    """A copy of the inputs, outputs and nodes, less documentation and the types that inference adds to subgraphs."""
    bare = onnx.GraphProto(input=graph.input, output=graph.output, node=graph.node)
    documented = [*bare.input, *bare.output, *all_nodes(bare.node)]
    for body in bodies_of(all_nodes(bare.node)):
        body.ClearField("value_info")
        for tensor in (*body.input, *body.output):
            tensor.ClearField("type")
        documented += [body, *body.input, *body.output]
    for message in documented:
        message.ClearField("doc_string")
        message.ClearField("metadata_props")
    return bare
