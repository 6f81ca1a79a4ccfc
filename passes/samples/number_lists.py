"""An array from a text file of numbers, which does not say its shape."""

import math
import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from ir import Array, UserError
from passes.samples.slots import Slot
from passes.support.text import read_text

_HEADER = re.compile(r"\n[ \t]*# .*")  # as np.savetxt writes one
_QUOTED = re.compile(r'"([^\s",;]+)"')
_EMPTY_CELL = re.compile(r"[\n,][ \t]*,[ \t]*[^,\s]")


def read_numbers(path: Path, slot: Slot) -> Array:
    """Numbers between white space, commas or semicolons, in the input's shape."""
    text = _HEADER.sub("\n", "\n".join(["", *read_text(path).splitlines()]))
    text = _QUOTED.sub(r"\1", text)
    if "," not in text:  # beside semicolons, commas would be decimal ones
        text = text.replace(";", ",")

    def refusal(cause: str, end: int) -> UserError:
        line = text.count("\n", 0, end)
        cure = "Write only numbers, with white space or commas between them."
        return UserError(cause, place=f"{path}:{line}", cure=cure)

    if "," in text and (cell := _EMPTY_CELL.search(text)):
        raise refusal("a number is missing before a comma", cell.end())
    words = text.replace(",", " ").split()
    unread = iter(words)  # what is left of it tells which word failed, at no cost to a good file
    try:
        numbers = np.array(list(map(float if slot.dtype.kind == "f" else _exactly, unread)))
    except ValueError:
        word = words[-1 - len(list(unread))]
        found = next(each for each in re.finditer(r"[^,\s]+", text) if each[0] == word)
        raise refusal(f"{word[:40]!r} is no number", found.end()) from None
    return numbers.reshape(_shape_of(len(numbers), slot, str(path)))


def _exactly(word: str) -> float:
    """A float would round an int64."""
    number = float(word)
    if abs(number) <= 2**64 and (exact := Decimal(word)) == int(exact):
        return int(exact)
    return number


def _shape_of(count: int, slot: Slot, place: str) -> list[int]:
    if not slot.axes:
        return [count]
    row = [axis.size or -1 for axis in slot.axes[1:]]
    if row.count(-1) > 1:
        cure = "Fix the sizes under `shapes`, or save the sample as .npy."
        raise UserError(f"a list of numbers does not tell the sizes, and {slot}", place=place, cure=cure)
    size = abs(math.prod(row))
    if count and count % size == 0:
        if -1 in row:
            return [slot.batch if count % (size * slot.batch) == 0 else 1, *row]
        if count == size or slot.axes[0].admits(count // size):
            return [-1, *row]
    cure = "Write one number for each element, with a point for decimals."
    raise UserError(f"the file holds {count} numbers, but {slot}", place=place, cure=cure)
