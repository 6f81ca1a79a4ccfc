"""Which C files a bundle has, with their flags, and the files that let others build them."""

from passes.bundle.compiler import FLAGS, UNALIGNED_SPILLS, Compiler, zig_spelling
from passes.bundle.interface import Interface
from passes.bundle.sources import Sources
from passes.codegen.layout import layout_header
from passes.codegen.program import TEMPLATES, Program
from passes.codegen.targets import Target

FAST, HASTY, QUICK_TO_COMPILE = "-O2", "-O1", "-O0"


def library_sources(interface: Interface, compiler: Compiler, is_hasty: bool = False) -> Sources:
    sources, scope = Sources(), f"-DOCTAVO_SCOPE={interface.prefix}"
    for name in ("model.h", "model.c"):
        sources.add(name, interface.render(name))
    for target, program in interface.programs.items():
        _add_program(sources, program, target, interface.prefix, is_hasty)
    sources.compile("model.c", "model.o", QUICK_TO_COMPILE, scope)
    for name in ["engine"] if compiler.architecture == "wasm32" else ["engine", "threads"]:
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


def _add_program(sources: Sources, program: Program, target: Target, prefix: str, is_hasty: bool) -> None:
    tag = target.identifier
    flags = (f"-DOCTAVO_SCOPE={prefix}_{tag}", f"-DOCTAVO_TARGET={tag}")
    variants = {f"{tag}/variants_{index}.c": text for index, text in enumerate(program.variants) if text}
    kernels = {f"kernels/{path.name}": path for path in program.kernels}
    headers = {"formulas.h": program.formulas, "layout.h": layout_header()}
    for name, text in {**headers, f"{tag}/schedule.c": program.schedule, **variants}.items():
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
        sources.compile(name, object_name, level, *flags, target=target)
