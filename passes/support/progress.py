"""Telling the user what a build is doing."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
LOG = logging.getLogger("octavo")
LOG.setLevel(logging.INFO)  # the cache must hear the summary, whether or not a handler shows it


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """The same items, with a bar on a terminal if they take a while."""
    is_watched = any(logging.NOTSET < handler.level <= logging.INFO for handler in LOG.handlers)
    hidden = None if is_watched else True  # None: unless it is a terminal
    return tqdm(items, label, total, leave=False, delay=0.5, disable=hidden)
