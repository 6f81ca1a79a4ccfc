"""A user's folder with a tiny model, its samples and a config, and the command run on it."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from passes.driver.folder import files_in
from passes.pipeline import main

ROOT = Path(__file__).parents[2]


def tiny_model(shape=("batch", 3, 8, 8), seed=0):
    """Two convolutions from `x` to `y`."""
    rng = np.random.default_rng(seed)
    weights = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3)}
    constants = [numpy_helper.from_array(rng.normal(0, 0.2, s).astype(np.float32), name) for name, s in weights.items()]
    nodes = [
        helper.make_node("Conv", ["x", "w1"], ["a"], "first", pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"], "relu"),
        helper.make_node("Conv", ["b", "w2"], ["y"], "second", pads=[1] * 4),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s) for name, s in (("x", shape), ("y", None)))
    graph = helper.make_graph(nodes, "tiny", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def succeeded(self):
        assert self.code == 0, self.err
        return self

    def refused(self, *words):
        assert self.code == 2, self.out + self.err
        assert all(word in self.err for word in ("error: ", "  in:  ", "  fix: ", *words)), self.err
        return self


def octavo(*arguments):
    """In this process, which saves the imports."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main([str(argument) for argument in arguments])
    return Outcome(code, out.getvalue(), err.getvalue())


def spawn(*arguments, cwd, program=(sys.executable, "-m", "passes.pipeline"), **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace", "cwd": cwd}
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    # A shell's background job ignores Ctrl-C, and would hand that on; a handler is not handed on.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([*map(str, (*program, *arguments))], env=environment, **options)


def finish(process):
    out, err = process.communicate()
    return Outcome(process.returncode, out, err)


@dataclass
class Project:
    folder: Path

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config, self.output = self.folder / "config.yaml", self.folder / "out"
        onnx.save(tiny_model(), self.folder / "model.onnx")
        np.savez(self.folder / "samples.npz", x=noise(8, 3, 8, 8))
        self.configure()

    def configure(self, **settings):
        usual = {"model": "model.onnx", "output": "out", "target": "host", "calibration": {"data": "samples.npz"}}
        self.config.write_text(json.dumps(usual | settings, indent=1))
        return self

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def build(self, *flags):
        return octavo(self.config, *flags)

    def manifest(self):
        return json.loads((self.output / "manifest.json").read_text())
