"""Taking over the sessions that a program makes."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator, MutableSet
from contextlib import contextmanager
from typing import Any

from runtime.errors import Error

_noticed: set[str] = set()


@contextmanager
def intercepting(start: Callable[..., None]) -> Iterator[None]:
    """Have `start(session, initialise, ...)` set up each onnxruntime.InferenceSession, with its own arguments.

    The class is changed, not its name, so this also reaches subclasses and modules that have imported it already.
    """
    session_class = _onnxruntime().InferenceSession
    original = session_class.__init__

    @functools.wraps(original)
    def initialise(session: Any, *arguments: Any, **options: Any) -> None:
        start(session, original, *arguments, **options)

    session_class.__init__ = initialise
    try:
        yield
    finally:
        session_class.__init__ = original


@contextmanager
def noting_callers(class_name: str, method: str, callers: MutableSet[Any]) -> Iterator[None]:
    """Add each object to `callers` on which the program calls this method of one of ONNX Runtime's classes."""
    owner = getattr(_onnxruntime(), class_name)
    original = vars(owner).get(method)
    if original is None:  # in an older release
        yield
        return

    def noting(self: Any, *arguments: Any, **options: Any) -> Any:
        callers.add(self)
        return original(self, *arguments, **options)

    setattr(owner, method, noting)
    try:
        yield
    finally:
        setattr(owner, method, original)


def mix_in(session: Any, methods: type) -> None:
    """Put methods between ONNX Runtime's class and any subclass of the program's, whose `super()` then meets them."""
    own: type = type(session)
    session.__class__ = _mixed(own, methods)


def notice(topic: str, message: str) -> None:
    """Tell the user, once for each topic."""
    if topic not in _noticed:
        _noticed.add(topic)
        print(f"octavo: {message}", file=sys.stderr)


@functools.cache
def _mixed(own: type, methods: type) -> type:
    base = _onnxruntime().InferenceSession
    middle = type(base.__name__, (methods, base), {})
    return middle if own is base else type(own.__name__, (own, middle), {})


def _onnxruntime() -> Any:
    try:
        return importlib.import_module("onnxruntime")
    except ModuleNotFoundError as error:
        raise Error("onnxruntime is not installed; install it, or use runtime.InferenceSession") from error
