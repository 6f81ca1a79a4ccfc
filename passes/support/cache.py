"""Bytes on disk, under a hash of everything that they were made from.

An entry appears by one rename and starts with its own checksum, so builds can share the cache with no lock, and a
damaged entry is only a miss. So is a cache that cannot be read or written: it never decides whether a build succeeds.
"""

import hashlib
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ir import UserError

DEFAULT_MEGABYTES = 2000
DRAFT_PREFIX = "octavo-draft-"
CHECKSUM_BYTES = hashlib.sha256().digest_size
_bypass = threading.Event()


def folder() -> Path:
    return Path(os.environ.get("OCTAVO_CACHE") or platformdirs.user_cache_dir("octavo")) / "entries"


def capacity() -> float:
    """In bytes."""
    try:
        return float(os.environ.get("OCTAVO_CACHE_MB") or DEFAULT_MEGABYTES) * 1e6
    except ValueError:
        raise UserError("it is no number", place="$OCTAVO_CACHE_MB", cure="Set it to a size in megabytes.") from None


@contextmanager
def bypassed() -> Iterator[None]:
    """Meanwhile, every look-up misses."""
    _bypass.set()
    try:
        yield
    finally:
        _bypass.clear()


def is_bypassed() -> bool:
    return _bypass.is_set()


def digest(*parts: str | bytes) -> str:
    """A key. The parts are hashed one by one, so moving text from one to the next changes it."""
    encoded = (part if isinstance(part, bytes) else part.encode(errors="surrogatepass") for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in encoded)).hexdigest()


def fetch(key: str) -> bytes | None:
    if _bypass.is_set() or (content := _read(key)) is None:
        return None
    with suppress(OSError):  # the cache may be read-only
        os.utime(folder() / key)  # `trim` drops first what was used longest ago
    return content


def store(key: str, content: bytes) -> None:
    draft = folder() / f"{DRAFT_PREFIX}{uuid.uuid4().hex}"  # `trim` clears what a kill leaves
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:  # readable as the umask says, unlike a temporary file: caches are shared
            file.writelines([_checksum(key, content), content])
        draft.replace(folder() / key)


def trim() -> None:
    """Keep the entries that were used last, as many as fit. A file that is no entry may be the user's, and stays."""
    entries = []
    for path in folder().glob("*"):
        with suppress(OSError):  # another build may be trimming too
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    room = capacity()
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0 and (path.name.startswith(DRAFT_PREFIX) or _read(path.name) is not None):
            with suppress(OSError):
                path.unlink()


def _read(key: str) -> bytes | None:
    with suppress(OSError), (folder() / key).open("rb", buffering=0) as entry:
        checksum, content = entry.read(CHECKSUM_BYTES), entry.readall()
        if checksum == _checksum(key, content):
            return content
    return None


def _checksum(key: str, content: bytes) -> bytes:
    return bytes.fromhex(digest(key, content))
