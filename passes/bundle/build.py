"""From a graph to a folder with its C, its weights and its library."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import runtime
from ir import Graph
from passes.bundle.compiler import FLAGS
from passes.bundle.interface import Interface
from passes.bundle.sources import Sources
from passes.bundle.toolchain import Toolchain, unloadable
from passes.bundle.weights import write_weights
from passes.codegen import lower
from passes.codegen.program import TEMPLATES, Program
from passes.codegen.targets import Target
from passes.support import cache, memory
from runtime.manifest import MANIFEST, sealed_text

if TYPE_CHECKING:
    from passes.context import Context

FAST, HASTY, QUICK_TO_COMPILE = "-O2", "-O1", "-O0"
Lower = Callable[[Graph, Target], Program]


@dataclass(frozen=True)
class Codegen:
    """Lower the graph to C for each target, and build the library."""

    def __call__(self, graph: Graph, context: "Context") -> Graph:
        config = context.config
        write_bundle(graph, context.folder, context.toolchain, config.target, config.prefix, context.lower)
        return graph


def load_graph(
    graph: Graph, toolchain: Toolchain | None = None, threads: int = 1, target: str = "host", lower: Lower = lower
) -> runtime.Model:
    """Build any graph for this machine, and load it."""
    with tempfile.TemporaryDirectory(prefix="octavo-", ignore_cleanup_errors=True) as folder:
        write_bundle(graph, Path(folder), (toolchain or Toolchain()).native(), [target], lower=lower)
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
    is_wasm = compiler.architecture == "wasm32"
    programs = {target: lower(graph, target) for target in chosen}
    interface = Interface(graph, programs, write_weights(programs[chosen[0]], folder / "weights.bin"), prefix)

    sources = Sources()
    for name in ("model.h", "model.c", "weights.c", "example.c"):
        sources.add(name, interface.render(name))
    for target, program in programs.items():
        _add_program(sources, program, target.identifier, compiler.flags_for(target), prefix, toolchain.is_hasty)
    sources.compile("model.c", "model.o", QUICK_TO_COMPILE, f"-DOCTAVO_SCOPE={prefix}")
    for name in ["engine"] if is_wasm else ["engine", "threads"]:
        sources.copy(f"{name}.c", TEMPLATES / "bundle" / f"{name}.c")
        sources.compile(f"{name}.c", f"{name}.o", FAST, f"-DOCTAVO_SCOPE={prefix}")
    details = {"platform": compiler.platform, "suffix": compiler.suffix, "is_wasm": is_wasm, "flags": FLAGS}
    sources.add("Makefile", interface.render("Makefile", units=sources.units, **details))
    sources.write(folder)

    library = compiler.build(folder, sources.files, sources.units)
    name = f"lib{prefix}-{cache.digest(library)[:16]}{compiler.suffix}"  # a process never loads one path twice
    (folder / name).write_bytes(library)
    manifest = {
        "format_version": runtime.FORMAT_VERSION,
        "library": {
            "file": name,
            "bytes": len(library),
            "sha256": hashlib.sha256(library).hexdigest(),
            "platform": compiler.platform,
        },
        **interface.manifest(),
    }
    (folder / MANIFEST).write_bytes(sealed_text(manifest))


def _add_program(
    sources: Sources, program: Program, tag: str, target_flags: Sequence[str], prefix: str, is_hasty: bool
) -> None:
    flags = (*target_flags, f"-DOCTAVO_SCOPE={prefix}_{tag}", f"-DOCTAVO_TARGET={tag}")
    variants = {f"{tag}/variants_{index}.c": text for index, text in enumerate(program.variants) if text}
    kernels = {f"kernels/{path.name}": path for path in program.kernels}
    for name, text in {"formulas.h": program.formulas, f"{tag}/schedule.c": program.schedule, **variants}.items():
        sources.add(name, text)
    for path in program.kernels:
        for file in (path, path.with_suffix(".h")):
            sources.copy(f"kernels/{file.name}", file)
    levels = dict.fromkeys([*variants, *kernels], FAST)  # the slowest first
    if is_hasty:  # the others serve later builds too
        levels |= dict.fromkeys(variants.keys() - {f"{tag}/variants_0.c"}, HASTY)
    levels[f"{tag}/schedule.c"] = QUICK_TO_COMPILE
    for name, level in levels.items():
        object_name = f"{tag}-{name.removeprefix(f'{tag}/').removesuffix('.c').replace('/', '-')}.o"
        sources.compile(name, object_name, level, *flags, target_header=f"simd/{tag}.h")
