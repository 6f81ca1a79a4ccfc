"""The part of manifest.json that says how to call a bundle."""

import json
import os
from typing import Any, NamedTuple

import numpy as np

from runtime.errors import LoadError

FORMAT_VERSION = 1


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
    library_bytes: int
    platform: str
    prefix: str
    sizes: tuple[Size, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    prepared_bytes: int
    arena_bytes: int
    scratch_bytes: int
    max_steps: int


def read_manifest(folder: str) -> Manifest:
    path = os.path.join(folder, "manifest.json")
    try:
        with open(path, "rb") as file:
            facts = json.load(file)
        if (version := facts["format_version"]) != FORMAT_VERSION:
            raise LoadError(
                f"{folder} is a bundle of format {version}, but this runtime reads format {FORMAT_VERSION}; "
                "compile its quantized.onnx again with this version of Octavo"
            )
        library = facts["library"]
        return Manifest(
            os.path.join(folder, library["file"]),
            library["bytes"],
            library["platform"],
            facts["prefix"],
            tuple(Size(**size) for size in facts["sizes"]),
            tuple(map(_tensor, facts["inputs"])),
            tuple(map(_tensor, facts["outputs"])),
            **facts["capacities"],
        )
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}; give the folder that 'output' names") from error
    except (ValueError, KeyError, TypeError) as error:
        raise LoadError(f"{path} is damaged, or is not Octavo's ({error!r}); compile the model again") from error


def _tensor(facts: dict[str, Any]) -> Tensor:
    return Tensor(**facts)._replace(dtype=np.dtype(facts["dtype"]), shape=tuple(facts["shape"]))
