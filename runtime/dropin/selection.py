"""Keeping a bounded, varied selection of a model's calls, as files in a folder.

Calls are of one *kind* if their sizes and their magnitudes are alike. When the folder is full, the commonest kind gives
up the call with the highest hash. So rare kinds stay, repeats count once, each kind keeps a uniform sample, and of n
calls only about MOST_SAMPLES * log(n) are ever written. The files' names hold all the state, which lets several
processes and later recordings share a folder, and lets the program end in any way.
"""

import hashlib
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.arrays import save_arrays
from runtime.inputs import Array

MOST_SAMPLES = 128  # more hardly improve calibration
MOST_BYTES = 256 << 20  # calibration's time goes with the bytes, and large samples each hold many values
FEWEST_SAMPLES = 4  # however large they are
_FILE_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{8})\.npz")


class Call(NamedTuple):
    """One call of a session's `run`, by the hashes of its inputs and of its kind."""

    digest: str
    kind: str

    @property
    def file_name(self) -> str:
        return f"{self.digest}-{self.kind}.npz"


class Selection:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept = self._listed()

    def offer(self, sample: Mapping[str, Array]) -> None:
        peaks = [_peak(array) for array in sample.values()]
        if any(map(math.isnan, peaks)):  # calibration would refuse it
            return
        call, size = _describe(sample, peaks), sum(array.nbytes for array in sample.values())
        if call in self._kept or call in _surplus(self._kept | {call: size}):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f".{os.getpid()}"
        save_arrays(sample, draft)
        draft.replace(self.folder / call.file_name)
        self._kept = self._listed()  # another process may have added some too
        for each in _surplus(self._kept):
            (self.folder / each.file_name).unlink(missing_ok=True)
            del self._kept[each]

    def _listed(self) -> dict[Call, int]:
        """With their sizes in bytes. Files that the user has added are left alone."""
        kept = {}
        for path in self.folder.glob("*.npz"):
            if found := _FILE_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    kept[Call(*found.groups())] = path.stat().st_size
        return kept


def _surplus(sizes: Mapping[Call, int]) -> list[Call]:
    """The calls that must go for the rest to fit."""
    left, surplus = dict(sizes), []
    while len(left) > MOST_SAMPLES or (len(left) > FEWEST_SAMPLES and sum(left.values()) > MOST_BYTES):
        counts = Counter(call.kind for call in left)
        surplus.append(max(left, key=lambda call: (counts[call.kind], call.digest)))
        del left[surplus[-1]]
    return surplus


def _describe(sample: Mapping[str, Array], peaks: list[float]) -> Call:
    """Sizes within a factor of 2 are alike, and magnitudes within a factor of 4."""
    digest = hashlib.sha256(repr([array.shape for array in sample.values()]).encode())
    for array in sample.values():
        digest.update(array.ravel().data)
    sizes = [size.bit_length() for array in sample.values() for size in array.shape]
    magnitudes = [math.frexp(peak)[1] // 2 if peak else None for peak in peaks]
    return Call(digest.hexdigest()[:16], hashlib.sha256(repr((sizes, magnitudes)).encode()).hexdigest()[:8])


def _peak(array: Array) -> float:
    """The largest magnitude. Integers are mostly indices, whose size means nothing."""
    if array.dtype.kind != "f":
        return 0.0
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))
