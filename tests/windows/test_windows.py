"""The compiler, the runtime and the C library on Windows."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import runtime
from passes.bundle.toolchain import HOST_ARCHITECTURE
from runtime.manifest import read_manifest
from tests.support import tools
from tests.support.projects import Project, noise, octavo
from tests.windows import wine

pytestmark = pytest.mark.skipif((sys.platform, HOST_ARCHITECTURE) != ("linux", "x86_64"), reason="it runs Wine")
X = noise(1, 3, 8, 8)

# One process, since Python starts slowly here. The second build replaces a library that is still loaded.
BUILD_AND_RUN = r"""
import gc, json, os, tempfile, threading
from pathlib import Path
import numpy as np
import passes, runtime
from passes.pipeline import main
from passes.support import file_system

os.mkdir("temporary")
tempfile.tempdir = os.path.abspath("temporary")
assert main(["config.yaml"]) == 0
model = runtime.load("out", threads=3)
Path("out/notes.txt").write_text("mine")
assert main(["config.yaml"]) == 0
x = {"x": np.load("x.npy")}
np.save("y.npy", model.run(x)["y"])
seen = {"target": model.target, "seconds": sum(step.seconds for step in model.profile(x))}
seen["compiler"] = passes.Config(output="o", compiler=r'"C:\Program Files\cc.exe" -IC:\a\b').compiler

with file_system.locked(Path("out")):
    try:
        with file_system.locked(Path("out"), wait=False):
            seen["is_locked"] = False
    except OSError:
        seen["is_locked"] = True
Path("seen.json").write_text(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Built on Windows with no compiler named, and its lock built again here."""
    tools.require("wine", modules=["ziglang"], files=[wine.READY])
    project = Project(tmp_path_factory.mktemp("my project"))
    np.save(project.folder / "x.npy", X)
    wine.run(wine.PYTHON, "-c", BUILD_AND_RUN, cwd=project.folder).succeeded()
    project.seen = json.loads((project.folder / "seen.json").read_text())
    project.configure(model="out/quantized.onnx", output="here", calibration=None).build().succeeded()
    project.expected = runtime.load(project.folder / "here").run({"x": X})["y"].tobytes()
    return project


def test_a_build_there_gives_the_bytes_of_linux(project):
    assert np.load(project.folder / "y.npy").tobytes() == project.expected
    assert project.seen["target"] == runtime.load(project.folder / "here").target and project.seen["seconds"] > 0


def test_builds_lock_keep_other_files_and_leave_no_folders(project):
    assert project.seen["is_locked"] and (project.output / "notes.txt").read_text() == "mine"
    assert not list(project.folder.glob(".octavo*")) and not list(project.folder.glob("out.*"))
    assert {path.name for path in (project.folder / "temporary").iterdir()} <= {"octavo.lock", "octavo-unloading"}


def test_backslashes_stay_in_a_command(project):
    assert project.seen["compiler"] == r"'C:\Program Files\cc.exe' '-IC:\a\b'"


@pytest.mark.parametrize("way", ["make", "import library"])
def test_the_example_program_gives_the_same_bytes(project, tmp_path, way):
    bundle = shutil.copytree(project.output, tmp_path / "bundle")
    zig = f"{sys.executable} -m ziglang"
    compiler = f"{zig} cc -target x86_64-windows-gnu -O2 -s -fno-sanitize=undefined"
    by_make = ["make", "-s", f"CC={compiler}", f"AR={zig} ar", "example.exe"]
    by_hand = [*compiler.split(), "example.c", "model.lib", "-o", "example.exe"]
    subprocess.run(by_make if way == "make" else by_hand, cwd=bundle, check=True)
    X.tofile(bundle / "x.in")
    sizes = [size.high for size in read_manifest(bundle).sizes]
    wine.run("example.exe", 3, "weights.bin", *sizes, "x.in", "y.out", cwd=bundle).succeeded()
    assert (bundle / "y.out").read_bytes() == project.expected


def test_its_wheel_is_for_windows(project, tmp_path):
    assert (
        "py3-none-win_amd64.whl" in octavo("package", project.output, "--name", "net", "-o", tmp_path).succeeded().out
    )
