"""The C API of ctemplates/bundle/{octavo.h,model.h.in}, declared to cffi.

This goes through cffi's backend, as the modules that cffi generates do: `cffi.FFI` would first import a C parser,
which takes longer than loading a model.
"""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import _cffi_backend as backend

ffi = backend.FFI()

FUNCTIONS = {
    "prepare": "void *(*)(void *, void *, size_t, void *, void *)",
    "run": "void *(*)(void *, void *, void *, void *, void *)",
    "shape": "size_t(*)(size_t, void *, int64_t *)",
    "steps": "size_t(*)(void *, void *, void *)",
    "threads_start": "void *(*)(size_t)",
    "threads_stop": "void(*)(void *)",
    "nanoseconds": "int64_t(*)(void)",
}
STREAM_FUNCTIONS = {  # only a model with state has these
    "stream_reset": "void(*)(void *)",
    "stream_sizes": "void(*)(void *, void *)",
    "stream_run": "void *(*)(void *, void *, void *, void *, void *, void *)",
}


def _pointer_to_struct(name: str, /, **fields: str) -> Any:
    struct = backend.new_struct_type(name)
    backend.complete_struct_or_union(struct, [(field, ffi.typeof(kind), -1) for field, kind in fields.items()])
    return backend.new_pointer_type(struct)


ERROR = _pointer_to_struct("octavo_error", code="int", message="char *")
MODEL = _pointer_to_struct("octavo_model", target="char *", program="void *", weights="void *", prepared="void *")
CONTEXT = _pointer_to_struct(
    "octavo_context",
    workspace="void *",
    workspace_bytes="size_t",
    threads="void *",
    clock="int64_t(*)(void)",
    step_times="int64_t *",
)
STEPS = backend.new_array_type(_pointer_to_struct("octavo_step", layer="char *", kernel="char *", macs="int64_t"), None)


def open_functions(path: str, prefix: str, signatures: Mapping[str, str]) -> SimpleNamespace:
    """The library stays loaded for as long as the result is kept."""
    library = backend.load_library(path)
    functions = {name: library.load_function(ffi.typeof(kind), prefix + name) for name, kind in signatures.items()}
    return SimpleNamespace(library=library, **functions)


def text(string: Any) -> str:
    return ffi.string(string).decode()


def message(error: Any) -> str:
    return text(ffi.cast(ERROR, error).message)
