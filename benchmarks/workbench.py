"""One model's part of the work folder: its samples, each engine's form of it, and the peers' outputs."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES, Engine
from benchmarks.models import Model, Places
from benchmarks.samples import Feed
from benchmarks.stopwatch import CommandFailed, Cost, measure


@dataclass(frozen=True)
class Workbench:
    model: Model
    places: Places
    min_db: float | None = None  # a budget for Octavo
    target: str | None = None  # and what it compiles for, if not its default

    @property
    def folder(self) -> Path:
        return self.places.work / self.model.name

    def onnx_file(self) -> Path:
        file = self.places.work / "models" / f"{self.model.name}.onnx"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            self.model.origin(self.places, file.with_suffix(".partial.onnx"))
            file.with_suffix(".partial.onnx").rename(file)
        return file

    def feeds(self, split: str, count: int) -> Iterator[Feed]:
        return islice(self.model.source.feeds(self.places.data, split), count)

    def calibration_folder(self) -> Path:
        """One .npz a sample, so that every quantizer reads the same bytes and may stream them."""
        folder = self.folder / "calibration"
        if len(list(folder.glob("*.npz"))) != self.model.calibration:
            folder.mkdir(parents=True, exist_ok=True)
            for index, feed in enumerate(self.feeds("calibration", self.model.calibration)):
                np.savez(folder / f"{index:04}.npz", allow_pickle=False, **feed)
        return folder

    def prepare(self, engine: Engine, *, again: bool = False) -> Path:
        """What the engine loads, made if it is missing or wanted `again`."""
        if engine.model_of:
            return self.prepare(ENGINES[engine.model_of])
        folder = self.folder / engine.name
        if not engine.is_peer:
            if again or not (folder / "manifest.json").exists():
                self.compile(engine)
            return folder
        if not engine.int8:
            return self.onnx_file()
        self.quantization_cost(engine, again=again)
        return folder / ("model.xml" if engine.name == "ov-int8" else "model.onnx")

    def compile(self, engine: Engine, *, cache: Path | None = None) -> Cost:
        """Runs Octavo's command, by default on the shortest config."""
        config: dict[str, object] = {"model": str(self.onnx_file()), "output": engine.name}
        config |= {"calibration": {"data": self.calibration_folder().name}} if engine.int8 else {"precision": "float32"}
        if self.min_db is not None:
            config["validation"] = {"min_db": self.min_db}
        if self.target:
            config["target"] = self.target
        if self.model.shapes:
            config["shapes"] = self.model.shapes
        file = self.folder / f"{engine.name}.yaml"
        self.folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(config, indent=2))
        environment = os.environ | ({"OCTAVO_CACHE": str(cache)} if cache else {})
        return measure([sys.executable, "-m", "passes.pipeline", file, "--quiet"], environment)

    def quantization_cost(self, peer: Engine, *, again: bool = False) -> dict[str, float]:
        """Has the peer quantize the model, once. A failure is remembered too, and raised each time."""
        folder = self.folder / peer.name
        record, failure = folder / "cost.json", folder / "failure.txt"
        if again or not (record.exists() or failure.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            arguments = [peer.name, self.onnx_file(), self.calibration_folder(), folder]
            flags = ["--transformer"] if self.model.transformer else []
            try:
                seconds, megabytes, inner = measure([sys.executable, "-m", "benchmarks.quantize", *arguments, *flags])
                record.write_text(json.dumps(dict(seconds=seconds, megabytes=megabytes, quantize_seconds=float(inner))))
            except CommandFailed as error:
                failure.write_text(str(error))
        if failure.exists():
            raise CommandFailed(failure.read_text())
        return json.loads(record.read_text())

    def outputs(self, engine: Engine, count: int, threads: int) -> list[np.ndarray]:
        """The first output for the first `count` validation samples. A peer's are kept for later runs."""
        file = self.folder / engine.name / "outputs.npz"
        prepared = self.prepare(engine)
        outputs = list(np.load(file).values()) if file.exists() else []
        if len(outputs) < count:
            run = engine.load(prepared, threads)
            outputs += map(run, islice(self.feeds("validation", count), len(outputs), None))
            if engine.is_peer:
                file.parent.mkdir(parents=True, exist_ok=True)
                np.savez(file, *outputs)
        return outputs[:count]
