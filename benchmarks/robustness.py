"""Scores the default build on what its samples lack, and when its samples are near copies. All figures are dB.

It needs the models and the peers of `python -m benchmarks DATA WORK --models cnns wav2vec2`.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.engines import ENGINES, Runner, load_octavo
from benchmarks.models import SELECTIONS, Places
from benchmarks.parts import score
from benchmarks.samples import Feed, Photos
from benchmarks.workbench import Workbench
from passes import Config, compile_model

PHOTOS, CLIPS, FRAMES = 100, 4, 8
PEERS = ("ort-int8", "ort-int8-reduced", "ov-int8")
GAINS = {"as in the samples": 1, "twice the amplitude": 2, "40 dB quieter": 0.01}


def flat(level: int) -> np.ndarray:
    pixel = (level / 255 - np.array(Photos.mean)) / np.array(Photos.std)
    return np.tile(pixel.astype(np.float32).reshape(1, 3, 1, 1), (224, 224))


def letterboxed(photo: np.ndarray) -> np.ndarray:
    """As a detector's program fills a picture of 16:9."""
    result = flat(114)
    result[..., 49:175, :] = photo[..., 49:175, :]
    return result


def inset(photo: np.ndarray) -> np.ndarray:
    """At half its size on white, as in a catalogue."""
    result = flat(255)
    result[..., 56:168, 56:168] = photo[..., ::2, ::2]
    return result


def decibels(exact: Runner, run: Runner, feeds: Sequence[Feed]) -> float:
    expected, found = ([each(feed).copy() for feed in feeds] for each in (exact, run))
    return score(expected, found, None)["db"]


def loaded(bench: Workbench, engine: str) -> Runner:
    return ENGINES[engine].load(bench.prepare(ENGINES[engine]), 1)


def flat_areas(bench: Workbench) -> Iterator[tuple[str, float]]:
    photos, exact = [feed["input"] for feed in bench.feeds("validation", PHOTOS)], loaded(bench, "ort-float")
    kinds = {"letterboxed": list(map(letterboxed, photos)), "inset": list(map(inset, photos)), "gray": [flat(128)]}
    kinds["all grays"] = [flat(level) for level in range(0, 256, 15)]
    ours, peers = loaded(bench, "octavo"), [loaded(bench, name) for name in PEERS]
    for kind, pictures in kinds.items():
        feeds = [{"input": picture} for picture in pictures]
        yield kind, decibels(exact, ours, feeds)
        yield f"{kind}, best int8 peer", max(decibels(exact, peer, feeds) for peer in peers)


def near_copies(bench: Workbench) -> Iterator[tuple[str, float]]:
    photos, unseen = list(bench.feeds("calibration", CLIPS)), list(bench.feeds("validation", PHOTOS))
    frames = [{"input": np.roll(feed["input"], shift, -1)} for feed in photos for shift in range(FRAMES)]
    for kind, samples in {f"{CLIPS} photos": photos, f"{FRAMES} frames of each": frames}.items():
        with tempfile.TemporaryDirectory() as folder:
            config = Config(model=bench.onnx_file(), output=Path(folder, "bundle"), target="host")
            bundle = compile_model(config, samples=samples)
            yield kind, decibels(loaded(bench, "ort-float"), load_octavo(bundle, 1), unseen)
            yield (
                f"{kind}, as reported",
                json.loads((bundle / "report.json").read_text())["verdict"]["outputs"][0]["db"],
            )


def levels(bench: Workbench) -> Iterator[tuple[str, float]]:
    clips, exact, ours = list(bench.feeds("validation", 16)), loaded(bench, "ort-float"), loaded(bench, "octavo")
    for kind, gain in GAINS.items():
        yield kind, decibels(exact, ours, [{"input": feed["input"] * np.float32(gain)} for feed in clips])


PARTS: dict[str, tuple[str, Callable[[Workbench], Iterator[tuple[str, float]]]]] = {
    "flat": ("cnns", flat_areas),
    "copies": ("cnns", near_copies),
    "levels": ("wav2vec2", levels),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.robustness", description=__doc__)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("work", metavar="WORK", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    places = Places(options.data.absolute(), options.work.absolute(), sys.executable)
    for selection, measure in map(PARTS.get, options.parts):
        columns = {model.name: dict(measure(Workbench(model, places))) for model in SELECTIONS[selection]}
        rows = [[row, *(column[row] for column in columns.values())] for row in next(iter(columns.values()))]
        print(tabulate(rows, ["dB", *columns], "pipe", floatfmt=".1f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
