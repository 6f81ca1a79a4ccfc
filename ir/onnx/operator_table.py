"""The table in docs/operators.md. `python -m ir.onnx.operator_table docs/operators.md` brings it up to date."""

import inspect
import re
import sys
from pathlib import Path

from ir.onnx import operators
from ir.onnx.registry import IMPORTERS

HEADER = "| Operators | Notes |\n| --- | --- |\n"


def table() -> str:
    """A row for each family of operators without a note, then one for each note."""
    families: dict[str, list[str]] = {}
    notes: dict[str, list[str]] = {}
    for (domain, operator), versions in sorted(IMPORTERS.items()):
        newest, name = versions[max(versions)], f"{domain}.{operator}" if domain else operator
        if newest.__module__.startswith(operators.__name__):
            note = " ".join((inspect.getdoc(newest) or "").split())
            (notes.setdefault(note, []) if note else families.setdefault(newest.__module__, [])).append(name)
    rows = [*((names, "") for _, names in sorted(families.items())), *((names, note) for note, names in notes.items())]
    return HEADER + "".join(f"| {', '.join(names)} | {note} |\n" for names, note in rows)


def updated(page: str) -> str:
    return re.sub(re.escape(HEADER) + r"(\|.*\n)*", lambda _: table(), page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
