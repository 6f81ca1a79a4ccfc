"""Knowing a model by its content, and where a recording keeps it."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

# What a model's folder holds.
MODEL, CONFIG, SAMPLES, SIZES, BUNDLE = "model/model.onnx", "config.yaml", "samples", "sizes", "bundle"

_KEY_DIGITS = 16
# The protobuf encoding of the entry that names a tensor's external file, up to the name's length, which is a varint.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


@dataclass(frozen=True)
class ModelSource:
    """What a session was made from."""

    origin: Path | bytes
    data_files: tuple[str, ...]  # of external weights, from the model's folder
    key: str

    @classmethod
    def of(cls, path_or_bytes: str | os.PathLike[str] | bytes) -> "ModelSource":
        if isinstance(path_or_bytes, bytes):
            return cls(path_or_bytes, (), hashlib.sha256(path_or_bytes).hexdigest()[:_KEY_DIGITS])
        path = Path(path_or_bytes).absolute()
        content = path.read_bytes()
        digest, data_files = hashlib.sha256(content), _data_files(content, path.parent)
        for name in data_files:  # two models may differ only there
            with (path.parent / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return cls(path, data_files, digest.hexdigest()[:_KEY_DIGITS])

    @property
    def title(self) -> str:
        return f"the model {self.key}" if isinstance(self.origin, bytes) else self.origin.name

    def folder_in(self, recording: Path) -> Path:
        """Its name starts like the file's, for people. Only the key after that counts."""
        stem = "model" if isinstance(self.origin, bytes) else re.sub(r"[^\w-]", "_", self.origin.stem)[:40]
        return min(recording.glob(f"*-{self.key}"), default=recording / f"{stem}-{self.key}")

    def copy_to(self, file: Path) -> None:
        """The file appears last and whole, so a copy that has it is complete."""
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{os.getpid()}")
        if isinstance(self.origin, bytes):
            draft.write_bytes(self.origin)
        else:
            for name in self.data_files:
                (file.parent / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.origin.parent / name, file.parent / name)
            shutil.copyfile(self.origin, draft)
        draft.replace(file)


def _data_files(model: bytes, folder: Path) -> tuple[str, ...]:
    """Found by their encoding, since the runtime does without onnx and protobuf."""
    names = set()
    for found in _LOCATION.finditer(model):
        length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(found[1]))
        names.add(model[found.end() : found.end() + length].decode(errors="replace"))
    inside = (name for name in names if not os.path.isabs(name) and ".." not in Path(name).parts)
    return tuple(sorted(name for name in inside if os.path.isfile(folder / name)))
