"""A bundle as a Python wheel: one package, with its own copy of the runtime."""

import base64
import hashlib
import keyword
import re
import struct
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import runtime
from ir import UserError
from runtime.bundle import check_library
from runtime.manifest import MANIFEST, read_facts, read_manifest

OLDEST_GLIBC = (2, 17)  # the oldest that manylinux has for 64-bit Arm
_TAKEN_NAMES = {"numpy", "cffi", "pycparser", "pip", "runtime", "ir", "passes", *sys.stdlib_module_names}
_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*((a|b|rc)[0-9]+)?(\.post[0-9]+)?(\.dev[0-9]+)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?")
_RUNTIME_IMPORT = re.compile(rb"^( *from )runtime\b", re.MULTILINE)
_INIT = '''\
"""A neural network, compiled by Octavo. `_runtime` is Octavo's runtime, under the MIT licence."""

import os

from {package} import _runtime
from {package}._runtime import Error, InputError, LoadError, Model

__all__ = ["BUNDLE", "Error", "InputError", "LoadError", "Model", "load"]
__version__ = "{version}"
BUNDLE = os.path.join(os.path.dirname(__file__), "bundle")


def load(threads: int | None = None) -> Model:
    """By default a run uses all the cores that the process may. The results do not depend on how many."""
    return _runtime.load(BUNDLE, threads)
'''
_METADATA = """\
Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: A neural network, compiled by Octavo
Requires-Python: >=3.11
Requires-Dist: cffi>=1.16
Requires-Dist: numpy>=2.0
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: octavo\nRoot-Is-Purelib: false\nTag: {tag}\n"


def write_wheel(bundle: Path, name: str, version: str, folder: Path) -> Path:
    """The same bundle always gives the same bytes."""
    package = _package_name(name)
    if not _VERSION.fullmatch(version):
        raise UserError(f"{version!r} is no version", place="--version", cure="Write it as in 1.0, 2.1.3 or 1.0rc1.")
    try:
        manifest = read_manifest(str(bundle))
        check_library(manifest)
    except runtime.LoadError as error:
        raise UserError(str(error), place=str(bundle), cure="Give a whole bundle, as a build wrote it.") from None
    library = Path(manifest.library)
    tag = f"py3-none-{platform_tag(manifest.platform, library.read_bytes())}"
    stem = f"{package.lower()}-{version}"
    entries = {
        f"{package}/__init__.py": _INIT.format(package=package, version=version).encode(),
        f"{package}/py.typed": b"",
        **dict(_runtime_files(package)),
        f"{package}/bundle/{MANIFEST}": (bundle / MANIFEST).read_bytes(),
        f"{package}/bundle/{library.name}": library.read_bytes(),
        f"{package}/bundle/weights.bin": _checked_weights(bundle),
        f"{stem}.dist-info/METADATA": _METADATA.format(name=name, version=version).encode(),
        f"{stem}.dist-info/WHEEL": _WHEEL.format(tag=tag).encode(),
    }
    record = f"{stem}.dist-info/RECORD"
    entries[record] = "".join([*(_record_line(*entry) for entry in entries.items()), f"{record},,\n"]).encode()
    wheel = folder / f"{stem}-{tag}.whl"
    _write_archive(wheel, entries)
    return wheel


def platform_tag(platform: str, library: bytes) -> str:
    """The oldest system that can load the library, as pip names it."""
    match platform.split("-"):
        case [("x86_64" | "aarch64" | "arm") as cpu, "linux"]:
            machine = "armv7l" if cpu == "arm" else cpu
            versions = [(2, int(minor)) for minor in re.findall(rb"\0GLIBC_2\.([0-9]+)", library)]
            if not versions:
                return f"musllinux_1_2_{machine}"
            major, minor = max(OLDEST_GLIBC, *versions)
            return f"manylinux_{major}_{minor}_{machine}"
        case [("x86_64" | "aarch64") as cpu, "darwin"]:
            return f"macosx_{_oldest_macos(library)}_{'arm64' if cpu == 'aarch64' else cpu}"
        case [("x86_64" | "aarch64") as cpu, "windows"]:
            return "win_arm64" if cpu == "aarch64" else "win_amd64"
    cure = "Build for x86 or Arm, on Linux, macOS or Windows."
    raise UserError(f"no wheel can hold a library for {platform}", place="the setting 'target'", cure=cure)


def _oldest_macos(library: bytes) -> str:
    """From the load commands, which follow a Mach-O file's header of 32 bytes."""
    version_offsets = {0x32: 12, 0x24: 8}  # in LC_BUILD_VERSION, and in the older LC_VERSION_MIN_MACOSX
    position = 32
    while True:
        command, size = struct.unpack_from("<II", library, position)
        if command in version_offsets:
            _, minor, major = struct.unpack_from("<BBH", library, position + version_offsets[command])
            return f"{major}_{minor if major == 10 else 0}"  # from macOS 11 on, tags have no minor version
        position += size


def _package_name(name: str) -> str:
    package = name.replace("-", "_")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", package) or keyword.iskeyword(package):
        cause = f"Python cannot import a package named {name!r}"
    elif package.lower() in _TAKEN_NAMES:
        cause = f"the name {name!r} would hide another module"
    else:
        return package
    raise UserError(cause, place="--name", cure="Choose one such as my_model: ASCII letters, digits and single '_'.")


def _runtime_files(package: str) -> Iterator[tuple[str, bytes]]:
    """They import each other under the package's name, so wheels from different releases can share a program."""
    source = Path(runtime.__file__).parent
    for path in sorted(source.rglob("*.py")):
        content = _RUNTIME_IMPORT.sub(rb"\1" + f"{package}._runtime".encode(), path.read_bytes())
        yield f"{package}/_runtime/{path.relative_to(source).as_posix()}", content


def _checked_weights(bundle: Path) -> bytes:
    content = (bundle / "weights.bin").read_bytes()
    if hashlib.sha256(content).hexdigest() != read_facts(str(bundle)).get("files", {}).get("weights.bin"):
        raise UserError("the weights are not those that were built", place=str(bundle), cure="Copy the bundle again.")
    return content


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def _write_archive(path: Path, entries: dict[str, bytes]) -> None:
    """It appears whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        draft = Path(staging, path.name)
        with zipfile.ZipFile(draft, "w") as archive:
            for name, content in entries.items():
                entry = zipfile.ZipInfo(name)  # dated 1980
                entry.create_system, entry.external_attr = 3, 0o100644 << 16  # a plain file of Unix
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        draft.replace(path)
