"""Sessions that run on ONNX Runtime as ever, and keep samples of what they are given."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runtime.dropin.models import MODEL, SAMPLES, SIZES, ModelSource
from runtime.dropin.patching import intercepting, mix_in, notice
from runtime.dropin.selection import Selection
from runtime.inputs import Array
from runtime.session import as_arrays, onnx_type

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {onnx_type(each): each for each in map(np.dtype, ("bool", "float16", "float32", "float64", *_INTEGERS))}


@contextmanager
def recording_onnxruntime(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Each onnxruntime.InferenceSession that is made meanwhile leaves its model and samples in the folder."""
    with intercepting(partial(_start, Path(folder).absolute())):
        yield


def _start(
    recording: Path, session: Any, initialise: Callable[..., None], path_or_bytes: Any, *arguments: Any, **options: Any
) -> None:
    initialise(session, path_or_bytes, *arguments, **options)
    mix_in(session, _RecordingMethods)
    try:
        source = ModelSource.of(path_or_bytes)
        inputs, outputs = session.onnxruntime_ports()
        if others := [each for each in (*inputs, *outputs) if each.type not in _DTYPES]:
            return notice(source.key, f"{source.title} is not recorded: {others[0].name!r} is a {others[0].type}")
        folder = source.folder_in(recording)
        if not (folder / MODEL).is_file():  # now, since the program may delete its own
            source.copy_to(folder / MODEL)
    except OSError as error:
        return _cannot_write(error)
    if folder not in _recorders:
        _recorders[folder] = _Recorder(folder, {each.name: _DTYPES[each.type] for each in inputs})
    session._octavo = _recorders[folder]


class _Recorder:
    """All that one process records of one model."""

    def __init__(self, folder: Path, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        self.folder, self.dtypes = folder, dtypes
        self.selection = Selection(folder / SAMPLES)
        self.spans: dict[str, list[list[int]]] = {}  # by input, each axis's least and greatest size
        self.name = os.urandom(8).hex()

    def add(self, feed: Mapping[str, Any]) -> None:
        sample = {name: np.asarray(value) for name, value in sorted(as_arrays(feed, self.dtypes).items())}
        with _lock:
            try:
                self._note_sizes(sample)
                self.selection.offer(sample)
            except OSError as error:  # the program must go on
                _cannot_write(error)

    def _note_sizes(self, sample: Mapping[str, Array]) -> None:
        """Of every call, since the selection may drop the largest."""
        spans = {}
        for name, array in sample.items():
            known = self.spans.get(name) or [[size, size] for size in array.shape]
            spans[name] = [[min(low, size), max(high, size)] for (low, high), size in zip(known, array.shape)]
        if self.spans | spans != self.spans:
            self.spans |= spans
            (self.folder / SIZES).mkdir(exist_ok=True)
            draft = self.folder / SIZES / f".{os.getpid()}"
            draft.write_text(json.dumps(self.spans))
            draft.replace(self.folder / SIZES / f"{self.name}-{os.getpid()}.json")


class _RecordingMethods:
    _octavo: _Recorder | None = None

    def onnxruntime_ports(self) -> tuple[list[Any], list[Any]]:
        """The inputs and outputs, whatever a subclass makes of them."""
        base: Any = super()
        return [*base.get_inputs(), *base.get_overridable_initializers()], base.get_outputs()

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        outputs = super().run(output_names, input_feed, run_options)  # type: ignore[misc]
        if self._octavo:  # only now, so that no call is kept that the model refuses
            self._octavo.add(input_feed)
        return outputs


def _cannot_write(error: OSError) -> None:
    notice("writing", f"the recording is incomplete: {error}")


def _renew_lock() -> None:
    """Another thread may have held it at the fork."""
    global _lock
    _lock = threading.Lock()


_recorders: dict[Path, _Recorder] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
