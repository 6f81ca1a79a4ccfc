"""From the settings `compiler` and `target` to the compiler and the instruction sets that they mean."""

import importlib.util
import os
import platform
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ir import UserError
from passes.bundle.compiler import FLAGS, Compiler
from passes.bundle.sources import Sources
from passes.codegen.program import TEMPLATES
from passes.codegen.targets import TARGETS, Target
from passes.support.file_system import folder_for_libraries
from passes.support.text import split_command
from runtime.binding import open_functions

_MACHINE = platform.machine().lower()
HOST_ARCHITECTURE = {"amd64": "x86_64", "arm64": "aarch64", "armv7l": "arm"}.get(_MACHINE, _MACHINE)
HOST_SYSTEM = platform.system().lower()
_ZIG_SYSTEMS = {"linux": "linux-gnu.2.28", "darwin": "macos", "windows": "windows-gnu"}
_ZIG_DEFAULTS = ("-g0", "-fno-sanitize=undefined")  # otherwise it adds paths and checks that other compilers do not


@dataclass(frozen=True)
class Toolchain:
    command: str | None = None  # a command line, or `zig` and its flags; by default $CC, then cc, then zig
    is_hasty: bool = False  # generated kernels are then quicker to compile and a little slower, with the same results

    def select(self, names: Sequence[str]) -> tuple[Compiler, list[Target]]:
        """The compiler for these targets, and the targets, best first."""
        wanted = {target for name in names for target in self._meaning(name)}
        targets = [target for target in TARGETS.values() if target.name in wanted]
        architectures = sorted({target.architecture for target in targets if target.architecture})
        if len(architectures) > 1:
            raise UserError(
                f"one library cannot hold code for both {' and '.join(architectures)}",
                place="the setting 'target'",
                cure="Make a bundle for each. From the first one's quantized.onnx, all give the same results.",
            )
        compiler = self._compiler(architectures[0] if architectures else HOST_ARCHITECTURE)
        if architectures and architectures != [compiler.architecture]:
            raise UserError(
                f"the target {targets[0].name} is for {architectures[0]}, "
                f"but the C compiler {compiler.command[0]!r} builds for {compiler.platform}",
                place="the settings 'target' and 'compiler'",
                cure="Choose a target that the compiler builds for, or set 'compiler' to a cross compiler.\n"
                "After `pip install ziglang`, `compiler: zig` builds for every target.",
            )
        return compiler, targets

    def identity(self, names: Sequence[str]) -> dict[str, object]:
        """All that decides a library's bytes, beside its sources. It holds no path."""
        compiler, targets = self.select(names)
        return {
            "compiler": compiler.version,
            "fingerprint": compiler.fingerprint,
            "platform": compiler.platform,
            "flags": list(FLAGS),
            "targets": {target.name: list(compiler.flags_for(target)) for target in targets},
        }

    def native(self) -> "Toolchain":
        """One that builds for this machine, as calibration needs: itself, unless it is a cross compiler."""
        is_zig = self._words()[0] == "zig"
        for candidate in (self, replace(self, command="zig" if is_zig else None)):
            if candidate._compiler(HOST_ARCHITECTURE).platform == f"{HOST_ARCHITECTURE}-{HOST_SYSTEM}":
                return candidate
        return replace(self, command=_default_compiler(HOST_ARCHITECTURE))

    def host_target(self) -> str:
        return self.runnable_targets()[0]

    def runnable_targets(self) -> list[str]:
        """Those that this CPU runs, best first."""
        return _runnable_targets(self.native()._compiler(HOST_ARCHITECTURE))

    def portable_targets(self) -> list[str]:
        """Enough to run at full speed on any CPU of the architecture that the compiler builds for."""
        targets = _targets_of(self._compiler(HOST_ARCHITECTURE))
        first_for_all = next(index for index, target in enumerate(targets) if target.needs == "0")
        return [target.name for target in targets[: first_for_all + 1]]

    def _meaning(self, name: str) -> list[str]:
        if name == "host":
            return [self.host_target()]
        if name == "wasm":
            return [target.name for target in TARGETS.values() if target.architecture == "wasm32"]
        return self.portable_targets() if name == "portable" else [name]

    def _words(self, architecture: str = HOST_ARCHITECTURE) -> list[str]:
        try:
            return split_command(self.command or os.environ.get("CC", "")) or [_default_compiler(architecture)]
        except ValueError as error:
            raise UserError(
                f"the compiler's command is malformed: {error}", place="$CC", cure="Close its quotes."
            ) from None

    def _compiler(self, architecture: str) -> Compiler:
        program, *flags = self._words(architecture)
        if program != "zig":
            return _shared_compiler((os.path.abspath(program) if os.path.dirname(program) else program, *flags))
        if not (package := importlib.util.find_spec("ziglang")) or not package.origin:
            raise UserError("zig is not installed", place="the setting 'compiler'", cure="Run `pip install ziglang`.")
        flags = flags[1:] if flags[:1] == ["cc"] else flags
        if not any(flag.startswith(("-target", "--target")) for flag in flags):
            system = HOST_SYSTEM if architecture == HOST_ARCHITECTURE else "linux"
            flags += [
                "-target",
                "wasm32-wasi" if architecture == "wasm32" else f"{architecture}-{_ZIG_SYSTEMS[system]}",
            ]
        return _shared_compiler((str(Path(package.origin).with_name("zig")), "cc", *_ZIG_DEFAULTS, *flags), is_zig=True)


_shared_compiler = cache(Compiler)  # so that each is asked only once what it is


def _default_compiler(architecture: str) -> str:
    """zig comes from pip and builds for everything, so it serves wherever `cc` would not."""
    cc_serves = architecture == HOST_ARCHITECTURE and HOST_SYSTEM != "windows" and shutil.which("cc")
    return "zig" if not cc_serves and importlib.util.find_spec("ziglang") else "cc"


def _targets_of(compiler: Compiler) -> list[Target]:
    """Those that it can build, best first."""
    fitting = [target for target in TARGETS.values() if target.architecture in (None, compiler.architecture)]
    return [target for target in fitting if target.needs == "0" or compiler.knows(target)]


def probe_sources(targets: Sequence[Target], *flags: str) -> Sources:
    """Of a library whose function `can_run` tests the CPU for each of these targets, by its index."""
    sources = Sources()
    sources.copy("probe.c", TEMPLATES / "bundle" / "probe.c")
    sources.compile("probe.c", "probe.o", *flags, "-DNEEDS=" + ",".join(target.needs for target in targets))
    return sources


@cache
def _runnable_targets(compiler: Compiler) -> list[str]:
    candidates = _targets_of(compiler)
    sources = probe_sources(candidates, "-O0")
    with folder_for_libraries() as folder:
        sources.write(folder)
        (name, content), *_ = compiler.build(folder, sources, "probe").items()
        (library := folder / name).write_bytes(content)
        try:
            probe = open_functions(str(library), "", {"can_run": "int(*)(int)"})
        except OSError as error:
            raise unloadable(error) from error
        return [target.name for index, target in enumerate(candidates) if probe.can_run(index)]


def unloadable(error: Exception) -> UserError:
    return UserError(
        f"a library that the C compiler built for this machine does not load: {error}",
        place=tempfile.gettempdir(),
        cure="Take flags that change linking out of 'compiler' or $CC, or set $TMPDIR to where programs may run.",
    )
