"""Replacing the output folder in one step, so that it always holds a whole bundle."""

import ctypes
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ir import UserError

if sys.platform != "win32":
    import fcntl

MANIFEST = "manifest.json"
STAGING_PREFIX = ".octavo-staging-"
_OUR_HEADER = "octavo.h"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # the flag has this value on macOS too, as RENAME_SWAP


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def read_manifest(bundle: Path) -> dict[str, dict[str, object]]:
    """Empty if the folder holds no bundle."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        manifest = json.loads((bundle / MANIFEST).read_bytes())
        if "format_version" in manifest and isinstance(manifest["files"], dict):
            return manifest
    return {}


@contextmanager
def staging(output: Path) -> Iterator[Path]:
    """An empty folder on the output's file system, which is gone afterwards."""
    _require_replaceable(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory("", STAGING_PREFIX, output.parent, ignore_cleanup_errors=True) as own,
        _locked(own),
    ):
        (folder := Path(own, "bundle")).mkdir()
        yield folder


def publish(staged: Path, output: Path) -> None:
    """The old files are unlinked, never written to, so a process that has them open keeps running."""
    with _locked(output.parent):
        if output.exists():
            _carry_over(output, staged)
            shutil.copymode(output, staged)
            _exchange(staged, output)
        else:
            staged.rename(output)
        for abandoned in output.parent.glob(f"{STAGING_PREFIX}*/bundle"):  # by builds that were killed
            with suppress(OSError), _locked(abandoned.parent, wait=False):
                shutil.rmtree(abandoned.parent)


def _require_replaceable(output: Path) -> None:
    problems = {
        "is a file": output.exists() and not output.is_dir(),
        "is not writable": output.is_dir() and not os.access(output, os.W_OK),
        "is a mount point, which cannot be replaced as a whole": os.path.ismount(output),
        "holds the working folder, and would be replaced as a whole": (
            Path.cwd().is_relative_to(output) and not read_manifest(output)
        ),
    }
    for problem, is_present in problems.items():
        if is_present:
            cure = "Set `output` to a folder of the bundle's own, such as build/model."
            raise UserError(f"the output {problem}", place=str(output), cure=cure)


def _carry_over(old: Path, new: Path) -> None:
    """Link into the new folder whatever Octavo did not write in the old one."""
    manifest = read_manifest(old)
    ours = {MANIFEST, *manifest["files"]} if manifest else set()
    if not manifest and (old / _OUR_HEADER).is_file():  # a bundle whose manifest is damaged
        ours = set(files_in(new))
    our_folders = {folder.as_posix() for name in ours for folder in Path(name).parents}
    for path in sorted(_walk(old)):
        name = path.relative_to(old).as_posix()
        target, is_folder = new / name, path.is_dir() and not path.is_symlink()
        if name in (our_folders if is_folder else ours) or _are_equal(path, target):
            continue
        if os.path.lexists(target) and not (is_folder and target.is_dir()):
            cause = f"the bundle would replace {name!r}, which no manifest of Octavo's lists"
            raise UserError(cause, place=str(old), cure="Move that file away, or set `output` to another folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            target.mkdir(path.stat().st_mode | 0o700, exist_ok=True)
            continue
        try:
            os.link(path, target, follow_symlinks=False)
        except OSError:  # the file system has no hard links, or the file is someone else's
            shutil.copy2(path, target, follow_symlinks=False)


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this fails at a folder that it cannot read, whose files would be lost."""
    for path in folder.iterdir():
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)


def _are_equal(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and first.read_bytes() == second.read_bytes()


def _exchange(first: Path, second: Path) -> None:
    paths = os.fsencode(first), os.fsencode(second)
    if sys.platform != "win32":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "renameat2") and not libc.renameat2(
            _AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE
        ):
            return
        if hasattr(libc, "renamex_np") and not libc.renamex_np(*paths, _RENAME_EXCHANGE):
            return
    # Where folders cannot be swapped, as on NFS, the output is absent for an instant, and is then found beside it.
    aside = second.rename(second.with_name(f"{second.name}.previous-{first.parent.name.removeprefix(STAGING_PREFIX)}"))
    first.rename(second)
    aside.rename(first)


@contextmanager
def _locked(folder: Path | str, wait: bool = True) -> Iterator[None]:
    """A lock on the folder itself leaves no file behind, and ends with the process however that ends."""
    if sys.platform == "win32":  # which has no such lock
        if not wait:
            raise BlockingIOError
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
