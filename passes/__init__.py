"""Octavo's compiler. Its names are imported on first use, so that `octavo --help` need not wait for numpy and ONNX."""

import importlib
from typing import TYPE_CHECKING, Any

from passes.shadows import refuse_shadows

if TYPE_CHECKING:
    from passes.build import compile_model
    from passes.config import Config
    from passes.config_file import load_config
    from passes.context import Context

__version__ = "0.2.0"
_HOMES = {"compile_model": "build", "Config": "config", "load_config": "config_file", "Context": "context"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    refuse_shadows()
    return getattr(importlib.import_module(f"passes.{_HOMES[name]}"), name)
