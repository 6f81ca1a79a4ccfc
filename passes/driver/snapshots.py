"""What some passes wrote and said, kept in the cache so that a later build can do without them."""

import json
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import threadpoolctl

from passes.context import Context
from passes.driver.folder import files_in
from passes.driver.manifest import hash_bytes, hash_file
from passes.shadows import PACKAGES
from passes.support import cache


@dataclass
class Snapshot:
    files: dict[str, str] = field(default_factory=dict)  # from a name to the hash under which its content is cached
    messages: list[tuple[int, str]] = field(default_factory=list)

    @contextmanager
    def recording(self, context: Context) -> Iterator[None]:
        """Note the files that appear and the messages that are logged meanwhile, whether or not those are shown."""

        def listen(record: logging.LogRecord) -> bool:
            if record.levelno >= logging.INFO:
                self.messages.append((record.levelno, record.getMessage()))
            return True

        before = files_in(context.folder)
        context.log.addFilter(listen)
        try:
            yield
        finally:
            context.log.removeFilter(listen)
        self.files |= dict.fromkeys(sorted({*files_in(context.folder)} - {*before}), "")

    def store(self, key: str, folder: Path) -> bool:
        if sum((folder / name).stat().st_size for name in self.files) > cache.capacity() / 2:
            return False  # it would only push out all else
        for name in self.files:
            content = (folder / name).read_bytes()
            self.files[name] = hash_bytes(content)
            cache.store(self.files[name], content)
        cache.store(key, json.dumps(asdict(self)).encode())
        return True


def restore(key: str, context: Context) -> bool:
    """Write the files again and repeat the messages. If any part is missing or damaged, do nothing."""
    if (record := cache.fetch(key)) is None:
        return False
    snapshot = Snapshot(**json.loads(record))
    for index, (name, content_key) in enumerate(snapshot.files.items()):
        if (content := cache.fetch(content_key)) is None:
            for written in list(snapshot.files)[:index]:
                (context.folder / written).unlink()
            return False
        (context.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (context.folder / name).write_bytes(content)
    for level, message in snapshot.messages:
        context.log.log(level, "%s", message)
    return True


def compiler_fingerprint() -> str:
    """Of Octavo's own source, and of what decides how its arithmetic rounds."""
    folders = (*PACKAGES, Path(__file__).resolve().parents[1])
    files = (folder / name for folder in folders for name in files_in(folder) if "__pycache__" not in name)
    libraries = (each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas")
    blas = sorted(f"{each['version']} {each.get('architecture')}" for each in libraries)
    return cache.digest(platform.machine(), *blas, *map(hash_file, files))
