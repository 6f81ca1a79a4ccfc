import errno
import os

import pytest

from passes.support import cache


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path))


def test_a_read_only_cache_hits(monkeypatch):
    def read_only(path):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.store("key", b"made")
    monkeypatch.setattr(os, "utime", read_only)
    assert cache.fetch("key") == b"made"


def test_whoever_may_read_our_files_may_read_the_cache(tmp_path):
    cache.store("key", b"made")
    (tmp_path / "plain").touch()
    assert (cache.folder() / "key").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_trimming_deletes_only_entries(monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE_MB", "0")
    cache.store("key", b"made")
    (cache.folder() / f"{cache.DRAFT_PREFIX}1").write_text("half")
    (cache.folder() / "diary.txt").write_text("mine")
    cache.trim()
    assert os.listdir(cache.folder()) == ["diary.txt"]
