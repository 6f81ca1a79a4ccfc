"""Octavo's compiler. Its names are imported on first use, so that `octavo --help` need not wait for numpy and ONNX."""

import importlib
from typing import TYPE_CHECKING, Any

from passes.shadows import refuse_shadows

if TYPE_CHECKING:
    from passes.config.file import load_config
    from passes.config.settings import Config
    from passes.context import Context
    from passes.driver.build import compile_model

__version__ = "0.3.0"
_HOMES = {
    "compile_model": "driver.build",
    "Config": "config.settings",
    "load_config": "config.file",
    "Context": "context",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    refuse_shadows()
    return getattr(importlib.import_module(f"passes.{_HOMES[name]}"), name)
