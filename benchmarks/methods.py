"""Scores each calibration method, fewer samples and altered photos on the zoo's CNNs.

    python -m benchmarks.methods DATA WORK [PHOTOS] [MODEL...]

The figures are the logits' signal-to-noise ratio against the float build, in dB. JPEG files in WORK/other-photos are
scored too, as photos from another source.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.models import SELECTIONS, Places
from benchmarks.parts import score
from benchmarks.samples import Feed
from benchmarks.workbench import Workbench
from ir import Array, Graph
from ir.onnx import import_model, read_model
from passes import Config, Context
from passes.bundle import load_graph
from passes.driver.quantizing import Calibrate, FoldRanges, Guard, InsertScales, Instrument, QuantizeWeights
from passes.simplify import SIMPLIFICATIONS, InferShapes
from passes.support.parallel import in_parallel

METHODS = ("minmax", "percentile", "kl", "admm", "ema")
CHANGES = {
    "darker": (ImageEnhance.Brightness, 0.5),
    "sharper": (ImageEnhance.Sharpness, 3),
    "more saturated": (ImageEnhance.Color, 2),
}
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def altered(feed: Feed, enhancer: Any, factor: float) -> Feed:
    pixels = np.rint((feed["input"][0].transpose(1, 2, 0) * DEVIATION + MEAN) * 255).astype(np.uint8)
    return as_feed(enhancer(Image.fromarray(pixels)).enhance(factor))


def as_feed(picture: Image.Image) -> Feed:
    return {"input": ((np.asarray(picture) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)}


def other_photos(work: Path) -> list[Feed]:
    files = sorted((work / "other-photos").glob("*.jpg"))
    return [as_feed(ImageOps.fit(Image.open(file).convert("RGB"), (224, 224))) for file in files]


def logits(graph: Graph, feeds: Sequence[Feed]) -> list[Array]:
    model = load_graph(graph)
    return list(in_parallel(lambda feed: model.run(feed)["logits"], feeds))


def calibrated(graph: Graph, samples: Sequence[Feed], method: str = "auto") -> Context:
    context = Context(Config(output=Path(), calibration={"method": method}), samples=samples)
    return Calibrate()(*Instrument()(graph, context))[1]


def quantized(graph: Graph, context: Context, method: str = "auto", **settings: str) -> Graph:
    context = replace(context, config=Config(output=Path(), calibration={"method": method}, quantization=settings))
    graph, context = FoldRanges()(graph, context)
    if method == "auto":
        graph, context = Guard()(graph, context)
    return QuantizeWeights()(*InsertScales()(graph, context))[0]


def column(bench: Workbench, photos: int) -> Iterator[tuple[str, float]]:
    graph = import_model(read_model(bench.onnx_file()), {})
    for simplification in (InferShapes, *SIMPLIFICATIONS):
        graph = simplification()(graph, Context(Config(output=Path())))
    samples, feeds = list(bench.feeds("calibration", 128)), list(bench.feeds("validation", photos))
    expected = logits(graph, feeds)

    def decibels(candidate: Graph) -> float:
        return score(expected, logits(candidate, feeds), None)["db"]

    context = calibrated(graph, samples, "kl")  # whose statistics serve every method
    yield "default", decibels(default := quantized(graph, context))
    variants = {f"{name} photos": [altered(feed, *change) for feed in feeds] for name, change in CHANGES.items()}
    for name, others in (variants | {"photos from another source": other_photos(bench.places.work)}).items():
        if others:
            yield f"default, {name}", score(logits(graph, others), logits(default, others), None)["db"]
    for count in (32, 8, 1):
        yield f"default, {count} of the samples", decibels(quantized(graph, calibrated(graph, samples[:count])))
    for method in METHODS:
        yield f"`{method}`", decibels(quantized(graph, context, method))
    for method in METHODS:
        classic = quantized(graph, context, method, granularity="tensor", weights="max_abs")
        yield f"`{method}`, `tensor`, `max_abs`", decibels(classic)


def main(data: str, work: str, photos: str = "200", *names: str) -> None:
    places = Places(Path(data).resolve(), Path(work).resolve(), sys.executable)
    models = [model for name in names or ["cnns"] for model in SELECTIONS[name]]
    columns = [dict(column(Workbench(model, places), int(photos))) for model in models]
    print("| dB |", " | ".join(model.name for model in models), "|\n|" + " --- |" * (1 + len(models)))
    for row in columns[0]:
        print(f"| {row} |", " | ".join(f"{each[row]:.1f}" for each in columns), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
