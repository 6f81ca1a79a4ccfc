"""Compiles published models with the default config, and compares their decisions with ONNX Runtime's in float."""

import argparse
import pickle
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import runtime
from benchmarks.fetch import IN_WHEELS, ON_HUGGING_FACE, fetch
from benchmarks.models import SELECTIONS, Places
from benchmarks.real import audio, detectors, documents, ocr
from benchmarks.real.task import Run, Task
from benchmarks.samples import Feed
from benchmarks.workbench import Workbench
from passes import compile_model
from passes.config.settings import Config

FLOAT_EXAMPLES = 3


def model_file(name: str, places: Places) -> Path:
    if name in IN_WHEELS or name in ON_HUGGING_FACE:
        return fetch(name, places.work / "downloads")
    return Workbench(SELECTIONS[name][0], places).onnx_file()


def reference(task: Task, places: Places) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_file(task.name, places), options)
    return lambda feed: session.run(None, feed)


def compiled(task: Task, places: Places, precision: str, samples: list[Feed]) -> Run:
    output = places.work / "real" / task.name / precision
    config = Config(model=model_file(task.name, places), output=output, precision=precision, shapes=task.shapes)
    model = runtime.load(compile_model(config, samples=samples), threads=1)
    return lambda feed: list(model.run(feed).values())


def decisions(task: Task, places: Places, run: Run, split: str, count: int) -> list[Any]:
    return [task.decide(run, example) for example in islice(task.examples(places.data, split), count)]


def recorded(task: Task, places: Places, split: str, count: int) -> list[tuple[Feed, list[np.ndarray]]]:
    """Every call that some examples make of the float model, with its results."""
    run, calls = reference(task, places), []

    def recording(feed: Feed) -> list[np.ndarray]:
        calls.append((feed, run(feed)))
        return calls[-1][1]

    decisions(task, places, recording, split, count)
    return calls


def float_figures(task: Task, places: Places) -> dict[str, str]:
    calls = recorded(task, places, "validation", FLOAT_EXAMPLES)
    run = compiled(task, places, "float32", [feed for feed, _ in calls])
    pairs = [list(zip(run(feed), outputs)) for feed, outputs in calls]
    errors = (max(np.abs(a - b).max() for a, b in each) / max(np.abs(b).max() for _, b in each) for each in zip(*pairs))
    return {"float32 error": f"{max(errors):.1e}"}


def int8_figures(task: Task, places: Places) -> dict[str, str]:
    file = places.work / "real" / task.name / "reference.pickle"
    if not (task.repeatable and file.exists()):
        samples = [feed for feed, _ in recorded(task, places, "calibration", task.calibration)]
        expected = decisions(task, places, reference(task, places), "validation", task.validation)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps((samples, expected)))
    samples, expected = pickle.loads(file.read_bytes())
    run = compiled(task, places, "int8", samples)
    return task.compare(expected, decisions(task, places, run, "validation", len(expected)))


def main() -> None:
    measures = {"float32": float_figures, "int8": int8_figures}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real", description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder of docs/benchmarks.md")
    parser.add_argument("work", type=Path, help="keeps the models, and float's decisions for later runs")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="by default, all")
    parser.add_argument("--precisions", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--torch-python", default="python", help="an interpreter with PyTorch, to export DETR")
    arguments = parser.parse_args()
    places = Places(arguments.data.absolute(), arguments.work.absolute(), arguments.torch_python)
    everything = (*ocr.tasks(model_file("ocr_recognition", places)), *documents.TASKS, *audio.TASKS, *detectors.TASKS)
    tasks = {task.name: task for task in everything}
    if unknown := set(arguments.models or ()) - tasks.keys():
        parser.error(f"there is no model {min(unknown)!r}; choose from {', '.join(tasks)}")
    for name in arguments.models or tasks:
        for precision in arguments.precisions:
            for figure, value in measures[precision](tasks[name], places).items():
                print(f"{name:<16} {figure:<30} {value}", flush=True)


if __name__ == "__main__":
    main()
