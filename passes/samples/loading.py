"""Reading every sample once: checked, fitted to the inputs, gathered into batches and put in a store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ir import Array, UserError
from ir.graph import SEED
from passes.context import Context
from passes.samples.advice import SampleSummary
from passes.samples.labels import read_labels
from passes.samples.pictures import PictureInput
from passes.samples.slots import Slot, fit, only_slot
from passes.samples.sources import Entry, Source
from passes.support import cache
from passes.support.picking import held_back
from passes.support.store import Sample, Samples, Store, fingerprint


@dataclass
class Loaded:
    """The samples of one source, as the model's runs take them."""

    picture: PictureInput | None  # if the store holds pixels
    is_embedded: bool
    store: Store = field(default_factory=Store)
    names: list[str] = field(default_factory=list)  # of the user's samples, of which a run may take several
    order: list[int] = field(default_factory=list)  # their indices, as they lie in the store
    digest: str = ""
    defaults: Sample = field(default_factory=dict)  # of the optional inputs that not every sample may supply
    start: Callable[[Sample], Sample] = lambda sample: {}  # the state that a sample leaves out, as a stream starts
    carried: Store | None = None  # for each sample, the state that those before it left
    is_seeded: bool = False  # the model is random: each sample has its own seed, so that float and int8 draw alike

    def read(self, index: int) -> Sample:
        sample = self.store.read(index) if self.is_embedded else self.as_declared(index)
        return {**sample, SEED: np.array(index, np.int64)} if self.is_seeded else sample

    def as_declared(self, index: int) -> Sample:
        """As the ONNX model takes it."""
        sample = self.store.read(index)
        if self.picture:
            sample = {name: self.picture.normalise(pixels) for name, pixels in sample.items()}
        carried = self.carried.read(index) if self.carried else {}
        return {**self.defaults, **self.start(sample), **carried, **sample}

    def select(self, indices: Sequence[int] | None = None) -> Samples:
        return Samples(self.read, self.store.places, range(len(self.store)) if indices is None else indices)

    def split(self) -> tuple[Samples, Samples]:
        """Most to calibrate on, and about an eighth, evenly spread, to hold back."""
        count = len(self.store)
        back = held_back(count)
        return self.select([index for index in range(count) if index not in back]), self.select(back)

    def labels(self, path: Path) -> Array:
        rows = sum(map(_batch_size, self.store.shapes))
        labels = np.array(read_labels(path, self.names, rows), np.int64)
        return labels[self.order] if len(labels) == len(self.names) else labels

    def shapes(self) -> list[dict[str, tuple[int, ...]]]:
        """Of the inputs that the model declares, in each run."""
        declared = self.picture.input_shape if self.picture else tuple
        defaults = {name: value.shape for name, value in self.defaults.items()}
        return [defaults | {name: declared(shape) for name, shape in each.items()} for each in self.store.shapes]


def load_samples(source: Source, slots: Sequence[Slot], context: Context, advise: bool = True) -> Loaded:
    image = context.config.image
    picture = PictureInput(only_slot(slots, "a picture", "image.embed"), image) if image.embed else source.picture
    stored_slots = [picture.pixel_slot] if picture else slots
    loaded, summary = Loaded(picture, image.embed), SampleSummary()
    rows: list[Sample] = []
    fingerprints = []
    for entry in context.progress(source.entries(), "reading samples", source.count):
        if picture and not source.picture and not _holds_pixels(entry, picture):
            [(name, array)] = fit(slots, entry.values, entry.place).items()
            entry = entry._replace(values={name: picture.pixels_of(array, entry.place)})
        sample = fit(stored_slots, entry.values, entry.place)
        loaded.order.append(len(loaded.names))
        loaded.names.append(entry.name)
        summary.add(sample)
        if not source.files:  # which have hashes of their own
            fingerprints.append(fingerprint(sample))
        if (size := _rows_to_a_batch(stored_slots, sample, entry.place)) == 1 and not rows:
            loaded.store.append(sample, entry.place)
            continue
        _require_alike(rows, sample, entry.place)
        rows.append(sample)
        if len(rows) == size:
            loaded.store.append(_joined(rows), f"the batch that ends with {entry.place}")
            rows = []
    if rows:  # the last batch is filled by repeating its rows
        picks = [index % len(rows) for index in range(size)]
        loaded.store.append(_joined([rows[pick] for pick in picks]), f"the batch that ends with {entry.place}")
        loaded.order += [len(loaded.names) - len(rows) + pick for pick in picks[len(rows) :]]
    if not loaded.names:
        raise UserError("there are no samples", place=source.place, cure="Give at least one; a hundred is typical.")
    loaded.digest = cache.digest(*fingerprints)
    if advise:
        for warning in summary.warnings(picture, image):
            context.log.warning("%s", warning)
    return loaded


def _batch_size(shapes: Mapping[str, tuple[int, ...]]) -> int:
    """The first axis of the first input that has one."""
    return next((shape[0] for shape in shapes.values() if shape), 1)


def _holds_pixels(entry: Entry, picture: PictureInput) -> bool:
    """With `image.embed`, arrays may be pixels, or else what the model itself takes."""
    array = entry.values.get(picture.slot.name) if isinstance(entry.values, Mapping) else entry.values
    return isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.shape[-1:] == (picture.channels,)


def _rows_to_a_batch(slots: Sequence[Slot], sample: Sample, place: str) -> int:
    """How many samples like this one make a run."""
    slots = [slot for slot in slots if slot.name in sample]
    sizes = {slot.batch if sample[slot.name].shape[:1] == (1,) else 1 for slot in slots}
    if len(sizes) > 1:
        shapes = "; ".join(f"{slot} and is given {list(sample[slot.name].shape)}" for slot in slots)
        raise UserError(f"the inputs do not share a batch: {shapes}", place=place, cure="Give each its whole shape.")
    return min(sizes, default=1)


def _require_alike(rows: Sequence[Sample], sample: Sample, place: str) -> None:
    if rows and (sample.keys() != rows[0].keys() or any(x.shape != rows[0][name].shape for name, x in sample.items())):
        cause = "the sample must share a batch with the one before it, but differs in size"
        raise UserError(cause, place=place, cure="Give whole batches as samples, or allow a batch of 1 under `shapes`.")


def _joined(rows: Sequence[Sample]) -> Sample:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


class DeclaredSamples(Sequence[Sample]):
    """The samples of all sources, as the ONNX model takes them. They are only loaded once something asks."""

    def __init__(self, load: Callable[[], Sequence[Loaded]]) -> None:
        self._load = load

    @cached_property
    def _places(self) -> list[tuple[Loaded, int]]:
        return [(loaded, index) for loaded in self._load() for index in range(len(loaded.store))]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        loaded, place = self._places[index]
        return loaded.as_declared(place)
