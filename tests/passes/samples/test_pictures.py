import re
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import runtime
from ir import UserError, interpret
from ir.onnx import ModelInput, import_model
from passes import Config, Context
from passes.samples import EmbedImage, pictures
from passes.simplify import SIMPLIFICATIONS
from tests.support.onnx_text import parse
from tests.support.projects import Project, finish, spawn, tiny_model
from tests.support.samples import FLOAT, load, refusal, stacked

RGB = [ModelInput("x", FLOAT, (1, 3, 16, 16))]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def photo(width=16, height=16):
    across, down = np.meshgrid(np.linspace(20, 230, width), np.linspace(10, 200, height))
    return Image.fromarray(np.stack([across, down, (across + down) / 3], -1).astype(np.uint8))


def pixels(folder, inputs=RGB, **image):
    return stacked(load(folder, inputs, image={"scale": 1, **image})).transpose(0, 2, 3, 1)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return photo().transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def sixteen_bits():
    return Image.fromarray(np.asarray(photo().convert("L")).astype(np.uint16) * 257), {}


@pytest.mark.parametrize(
    ("name", "picture", "options", "is_gray", "tolerance"),
    [
        ("a.JPG", photo(), {"quality": 100, "subsampling": 0}, False, 3),
        ("a.jpeg", photo().convert("CMYK"), {"quality": 100}, False, 3),
        ("a.PNG", photo().convert("RGBA"), {}, False, 0),
        ("a.png", photo().quantize(256), {"transparency": bytes(range(256))}, False, 8),
        ("a.png", photo().convert("LA"), {}, True, 0),
        ("a.png", *sixteen_bits(), True, 0),
        ("a.tiff", *sixteen_bits(), True, 0),
        ("a.png", *turned(), False, 0),
        ("a.tif", *turned(), False, 0),
        ("a.bmp", photo(), {}, False, 0),
        ("a.webp", photo(), {"lossless": True}, False, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:Palette")
def test_pictures_as_people_have_them(tmp_path, name, picture, options, is_gray, tolerance):
    (tmp_path / "deep").mkdir()
    picture.save(tmp_path / "deep" / name, **options)
    for stray in (".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_bytes(b"\0\1")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    expected = np.asarray(photo().convert("L").convert("RGB") if is_gray else photo())
    np.testing.assert_allclose(pixels(tmp_path), expected[None], atol=tolerance)


def test_the_ways_to_resize(tmp_path):
    wide = photo(60, 40)
    wide.save(tmp_path / "a.png")

    def resized(*size):
        return np.asarray(wide.resize(size, Image.Resampling.BILINEAR))

    np.testing.assert_allclose(pixels(tmp_path)[0], resized(24, 16)[:, 4:20], atol=1)
    np.testing.assert_allclose(pixels(tmp_path, resize=20)[0], resized(30, 20)[2:18, 7:23], atol=1)
    np.testing.assert_array_equal(pixels(tmp_path, resize="stretch", color="bgr")[0], resized(16, 16)[..., ::-1])
    boxed = np.pad(resized(16, 11), [(2, 3), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(pixels(tmp_path, resize="letterbox")[0], boxed)
    assert "at least 16" in refusal(tmp_path, RGB, image={"resize": 8})
    free = [ModelInput("x", FLOAT, ("batch", 3, "height", "width"))]
    assert pixels(tmp_path, free).shape == (1, 40, 60, 3)
    assert pixels(tmp_path, free, resize=20).shape == (1, 20, 30, 3)
    assert stacked(load(tmp_path, free, shapes={"x": [1, 3, "8..30", "8..30"]})).shape == (1, 3, 20, 30)


def test_normalisation_and_layouts(tmp_path):
    photo().save(tmp_path / "a.png")
    expected, gray = (np.asarray(photo()) / 255 - MEAN) / STD, np.asarray(photo().convert("L"))
    for dims, wanted in {(1, 16, 16, 3): expected[None], (3, 16, 16): expected.transpose(2, 0, 1)}.items():
        loaded = load(tmp_path, [ModelInput("x", FLOAT, dims)], image={"mean": MEAN, "std": STD})
        np.testing.assert_allclose(stacked(loaded), wanted, atol=1e-6)
    for dims in (1, 1, 16, 16), (1, 16, 16, 1), ("batch", 16, 16):
        np.testing.assert_array_equal(
            stacked(load(tmp_path, [ModelInput("x", np.dtype("uint8"), dims)])).squeeze(), gray
        )
    assert "cannot hold" in refusal(tmp_path, [ModelInput("x", FLOAT, (1, 784))])
    assert "image.mean" in refusal(tmp_path, RGB, image={"mean": [1, 2]})


def test_a_corrupt_picture_is_named_and_a_limit_takes_from_every_class(tmp_path):
    for name in ("cats/1.jpg", "cats/2.jpg", "cats/3.jpg", "dogs/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo().save(tmp_path / name)
    assert load(tmp_path, RGB, limit=2).names == ["cats/1.jpg", "dogs/1.jpg"]
    for content in (b"", b"<html>", (tmp_path / "cats/1.jpg").read_bytes()[:-20]):
        (tmp_path / "cats/2.jpg").write_bytes(content)
        assert "cats/2.jpg" in refusal(tmp_path, RGB)


def test_embedding_leaves_no_transpose_at_the_input():
    graph = import_model(tiny_model(), {"x": [(1, 4), 3, 8, 8]})
    context = Context(Config(output="unused", image={"mean": MEAN, "std": STD, "embed": True}))
    embedded = EmbedImage()(graph, context)
    for simplification in SIMPLIFICATIONS:
        embedded = simplification()(embedded, context)
    assert [node.kind for node in embedded.nodes].count("Transpose") == 1  # the output's
    given = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    normalised = ((given / 255 - MEAN) / STD).astype(FLOAT).transpose(0, 3, 1, 2)
    expected = interpret(graph, {"x": normalised})["y"]
    np.testing.assert_allclose(interpret(embedded, {"x": given})["y"], expected, atol=1e-4)
    for samples in (given, normalised):  # either will do
        loaded = load(list(samples), [ModelInput("x", FLOAT, (1, 3, 8, 8))], image=context.config.image)
        np.testing.assert_array_equal(stacked(loaded), given)


def test_a_folder_of_pictures_compiles_and_may_be_embedded(tmp_path):
    project, rng = Project(tmp_path), np.random.default_rng(0)
    (tmp_path / "photos").mkdir()
    given = rng.integers(0, 256, (6, 8, 8, 3), np.uint8)
    for index, each in enumerate(given):
        Image.fromarray(each).save(tmp_path / "photos" / f"{index}.png")
    assert "image.mean" in project.configure(calibration={"data": "photos"}).build().succeeded().err
    project.configure(calibration={"data": "photos"}, image={"mean": 0.5, "embed": True})
    assert not project.build().succeeded().err
    normalised = (given[:1] / 255 - 0.5).astype(FLOAT).transpose(0, 3, 1, 2)
    expected = interpret(import_model(onnx.load(tmp_path / "model.onnx"), {"x": [1, 3, 8, 8]}), {"x": normalised})["y"]
    np.testing.assert_allclose(runtime.load(project.output).run({"x": given[:1]})["y"], expected, atol=0.1)


@pytest.mark.parametrize(("dtype", "image"), [("int8", {}), ("bool", {}), ("float16", {"scale": 1, "std": 0.001})])
def test_a_pixel_that_the_input_cannot_hold_is_refused(tmp_path, dtype, image):
    inputs = [ModelInput("x", np.dtype(dtype), (1, 3, 16, 16))]
    Image.new("RGB", (16, 16), (0, 1, 1)).save(tmp_path / "a.png")
    assert load(tmp_path, inputs, image=image).names == ["a.png"]
    Image.new("RGB", (16, 16), (0, 200, 1)).save(tmp_path / "b.png")
    assert all(words in refusal(tmp_path, inputs, image=image) for words in ("b.png", "a pixel of 200 would become"))


def test_pixels_cannot_be_embedded_in_an_input_that_cannot_hold_them():
    graph = import_model(parse("(int8[1, 3, 8, 8] x) => (int8[1, 3, 8, 8] y) { y = Neg(x) }"), {})
    with pytest.raises(UserError, match="128 would become -128"):
        EmbedImage()(graph, Context(Config(output="unused", image={"embed": True})))


@pytest.mark.parametrize(
    ("name", "value", "pixel"),
    [
        ("a.tif", np.int32(200), 200),
        ("a.tif", np.float32(200), 200),
        ("a.tif", np.float32(0.2), 51),
        ("a.pgm", np.uint16(200 * 257), 200),
        *(("a.tif", value, None) for value in (np.int32(300), np.int32(-1), np.float32(-0.5), np.float32("nan"))),
    ],
)
def test_deep_pictures_keep_their_values_or_are_refused(tmp_path, name, value, pixel):
    Image.fromarray(np.full((16, 16), value)).save(tmp_path / name)
    if pixel is None:
        assert "white is unknown" in refusal(tmp_path, RGB)
    else:
        assert (pixels(tmp_path) == pixel).all()


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_a_picture_that_is_shrunk_in_bands_looks_the_same(tmp_path, monkeypatch, mode):
    picture = photo(301, 203)
    picture = Image.fromarray(np.asarray(picture)[..., 1] * np.uint16(257)) if mode == "I;16" else picture.convert(mode)
    picture.save(tmp_path / "a.png", **turned()[1])
    whole = pixels(tmp_path)
    monkeypatch.setattr(pictures, "LARGE_PIXELS", 1000)
    np.testing.assert_allclose(pixels(tmp_path), whole, atol=3)


READ_WITH_LITTLE_MEMORY = """
import resource, sys
from pathlib import Path
from tests.support.samples import FLOAT, ModelInput, load
used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + int(sys.argv[1]) * 10**6,) * 2)
load(Path.cwd(), [ModelInput("x", FLOAT, (1, 3, 224, 224))])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_large_pictures_take_the_memory_of_one_and_are_named_if_that_is_lacking(tmp_path):
    def read_within(megabytes):
        return finish(spawn(megabytes, cwd=tmp_path, program=(sys.executable, "-c", READ_WITH_LITTLE_MEMORY)))

    Image.new("RGB", (7000, 5000), (1, 2, 3)).save(tmp_path / "a.png", compress_level=1)  # 140 MB once decoded
    (tmp_path / "b.png").symlink_to("a.png")
    read_within(230).succeeded()
    assert re.search("too large.*\n.*a.png", read_within(100).err)
