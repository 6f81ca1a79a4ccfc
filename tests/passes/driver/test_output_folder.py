"""The output folder holds a whole bundle whatever happens, and keeps what Octavo did not write."""

import errno
import hashlib
import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import runtime
from ir import UserError
from passes.driver import folder
from passes.support import file_system
from runtime.manifest import sealed_text
from tests.support import tools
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
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return files | {"manifest.json": sealed_text({"format_version": 1, "files": hashes})}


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
        monkeypatch.setattr(file_system, "_RENAME_EXCHANGE", 1 << 20)  # refused, as by a file system that lacks it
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


def refusal(output):
    before = contents(output.parent)
    with pytest.raises(UserError) as caught:
        publish(output, "new")
    assert contents(output.parent) == before
    return str(caught.value)


@pytest.mark.parametrize("name", ["weights.bin", "kernels/old.c", "manifest.json"])
def test_an_edited_file_of_the_bundle_is_never_lost(tmp_path, name):
    publish(output := tmp_path / "out", "old")
    write(output, {name: (output / name).read_bytes().replace(b"old", b"odd") + b"\n"})
    assert repr(name) in refusal(output)


def test_an_edit_during_the_build_is_never_lost(tmp_path):
    publish(output := tmp_path / "out", "old")
    with pytest.raises(UserError, match="changed since"), folder.staging(output) as staged:
        write(staged, bundle("new"))
        write(output, {"kernels/old.c": b"mine"})
        folder.publish(staged, output)


def test_a_link_in_the_place_of_a_file_is_the_users(tmp_path):
    publish(output := tmp_path / "out", "old")
    (output / "weights.bin").rename(tmp_path / "shared.bin")
    (output / "weights.bin").symlink_to("../shared.bin")
    assert "weights.bin" in refusal(output)


def test_a_copy_of_a_header_does_not_make_a_folder_a_bundle(tmp_path):
    write(tmp_path / "out", {"octavo.h": b"", "weights.bin": b"mine"})
    assert "weights.bin" in refusal(tmp_path / "out")


def test_a_build_from_inside_its_output_is_refused(tmp_path, monkeypatch):
    publish(tmp_path / "out", "old")
    monkeypatch.chdir(tmp_path / "out" / "kernels")
    assert "working folder" in refusal(tmp_path / "out")


def test_other_files_stay_the_same_files_and_are_never_copied(tmp_path, monkeypatch):
    def identities():
        files = [(output / name).stat() for name in FOREIGN]
        return [(each.st_ino, each.st_mode) for each in files], (output / "deep" / "er").stat().st_mode

    def no_links(*paths, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    write(output := tmp_path / "out", FOREIGN)
    (output / "deep/er/file").chmod(0o400)
    (output / "deep/er").chmod(0o550)
    before = identities()
    publish(output, "old")
    assert identities() == before and os.listdir(tmp_path) == ["out"]
    monkeypatch.setattr(os, "link", no_links)
    assert "cannot be kept" in refusal(output)


def test_files_that_are_saved_just_before_the_swap_are_kept(tmp_path, monkeypatch):
    def save_then_exchange(*folders):
        write(output, {"logs/late.txt": b"late", "draft": b"newer"})
        (output / "draft").replace(output / "notes.txt")
        monkeypatch.undo()
        file_system.exchange(*folders)

    write(output := tmp_path / "out", {"notes.txt": b"older"})
    os.utime(output / "notes.txt", (1, 1))
    monkeypatch.setattr(file_system, "exchange", save_then_exchange)
    publish(output, "new")
    assert contents(output) == bundle("new") | {"logs/late.txt": b"late", "notes.txt": b"newer"}


@pytest.mark.parametrize("files", [{}, {"photo.jpg": b"mine"}])
def test_a_volume_in_the_output_is_left_alone(project, files):
    tools.require("unshare", "mount")
    own_mounts = ("unshare", "--map-root-user", "--mount")
    if subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        pytest.skip("this system lets no process have mounts of its own")
    (volume := project.folder / "volume").mkdir()
    write(volume, files)
    (project.output / "my data").mkdir(parents=True)
    script = 'mount --bind volume "out/my data" && exec "$0" -m passes.pipeline config.yaml'
    outcome = finish(spawn(script, sys.executable, cwd=project.folder, program=(*own_mounts, "sh", "-c")))
    assert contents(volume) == files
    outcome.refused("mount point", "my data")
