"""detect.py MODEL PICTURE...: FastestDet, from the model's bytes. Its results are the cells that may hold an object."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from timing import report

session = onnxruntime.InferenceSession(Path(sys.argv[1]).read_bytes())
[source] = session.get_inputs()


def detect(path: str) -> list[tuple[int, int, list[float]]]:
    picture = Image.open(path).convert("RGB").resize(source.shape[:1:-1], Image.Resampling.BILINEAR)
    planes = np.asarray(picture, np.float32).transpose(2, 0, 1)[None, ::-1] / 255  # as BGR
    [[cells]] = session.run(None, {source.name: planes})
    return [(row, column, cells[:, row, column].tolist()) for row, column in np.argwhere(cells[0] > 0.4).tolist()]


report([session], detect, sys.argv[2:])
