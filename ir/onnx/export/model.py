"""Assembling the ONNX file."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from ir.dims import Expr
from ir.graph import Graph
from ir.onnx.export import lock
from ir.onnx.export.control import write_nodes
from ir.onnx.export.writer import CUSTOM_DOMAIN, Writer, element_type
from ir.tensors import Array, TensorType

OPSET, IR_VERSION = 21, 10
MOST_INLINE_BYTES = (2 << 30) - (128 << 20)  # protobuf stops at 2 GiB, and the nodes need room too
SMALL_BYTES = 1024  # shape inference must be able to read these, so they stay in the model
PAGE_BYTES = 4096


def to_onnx(graph: Graph) -> onnx.ModelProto:
    model, initializers = _without_data(graph)
    for name, value in initializers.items():
        _declare(model, name, value).raw_data = value.tobytes()
    return model


def save_onnx(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Weights that are too large for one file go beside it, under its name followed by `.data`."""
    file, (model, initializers) = Path(path), _without_data(graph)
    outside: dict[str, Array] = {}
    if sum(value.nbytes for value in initializers.values()) + model.ByteSize() > MOST_INLINE_BYTES:
        outside = {name: value for name, value in initializers.items() if value.nbytes > SMALL_BYTES}
        _write_data(model, outside, file.with_name(file.name + ".data"))
    for name, value in initializers.items():
        if name not in outside:
            _declare(model, name, value).raw_data = value.tobytes()
    file.write_bytes(model.SerializeToString(deterministic=True))


def _without_data(graph: Graph) -> tuple[onnx.ModelProto, dict[str, Array]]:
    writer = Writer(graph)
    write_nodes(writer, graph)
    writer.finish(graph.outputs)
    inputs = [_value_info(name, graph.types[name]) for name in graph.inputs]
    outputs = [_value_info(public, graph.types[name]) for public, name in graph.outputs.items()]
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    if any(node.domain == CUSTOM_DOMAIN for node in writer.nodes):
        opsets.append(onnx.helper.make_opsetid(CUSTOM_DOMAIN, 1))
    body = onnx.helper.make_graph(writer.nodes, "octavo", inputs, outputs)
    model = onnx.helper.make_model(body, ir_version=IR_VERSION, opset_imports=opsets, producer_name="octavo")
    lock.attach(model, graph, writer)
    return model, writer.initializers


def _value_info(name: str, kind: TensorType) -> onnx.ValueInfoProto:
    shape = [repr(dim) if isinstance(dim, Expr) else dim for dim in kind.shape]
    return onnx.helper.make_tensor_value_info(name, element_type(kind.dtype), shape)


def _declare(model: onnx.ModelProto, name: str, value: Array) -> onnx.TensorProto:
    return model.graph.initializer.add(name=name, data_type=element_type(value.dtype), dims=value.shape)


def _write_data(model: onnx.ModelProto, initializers: Mapping[str, Array], file: Path) -> None:
    with file.open("wb") as stream:
        for name, value in initializers.items():
            stream.write(bytes(-stream.tell() % PAGE_BYTES))  # so that a reader can map it
            tensor = _declare(model, name, value)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, entry in {"location": file.name, "offset": stream.tell(), "length": value.nbytes}.items():
                tensor.external_data.add(key=key, value=str(entry))
            stream.write(np.ascontiguousarray(value).data)
