"""What each operating system does in its own way: locking, swapping and removing folders, and finding mounts."""

import ctypes
import hashlib
import os
import re
import stat
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MOUNTS = Path("/proc/self/mountinfo")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # the flag has this value on macOS too, as RENAME_SWAP

if sys.platform == "win32":
    import msvcrt

    @contextmanager
    def locked(folder: Path, wait: bool = True) -> Iterator[None]:
        """Windows cannot lock a folder, so a byte of one shared file stands for it, chosen by its path's hash."""
        digest = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).digest()
        with Path(tempfile.gettempdir(), "octavo.lock").open("ab", buffering=0) as file:
            file.seek(int.from_bytes(digest[:4]) // 2)  # offsets are signed
            while True:
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                except PermissionError:
                    if not wait:
                        raise
                    time.sleep(0.05)
            try:
                yield
            finally:
                msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    @contextmanager
    def locked(folder: Path, wait: bool = True) -> Iterator[None]:
        """A lock on the folder itself leaves no file behind, and ends with the process however that ends."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)


def exchange(first: Path, second: Path) -> None:
    """Swap two folders, in one step if the system can."""
    paths = os.fsencode(first), os.fsencode(second)
    if sys.platform != "win32":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "renameat2"):
            if libc.renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE) == 0:
                return
        elif hasattr(libc, "renamex_np") and libc.renamex_np(*paths, _RENAME_EXCHANGE) == 0:
            return
    # Otherwise, as on NFS, the second is absent for an instant, and is then found beside its place.
    aside = second.rename(second.with_name(f"{second.name}.previous-{uuid.uuid4().hex[:8]}"))
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)


def link(path: Path, target: Path) -> None:
    """A hard link to the path itself, even if that is a symbolic link."""
    if sys.platform == "win32":  # which never follows one, and refuses to be told so
        os.link(path, target)
    else:
        os.link(path, target, follow_symlinks=False)


def is_link(path: Path) -> bool:
    """A symbolic link, or one of Windows' junctions."""
    if sys.platform == "win32" and path.lstat().st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True
    return path.is_symlink()


def mount_points_in(folder: Path) -> list[Path]:
    """The folder itself, or anything in it. Only Linux's own list shows a bind mount within one file system."""
    try:
        fields = [line.split(b" ")[4] for line in MOUNTS.read_bytes().splitlines()]
    except OSError:
        return [Path(path) for path, _, _ in os.walk(folder) if os.path.ismount(path)]
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field) for field in fields)
    return [path for path in map(Path, map(os.fsdecode, unescaped)) if path.is_relative_to(folder)]


def remove_tree(folder: Path) -> None:
    """As much as can be. Unlike `TemporaryDirectory`, it changes no file's mode, which other hard links would share."""
    with suppress(OSError):
        folder.chmod(stat.S_IRWXU)
        for path in list(folder.iterdir()):
            if path.is_dir() and not is_link(path):
                remove_tree(path)
            else:
                _remove_file(path)
        folder.rmdir()


@contextmanager
def folder_for_libraries() -> Iterator[Path]:
    """A temporary folder that is gone afterwards, even if a library in it is still loaded."""
    folder = Path(tempfile.mkdtemp(prefix="octavo-"))
    try:
        yield folder
    finally:
        remove_tree(folder)


def _remove_file(path: Path) -> None:
    """Windows cannot delete a loaded library, but can move it. It waits in one folder, until a later call can."""
    try:
        path.unlink()
    except PermissionError:
        if sys.platform != "win32":
            raise
        waiting = Path(tempfile.gettempdir(), "octavo-unloading")
        waiting.mkdir(exist_ok=True)
        for earlier in waiting.iterdir():
            with suppress(OSError):
                earlier.unlink()
        path.rename(waiting / uuid.uuid4().hex)
