"""Where samples wait: in a temporary file, so that memory does not grow with their number."""

import hashlib
import pickle
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import runtime
from ir import Array, UserError

Sample: TypeAlias = dict[str, Array]  # one run's inputs, by name


class Store:
    def __init__(self) -> None:
        self.shapes: list[dict[str, tuple[int, ...]]] = []
        self.places: list[str] = []  # where each came from
        self._ends = [0]
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the store)
        weakref.finalize(self, self._file.raw.close)

    def __len__(self) -> int:
        return len(self.shapes)

    def append(self, sample: Sample, place: str) -> None:
        try:
            pickle.dump(sample, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            cure = "Free some space, point TMPDIR at a larger disk, or set `calibration.limit`."
            cause = f"the samples cannot be kept: {error.strerror}"
            raise UserError(cause, place=tempfile.gettempdir(), cure=cure) from None
        self._ends.append(self._file.tell())
        self.places.append(place)
        self.shapes.append({name: array.shape for name, array in sample.items()})

    def read(self, index: int) -> Sample:
        with self._lock:
            self._file.seek(self._ends[index])
            return pickle.load(self._file)


@dataclass(frozen=True)
class Samples(Sequence[Sample]):
    """Some of a store's samples. Each is read when it is asked for, and belongs to the caller."""

    read: Callable[[int], Sample]
    places: Sequence[str]
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return (
            replace(self, indices=self.indices[index]) if isinstance(index, slice) else self.read(self.indices[index])
        )


def place_of(samples: Sequence[Sample], index: int) -> str:
    return samples.places[samples.indices[index]] if isinstance(samples, Samples) else f"sample {index}"


def name_of(samples: Sequence[Sample], index: int) -> str:
    """Its place, less what depends on where the files are: for what goes into a bundle."""
    return re.split(r"[/\\]|, (?=sample \d)", place_of(samples, index))[-1]


@contextmanager
def naming(samples: Sequence[Sample], index: int) -> Iterator[None]:
    """Say which sample it is if a model refuses it, as for a token outside its table."""
    try:
        yield
    except runtime.InputError as error:
        cure = (
            "Mend it, or leave it out. Tokens must come from the model's own tokenizer.\n"
            "If its size should do, the export fixed that size: export the model again."
        )
        raise UserError(f"the sample is refused: {error}", place=place_of(samples, index), cure=cure) from None


def fingerprint(sample: Sample) -> str:
    digest = hashlib.sha256()
    for name, array in sample.items():
        digest.update(repr((name, array.dtype.str, array.shape)).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
