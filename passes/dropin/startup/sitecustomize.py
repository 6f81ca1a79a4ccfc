"""Python imports this as it starts, in a program under `octavo record` or `octavo exec` and in all its children.

It does nothing until the program imports onnxruntime, so the program still decides when numpy is loaded, and with
which environment variables.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
RUNTIME = os.path.join(HERE, os.pardir, os.pardir, os.pardir, "runtime")
MODES = {"record": ("recording", "recording_onnxruntime"), "exec": ("replacing", "replacing_onnxruntime")}
entered: list[Any] = []  # the context is never left, and must not be collected


class OnnxRuntimeFinder:
    """Finds onnxruntime as the other finders would, and takes over its sessions once it has been executed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "onnxruntime":
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_take_over(module: Any) -> None:
                execute(module)
                if module.__name__ == name and not entered:
                    take_over()

            spec.loader.exec_module = execute_and_take_over
        return spec


def take_over() -> None:
    module, function = MODES[os.environ["OCTAVO_DROPIN_MODE"]]
    try:
        enter = getattr(import_privately(f"runtime.dropin.{module}"), function)
    except (ImportError, SyntaxError) as error:  # a child may be another Python, without cffi
        print(f"octavo: {sys.executable} cannot import Octavo's runtime, and is left alone: {error}", file=sys.stderr)
        return
    entered.append(enter(os.environ["OCTAVO_DROPIN_FOLDER"]))
    entered[0].__enter__()


def import_privately(name: str) -> Any:
    """Import a module of Octavo's runtime, and leave the name `runtime` to the program, which may have its own."""

    def take_out() -> dict[str, Any]:
        return {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] == "runtime"}

    programs_own = take_out()
    try:
        spec: Any = importlib.util.spec_from_file_location("runtime", os.path.join(RUNTIME, "__init__.py"))
        sys.modules["runtime"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["runtime"])
        return importlib.import_module(name)
    finally:
        take_out()
        sys.modules.update(programs_own)


def run_hidden_sitecustomize() -> None:
    """This file has taken the place of any that the system or the environment has."""
    others = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "OCTAVO_DROPIN_MODE" in os.environ:
    sys.meta_path.insert(0, OnnxRuntimeFinder())
run_hidden_sitecustomize()
