"""Replacing the output folder in one step, so that it always holds a whole bundle.

The rule: a file is Octavo's only if the folder's manifest lists it with the hash that it has now. Every other file
appears in the new folder as a hard link, so it stays the very same file. Where that cannot be, the build refuses.
"""

import filecmp
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ir import UserError
from passes.support import file_system
from runtime import LoadError
from runtime.manifest import MANIFEST, read_facts

STAGING_PREFIX = ".octavo-staging-"
_OWN_FOLDER = "Set `output` to a folder of the bundle's own, such as build/model."


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def read_manifest(bundle: Path) -> dict[str, Any]:
    """Empty if the folder holds no bundle, or its manifest is not as Octavo wrote it."""
    with suppress(LoadError):
        manifest = read_facts(str(bundle))
        if isinstance(manifest.get("files"), dict):
            return manifest
    return {}


@contextmanager
def staging(output: Path) -> Iterator[Path]:
    """An empty folder on the output's file system, which is gone afterwards."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with file_system.locked(output.parent):
        _require_replaceable(output)  # now, so that nobody waits for a build that cannot be kept
        own = Path(tempfile.mkdtemp("", STAGING_PREFIX, output.parent))
    try:
        with file_system.locked(own):
            (folder := own / "bundle").mkdir()
            yield folder
    finally:
        file_system.remove_tree(own)


def publish(staged: Path, output: Path) -> None:
    """The old files are unlinked, never written to, so a process that has them open keeps running."""
    with file_system.locked(output.parent):
        if output.exists():
            ours = _require_replaceable(output)
            _link_others(output, staged, ours)
            file_system.exchange(staged, output)
            _rescue_newcomers(staged, output, ours)
        else:
            staged.rename(output)
        for abandoned in output.parent.glob(f"{STAGING_PREFIX}*/bundle"):  # by builds that were killed
            with suppress(OSError), file_system.locked(abandoned.parent, wait=False):
                file_system.remove_tree(abandoned.parent)


def _require_replaceable(output: Path) -> set[str]:
    """Returns the names of the files in it that Octavo wrote."""

    def refusal(problem: str, cure: str = _OWN_FOLDER) -> UserError:
        return UserError(f"the output {problem}", place=str(output), cure=cure)

    if not output.exists():
        return set()
    if not output.is_dir():
        raise refusal("is a file")
    if not os.access(output, os.W_OK):
        raise refusal("is not writable")
    if mounts := file_system.mount_points_in(output):
        raise refusal(f"is replaced as a whole, so it cannot be or hold a mount point, as {str(mounts[0])!r} is")
    if Path.cwd().is_relative_to(output):
        raise refusal("is replaced as a whole, so it cannot hold the working folder", f"Leave it first. {_OWN_FOLDER}")
    if not (manifest := read_manifest(output)):
        if os.path.lexists(output / MANIFEST):
            cure = f"If the folder is a damaged bundle, delete it. Otherwise: {_OWN_FOLDER}"
            raise refusal(f"holds a {MANIFEST!r} that is not as Octavo wrote it", cure)
        return set()
    present = {name: digest for name, digest in manifest["files"].items() if os.path.lexists(output / name)}
    if edited := [name for name, digest in present.items() if not _has_hash(output / name, digest)]:
        cure = "Move what you want to keep out of the folder, and delete the rest. Or set `output` to another folder."
        raise refusal(f"holds files that have changed since Octavo wrote them: {', '.join(map(repr, edited))}", cure)
    return {MANIFEST, *present}


def _has_hash(path: Path, digest: str) -> bool:
    if not stat.S_ISREG(path.lstat().st_mode):
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == digest


def _link_others(old: Path, new: Path, ours: set[str]) -> None:
    """Link into the new folder whatever Octavo did not write in the old one."""
    cure = "Move it away, or set `output` to another folder."
    our_folders = {folder.as_posix() for name in ours for folder in Path(name).parents}
    their_folders = [Path()]
    for path in _walk(old):
        relative, is_folder = path.relative_to(old), _is_folder(path)
        name, target = relative.as_posix(), new / relative
        if name in (our_folders if is_folder else ours) or _are_equal(path, target):
            continue
        if os.path.lexists(target) and not (is_folder and target.is_dir()):
            cause = f"the bundle would replace {name!r}, which Octavo did not write"
            raise UserError(cause, place=str(old), cure=cure)
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            target.mkdir(exist_ok=True)
            their_folders.append(relative)
            continue
        try:
            file_system.link(path, target)
        except OSError as error:  # the file system has no hard links, or the file is someone else's
            cause = f"the output is replaced as a whole, and {name!r} cannot be kept in it: {error.strerror}"
            raise UserError(cause, place=str(old), cure=cure) from None
    for folder in reversed(their_folders):  # last, since a folder may be read-only
        _copy_permissions(old / folder, new / folder)


def _rescue_newcomers(old: Path, new: Path, ours: set[str]) -> None:
    """Another program may have saved a file in the old folder after its files were linked."""
    for path in _walk(old):
        relative = path.relative_to(old)
        target = new / relative
        if _is_folder(path) or relative.as_posix() in ours:
            continue
        if not os.path.lexists(target) or _is_saved_later(path, target):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)


def _is_saved_later(path: Path, other: Path) -> bool:
    return path.lstat().st_mtime_ns > other.lstat().st_mtime_ns


def _copy_permissions(source: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # only root may give a folder away
            os.chown(target, source.stat().st_uid, source.stat().st_gid)
    shutil.copystat(source, target)


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this fails at a folder that it cannot read, whose files would be lost."""
    for path in sorted(folder.iterdir()):
        yield path
        if _is_folder(path):
            yield from _walk(path)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not file_system.is_link(path)


def _are_equal(path: Path, other: Path) -> bool:
    """As after a bundle has lost its manifest. Nothing is lost with such a file."""
    return path.is_file() and not path.is_symlink() and other.is_file() and filecmp.cmp(path, other, shallow=False)
