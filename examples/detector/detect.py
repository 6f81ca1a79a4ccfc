"""Draw the objects that FastestDet finds in a picture: detect.py BUNDLE PICTURE OUTPUT.png"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import runtime

SIZE = 352
CONFIDENT = 0.65
MOST_OVERLAP = 0.45  # between two boxes of one class; beyond it they are the same object


class Box(NamedTuple):
    corners: np.ndarray  # left, top, right and bottom, as shares of the picture
    label: int
    score: float

    def overlap(self, other: "Box") -> float:
        """Intersection over union, or 0 for different classes."""
        a, b = self.corners, other.corners
        shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        union = (a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared
        return float(shared / union) if self.label == other.label else 0.0


def boxes_in(cells: np.ndarray, least_score: float = CONFIDENT) -> list[Box]:
    """Each cell of [85, rows, columns] has objectness, two offsets, a width, a height and 80 class scores."""
    scores, grid = cells[0] ** 0.6 * cells[5:].max(0) ** 0.4, np.array(cells.shape[:0:-1])
    boxes: list[Box] = []
    for row, column in sorted(np.argwhere(scores > least_score).tolist(), key=lambda at: -scores[*at]):
        cell = cells[:, row, column]
        centre, size = (np.tanh(cell[1:3]) + np.array([column, row])) / grid, 1 / (1 + np.exp(-cell[3:5]))
        box = Box(np.hstack([centre - size / 2, centre + size / 2]), int(cell[5:].argmax()), float(scores[row, column]))
        if all(box.overlap(better) <= MOST_OVERLAP for better in boxes):
            boxes.append(box)
    return boxes


def main(bundle: str, source: str, destination: str) -> None:
    picture = ImageOps.exif_transpose(Image.open(source)).convert("RGB")
    pixels = np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR))[None, :, :, ::-1]  # as BGR
    [cells] = runtime.load(bundle).run({"input.1": pixels}).values()

    names, pen = Path(__file__).with_name("classes.txt").read_text().splitlines(), ImageDraw.Draw(picture)
    for box in boxes_in(cells[0]):
        corners, caption = (
            (box.corners.clip(0, 1) * np.tile(picture.size, 2)).round(),
            f"{names[box.label]} {box.score:.2f}",
        )
        pen.rectangle(corners.tolist(), outline="yellow", width=2)
        pen.text((corners[:2] + 4).tolist(), caption, fill="yellow", stroke_width=1, stroke_fill="black")
        print(caption, "at", corners.astype(int).tolist())
    picture.save(destination)


if __name__ == "__main__":
    main(*sys.argv[1:])
