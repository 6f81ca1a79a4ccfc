"""weights.bin: a header that says what the file is, then the arrays, each aligned for use in place."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from passes.codegen.program import ALIGNMENT, Program
from runtime import FORMAT_VERSION

MAGIC = b"OCTAVO\r\n"
CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class WeightsFile:
    """What the library remembers of the file, in order to refuse any other."""

    length: int
    checksum: tuple[int, int]  # as `has_checksum` in ctemplates/bundle/engine.c computes it


def write_weights(program: Program, path: Path) -> WeightsFile:
    length = ALIGNMENT + program.weight_bytes
    with path.open("wb") as file:
        file.write(struct.pack("<8sQQ", MAGIC, FORMAT_VERSION, length))
        for offset, array in program.weights.items():
            file.seek(ALIGNMENT + offset)
            file.write(array.data)
        file.truncate(length)
    total, total_of_totals, countdown = 0, 0, np.arange(CHUNK_BYTES // 4, 0, -1, dtype=np.uint64)
    for chunk in _chunks(path):
        words = np.frombuffer(chunk, "<u4").astype(np.uint64)
        total_of_totals += int(words @ countdown[-len(words) :]) + total * len(words)
        total += int(words.sum())
    return WeightsFile(length, (total % 2**64, total_of_totals % 2**64))


def holds_weights(path: Path, program: Program) -> bool:
    """Whether the file that was written for another target serves this one too."""
    if path.stat().st_size != ALIGNMENT + program.weight_bytes:
        return False
    with path.open("rb") as file:
        for offset, array in program.weights.items():
            file.seek(ALIGNMENT + offset)
            if file.read(array.nbytes) != array.tobytes():
                return False
    return True


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
