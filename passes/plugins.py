"""Loading and calling the user's own Python: passes, operators, sample generators and metrics."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ir import UserError
from ir.errors import nearest
from passes.config.settings import Reference
from passes.shadows import PACKAGES
from passes.support import cache

_OURS = (*(f"{folder}/" for folder in (*PACKAGES, Path(__file__).resolve().parent)), "<frozen", importlib.__file__)
_loaded: dict[Path, tuple[bytes, ModuleType]] = {}


@contextmanager
def blame(what: str, place: str) -> Iterator[None]:
    """Turn an exception into an error that shows the traceback from the user's first frame on."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith((*_OURS, contextmanager.__code__.co_filename)):
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise UserError(f"{what} raised an exception:\n{trace}", place=place, cure="Mend that code.") from error


def resolve(code: Any) -> Any:
    """What a Reference names. Anything else was given as an object, and stands for itself."""
    if not isinstance(code, Reference):
        return code
    module = load(code.source)
    if not hasattr(module, code.name):
        known = nearest(code.name, (name for name, value in vars(module).items() if callable(value)))
        cure = f"Define it, or use a name that is there: {known}." if known else "Define it."
        raise UserError(f"there is no {code.name!r} in it", place=str(code.source), cure=cure)
    return getattr(module, code.name)


def load(source: Path | str) -> ModuleType:
    if isinstance(source, Path):
        return _load_file(source)
    with blame(f"importing {source}", source):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            cure = "Install it, or give a file's path, which ends in .py."
            raise UserError(f"there is no module named {error.name!r}", place=source, cure=cure) from None


def file_of(code: Any) -> Path | None:
    """Where a Reference, a module's name, a class or a function is written."""
    source = code.source if isinstance(code, Reference) else code
    module = load(source) if isinstance(source, Path | str) else sys.modules.get(getattr(source, "__module__", ""))
    file = getattr(module, "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _load_file(path: Path) -> ModuleType:
    """Run a file once for each content that it has. A .pyc could miss an edit made within the second."""
    try:
        text = path.read_bytes()
    except OSError as error:
        cure = "Check its path. A relative one starts at the config's folder."
        raise UserError(f"the file cannot be read: {error.strerror}", place=str(path), cure=cure) from None
    if path in _loaded and _loaded[path][0] == text:
        return _loaded[path][1]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for its neighbours; last, so that they hide nothing
    module = ModuleType(_module_name(path))
    module.__file__, module.__spec__ = str(path), importlib.util.spec_from_file_location(module.__name__, path)
    sys.modules[module.__name__] = module
    with blame("loading the file", str(path)):
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    _loaded[path] = text, module
    return module


def _module_name(path: Path) -> str:
    """The file's own, so that its neighbours import this very module, unless that name means something else."""
    if path.stem.isidentifier() and path.stem != "__main__":
        spec = getattr(sys.modules.get(path.stem), "__spec__", None) or importlib.util.find_spec(path.stem)
        if spec and spec.origin == str(path):
            return path.stem
    return f"octavo_plugin_{cache.digest(str(path))[:16]}"
