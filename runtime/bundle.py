"""Reading a bundle's files, which are checked before any of their code runs."""

import hashlib
import os
from types import SimpleNamespace
from typing import Any, NamedTuple

from runtime import binding
from runtime.errors import Error, LoadError
from runtime.manifest import MANIFEST, Manifest, read_facts, read_manifest, sealed_text
from runtime.system import allocate


class Bundle(NamedTuple):
    manifest: Manifest
    library: SimpleNamespace
    memory: Any  # room for the prepared weights, and then the content of weights.bin
    weight_bytes: int


def read_bundle(folder: str) -> Bundle:
    """A build swaps the whole folder for another. If it does so meanwhile, the files may be of both: start again."""
    while True:
        before = _identity(folder)
        try:
            manifest = read_manifest(folder)
            library = _open_library(manifest)
            bundle = Bundle(manifest, library, *_read_weights(folder, manifest.prepared_bytes))
        except LoadError:
            if _identity(folder) == before:
                raise
        else:
            if _identity(folder) == before:
                return bundle


def seal(folder: str) -> None:
    """Accept the bundle's library as it is now, after it has been stripped or signed."""
    manifest, facts = read_manifest(folder), read_facts(folder)
    content = _read_library(manifest.library)
    facts["library"] |= {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    path = os.path.join(folder, MANIFEST)
    draft = f"{path}.{os.getpid()}"
    try:
        with open(draft, "xb") as file:
            file.write(sealed_text(facts))
        os.replace(draft, path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


def check_library(manifest: Manifest) -> None:
    if hashlib.sha256(_read_library(manifest.library)).hexdigest() != manifest.library_sha256:
        raise LoadError(
            f"{manifest.library} is not the library that was built. If it is damaged, copy the whole bundle again; "
            "if you stripped or signed it, run `python -m runtime seal` on its folder"
        )


def _identity(folder: str) -> tuple[int, int] | None:
    """Of the manifest. With its time, since a new file may get the inode of a deleted one."""
    try:
        status = os.stat(os.path.join(folder, MANIFEST))
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _read_library(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise _unreadable(path, error) from error


def _open_library(manifest: Manifest) -> SimpleNamespace:
    check_library(manifest)
    functions = binding.FUNCTIONS | (binding.STREAM_FUNCTIONS if manifest.state else {})
    try:
        return binding.open_functions(manifest.library, f"{manifest.prefix}_", functions)
    except (OSError, AttributeError) as error:  # the second is for a function that it lacks
        raise LoadError(
            f"this system cannot load {manifest.library}, which was built for {manifest.platform}; "
            f"compile the bundle's quantized.onnx here ({error})"
        ) from error


def _read_weights(folder: str, room: int) -> tuple[Any, int]:
    """Memory with `room` bytes and then the file, and the file's length. Unlike a mapping, a copy gets huge pages."""
    path = os.path.join(folder, "weights.bin")
    try:
        with open(path, "rb") as file:
            memory = allocate(room + os.fstat(file.fileno()).st_size)
            return binding.ffi.from_buffer(memory), file.readinto(memory[room:])
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: str, error: OSError) -> LoadError:
    return LoadError(f"cannot read {path}: {error.strerror}; copy the whole bundle again")
