"""The part of manifest.json that says how to call a bundle."""

import hashlib
import json
import os
import re
from typing import Any, NamedTuple

import numpy as np

from runtime.errors import LoadError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


class Size(NamedTuple):
    """A symbolic dimension."""

    name: str
    low: int
    high: int
    given: bool  # by the inputs' shapes; otherwise the run finds it


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]  # text is the name of a size, or a formula of them
    max_bytes: int
    counted: bool  # its shape is known only after the run


class Manifest(NamedTuple):
    library: str
    library_sha256: str
    platform: str
    prefix: str
    sizes: tuple[Size, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    metadata: dict[str, str]
    prepared_bytes: int
    arena_bytes: int
    scratch_bytes: int
    max_steps: int
    constants: dict[str, Any]  # the inputs that the build fixed
    state: dict[str, str]  # from input to output
    stream_bytes: int

    @property
    def state_inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor.name in self.state]

    def without_state(self) -> "Manifest":
        """As a stream's caller sees the model."""
        inputs = tuple(tensor for tensor in self.inputs if tensor.name not in self.state)
        return self._replace(inputs=inputs, outputs=tuple(x for x in self.outputs if x.name not in self.state.values()))


def read_manifest(folder: str) -> Manifest:
    facts = read_facts(folder)
    try:
        library = facts["library"]
        if not _PLAIN_NAME.fullmatch(name := library["file"]):
            raise ValueError(f"its library, {name!r}, is not a file in the bundle's own folder")
        return Manifest(
            os.path.join(folder, name),
            library.get("sha256") or facts["files"][name],  # before 0.3.0 it stood only among the files
            library["platform"],
            facts["prefix"],
            tuple(Size(**size) for size in facts["sizes"]),
            tuple(map(_tensor, facts["inputs"])),
            tuple(map(_tensor, facts["outputs"])),
            dict(facts.get("metadata", {})),  # before 0.3.0 there was none
            state=dict(facts.get("state", {})),
            stream_bytes=facts.get("stream_bytes", 0),
            **facts["capacities"],
            constants=facts.get("settings", {}).get("constants", {}),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, error) from error


def read_facts(folder: str) -> dict[str, Any]:
    """All of manifest.json, if it is whole. It sizes the memory that the library writes to, so no digit may change."""
    path = os.path.join(folder, MANIFEST)
    try:
        with open(path, "rb") as file:
            facts = json.load(file)
        if (version := facts["format_version"]) != FORMAT_VERSION:
            raise LoadError(
                f"{folder} is a bundle of format {version}, but this runtime reads format {FORMAT_VERSION}; "
                "compile its quantized.onnx again with this version of Octavo"
            )
        if "checksum" in facts and facts["checksum"] != _checksum(facts):  # before 0.3.0 there was none
            raise ValueError("it does not match its checksum")
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}; give the folder that 'output' names") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(folder, error) from error
    return facts


def sealed_text(facts: dict[str, Any]) -> bytes:
    """The content of a manifest.json that holds these facts and their checksum."""
    return json.dumps(facts | {"checksum": _checksum(facts)}, indent=2).encode() + b"\n"


def _checksum(facts: dict[str, Any]) -> str:
    others = {key: value for key, value in facts.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(others, sort_keys=True).encode()).hexdigest()


def _damaged(folder: str, error: Exception) -> LoadError:
    path = os.path.join(folder, MANIFEST)
    return LoadError(f"{path} is damaged, or is not Octavo's ({error!r}); copy the whole bundle again")


def _tensor(facts: dict[str, Any]) -> Tensor:
    return Tensor(**facts)._replace(dtype=np.dtype(facts["dtype"]), shape=tuple(facts["shape"]))
