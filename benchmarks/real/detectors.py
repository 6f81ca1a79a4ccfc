"""FastestDet and DETR on the photos."""

from functools import partial

import numpy as np

from benchmarks.real.task import Run, Task, share
from benchmarks.samples import Feed, Photos
from examples.detector.detect import CONFIDENT, Box, boxes_in

SAME_OBJECT = 0.75  # intersection over union
MARGIN = 0.05  # of score
DETR_CONFIDENT = 0.9


def compare_boxes(confident: float, expected: list[list[Box]], actual: list[list[Box]]) -> dict[str, str]:
    """Strictly, a box whose score just crosses the threshold is lost or added. With the margin, it is not."""

    def unmatched(these: list[list[Box]], those: list[list[Box]], least: float) -> int:
        pairs = ((box, others) for boxes, others in zip(these, those) for box in boxes if box.score > confident)
        return sum(not any(x.score > least and box.overlap(x) >= SAME_OBJECT for x in others) for box, others in pairs)

    total, figures = sum(box.score > confident for boxes in expected for box in boxes), {}
    for suffix, least in {"": confident, ", with the margin": confident - MARGIN}.items():
        figures[f"boxes found{suffix}"] = share(total - unmatched(expected, actual, least), total)
        figures[f"boxes added{suffix}"] = share(unmatched(actual, expected, least), total)
    return figures


def _fastest_det(run: Run, feed: Feed) -> list[Box]:
    return boxes_in(run(feed)[0][0], CONFIDENT - MARGIN)


def _detr(run: Run, feed: Feed) -> list[Box]:
    [logits], [places] = run(feed)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    scores = (weights / weights.sum(1, keepdims=True))[:, :-1]  # the last class is "nothing"
    corners = np.hstack([places[:, :2] - places[:, 2:] / 2, places[:, :2] + places[:, 2:] / 2])
    boxes = (Box(each, int(row.argmax()), float(row.max())) for each, row in zip(corners, scores))
    return [box for box in boxes if box.score > DETR_CONFIDENT - MARGIN]


_SMALL = Photos("input.1", 352, 352, stretch=True, bgr=True, mean=(0,), std=(1,))
_LARGE = Photos(height=512, width=512, stretch=True)
TASKS = [
    Task("fastestdet", _SMALL.feeds, _fastest_det, partial(compare_boxes, CONFIDENT), 872),
    Task("detr", _LARGE.feeds, _detr, partial(compare_boxes, DETR_CONFIDENT), 872, calibration=32),
]
