"""The output folder holds a whole bundle whatever happens, and keeps what Octavo did not write."""

import itertools
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import runtime
from passes.driver import folder
from tests.support.projects import Project, contents, finish, noise, spawn, tiny_model

FOREIGN = {"notes.txt": b"mine", "kernels/mine.c": b"mine too", "deep/er/file": b""}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).configure(precision="float32")


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def bundle(version):
    files = {"weights.bin": version.encode(), f"kernels/{version}.c": b"", f"{version}/schedule.c": b""}
    return files | {"manifest.json": json.dumps({"format_version": 1, "files": dict.fromkeys(files)}).encode()}


def publish(output, version):
    with folder.staging(output) as staged:
        write(staged, bundle(version))
        folder.publish(staged, output)


KILLED_AT_A_CALL = """
import os, signal, sys
from pathlib import Path
from tests.passes.driver.test_output_folder import publish

def count(event, arguments):
    global left
    if (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

for left in range(1, 1000):
    output = Path(sys.argv[1], str(left), "out")
    publish(output, "old")
    (output / "notes.txt").write_text("mine")
    if not os.fork():
        sys.addaudithook(count)  # every operation on a file is an audit event
        publish(output, "new")
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


def test_a_kill_at_any_operation_leaves_a_whole_bundle_and_the_next_build_clears_up(tmp_path):
    finish(spawn(tmp_path, cwd=tmp_path, program=(sys.executable, "-c", KILLED_AT_A_CALL))).succeeded()
    whole = [bundle(version) | {"notes.txt": b"mine"} for version in ("old", "new")]
    found = [whole.index(contents(attempt / "out")) for attempt in tmp_path.iterdir()]
    assert found.count(0) > 10 and found.count(1) > 10
    for attempt in tmp_path.iterdir():
        publish(attempt / "out", "new")
        assert contents(attempt).keys() == {f"out/{name}" for name in whole[1]}


@pytest.mark.parametrize("can_swap", [True, False])
def test_builds_at_once_leave_one_whole_bundle_and_every_foreign_file(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(folder, "_RENAME_EXCHANGE", 1 << 20)  # refused, as by a file system that lacks it
    output, versions = tmp_path / "out", [f"v{index}" for index in range(24)]
    write(output, FOREIGN)
    (output / "link").symlink_to("notes.txt")
    (output / "empty").mkdir()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, itertools.repeat(output), versions))
    assert contents(output) in [bundle(version) | FOREIGN | {"link": b"mine"} for version in versions]
    assert (output / "link").is_symlink() and (output / "empty").is_dir()
    assert os.listdir(tmp_path) == ["out"] and len(list(output.glob("v*"))) == 1


def test_a_loaded_bundle_keeps_running_and_a_link_stays_a_link(project):
    (project.folder / "elsewhere").mkdir()
    project.output.symlink_to("elsewhere")
    project.build().succeeded()
    old, x = runtime.load(project.output), {"x": noise(1, 3, 8, 8)}
    before = old.run(x)["y"]
    onnx.save(tiny_model(seed=1), project.folder / "model.onnx")
    project.write("out/manifest.json", "{damaged")
    project.build().succeeded()
    np.testing.assert_array_equal(old.run(x)["y"], before)
    assert not np.array_equal(runtime.load(project.output).run(x)["y"], before) and project.output.is_symlink()


def test_places_that_cannot_take_a_bundle_are_refused(project, monkeypatch):
    write(project.output, {"Makefile": b"mine"})
    project.build().refused("'Makefile'")
    assert contents(project.output) == {"Makefile": b"mine"}
    project.configure(precision="float32", output="model.onnx").build().refused("is a file")
    project.configure(precision="float32", output="model.onnx/out").build().refused("cannot be written")
    monkeypatch.chdir(project.folder)
    project.configure(precision="float32", output=".").build().refused("working folder")


def test_a_failed_build_leaves_the_old_bundle_and_nothing_else(project):
    project.build().succeeded()
    before = contents(project.folder)
    small_disk = ("prlimit", "--fsize=9000", sys.executable, "-B", "-m", "passes.pipeline")
    finish(spawn(project.config, cwd=project.folder, program=small_disk)).refused("Free some space")
    project.configure(precision="float32", compiler="false").build().refused("compiler")
    project.configure(precision="float32")
    assert contents(project.folder) == before


def test_a_terminated_build_clears_up(project):
    stop = (
        f"import os, time\ndef stop(graph, context):\n    os.kill(os.getpid(), {signal.SIGTERM:d})\n    time.sleep(99)"
    )
    project.write("stop.py", stop)
    project.configure(passes=[{"use": "stop.py:stop", "after": "infer_shapes"}])
    before = sorted(os.listdir(project.folder))
    outcome = finish(spawn(project.config, cwd=project.folder))
    assert (outcome.code, outcome.err, sorted(os.listdir(project.folder))) == (130, "", before)
