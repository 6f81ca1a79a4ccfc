"""What a bundle for WebAssembly has beside its C: a module for each target, and the JavaScript that chooses one.

An engine rejects a whole module for one instruction that it lacks, and a page should fetch only the code that it runs.
So the targets do not share a library, as they do elsewhere.
"""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ir.graph import SEED
from passes.bundle.compiler import Compiler
from passes.bundle.interface import Interface
from passes.bundle.project import FAST, library_sources
from passes.bundle.sources import Sources
from passes.bundle.toolchain import probe_sources

TYPED_ARRAYS = {
    "bool": "Uint8Array",
    "float16": "Uint16Array",
    "float32": "Float32Array",
    "float64": "Float64Array",
    "int8": "Int8Array",
    "int16": "Int16Array",
    "int32": "Int32Array",
    "int64": "BigInt64Array",
    "uint8": "Uint8Array",
    "uint16": "Uint16Array",
    "uint32": "Uint32Array",
    "uint64": "BigUint64Array",
}


def write_modules(interfaces: Sequence[Interface], compiler: Compiler, folder: Path) -> list[dict[str, Any]]:
    """Each interface has one target, and the best is first. Returns what the manifest says of the modules."""
    modules, targets = [], []
    for interface in interfaces:
        [target] = interface.programs
        # All of its files get the target's instructions, since the engine tries them before it runs the model.
        own = Compiler((*compiler.command, *target.flags), compiler.is_zig)
        name, content = _build(library_sources(interface, own), own, interface.prefix)
        (folder / name).write_bytes(content)
        digest = hashlib.sha256(content).hexdigest()
        modules.append({"target": target.name, "file": name, "sha256": digest, "capacities": interface.capacities})
        targets.append(target)
    _, probe = _build(probe_sources(targets, FAST, *targets[0].flags), compiler, "probe")
    (folder / "probe.wasm").write_bytes(probe)
    interface = interfaces[-1]  # the inputs and outputs are the same in all
    for name in ("model.mjs", "model.d.mts"):
        text = interface.render(name, modules=modules, manifest=interface.manifest(), arrays=TYPED_ARRAYS, seed=SEED)
        (folder / name).write_bytes(text.encode())
    return modules


def _build(sources: Sources, compiler: Compiler, stem: str) -> tuple[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        sources.write(Path(folder))
        [module] = compiler.build(Path(folder), sources, stem).items()
        return module
