"""Where samples wait: in a temporary file, so that memory does not grow with their number."""

import hashlib
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ir import UserError
from passes.context import Sample


class Store:
    def __init__(self) -> None:
        self.shapes: list[dict[str, tuple[int, ...]]] = []
        self._ends = [0]
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the store)
        weakref.finalize(self, self._file.raw.close)

    def __len__(self) -> int:
        return len(self.shapes)

    def append(self, sample: Sample) -> None:
        try:
            pickle.dump(sample, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            cure = "Free some space, point TMPDIR at a larger disk, or set `calibration.limit`."
            cause = f"the samples cannot be kept: {error.strerror}"
            raise UserError(cause, place=tempfile.gettempdir(), cure=cure) from None
        self._ends.append(self._file.tell())
        self.shapes.append({name: array.shape for name, array in sample.items()})

    def read(self, index: int) -> Sample:
        with self._lock:
            self._file.seek(self._ends[index])
            return pickle.load(self._file)


@dataclass(frozen=True)
class Samples(Sequence[Sample]):
    """Some of a store's samples. Each is read when it is asked for, and belongs to the caller."""

    read: Callable[[int], Sample]
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return Samples(self.read, self.indices[index]) if isinstance(index, slice) else self.read(self.indices[index])


def fingerprint(sample: Sample) -> str:
    digest = hashlib.sha256()
    for name, array in sample.items():
        digest.update(repr((name, array.dtype.str, array.shape)).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
