"""Which C files a bundle has, with their flags, and the files that let others build them."""

from collections.abc import Sequence
from pathlib import Path

from passes.bundle.compiler import FLAGS, UNALIGNED_SPILLS, Compiler, zig_spelling
from passes.bundle.interface import Interface
from passes.bundle.sources import Sources
from passes.codegen.layout import layout_header
from passes.codegen.program import TEMPLATES, Program
from passes.codegen.targets import Target

FAST = "-O2"
HASTY = "-O1"  # for a model that runs only a few samples during the build
QUICK_TO_COMPILE = "-O0"  # for code that only calls kernels


def library_sources(interface: Interface, compiler: Compiler, is_hasty: bool = False) -> Sources:
    sources, scope = Sources(), f"-DOCTAVO_SCOPE={interface.prefix}"
    for name in ("model.h", "model.c"):
        sources.add(name, interface.render(name))
    for target, program in interface.programs.items():
        _add_program(sources, program, target, interface.prefix, is_hasty)
    sources.compile("model.c", "model.o", QUICK_TO_COMPILE, scope)
    parts = ["engine"] if compiler.architecture == "wasm32" else ["engine", "threads"]
    for name in parts:
        sources.copy(f"{name}.c", TEMPLATES / "bundle" / f"{name}.c")
        sources.compile(f"{name}.c", f"{name}.o", FAST, scope)
    return sources


def add_project_files(sources: Sources, interface: Interface, compiler: Compiler) -> None:
    is_windows, stem = compiler.system == "windows", f"lib{interface.prefix}"
    details = {
        "units": sources.units,
        "flags": FLAGS,
        "instruction_sets": {
            unit.instruction_set: {"usual": unit.target.flags, "zig": zig_spelling(unit.target.flags)}
            for unit in sources.units
            if unit.target
        },
        "unaligned_spills": UNALIGNED_SPILLS,
        "link_flags": compiler.link_flags(stem + compiler.suffix, f"{stem}.dll.a"),
        "platform": compiler.platform,
        "suffix": compiler.suffix,
        "example": "example.exe" if is_windows else "example",
        "is_wasm": compiler.architecture == "wasm32",
        "is_windows": is_windows,
    }
    for name in ("weights.c", "example.c", "Makefile", "CMakeLists.txt"):
        sources.add(name, interface.render(name, **details))


def add_kernels(sources: Sources, kernels: Sequence[Path], target: Target, prefix: str) -> None:
    """Their objects do not depend on the model, so the cache shares them between builds."""
    sources.add("layout.h", layout_header())
    for path in kernels:
        for file in (path, path.with_suffix(".h")):
            sources.copy(f"kernels/{file.name}", file)
    for path in kernels:
        _compile_for(target, sources, f"kernels/{path.name}", FAST, prefix)


def _add_program(sources: Sources, program: Program, target: Target, prefix: str, is_hasty: bool) -> None:
    tag = target.identifier
    sources.add("formulas.h", program.formulas)
    add_kernels(sources, program.kernels, target, prefix)
    for index, text in enumerate(program.variants):
        if text:
            name = f"{tag}/variants_{index}.c"
            sources.add(name, text)
            is_shared = index == 0  # it serves later builds too
            _compile_for(target, sources, name, HASTY if is_hasty and not is_shared else FAST, prefix)
    sources.add(f"{tag}/schedule.c", program.schedule)
    _compile_for(target, sources, f"{tag}/schedule.c", QUICK_TO_COMPILE, prefix)


def _compile_for(target: Target, sources: Sources, name: str, level: str, prefix: str) -> None:
    tag = target.identifier
    stem = name.removeprefix(f"{tag}/").removesuffix(".c").replace("/", "-")
    object_name = f"{tag}-{stem}.o"
    sources.compile(name, object_name, level, f"-DOCTAVO_SCOPE={prefix}_{tag}", f"-DOCTAVO_TARGET={tag}", target=target)
