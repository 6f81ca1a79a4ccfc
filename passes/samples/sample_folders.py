"""Samples that are each a folder, with a file for each input."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ir import UserError
from passes.samples import files
from passes.samples.number_lists import read_numbers
from passes.samples.slots import Slot, require_inputs
from passes.support.store import Sample

SUFFIXES = {".npy", ".txt", ".pb"}


def find(names: list[str], slots: Sequence[Slot]) -> dict[str, list[str]]:
    """The files by folder, if some are named after inputs. An input's name may itself hold slashes."""
    folders, strays = defaultdict(list), set()
    for name in names:
        stem = f"/{os.path.splitext(name)[0]}"
        endings = [each for slot in slots for each in _spellings(slot) if stem.endswith(f"/{each}")]
        if endings:
            folders[stem.removesuffix(f"/{max(endings, key=len)}").removeprefix("/")].append(name)
        elif re.fullmatch(r"input_\d+\.pb", os.path.basename(name)):
            folders[os.path.dirname(name)].append(name)
        else:
            strays.add(os.path.dirname(name))
    required = [slot for slot in slots if not slot.is_optional]
    arrays = [name for name in names if name.endswith(".npy")]
    if set(folders) <= {""} and len(required) == 1 and len(arrays) > 1:
        return {}  # one of many arrays happens to have the input's name
    # A sample whose files are all misnamed must be reported, not skipped.
    parents = set(map(os.path.dirname, folders))
    siblings = {folder for folder in strays if folder and os.path.dirname(folder) in parents}
    return {folder: folders.get(folder, []) for folder in {*folders, *siblings}}


def _spellings(slot: Slot) -> tuple[str, str]:
    """Not every name is a file's name."""
    return slot.name, re.sub(r'[/\\:*?"<>|]', "_", slot.name)


def read(root: Path, folder: str, names: Sequence[str], slots: Sequence[Slot]) -> Sample:
    sample = {}
    by_name = {spelling.lstrip("/"): slot for slot in slots for spelling in _spellings(slot)}
    for path in (root / name for name in sorted(names)):
        stem = os.path.splitext(path.relative_to(root / folder).as_posix())[0]
        if path.suffix.lower() == ".pb":
            name, values = files.read_tensor(path)
            by_position = {f"input_{index}": slot for index, slot in enumerate(slots)}
            slot = by_name.get(name) or by_position.get(stem) or by_name.get(stem)
        elif path.suffix.lower() == ".txt":
            slot = by_name[stem]
            values = read_numbers(path, slot)
        else:
            slot = by_name[stem]
            [values] = files.read_sample(path, [slot]).values()
        if slot and slot.name in sample:
            cause = f"this is a second file for the input {slot.name!r}"
            raise UserError(cause, place=str(path), cure="Keep one file for each input.")
        sample[slot.name if slot else path.name] = values
    require_inputs(slots, [*sample, *sorted(os.listdir(root / folder))], str(root / folder))
    return sample
