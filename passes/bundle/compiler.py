"""One C compiler: what it builds for, and running it on units whose objects are cached by content."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ir import UserError
from passes.bundle.sources import Unit
from passes.codegen.targets import DOT_PRODUCTS, Target
from passes.support import cache
from runtime import usable_cores

# Without contraction, a multiply and an add are fused only where the source says so: on every target alike.
FLAGS = (
    *("-std=c11", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-fno-strict-aliasing", "-fno-stack-protector", "-fPIC", "-fvisibility=hidden", "-Wno-psabi", "-I."),
)
INSTALL = (
    "Install a C compiler: `apt install gcc`, `dnf install gcc`, or on macOS `xcode-select --install`.\n"
    "Or run `pip install ziglang`, and set `compiler: zig` in the config."
)
_ARCHITECTURES = {"__x86_64__": "x86_64", "__aarch64__": "aarch64", "__wasm32__": "wasm32", "__arm__": "arm"}
_SYSTEMS = {"__linux__": "linux", "__APPLE__": "darwin", "_WIN32": "windows", "__wasi__": "wasi"}
_SUFFIXES = {"darwin": ".dylib", "windows": ".dll", "wasi": ".wasm"}
_WASM_LINK = ("-mexec-model=reactor", "-rdynamic", "-Wl,--export=aligned_alloc", "-Wl,--export=free")
_ZIG_SPELLINGS = {DOT_PRODUCTS: "-mcpu=generic+v8_2a+dotprod"}
MESSAGE_LINES = 30


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    is_zig: bool = False

    @cached_property
    def macros(self) -> dict[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "empty.c").touch()
            lines = self._run(["-dM", "-E", "empty.c"], Path(folder), "an empty file").splitlines()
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

    def flags_for(self, target: Target) -> tuple[str, ...]:
        return tuple(_ZIG_SPELLINGS.get(flag, flag) for flag in target.flags) if self.is_zig else target.flags

    def build(self, folder: Path, files: Mapping[str, bytes], units: Sequence[Unit]) -> bytes:
        """The shared library of these units. `folder` holds the `files`."""
        keys = [self._key(unit, files) for unit in units]
        link = [*_WASM_LINK] if self.architecture == "wasm32" else ["-shared", "-pthread"]

        def compile_and_link() -> bytes:
            with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(usable_cores()) as pool:
                objects = Path(name)
                jobs = [pool.submit(self._compile, unit, key, folder, objects) for unit, key in zip(units, keys)]
                try:
                    names = [job.result() for job in jobs]
                finally:
                    pool.shutdown(cancel_futures=True)
                self._run([*link, "-o", f"library{self.suffix}", *names, "-lm"], objects, "linking")
                return (objects / f"library{self.suffix}").read_bytes()

        return cache.remember(cache.digest("library", *link, *keys), compile_and_link)

    def _key(self, unit: Unit, files: Mapping[str, bytes]) -> str:
        read = (unit.source, *unit.headers)
        return cache.digest("object", self.fingerprint, *unit.flags, *read, *(files[name] for name in read))

    def _compile(self, unit: Unit, key: str, folder: Path, objects: Path) -> str:
        path = objects / unit.object
        if content := cache.fetch(key):
            path.write_bytes(content)
        else:
            self._run([*FLAGS, *unit.flags, "-pipe", "-c", "-o", str(path), unit.source], folder, unit.source)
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
