"""The command with bad files, without the right to write, and with little memory."""

import os
import sys

import numpy as np
import onnx
import pytest

import runtime
from tests.support.onnx_text import parse
from tests.support.projects import Project, contents, finish, noise, spawn, tiny_model

COMMAND = (sys.executable, "-B", "-m", "passes.pipeline")
# Root obeys the modes of files once it has given up the capability to override them.
UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-all") if os.geteuid() == 0 else ()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def model_of(body, **constants):
    return parse(f"(float[1, 3, 8, 8] x) => (float[n] y) {{ {body} }}", **constants).SerializeToString()


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "empty"),
        (tiny_model().SerializeToString()[:999], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (model_of("a = Neg(y) y = Add(a, x)"), "cycle"),
        (model_of("y = Add(x, ghost)"), "'ghost'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_exits_2(project, content, word):
    (project.folder / "model.onnx").write_bytes(content)
    project.build().refused(word)
    assert not project.output.exists()


def test_bad_samples_exit_2(project):
    np.savez(project.folder / "samples.npz", x=np.array([None, 1]))
    project.build().refused("pickled")
    (project.folder / "empty").mkdir()
    project.configure(calibration={"data": "empty"}).build().refused("holds no samples")


def build_unprivileged(project, **environment):
    return finish(spawn(project.config, cwd=project.folder, program=(*UNPRIVILEGED, *COMMAND), **environment))


@pytest.mark.parametrize("locked", ["build", "build/out"])
def test_an_unwritable_output_is_refused_and_stays_as_it_was(project, locked):
    project.configure(precision="float32", output="build/out").build().succeeded()
    before = contents(project.folder / "build")
    onnx.save(tiny_model(seed=1), project.folder / "model.onnx")
    (project.folder / locked).chmod(0o555)
    build_unprivileged(project).refused(str(project.folder / locked), "writ")
    assert contents(project.folder / "build") == before


def test_an_unwritable_cache_is_done_without(project):
    (cache := project.folder / "cache").mkdir(0o555)
    build_unprivileged(project.configure(precision="float32"), OCTAVO_CACHE=str(cache)).succeeded()
    assert runtime.load(project.output).run({"x": noise(1, 3, 8, 8)})["y"].shape == (1, 16, 8, 8)
    assert not os.listdir(cache)


DOUBLING = " ".join(f"t{index + 1} = Concat<axis = 0>(t{index}, t{index})" for index in range(40))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = ConstantOfShape(huge)", "the size in bytes of a tensor"),
        (f"{DOUBLING} y = Neg(t40)", "constant folding"),
        ("y = Loop<body = b(int64 i, bool c, float v) => (bool c, float v) {}>(huge, , x)", "loop iterations"),
    ],
    ids=["tensor", "folding", "loop"],
)
def test_a_limit_is_met_before_memory_runs_out(project, body, words):
    (project.folder / "model.onnx").write_bytes(model_of(body, huge=[1 << 40], t0=np.float32([1])))
    capped = ("prlimit", f"--data={1 << 30}", *COMMAND)
    finish(spawn(project.config, cwd=project.folder, program=capped, OPENBLAS_NUM_THREADS="1")).refused(words)
