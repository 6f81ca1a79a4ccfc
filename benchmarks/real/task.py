"""What it takes to judge a model by its decisions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.samples import Feed

Run = Callable[[Feed], list[np.ndarray]]  # an engine: from inputs to outputs, in the model's order


@dataclass(frozen=True)
class Task:
    name: str
    examples: Callable[[Path, str], Iterator[Any]]  # from the data folder and the split, in a fixed order
    decide: Callable[[Run, Any], Any]  # what an application would make of the model's outputs for an example
    compare: Callable[[list[Any], list[Any]], dict[str, str]]  # float's decisions and int8's, as figures
    validation: int  # how many examples
    calibration: int = 128
    shapes: dict[str, list[int | str]] = field(default_factory=dict)
    repeatable: bool = True  # the examples are the same on every run, so float's decisions can be kept


def generator_for(split: str) -> np.random.Generator:
    return np.random.default_rng(list(split.encode()))


def share(count: float, total: int) -> str:
    return f"{count / max(total, 1):.2%} of {total:,}"


def top_class(run: Run, feed: Feed) -> np.ndarray:
    return run(feed)[0].argmax(-1)


def agreement(expected: list[np.ndarray], actual: list[np.ndarray]) -> dict[str, str]:
    same = np.concatenate(expected) == np.concatenate(actual)
    return {"same decision": share(same.sum(), same.size)}


def marks(expected: list[np.ndarray], actual: list[np.ndarray]) -> dict[str, str]:
    """For decisions that are mostly no, the share of all cells flatters, so count the marked ones too."""
    wanted, found = (np.concatenate([each.ravel() for each in side]) for side in (expected, actual))
    kept, added = (wanted & found).sum(), (found & ~wanted).sum()
    return agreement([wanted], [found]) | {
        "marks kept": share(kept, wanted.sum()),
        "marks added": share(added, wanted.sum()),
    }
