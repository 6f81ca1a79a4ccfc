"""RapidOCR's three models on English text, rendered in the system's fonts, blurred and made noisy."""

import pydoc_data.topics
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import cycle, groupby
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy import ndimage

from benchmarks.real.detectors import MARGIN, compare_boxes
from benchmarks.real.task import Run, Task, agreement, generator_for, share, top_class
from benchmarks.samples import Feed
from examples.detector.detect import Box

FONTS = Path("/usr/share/fonts/truetype")
LINE_HEIGHT, WIDEST = 48, 640
INK, CONFIDENT = 0.3, 0.5  # RapidOCR's thresholds for a pixel and for a box


def phrase(generator: np.random.Generator, least: int, most: int) -> str:
    """Some consecutive words of Python's language reference."""
    start = generator.integers(len(_words()) - most)
    return " ".join(_words()[start : start + generator.integers(least, most + 1)])


@cache
def _words() -> list[str]:
    words = " ".join(pydoc_data.topics.topics.values()).split()
    return [word for word in words if re.fullmatch(r"[A-Za-z0-9]{1,14}[,.:]?", word)]


@cache
def _fonts() -> list[Path]:
    return sorted([*FONTS.glob("dejavu/DejaVuS*.ttf"), *FONTS.glob("liberation/*.ttf")])


def _label(generator: np.random.Generator, text: str) -> Image.Image:
    font = ImageFont.truetype(_fonts()[generator.integers(len(_fonts()))], int(generator.integers(12, 32)))
    colours = [tuple(generator.integers(0, 110, 3)), tuple(generator.integers(160, 256, 3))]
    ink, paper = colours[:: 1 if generator.random() < 0.8 else -1]
    _, _, width, height = map(int, font.getbbox(text))
    picture = Image.new("RGB", (width + 8, height + 4), paper)
    ImageDraw.Draw(picture).text((4, 0), text, ink, font)
    return picture


def _scanned(generator: np.random.Generator, picture: Image.Image) -> Image.Image:
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(generator.uniform(0, 1.2))))
    noisy = pixels + generator.normal(0, generator.uniform(0, 12), pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def _planes(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None, ::-1] / np.float32(127.5) - 1


def _line(generator: np.random.Generator, text: str, narrowest: int, widest: int, turn: int = 0) -> Feed:
    picture = _scanned(generator, _label(generator, text).rotate(turn))
    width = min(widest, round(picture.width * LINE_HEIGHT / picture.height))
    planes = _planes(picture.resize((width, LINE_HEIGHT), Image.Resampling.BILINEAR))
    return {"x": np.pad(planes, [(0, 0)] * 3 + [(0, max(0, narrowest - width))])}


def lines(data: Path, split: str) -> Iterator[tuple[Feed, str]]:
    generator = generator_for(split)
    while True:
        text = phrase(generator, 2, 5)
        yield _line(generator, text, 320, WIDEST), text


def turned_lines(data: Path, split: str) -> Iterator[Feed]:
    generator = generator_for(split)
    for turn in cycle((0, 180)):
        yield _line(generator, phrase(generator, 1, 3), 192, 192, turn)


def pages(data: Path, split: str) -> Iterator[Feed]:
    return ({"x": _planes(page)} for page, _ in written_pages(data, split))


def written_pages(data: Path, split: str) -> Iterator[tuple[Image.Image, list[str]]]:
    """Lines of text on photos, of several sizes, with the text of those that fit."""
    generator = generator_for(split)
    for file in sorted((data / "photos" / split).glob("*.jpg")):
        page, top = Image.open(file).convert("RGB").resize(tuple(32 * generator.integers(10, 17, 2))), 8
        texts = []
        while top < page.height - 40:
            label = _label(generator, text := phrase(generator, 1, 5))
            if label.width <= page.width:
                texts.append(text)
            page.paste(label, (int(generator.integers(max(1, page.width - label.width))), top))
            top += label.height + int(generator.integers(4, 30))
        yield _scanned(generator, page), texts


def _find_lines(run: Run, feed: Feed) -> list[Box]:
    ink = run(feed)[0][0, 0]
    regions, _ = ndimage.label(ink > INK)
    boxes = (
        Box(np.array([across.start, down.start, across.stop, down.stop]), 0, float(ink[down, across].mean()))
        for down, across in ndimage.find_objects(regions)
    )
    return [box for box in boxes if box.score > CONFIDENT - MARGIN and min(box.corners[2:] - box.corners[:2]) >= 3]


def _read(run: Run, example: tuple[Feed, str]) -> tuple[list[int], str]:
    """Greedy CTC decoding, where 0 is the blank."""
    feed, truth = example
    return [int(code) for code, _ in groupby(top_class(run, feed)[0]) if code], truth


def _character_errors(model: Path, *sides: list[tuple[list[int], str]]) -> dict[str, str]:
    metadata = {entry.key: entry.value for entry in onnx.load(model).metadata_props}
    alphabet, figures = ["", *metadata["character"].splitlines(), " "], {}
    for name, readings in zip(("float", "int8"), sides):
        errors = sum(distance("".join(alphabet[code] for code in codes).strip(), truth) for codes, truth in readings)
        figures[f"character error as {name}"] = share(errors, sum(len(truth) for _, truth in readings))
    return figures


def distance(a: str, b: str) -> int:
    """Levenshtein's."""
    row = list(range(len(b) + 1))
    for letter in a:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(b):
            row.append(min(row[-1] + 1, above[index + 1] + 1, above[index] + (letter != other)))
    return row[-1]


def tasks(recogniser: Path) -> list[Task]:
    """The recogniser's file holds its alphabet."""
    page, line = {"x": [1, 3, "320..512", "320..512"]}, {"x": [1, 3, LINE_HEIGHT, f"320..{WIDEST}"]}
    return [
        Task("ocr_detection", pages, _find_lines, partial(compare_boxes, CONFIDENT), 60, calibration=32, shapes=page),
        Task("ocr_direction", turned_lines, top_class, agreement, 1000),
        Task("ocr_recognition", lines, _read, partial(_character_errors, recogniser), 300, shapes=line),
    ]
