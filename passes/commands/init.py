"""`octavo init`: a commented config, from the model's own inputs."""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from ir import UserError
from ir.onnx import ModelInput, model_inputs, read_model
from ir.onnx.export import has_lock
from ir.onnx.obstacles import find_obstacles, listing_obstacles, refusal
from passes.config.settings import Image
from passes.driver.materials import is_quantized
from passes.samples import make_slots
from passes.samples.pictures import PictureInput
from passes.samples.sentences import role_of
from passes.support.text import quoted

_PICTURES = """\
image:                         # a pixel becomes (pixel * scale - mean) / std: set these as in training
  color: {color}
  # resize: 256                # the shorter side, before a centre crop; or stretch, or letterbox
  # scale: 1                   # by default 1/255
  # mean: {mean}
  # std: {std}
  # embed: true                # the bundle takes uint8 pixels and normalises them itself
"""
_OPTIONAL = """\
# precision: float32           # needs no samples
# target: host                 # builds sooner; by default the bundle runs on any CPU of this architecture

# validation:                  # without it, some calibration samples are held back for the report
#   data: validation.npz
#   labels: labels.txt         # "file class" or "class" on each line
#   min_db: 25                 # a budget that the build must meet; or max_drop, in top-1 points

# quantization:
#   skip: ["/head/*"]          # nodes that stay in float
"""


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="octavo init", description="Write a commented config for a model.")
    parser.add_argument("model", type=Path, help="the ONNX file")
    parser.add_argument("-o", "--output", type=Path, default=Path("config.yaml"), help="by default, config.yaml")
    options = parser.parse_args(argv)
    model = read_model(options.model)
    with listing_obstacles(model):
        text = "\n".join(_paragraphs(model, options.model, options.output.parent))
    try:
        with options.output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        cause, cure = f"the config cannot be written: {error.strerror}", "Name another file with --output."
        raise UserError(cause, place=str(options.output), cure=cure) from None
    if not has_lock(model) and (obstacles := find_obstacles(model)):
        print(f"wrote {options.output}, but the model will not compile as it is")
        raise refusal(obstacles)
    print(f"wrote {options.output}. Check it, then run: octavo {options.output}")
    return 0


def _paragraphs(model: onnx.ModelProto, path: Path, folder: Path) -> Iterator[str]:
    inputs = model_inputs(model)
    relative = Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    yield "# The model's inputs:\n" + "".join(f"#   {_describe(each)}\n" for each in inputs)
    yield f"model: {quoted(relative)}\noutput: {quoted(f'build/{path.stem}')}\n"
    if is_quantized(model):
        yield "# The model is already quantized, so it needs no samples.\n"
    elif channels := _picture_channels(inputs):
        yield "calibration:\n  data: pictures/              # a hundred or so, like those that the model will see\n"
        mean, std = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]) if channels == 3 else (0.5, 0.5)
        yield _PICTURES.format(color="rgb" if channels == 3 else "gray", mean=mean, std=std)
    elif inputs and all(role_of(each.name) for each in inputs):
        yield "calibration:\n  data: sentences.txt          # a hundred or so lines, like those that it will see\n"
        yield "text:\n  tokenizer: tokenizer.json    # it comes with the model\n"
    else:
        yield "calibration:\n  data: samples.npz            # for each input, by name, a hundred or so real samples\n"
    if symbolic := [each for each in inputs if any(isinstance(dim, str) for dim in each.dims or ())]:
        lines = (f"#   {quoted(each.name)}: [{', '.join(map(_example, each.dims or ()))}]\n" for each in symbolic)
        yield (
            "# Symbolic sizes span those of the samples, unless you give sizes or ranges here.\n# shapes:\n"
            + "".join(lines)
        )
    yield _OPTIONAL


def _picture_channels(inputs: Sequence[ModelInput]) -> int | None:
    dims = inputs[0].dims if len(inputs) == 1 else None
    is_picture = dims and len(dims) == 4 and {1, 3} & {dims[1], dims[3]}
    return PictureInput(make_slots(inputs, {})[0], Image()).channels if is_picture else None


def _describe(each: ModelInput) -> str:
    return f"{each.name!r}: {each.dtype}{'' if each.dims is None else list(each.dims)}"


def _example(dim: int | str) -> str:
    if isinstance(dim, int):
        return str(dim)
    is_batch = "batch" in dim.lower() or dim.endswith("[0]")
    return "1..8" if is_batch else "1..256"
