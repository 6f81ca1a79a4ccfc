"""From files to protos, and from protos to arrays."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ir.errors import UserError
from ir.limits import MOST_TENSOR_BYTES, enforce
from ir.tensors import Array

_FETCH_AGAIN = "Download or export the model again."
_LFS_POINTER = b"version https://git-lfs"
_IMPOSTORS = [  # the offset and bytes of a signature, what the file is, and the cure
    (0, _LFS_POINTER, "a Git LFS pointer", "Run `git lfs pull` to fetch the model itself."),
    (
        0,
        b"PK\x03\x04",
        "a zip archive, such as a PyTorch or Keras file",
        "Export it to ONNX, as torch.onnx.export does.",
    ),
    (0, b"\x80\x02", "a pickle, such as a PyTorch file", "Export it to ONNX, as torch.onnx.export does."),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", "Convert it with tf2onnx."),
    (4, b"TFL3", "a TFLite model", "Convert it with tf2onnx."),
    (4, b"ORTM", "in ONNX Runtime's own format", "Use the .onnx file that it was made from."),
    (8, b'{"', "a safetensors file, which holds weights and no graph", "Export the model to ONNX."),
    (0, b"<", "a web page or other markup", "Download the raw file."),
]


def read_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The model in a file. External data is checked, but stays on disk until `tensor_value` reads it."""
    file = Path(path)
    try:
        data = file.read_bytes()
    except OSError as error:
        cure = "Set `model:` to the path of an ONNX file."
        raise UserError(f"the model cannot be read: {error.strerror}", place=str(file), cure=cure) from None
    model = _parse(data, str(file))
    for tensor in _external_tensors(model):
        _set_folder(tensor, file.parent.absolute())
        _check_external(tensor, str(file))
    return model


def external_files(model: onnx.ModelProto) -> list[Path]:
    """The files that hold a model's external data, in the order of first use."""
    return list(dict.fromkeys(_extent(tensor)[0] for tensor in _external_tensors(model)))


def tensor_value(tensor: onnx.TensorProto) -> Array:
    """A tensor of a model from `read_model`, wherever its data is."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    enforce(math.prod(tensor.dims) * dtype.itemsize, MOST_TENSOR_BYTES, f"the size in bytes of {tensor.name!r}")
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return onnx.numpy_helper.to_array(tensor)
    file, offset, length = _extent(tensor)
    if dtype.isbuiltin == 1:
        return np.fromfile(file, dtype, math.prod(tensor.dims), offset=offset).reshape(tensor.dims)
    packed = np.fromfile(file, np.uint8, length or -1, offset=offset).tobytes()  # onnx knows how 4-bit types unpack
    return onnx.numpy_helper.to_array(onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def bodies_of(nodes: Iterable[onnx.NodeProto]) -> list[onnx.GraphProto]:
    """The subgraphs that these very nodes hold."""
    return [attribute.g for node in nodes for attribute in node.attribute if attribute.HasField("g")]


def _parse(data: bytes, place: str) -> onnx.ModelProto:
    if not data:
        raise UserError("the model file is empty", place=place, cure=_FETCH_AGAIN)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if model.graph.output and model.opset_import and _names_are_text(model.graph):
        return model
    for offset, signature, kind, cure in _IMPOSTORS:
        if data.startswith(signature, offset):
            raise UserError(f"the file is not an ONNX model: it is {kind}", place=place, cure=cure)
    if model.HasField("graph") and model.opset_import and not model.graph.output:
        raise UserError("the model has no outputs", place=place, cure=_FETCH_AGAIN)
    raise UserError("the file is truncated or damaged, or is not an ONNX model", place=place, cure=_FETCH_AGAIN)


def _names_are_text(graph: onnx.GraphProto) -> bool:
    """protobuf hands over a name that is not UTF-8 as bytes."""
    names = [each.name for each in (*graph.input, *graph.output, *graph.initializer)]
    names += [name for node in all_nodes(graph.node) for name in (node.name, *node.output)]
    return all(isinstance(name, str) for name in names)


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    attributes = [attribute for node in nodes for attribute in node.attribute]
    tensors = [attribute.t for attribute in attributes]
    for graph in (model.graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))):
        tensors += [
            *graph.initializer,
            *(x for sparse in graph.sparse_initializer for x in (sparse.values, sparse.indices)),
        ]
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _set_folder(tensor: onnx.TensorProto, folder: Path) -> None:
    """The last entry for a key counts, so this overrides any folder that the file itself names."""
    tensor.external_data.add(key="basepath", value=os.fsencode(folder).hex())  # a path need not be valid UTF-8


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _extent(tensor: onnx.TensorProto) -> tuple[Path, int, int]:
    """The file, the offset and the length, which is 0 if it is not given."""
    entries = _entries(tensor)
    folder = os.fsdecode(bytes.fromhex(entries.get("basepath", "")))
    return Path(folder, entries["location"]), int(entries.get("offset", 0)), int(entries.get("length", 0))


def _check_external(tensor: onnx.TensorProto, model_path: str) -> None:
    place, entries = f"{model_path}, tensor {tensor.name!r}", _entries(tensor)
    location = entries.get("location")
    if not (
        location and isinstance(location, str) and all(entries.get(k, "0").isdigit() for k in ("offset", "length"))
    ):
        raise UserError("the reference to external data is damaged", place=place, cure=_FETCH_AGAIN)
    # Only the text is checked: symbolic links may lead anywhere, as they do in the Hugging Face cache.
    if Path(location).is_absolute() or ".." in Path(location).parts:
        cure = "Save the model again, with its data beside it."
        raise UserError(f"the external data {location!r} is outside the model's folder", place=place, cure=cure)
    file, offset, length = _extent(tensor)
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        cure = f"Put the file {location!r}, which came with the model, beside it."
        raise UserError(f"the external data {location!r} is missing or unreadable", place=place, cure=cure)
    if offset + length > (size := file.stat().st_size):
        cause = f"the external data {location!r} is truncated: it has {size:,} bytes, and needs {offset + length:,}"
        raise UserError(cause, place=place, cure="Download it again (with `git lfs pull`, if it is a Git LFS pointer).")
