"""Sessions that run on bundles, and turn to ONNX Runtime for whatever a bundle cannot do."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from runtime.dropin.models import BUNDLE, CONFIG, MODEL, ModelSource
from runtime.dropin.patching import intercepting, mix_in, notice, noting_callers
from runtime.errors import Error, LoadError
from runtime.session import InferenceSession

# Options can replace weights, which a bundle would not see. They cannot be asked whether they do, so it is noted.
_options_with_weights: weakref.WeakSet[Any] = weakref.WeakSet()


@contextmanager
def replacing_onnxruntime(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Each onnxruntime.InferenceSession that is made meanwhile runs on its bundle in a folder of `octavo record`."""
    if not os.path.isdir(folder):
        raise LoadError(f"there is no folder {os.fspath(folder)}; give the one that `octavo record` wrote")
    with (
        intercepting(partial(_start, Path(folder).absolute())),
        noting_callers("SessionOptions", "add_initializer", _options_with_weights),
        noting_callers("SessionOptions", "add_external_initializers", _options_with_weights),
        noting_callers("SessionOptions", "add_external_initializers_from_files_in_memory", _options_with_weights),
        noting_callers("RunOptions", "add_active_adapter", _options_with_weights),
    ):
        yield


def _start(
    recording: Path,
    session: Any,
    initialise: Callable[..., None],
    path_or_bytes: Any,
    sess_options: Any = None,
    *arguments: Any,
    **options: Any,
) -> None:
    def start_onnxruntime(model: Any) -> None:
        initialise(session, model, sess_options, *arguments, **options)

    try:
        source = ModelSource.of(path_or_bytes)
    except (OSError, TypeError):
        return start_onnxruntime(path_or_bytes)  # which says what is wrong, in the way that the program expects
    folder = source.folder_in(recording)
    try:
        bundle = _open_bundle(folder, sess_options)
    except Error as error:
        notice(source.key, f"{source.title} runs on ONNX Runtime: {error}")
        return start_onnxruntime(path_or_bytes)
    session._octavo = _Replacement(bundle, source, folder, start_onnxruntime)
    mix_in(session, _BundleMethods)


def _open_bundle(folder: Path, options: Any) -> InferenceSession:
    if options is not None and (options.optimized_model_filepath or options.enable_profiling):
        raise Error("the program asks for its profile or its optimised model")
    if options in _options_with_weights:
        raise Error("the session's options replace some of its weights")
    if not (folder / BUNDLE).is_dir():
        is_recorded = (folder / CONFIG).is_file()
        raise Error(f"it has no bundle; build {folder / CONFIG}" if is_recorded else "it was not recorded")
    return InferenceSession(folder / BUNDLE, options)


class _Replacement:
    """A session's bundle. ONNX Runtime loads the model only when it is first needed."""

    def __init__(
        self, bundle: InferenceSession, source: ModelSource, folder: Path, start: Callable[[Any], None]
    ) -> None:
        self.bundle, self.source, self.folder = bundle, source, folder
        self._start: Callable[[Any], None] | None = start
        self._lock = threading.RLock()

    def start_onnxruntime(self) -> bool:
        """Whether this call started it."""
        with self._lock:
            start, self._start = self._start, None
            if start is None:
                return False
            model = self.source.origin
            is_gone = isinstance(model, Path) and not model.exists()  # as a temporary file may be
            start(self.folder / MODEL if is_gone else model)
            return True

    def explain(self, reason: str) -> None:
        notice(self.source.key, f"some calls of {self.source.title} go to ONNX Runtime: {reason}")


class _BundleMethods:
    _octavo: _Replacement

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        if run_options is not None and run_options in _options_with_weights:
            reason = "the program activates a LoRA adapter"
        else:
            try:
                return self._octavo.bundle.run(output_names, input_feed)
            except Error as error:
                reason = f"{error} (the config is {self._octavo.folder / CONFIG})"
        self._octavo.start_onnxruntime()
        outputs = super().run(output_names, input_feed, run_options)  # type: ignore[misc]
        self._octavo.explain(reason)  # only now, since a call that is simply wrong has raised ONNX Runtime's error
        return outputs

    def get_inputs(self) -> Any:
        return self._octavo.bundle.get_inputs()

    def get_outputs(self) -> Any:
        return self._octavo.bundle.get_outputs()

    def get_modelmeta(self) -> Any:
        return self._octavo.bundle.get_modelmeta()

    def get_providers(self) -> Any:
        return self._octavo.bundle.get_providers()

    def get_provider_options(self) -> Any:
        return self._octavo.bundle.get_provider_options()

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """A bundle runs on the CPU, whatever is asked for."""

    def __getattr__(self, name: str) -> Any:
        """ONNX Runtime's other methods start by reading its private state, which is missing until it has started."""
        is_private = name.startswith("_") and not name.startswith("__")
        if is_private and self._octavo.start_onnxruntime() and name in vars(self):
            self._octavo.explain("the program uses a part of its API that Octavo lacks")
        return object.__getattribute__(self, name)
