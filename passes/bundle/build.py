"""From a graph to a folder with its C, its weights and its library."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import runtime
from ir import Graph
from ir.errors import require
from passes.bundle.compiler import Compiler
from passes.bundle.interface import Interface
from passes.bundle.project import add_project_files, library_sources
from passes.bundle.sources import Sources
from passes.bundle.toolchain import Toolchain, unloadable
from passes.bundle.web import write_modules
from passes.bundle.weights import WeightsFile, holds_weights, write_weights
from passes.codegen import lower
from passes.codegen.program import Program
from passes.codegen.targets import REFERENCE, Target
from passes.support import memory
from passes.support.file_system import folder_for_libraries
from runtime.manifest import MANIFEST, sealed_text

Lower = Callable[[Graph, Target], Program]


def load_graph(
    graph: Graph, toolchain: Toolchain | None = None, threads: int = 1, target: str = "host", lower: Lower = lower
) -> runtime.Model:
    """Build any graph for this machine, and load it."""
    with folder_for_libraries() as folder:
        write_bundle(graph, folder, (toolchain or Toolchain()).native(), [target], lower=lower)
        memory.release()
        try:
            return runtime.load(folder, threads)
        except runtime.LoadError as error:
            raise unloadable(error) from error


def write_bundle(
    graph: Graph,
    folder: Path,
    toolchain: Toolchain,
    targets: Sequence[str] = ("host",),
    prefix: str = "model",
    lower: Lower = lower,
) -> None:
    compiler, chosen = toolchain.select(targets)
    programs, weights = _lower_for_each(graph, chosen, lower, folder / "weights.bin")
    if compiler.architecture == "wasm32":
        interfaces = [Interface(graph, {target: program}, weights, prefix) for target, program in programs.items()]
        interface = interfaces[-1]  # the C is that of the module that every engine runs
        _write_sources(interface, compiler, folder, toolchain.is_hasty)
        modules = write_modules(interfaces, compiler, folder)
        library, more = modules[-1]["file"], {"modules": modules}
    else:
        interface = Interface(graph, programs, weights, prefix)
        built = compiler.build(folder, _write_sources(interface, compiler, folder, toolchain.is_hasty), prefix)
        for name, content in built.items():
            (folder / name).write_bytes(content)
        library, more = next(iter(built)), {}
    content = (folder / library).read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    manifest = {
        "format_version": runtime.FORMAT_VERSION,
        "library": {"file": library, "bytes": len(content), "sha256": digest, "platform": compiler.platform},
        **interface.manifest(),
        **more,
    }
    (folder / MANIFEST).write_bytes(sealed_text(manifest))


def _write_sources(interface: Interface, compiler: Compiler, folder: Path, is_hasty: bool) -> Sources:
    sources = library_sources(interface, compiler, is_hasty)
    add_project_files(sources, interface, compiler)
    sources.write(folder)
    return sources


def _lower_for_each(
    graph: Graph, targets: Sequence[Target], lower: Lower, path: Path
) -> tuple[dict[Target, Program], WeightsFile]:
    """Writes the weights, which all targets share, and keeps no copy of them in the programs."""
    first = lower(graph, targets[0])
    weights = write_weights(first, path)
    programs = {targets[0]: replace(first, weights={})}
    del first
    for target in sorted(targets[1:], key=lambda each: each is REFERENCE):  # the report then finds that one cached
        program = lower(graph, target)
        require(holds_weights(path, program), f"{target.name} stores other weights than {targets[0].name}")
        programs[target] = replace(program, weights={})
    return {target: programs[target] for target in targets}, weights
