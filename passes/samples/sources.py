"""The forms that samples come in. Each becomes a `Source`, which gives them one at a time."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ir import UserError
from passes import plugins
from passes.config import settings as config
from passes.context import LOG
from passes.samples import files, pictures, sample_folders, sentences
from passes.samples.pictures import PictureInput
from passes.samples.slots import Slot, only_slot
from passes.support.parallel import in_parallel

ARRAYS = {".npy", ".npz"}
FORMS = "Give a .npz or .npy file, a folder of pictures or arrays, a .txt file of lines, or file.py:function."


class Entry(NamedTuple):
    name: str  # as a label file would give it
    place: str  # as an error gives it
    values: Any  # not yet checked


@dataclass(frozen=True)
class Source:
    place: str
    entries: Callable[[], Iterable[Entry]]
    files: Mapping[str, Path]  # all that it reads, by names that do not depend on where it lies; none for code
    count: int | None = None
    picture: PictureInput | None = None  # if the entries are pixels
    is_text: bool = False


def open_source(
    data: Any,
    key: str,
    slots: Sequence[Slot],
    image: config.Image,
    limit: int | None = None,
    tokenizer: Path | None = None,
) -> Source:
    """`data` is a path, a function or an iterable. Nothing is read yet."""
    if not isinstance(data, Path):
        place = str(data) if isinstance(data, config.Reference) else key
        return Source(place, lambda: _numbered(itertools.islice(_generated(data, place), limit), place), {})
    if not os.access(data, os.R_OK):
        cause = "it cannot be read" if os.path.exists(data) else "there is no such file or folder"
        raise UserError(cause, place=f"{key}: {data}", cure=f"{FORMS}\nA relative path starts at the config's folder.")
    if data.is_dir():
        return _open_folder(data, _list_files(data), slots, image, limit)
    if data.suffix.lower() in ARRAYS:
        rows = partial(files.read_stack, data, slots)
        return Source(str(data), lambda: _numbered(itertools.islice(rows(), limit), str(data)), {"": data})
    if data.suffix.lower() == ".txt":
        return _open_text(data, slots, tokenizer, limit)
    if data.suffix.lower() in pictures.SUFFIXES:
        return _open_folder(data.parent, [data.name], slots, image, limit)
    raise UserError(f"samples cannot be read from a file named {data.name!r}", place=f"{key}: {data}", cure=FORMS)


def _open_text(path: Path, slots: Sequence[Slot], tokenizer: Path | None, limit: int | None) -> Source:
    if tokenizer is None:
        cure = "Add `text: {tokenizer: tokenizer.json}`, with the file that came with the model."
        raise UserError("the samples are text, and there is no tokenizer", place="text.tokenizer", cure=cure)
    inputs = sentences.TextInputs([slot for slot in slots if not slot.is_optional], tokenizer, str(path))

    def entries() -> Iterator[Entry]:
        lines = itertools.islice(sentences.read_lines(path).items(), limit)
        for index, (number, line) in enumerate(lines):
            place = f"{path}:{number}"
            yield Entry(str(index), place, inputs.encode(line, place))

    return Source(str(path), entries, {"lines": path, "tokenizer": tokenizer}, is_text=True)


def _numbered(samples: Iterable[Any], place: str) -> Iterator[Entry]:
    return (Entry(str(index), f"{place}, sample {index}", values) for index, values in enumerate(samples))


def _generated(data: Any, place: str) -> Iterator[Any]:
    source = plugins.resolve(data)
    with plugins.blame("the source of samples", place):
        samples = source() if callable(source) else source
        if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
            cure = "Yield a dict of arrays for each sample."
            raise UserError(f"it gives a {type(samples).__name__}, not a series of samples", place=place, cure=cure)
        yield from samples


def _open_folder(root: Path, names: list[str], slots: Sequence[Slot], image: config.Image, limit: int | None) -> Source:
    def having(suffixes: set[str]) -> list[str]:
        return [name for name in names if Path(name).suffix.lower() in suffixes]

    def source(
        samples: Mapping[str, Sequence[str]], read: Callable[[str], Any], picture: PictureInput | None = None
    ) -> Source:
        chosen = _choose(list(samples), limit)
        used = {name: root / name for sample in chosen for name in samples[sample]}
        entries = partial(in_parallel, lambda name: Entry(name, str(root / name), read(name)), chosen)
        return Source(str(root), entries, used, len(chosen), picture)

    if parts := sample_folders.find(having(sample_folders.SUFFIXES), slots):
        return source(parts, lambda folder: sample_folders.read(root, folder, parts[folder], slots))
    photos, arrays = having(pictures.SUFFIXES), having(ARRAYS)
    if photos and arrays:
        kept = "pictures" if len(photos) >= len(arrays) else "arrays"
        LOG.warning("the folder of samples has %d pictures and %d arrays; using the %s", len(photos), len(arrays), kept)
    if len(arrays) > len(photos):
        return source({name: [name] for name in arrays}, lambda name: files.read_sample(root / name, slots))
    if photos:
        picture = PictureInput(only_slot(slots, "a picture", str(root)), image)
        return source({name: [name] for name in photos}, lambda name: picture.read(root / name), picture)
    cause = "the folder holds no samples" + (f", only files such as {names[0]!r}" if names else "")
    cure = (
        "Put pictures or .npy or .npz files in it, or a subfolder for each sample, with files named after the inputs:"
    )
    raise UserError(cause, place=str(root), cure=f"{cure} {', '.join(repr(slot.name) for slot in slots)}.")


def _list_files(root: Path) -> list[str]:
    """Every file that is not hidden, relative to the root, following each link to a folder once."""

    def refuse(error: OSError) -> None:
        raise UserError(f"the folder cannot be read: {error.strerror}", place=error.filename, cure="Allow reading it.")

    found, visited = [], set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        found += [Path(folder, name).relative_to(root).as_posix() for name in names if not name.startswith(".")]
    return found


def _choose(names: list[str], limit: int | None) -> list[str]:
    """A limit takes from each subfolder in turn, as they may be classes."""
    names = _in_order(names)
    taken: Counter[str] = Counter()
    place_in_folder = {}
    for name in names:
        place_in_folder[name] = taken[os.path.dirname(name)]
        taken[os.path.dirname(name)] += 1
    chosen = set(sorted(names, key=place_in_folder.__getitem__)[:limit])
    return [name for name in names if name in chosen]


def _in_order(names: list[str]) -> list[str]:
    """By name; or by number, if the names differ only in numbers."""
    if len({re.sub("[0-9]+", "0", name) for name in names}) > 1:
        return sorted(names)
    return sorted(names, key=lambda name: ([int(digits) for digits in re.findall("[0-9]+", name)], name))
