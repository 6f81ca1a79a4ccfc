"""The part of manifest.json that says what a bundle was made from, and comparing two bundles."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import PIL

import passes
from ir import UserError
from passes.config.settings import Config
from passes.driver.folder import files_in, read_manifest
from runtime.manifest import MANIFEST, sealed_text

_PATHS: dict[str, Any] = {
    **dict.fromkeys(["model", "output", "compiler", "plugins"], True),
    "calibration": {"data"},
    "text": True,
    "validation": {"data", "labels", "metric"},
    "passes": {"__all__": {"use"}},
}


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"the file cannot be read: {error.strerror}", place=str(path), cure="Check its path.") from None


def settings_of(config: Config) -> dict[str, Any]:
    """All that is not a path, defaults included."""
    settings = json.loads(json.dumps(config.model_dump(exclude=_PATHS, warnings=False), default=_spell))
    for custom, record in zip(config.passes, settings["passes"]):
        record["use"] = getattr(custom.use, "name", None) or _spell(custom.use)
    return settings


def tool_versions() -> dict[str, str]:
    return {"octavo": passes.__version__, "numpy": np.__version__, "onnx": onnx.__version__, "pillow": PIL.__version__}


def complete_manifest(folder: Path, provenance: Mapping[str, Any]) -> None:
    """Add to what codegen wrote."""
    files = {name: hash_file(folder / name) for name in files_in(folder) if name != MANIFEST}
    manifest = {**json.loads((folder / MANIFEST).read_bytes()), **provenance, "files": files}
    (folder / MANIFEST).write_bytes(sealed_text(manifest))


def differences(bundle: Path, fresh: Path) -> Iterator[str]:
    """How a bundle differs from a fresh build: first in what it was made from, then file by file."""
    old, new = read_manifest(bundle), read_manifest(fresh)
    for part in ("sources", "settings", "tools"):
        yield from _changes(part, old.get(part), new[part])
    for name in sorted({*old.get("files", ()), *files_in(fresh)}):
        if not (fresh / name).is_file():
            yield f"{name} is no longer written"
        elif not (bundle / name).is_file():
            yield f"{name} is missing"
        elif hash_file(bundle / name) != hash_file(fresh / name):
            yield f"{name} differs"


def _changes(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from _changes(f"{key}.{name}", old.get(name), new.get(name))
    elif old != new:
        yield f"{key} was {json.dumps(old)} and is now {json.dumps(new)}"


def _spell(value: Any) -> Any:
    """What JSON cannot hold, without the address or the folder that its `repr` may have."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.name if isinstance(value, Path) else getattr(value, "__name__", type(value).__name__)
