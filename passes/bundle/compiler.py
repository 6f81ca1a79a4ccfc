"""One C compiler: what it builds for, and running it on units whose objects are cached by content."""

import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ir import UserError
from passes.bundle.sources import Sources, Unit
from passes.codegen.targets import DOT_PRODUCTS, MATRIX_PRODUCTS, Target
from passes.support import cache
from runtime import usable_cores

# Without contraction, a multiply and an add are fused only where the source says so: on every target alike.
FLAGS = (
    *("-std=c11", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-fno-strict-aliasing", "-fno-stack-protector", "-fPIC", "-fvisibility=hidden", "-Wno-psabi", "-I."),
)
INSTALL = (
    "Install a C compiler: `apt install gcc`, `dnf install gcc`, or on macOS `xcode-select --install`.\n"
    "Or run `pip install ziglang`, which serves where there is no `cc`, or with `compiler: zig`."
)
_ARCHITECTURES = {"__x86_64__": "x86_64", "__aarch64__": "aarch64", "__wasm32__": "wasm32", "__arm__": "arm"}
_SYSTEMS = {"__linux__": "linux", "__APPLE__": "darwin", "_WIN32": "windows", "__wasi__": "wasi"}
_SUFFIXES = {"darwin": ".dylib", "windows": ".dll", "wasi": ".wasm"}
_WASM_LINK = ("-s", "-mexec-model=reactor", "-rdynamic", "-Wl,--export=aligned_alloc", "-Wl,--export=free")
_ZIG_SPELLINGS = {DOT_PRODUCTS: "-mcpu=generic+v8_2a+dotprod", MATRIX_PRODUCTS: "-mcpu=generic+v8_2a+dotprod+i8mm"}
# On Windows, gcc spills vectors to a stack that it has not aligned for them (its bug 54412).
UNALIGNED_SPILLS = "-Wa,-muse-unaligned-vector-move"
_MINGW_LINK = ("-Wl,--no-insert-timestamp", "-static-libgcc")  # the same bytes each time, and no other DLL
MESSAGE_LINES = 30


def zig_spelling(flags: Sequence[str]) -> tuple[str, ...]:
    return tuple(_ZIG_SPELLINGS.get(flag, flag) for flag in flags)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    is_zig: bool = False
    _known: dict[str, bool] = field(default_factory=dict, compare=False)
    _in_progress: dict[str, threading.Lock] = field(default_factory=dict, compare=False)

    @cached_property
    def macros(self) -> dict[str, str]:
        lines = self._preprocess().splitlines()
        return {name: value for name, _, value in (line.removeprefix("#define ").partition(" ") for line in lines)}

    @property
    def architecture(self) -> str:
        return next((name for macro, name in _ARCHITECTURES.items() if macro in self.macros), "other")

    @property
    def system(self) -> str:
        return next((name for macro, name in _SYSTEMS.items() if macro in self.macros), "other")

    @property
    def platform(self) -> str:
        return f"{self.architecture}-{self.system}"

    @property
    def suffix(self) -> str:
        """Of a shared library."""
        return _SUFFIXES.get(self.system, ".so")

    @cached_property
    def version(self) -> str:
        """With the distribution's patch level, and without the name or the path that the program was called by."""
        banner = self._run(["--version"], Path(tempfile.gettempdir()), "--version").partition("\n")[0]
        return banner if "__clang__" in self.macros else "gcc " + banner.partition(" ")[2]

    @cached_property
    def fingerprint(self) -> str:
        """Differs between compilers that could give different objects."""
        return cache.digest(self.version, repr(sorted(self.macros.items())), *self.command[1:], *FLAGS)

    def flags_for(self, target: Target | None) -> tuple[str, ...]:
        if target is None:
            return ()
        flags = zig_spelling(target.flags) if self.is_zig else target.flags
        if self.platform == "x86_64-windows" and flags:
            return (*flags, *self._for_gcc([UNALIGNED_SPILLS]))
        return flags

    def knows(self, target: Target) -> bool:
        """An old compiler lacks the flags of new instructions."""
        if target.name not in self._known:
            try:
                self._preprocess(*self.flags_for(target))
                self._known[target.name] = True
            except UserError:
                self._known[target.name] = False
        return self._known[target.name]

    def link_flags(self, name: str, import_library: str) -> list[str]:
        """For a shared library that programs will look for under this name."""
        match self.system:
            case "wasi":
                return list(_WASM_LINK)
            case "windows":
                return ["-shared", "-s", f"-Wl,--out-implib,{import_library}", *self._for_gcc(_MINGW_LINK)]
            case "darwin":
                return ["-shared", f"-Wl,-install_name,@rpath/{name}"]
        return ["-shared", "-pthread"]

    def build(self, folder: Path, sources: Sources, stem: str) -> dict[str, bytes]:
        """The files of the shared library, by name: itself, and on Windows then its import library.

        `folder` holds the sources. The name has their hash, since a process never loads one path twice.
        """
        keys = [self._key(unit, sources.files) for unit in sources.units]
        key = cache.digest("library", stem, *self.link_flags("", ""), *keys)
        library, import_library = f"lib{stem}-{key[:16]}{self.suffix}", f"{stem}.lib"
        names = [library, import_library] if self.system == "windows" else [library]
        cached = {name: content for name in names if (content := cache.fetch(cache.digest(key, name)))}
        if len(cached) == len(names):
            return cached
        with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(usable_cores()) as pool:
            objects = Path(temporary)
            jobs = [pool.submit(self.compile, unit, sources, folder, objects) for unit in sources.units]
            try:
                compiled = [job.result() for job in jobs]
            finally:
                pool.shutdown(cancel_futures=True)
            self._run([*self.link_flags(library, import_library), "-o", library, *compiled, "-lm"], objects, "linking")
            made = {name: (objects / name).read_bytes() for name in names}
        for name, content in made.items():
            cache.store(cache.digest(key, name), content)
        return made

    def _for_gcc(self, flags: Sequence[str]) -> Sequence[str]:
        return () if "__clang__" in self.macros else flags

    def _preprocess(self, *flags: str) -> str:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "empty.c").touch()
            return self._run([*flags, "-dM", "-E", "empty.c"], Path(folder), "an empty file")

    def _flags(self, unit: Unit) -> tuple[str, ...]:
        return (*unit.flags, *self.flags_for(unit.target))

    def _key(self, unit: Unit, files: Mapping[str, bytes]) -> str:
        read = (unit.source, *unit.headers)
        return cache.digest("object", self.fingerprint, *self._flags(unit), *read, *(files[name] for name in read))

    def compile(self, unit: Unit, sources: Sources, folder: Path, objects: Path) -> str:
        """Put its object among the others, and return its name. `folder` holds the sources."""
        key, path = self._key(unit, sources.files), objects / unit.object
        with self._in_progress.setdefault(key, threading.Lock()):  # another thread may be compiling just this
            if content := cache.fetch(key):
                path.write_bytes(content)
            else:
                arguments = [*FLAGS, *self._flags(unit), "-pipe", "-c", "-o", str(path), unit.source]
                self._run(arguments, folder, unit.source)
                cache.store(key, path.read_bytes())
        return unit.object

    def _run(self, arguments: Sequence[str], folder: Path, subject: str) -> str:
        program = self.command[0]
        try:
            done = subprocess.run(
                [*self.command, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
            )
        except OSError as error:
            cause = f"the C compiler {program!r} cannot be run: {error.strerror}"
            raise UserError(cause, place="the setting 'compiler', or else $CC or cc", cure=INSTALL) from error
        if done.returncode:
            said = "\n".join(done.stderr.strip().splitlines()[:MESSAGE_LINES])
            raise UserError(
                f"the C compiler {program!r} failed with status {done.returncode}\n{said}".strip(),
                place=subject,
                cure="Check that the disk has room, and that 'compiler' or $CC names a recent gcc or clang with its "
                "C library's headers.\nOr run `pip install ziglang`, and set `compiler: zig` in the config.",
            )
        return done.stdout
