"""Records three programs on some inputs, and compares them on others: as they are, and under `octavo exec`."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.fetch import fetch
from benchmarks.real import detectors, documents, ocr
from benchmarks.real.task import generator_for, share
from examples.detector.detect import CONFIDENT, boxes_in

PROGRAMS = Path(__file__).with_name("programs")
OCTAVO = [sys.executable, "-m", "passes.pipeline"]
STRIP = (736, 200)  # unlike any page that is recorded


class Program(NamedTuple):
    arguments: Callable[[Path, Path, str, int], list[Any]]  # from the data and work folders, the split and a count
    compare: Callable[[Path, list[Any], list[Any]], dict[str, str]]  # the data folder, then float's results and int8's
    recorded: int
    judged: int


def _pages(data: Path, work: Path, split: str, count: int) -> list[Any]:
    """The first page to be judged is the strip."""
    files = []
    for index, (page, _) in enumerate(islice(ocr.written_pages(data, split), count)):
        if (split, index) == ("validation", 0):
            strip = Image.new("RGB", STRIP, "white")
            strip.paste(page)
            page = strip
        files.append(work / f"{split}-{index}.png")
        page.save(files[-1])
    return files


def _errors(wanted: list[list[str]], found: list[list[str]]) -> list[int]:
    """For each line, its distance from the nearest on its page, since lines at one height may change places."""
    pairs = ((line, others or [""]) for lines, others in zip(wanted, found) for line in lines)
    return [min(ocr.distance(line, other) for other in others) for line, others in pairs]


def _same_text(data: Path, expected: list[list[str]], actual: list[list[str]]) -> dict[str, str]:
    changes = _errors(expected, actual)
    figures = {
        "lines the same": share(changes.count(0), len(changes)),
        "lines of the strip the same": share(changes[: len(expected[0])].count(0), len(expected[0])),
    }
    truth = [texts for _, texts in islice(ocr.written_pages(data, "validation"), len(expected))][1:]  # less the strip
    for name, found in {"float": expected, "int8": actual}.items():
        characters = sum(len(line) for lines in truth for line in lines)
        figures[f"character error as {name}"] = share(sum(_errors(truth, found[1:])), characters)
    return figures


def _lines(data: Path, work: Path, split: str, count: int) -> list[Any]:
    generator, file = generator_for(split), work / f"{split}.txt"
    file.write_text("".join(f"{ocr.phrase(generator, 5, 40)}\n" for _ in range(count)), encoding="utf-8")
    return [fetch("minilm", work), fetch("minilm_tokenizer", work), file]


def _same_embeddings(data: Path, *sides: list[Any]) -> dict[str, str]:
    return documents.cosines(*([np.array(row) for batch in side for row in batch] for side in sides))


def _photos(data: Path, work: Path, split: str, count: int) -> list[Any]:
    return [data / "FastestDet.onnx", *sorted((data / "photos" / split).glob("*.jpg"))[:count]]


def _same_boxes(data: Path, *sides: list[Any]) -> dict[str, str]:
    def boxes(found: list[Any]) -> list[Any]:
        cells = np.zeros((85, 22, 22))
        for row, column, values in found:
            cells[:, row, column] = values
        return boxes_in(cells, CONFIDENT - detectors.MARGIN)

    return detectors.compare_boxes(CONFIDENT, *([boxes(found) for found in side] for side in sides))


BY_NAME = {
    "ocr": Program(_pages, _same_text, 12, 30),
    "embed": Program(_lines, _same_embeddings, 256, 872),
    "detect": Program(_photos, _same_boxes, 128, 872),
}


def _output(*command: Any) -> dict[str, Any]:
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dropin", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder of docs/benchmarks.md")
    parser.add_argument("work", type=Path, help="keeps the recordings for later runs")
    parser.add_argument("--programs", nargs="+", choices=BY_NAME, default=list(BY_NAME))
    parser.add_argument("--count", type=int, help="judge only this many inputs")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.programs:
        program, script, recording = BY_NAME[name], PROGRAMS / f"{name}.py", options.work / name
        if not recording.exists():
            seen = program.arguments(options.data, options.work, "calibration", program.recorded)
            _output(*OCTAVO, "record", recording, script, *seen)
        unseen = program.arguments(options.data, options.work, "validation", options.count or program.judged)
        theirs, ours = _output(sys.executable, script, *unseen), _output(*OCTAVO, "exec", recording, script, *unseen)
        figures = program.compare(options.data, theirs["results"], ours["results"])
        for engine, seconds in {"ONNX Runtime": theirs["seconds"], "Octavo": ours["seconds"]}.items():
            figures[f"seconds in {engine}"] = " + ".join(f"{each:.3f}" for each in seconds)
        figures["times as fast"] = f"{sum(theirs['seconds']) / sum(ours['seconds']):.2f}"
        for figure, value in figures.items():
            print(f"{name:<8} {figure:<32} {value}", flush=True)


if __name__ == "__main__":
    main()
