"""Magika on this computer's files, and MiniLM on sentences."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from benchmarks.real.task import Run, Task, agreement, generator_for, top_class
from benchmarks.samples import Feed, Sentences

BLOCK, END, PADDING = 4096, 1024, 256  # Magika reads a block at either end, strips it, and keeps this much
LONGEST = 256  # tokens, as in MiniLM's own settings


@cache
def _assorted_files() -> list[Path]:
    """Those of the system and of this Python, taking each suffix in turn so that many types appear."""
    by_suffix, generator = defaultdict(list), generator_for("files")
    for file in sorted(chain.from_iterable(Path(root).rglob("*") for root in ("/usr/share", sys.prefix))):
        if file.is_file() and file.stat().st_size >= 8:
            by_suffix[file.suffix].append(file)
    groups = [generator.permutation(group) for group in by_suffix.values() if len(group) >= 10]
    return list(generator.permutation([file for turn in zip_longest(*groups) for file in turn if file][:2048]))


def files(data: Path, split: str) -> Iterator[Feed]:
    for file in _assorted_files()[split == "validation" :: 2]:
        content = file.read_bytes()
        head, tail = content[:BLOCK].lstrip()[:END], content[-BLOCK:].rstrip()[-END:]
        yield {"bytes": np.array([[*head, *[PADDING] * (2 * END - len(head) - len(tail)), *tail]], np.int32)}


def texts(data: Path, split: str) -> Iterator[Feed]:
    """Sentences at their own lengths. In validation, some are cut to a word, and some are run together."""
    sentences = [feed["input_ids"][0] for feed in Sentences(padded=False).feeds(data, split)]
    for index, tokens in enumerate(sentences):
        words = tokens[1:-1]
        if split == "validation" and index % 10 == 0:
            words = np.concatenate([each[1:-1] for each in sentences[index : index + 2 + index // 10 % 14]])
        elif split == "validation" and index % 10 == 5:
            words = words[len(words) // 2 :][:1]
        ids = np.concatenate([tokens[:1], words[: LONGEST - 2], tokens[-1:]])[None]
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _embed(run: Run, feed: Feed) -> np.ndarray:
    mean = run(feed)[0][0].mean(0)
    return mean / np.linalg.norm(mean)


def cosines(expected: list[np.ndarray], actual: list[np.ndarray]) -> dict[str, str]:
    values = (np.array(expected) * np.array(actual)).sum(1)
    return {"mean cosine": f"{values.mean():.4f} of {len(values)}", "worst cosine": f"{values.min():.4f}"}


_ANY_LENGTH = {name: [1, f"2..{LONGEST}"] for name in ("input_ids", "attention_mask", "token_type_ids")}
TASKS = [
    Task("magika", files, top_class, agreement, 1000, repeatable=False),
    Task("minilm", texts, _embed, cosines, 872, shapes=_ANY_LENGTH),
]
