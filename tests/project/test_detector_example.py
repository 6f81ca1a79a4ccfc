"""The detector example, on a stand-in for FastestDet that finds bright cells."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from examples.detector import detect
from passes import compile_model

SIDE = 16  # of a cell, in pixels
DOG = 16


def write_stand_in(file):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> detector (float[1,3,352,352] x) => (float[1,85,22,22] cells) {'
        " means = AveragePool<kernel_shape = [16, 16], strides = [16, 16]>(x) cells = Conv(means, weights, bias) }"
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "input.1"
    weights, bias = np.zeros((85, 3, 1, 1), np.float32), np.zeros(85, np.float32)
    weights[0, 2], bias[0], bias[3:5], bias[5 + DOG] = 0.9, 0.05, -np.log(3), 1  # red things, a quarter of the picture
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights, bias), ("weights", "bias")))
    onnx.save(model, file)


def test_from_picture_to_drawn_boxes(tmp_path, capsys):
    shutil.copy(Path(detect.__file__).with_name("config.yaml"), tmp_path)
    write_stand_in(tmp_path / "FastestDet.onnx")
    (tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 2, (4, 8, 8, 3), np.uint8) * 255):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{index}.png")
    bundle = compile_model(tmp_path / "config.yaml")

    picture = Image.new("RGB", (352, 352))
    picture.paste((255, 0, 0), (10 * SIDE, 5 * SIDE, 11 * SIDE, 6 * SIDE))
    picture.paste((200, 0, 0), (11 * SIDE, 5 * SIDE, 12 * SIDE, 6 * SIDE))  # the same object again, less surely
    picture.paste((0, 0, 255), (0, 0, SIDE, SIDE))
    picture.save(tmp_path / "picture.png")
    capsys.readouterr()
    detect.main(bundle, tmp_path / "picture.png", tmp_path / "boxes.png")

    assert capsys.readouterr().out == "dog 0.97 at [116, 36, 204, 124]\n"
    assert Image.open(tmp_path / "boxes.png").getpixel((204, 100)) == (255, 255, 0)
