"""A bundle behind the interface of onnxruntime.InferenceSession."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runtime.errors import InputError, LoadError
from runtime.inputs import Array
from runtime.manifest import Tensor
from runtime.model import load

PROVIDER = "CPUExecutionProvider"  # programs look for this name
_ONNX_NAMES = {"float32": "float", "float64": "double"}  # the other types have numpy's


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the ONNX model declares it."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class InferenceSession:
    """Of the options, only `intra_op_num_threads` counts. Providers are accepted and ignored."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str],
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **other_options: Any,
    ) -> None:
        if isinstance(path_or_bytes, bytes) or os.path.isfile(path_or_bytes):
            raise LoadError("this session opens a bundle, not an ONNX model; compile it, and give the bundle's folder")
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        self.model = load(path_or_bytes, threads if threads > 0 else None)
        self._dtypes = {tensor.name: tensor.dtype for tensor in self.model.inputs}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        """The named outputs, in that order. With no names, all of them."""
        outputs = self.model.run(as_arrays(input_feed, self._dtypes))
        try:
            return [outputs[name] for name in output_names or outputs]
        except KeyError as error:
            raise InputError(f"{error} is not an output; the model gives {list(outputs)}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(tensor, self.model.origin.get("inputs", {})) for tensor in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(tensor, self.model.origin.get("outputs", {})) for tensor in self.model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        facts = {key: value for key, value in self.model.origin.items() if key not in ("inputs", "outputs")}
        return ModelMetadata(**facts, custom_metadata_map=dict(self.model.metadata))

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """A bundle runs on the CPU, whatever is asked for."""


def onnx_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name)})"


def as_arrays(feed: Mapping[str, Any], dtypes: Mapping[str, np.dtype[Any]]) -> dict[str, Any]:
    """As ONNX Runtime takes a feed: a list gets its input's type, an OrtValue is read, and an array stays as it is."""
    arrays = dict(feed)
    for name, value in feed.items():
        if isinstance(value, list) and name in dtypes:
            try:
                arrays[name] = np.array(value, dtypes[name])
            except (ValueError, TypeError, OverflowError) as error:
                raise InputError(f"input {name!r} is not an array of {dtypes[name]}: {error}") from error
        elif type(value).__name__ == "OrtValue":
            arrays[name] = value.numpy()
    return arrays


def _node_arg(tensor: Tensor, declared: Mapping[str, Any]) -> NodeArg:
    """The bundle's own shape serves if the model gave none, or if `image.embed` has replaced the input."""
    kind, facts = onnx_type(tensor.dtype), declared.get(tensor.name, {})
    shape = facts.get("shape") or ()
    is_as_declared = facts.get("type") == kind and len(shape) == len(tensor.shape)
    return NodeArg(tensor.name, kind, list(shape if is_as_declared else tensor.shape))
