"""The classes of the validation samples."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ir import UserError
from passes.support.text import read_text

_LINE = re.compile(
    r"""
    (?: "? (?P<file> .+? ) "? \s* [\s,;] \s* )??                     # perhaps a file, and a separator
    "? (?P<label> [0-9][0-9.]* (?: [eE] \+? [0-9]{1,2} )? ) "?       # the class; np.savetxt writes 3 as 3.0e+00
    [\s,;]*                                                          # a spreadsheet's empty cells
    """,
    re.VERBOSE,
)
_FILE_COLUMNS, _CLASS_COLUMNS = ("file", "filename", "image", "path"), ("class", "label", "target")
_FORMAT = 'Write "file class", or only "class", on each line. A class is a whole number from 0.'


def read_labels(path: Path, names: Sequence[str], rows: int) -> list[int]:
    """A class for each of the named samples, or, from a plain list, for each of their batch rows."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line.strip(",; \t") and not line.startswith("#")]
    if len(lines) > 1 and not re.search("[0-9]", lines[0][1]):
        lines = _under_header(lines[0][1], lines[1:], path)
    entries = [_parse(line, f"{path}:{number}") for number, line in lines]
    if any(file for file, _ in entries):
        if bare := [number for (number, _), (file, _) in zip(lines, entries) if not file]:
            raise UserError("this line names no file, though others do", place=f"{path}:{bare[0]}", cure=_FORMAT)
        return _by_name(entries, names, str(path))
    if len(entries) not in (len(names), rows):
        cause = f"there are {len(entries)} labels for {len(names)} samples"
        raise UserError(cause, place=str(path), cure="Give one for each sample of `validation.data`, in their order.")
    return [label for _, label in entries]


def _under_header(header: str, lines: list[tuple[int, str]], path: Path) -> list[tuple[int, str]]:
    """If the header names the columns of the file and the class, and they are not yet so: only those, in that order."""
    delimiter = max(",;\t", key=header.count)
    [names] = csv.reader([header.lower()], delimiter=delimiter, skipinitialspace=True)
    files = [index for index, name in enumerate(names) if name in _FILE_COLUMNS]
    classes = [index for index, name in enumerate(names) if name in _CLASS_COLUMNS]
    if len(files) != 1 or len(classes) != 1 or (len(names) == 2 and files < classes):
        return lines
    chosen = []
    for number, line in lines:
        [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if len(cells) <= max(*files, *classes):
            raise UserError("the line has fewer cells than the header", place=f"{path}:{number}", cure=_FORMAT)
        chosen.append((number, f"{cells[files[0]]},{cells[classes[0]]}"))
    return chosen


def _parse(line: str, place: str) -> tuple[str, int]:
    found = _LINE.fullmatch(line)
    if not found or found["label"].count(".") > 1 or not _is_class(float(found["label"])):
        raise UserError(f"the line does not end in a class: {line[:80]!r}", place=place, cure=_FORMAT)
    return found["file"] or "", int(float(found["label"]))


def _is_class(number: float) -> bool:
    return number.is_integer() and number < 2**31


def _aliases(file: str) -> list[str]:
    """The ways to name a file, the most exact first: ever fewer folders, then the same without the suffix."""
    path = PurePosixPath(unicodedata.normalize("NFC", file).replace("\\", "/"))
    tails = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
    return tails + [tail.removesuffix(path.suffix) for tail in tails]


def _by_name(entries: Sequence[tuple[str, int]], names: Sequence[str], place: str) -> list[int]:
    exact: dict[str, set[int]] = defaultdict(set)
    loose: dict[str, set[int]] = defaultdict(set)
    for file, label in entries:
        for index, alias in enumerate(_aliases(file)):
            (loose if index else exact)[alias].add(label)
    labels: list[int] = []
    for name in names:
        aliases = _aliases(name)
        # Either the sample's name ends in the line's, or the line's ends in the sample's.
        found = next((exact[alias] for alias in aliases if alias in exact), None) or loose[next(iter(aliases), "")]
        if len(found) != 1:
            cause = f"the sample {name!r} has " + (f"several classes: {sorted(found)}" if found else "no label")
            raise UserError(cause, place=place, cure="Give each file of `validation.data` one line, under its path.")
        labels += found
    return labels
