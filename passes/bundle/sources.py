"""A bundle's C files, and how each is compiled. The library, the Makefile and CMakeLists.txt are made from this."""

import posixpath
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from ir import UserError
from passes.codegen.program import TEMPLATES
from passes.codegen.targets import Target

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_PLAIN_PATH = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)  # safe in a Makefile, and inside the bundle


@dataclass(frozen=True)
class Unit:
    source: str
    object: str
    flags: tuple[str, ...]
    headers: tuple[str, ...]  # all of the bundle's that it reads
    target: Target | None = None  # if it may use that target's instructions

    @property
    def instruction_set(self) -> str:
        """In the Makefile and CMakeLists.txt, the variable that holds the target's flags."""
        return f"{self.target.identifier.upper()}_FLAGS" if self.target else ""


@dataclass
class Sources:
    """Paths start at the bundle's folder. Headers join by being included, so a bundle has only those that it uses."""

    files: dict[str, bytes] = field(default_factory=dict)
    units: list[Unit] = field(default_factory=list)
    _origins: dict[str, Path] = field(default_factory=dict)

    def add(self, name: str, text: str) -> None:
        self.files[name] = text.encode()

    def copy(self, name: str, origin: Path) -> None:
        if not _PLAIN_PATH.fullmatch(name) or self._origins.setdefault(name, origin) != origin:
            raise UserError(
                f"a C file cannot be copied into the bundle as {name!r}",
                place=str(origin),
                cure="Give it a name of ASCII letters, digits and '_' that no other kernel has.",
            )
        try:
            self.files[name] = origin.read_bytes()
        except OSError as error:
            cause = f"a kernel's C file cannot be read: {error.strerror}"
            raise UserError(cause, place=str(origin), cure="Correct the path in the operator's lowering.") from error

    def compile(self, source: str, object_name: str, *flags: str, target: Target | None = None) -> None:
        reached = [source]
        for name in reached:
            included = list(_includes(self.files[name]))
            if target and name == "simd/vector.h":  # which names the target's header through a macro
                included.append(f"simd/{target.identifier}.h")
            found = (self._find(each, name) for each in included)
            reached += [header for header in dict.fromkeys(found) if header and header not in reached]
        self.units.append(Unit(source, object_name, flags, tuple(sorted(reached[1:])), target))

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def _find(self, included: str, includer: str) -> str | None:
        """As a compiler looks: beside the file, then from the top. None leaves it to the compiler."""
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), included))
        places = [(beside, self._origins[includer].parent / included)] if includer in self._origins else []
        for name, origin in [*places, (included, TEMPLATES / included), (included, TEMPLATES / "bundle" / included)]:
            if name not in self.files and origin.is_file():
                self.copy(name, origin)
            if name in self.files:
                return name
        return None


@lru_cache(256)
def _includes(content: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in _INCLUDE.findall(content)]
