"""The manifest, the lock, --check and the cache."""

import hashlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import runtime
from passes.calibration import calibrate
from passes.driver import quantizing, snapshots
from passes.support import cache
from tests.support.projects import Project, contents, finish, noise, spawn, tiny_model

REUSED = "the cache had the whole bundle"


@pytest.fixture
def project(tmp_path):
    """With a model that no earlier run has left in the cache."""
    project, model = Project(tmp_path / "project"), tiny_model()
    model.doc_string = os.urandom(8).hex()
    onnx.save(model, project.folder / "model.onnx")
    return project


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_nothing_but_the_inputs_decides_the_bytes(project, tmp_path):
    other = tmp_path / "ещё одна папка"
    shutil.copytree(project.folder, other)
    for folder, order in {project.folder: range(20), other: reversed(range(20))}.items():
        (folder / "samples").mkdir()
        for index in order:
            np.save(folder / "samples" / f"{index}.npy", noise(3, 8, 8, seed=index))
    shutil.copy(project.configure(calibration={"data": "samples"}).config, other)
    project.build().succeeded()
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-m", "passes.pipeline")
    conditions = {"PYTHONHASHSEED": "7", "LC_ALL": "C", "TZ": "Asia/Tokyo", "OCTAVO_CACHE": str(tmp_path / "cold")}
    finish(spawn(other / "config.yaml", cwd="/", program=one_core, **conditions)).succeeded()
    assert contents(other / "out") == contents(project.output)


def test_the_manifest_has_the_hashes_of_all_inputs_and_files(project):
    project.write("mine.py", "class Nothing:\n    def __call__(self, graph, context):\n        return graph\n")
    onnx.save(tiny_model(), project.folder / "model.onnx", save_as_external_data=True, location="data.bin")
    project.configure(passes=[{"use": "mine.py:Nothing", "before": "codegen"}]).build().succeeded()
    manifest, folder = project.manifest(), project.folder
    assert manifest["sources"] == {
        "model": sha256(folder / "model.onnx"),
        "model_data": [sha256(folder / "data.bin")],
        "calibration": sha256(folder / "samples.npz"),
        "passes": [sha256(folder / "mine.py")],
    }
    files = contents(project.output)
    assert manifest["files"] == {name: sha256(project.output / name) for name in files if name != "manifest.json"}
    assert not any(os.fsencode(folder.parent) in content for content in files.values())


def test_the_lock_needs_no_samples_and_gives_the_same_results(project):
    project.build().succeeded()
    (project.folder / "samples.npz").unlink()
    project.configure(
        model="out/quantized.onnx", output="again", target="generic", calibration=None
    ).build().succeeded()
    first, second = (runtime.load(project.folder / name).run({"x": noise(1, 3, 8, 8)}) for name in ("out", "again"))
    assert first["y"].tobytes() == second["y"].tobytes()
    assert sha256(project.output / "quantized.onnx") == sha256(project.folder / "again" / "quantized.onnx")


def test_check_names_what_differs_and_changes_nothing(project):
    project.configure(precision="float32").build("--check").refused("no bundle")
    project.build().succeeded()
    project.write("out/notes.txt", "mine")
    assert "identical" in project.build("--check").succeeded().out
    project.write("out/model.h", "edited")
    (project.output / "Makefile").unlink()
    onnx.save(tiny_model(seed=1), project.folder / "model.onnx")
    before, outcome = contents(project.output), project.build("--check")
    assert outcome.code == 1 and contents(project.output) == before
    assert all(each in outcome.err for each in ("sources.model was", "model.h differs", "Makefile is missing"))


def test_a_rebuild_runs_no_pass_and_a_new_target_only_codegen(project):
    first, files = project.build().succeeded(), contents(project.output)
    shutil.rmtree(project.output)
    second = project.build("--verbose").succeeded()
    assert REUSED in second.err and contents(project.output) == files
    assert second.out.splitlines()[:-1] == first.out.splitlines()[:-1] != []
    log = project.configure(target="generic").build("--verbose").succeeded().err
    assert "codegen" in log and "calibrate" not in log
    reused = contents(project.output)
    project.build("--dump-ir", project.folder / "dump").succeeded()  # which runs every pass
    assert contents(project.output) == reused != files


def test_other_quantization_settings_reuse_the_profile_and_give_the_same_bytes(project, monkeypatch):
    calibrations = []
    monkeypatch.setattr(quantizing, "calibrate", lambda *given: calibrations.append(1) or calibrate(*given))
    monkeypatch.setattr("passes.calibration.profile.LEAST_SEPARATE_BYTES", 2000)
    np.savez(project.folder / "samples.npz", x=np.random.default_rng().random((8, 3, 8, 8), np.float32))
    project.build().succeeded()
    project.configure(quantization={"time_per_db": 9}).build().succeeded()
    assert len(calibrations) == 1
    assert "identical" in project.build("--check").succeeded().out and len(calibrations) == 2
    project.configure(calibration={"data": "samples.npz", "limit": 7}).build().succeeded()
    assert len(calibrations) == 3


def test_the_cache_is_never_stale(project, monkeypatch):
    def save_model(seed):
        (project.folder / "data.bin").unlink(missing_ok=True)
        model = tiny_model(seed=seed)
        model.doc_string = unique
        onnx.save(model, project.folder / "model.onnx", save_as_external_data=True, location="data.bin")

    def generate(scale):
        project.write("numbers.txt", str(scale))
        code = "import numpy as np\ndef go():\n    yield np.full((3, 8, 8), np.loadtxt(__file__[:-7] + 'numbers.txt'))"
        project.write("make.py", code)
        project.configure(precision="float32", calibration={"data": "make.py:go"})

    def edit_octavo():
        (project.folder / "source").mkdir()
        project.write("source/new.py", "")
        monkeypatch.setattr(snapshots, "PACKAGES", [*snapshots.PACKAGES, project.folder / "source"])

    unique = os.urandom(8).hex()
    project.configure(precision="float32")
    for change in (
        lambda: save_model(0),
        lambda: save_model(1),
        lambda: np.savez(project.folder / "samples.npz", x=noise(8, 3, 8, 8, seed=1)),
        lambda: project.configure(precision="float32", disable="trim_work"),
        lambda: generate(1),
        lambda: generate(2),
        edit_octavo,
    ):
        change()
        assert "infer_shapes" in project.build("--verbose").succeeded().err
    assert REUSED in project.build("--verbose").succeeded().err


def test_a_damaged_entry_is_only_a_miss(project):
    onnx.save(tiny_model(seed=99), project.folder / "model.onnx")  # weights that no other test shares
    project.configure(precision="float32").build().succeeded()
    files = contents(project.output)
    entry = cache.folder() / project.manifest()["files"]["weights.bin"]
    entry.write_bytes(entry.read_bytes()[:-1])
    assert REUSED not in project.build("--verbose").succeeded().err
    assert contents(project.output) == files


def test_entries_are_shared_safely_bounded_and_optional(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path))
    monkeypatch.setenv("OCTAVO_CACHE_MB", "0.35")
    values = {str(index): bytes([index]) * 100_000 for index in range(5)}

    def churn(key):
        cache.store(key, values[key])
        cache.trim()
        return cache.fetch(key) in (None, values[key])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(churn, [*values] * 20))
    for age, key in enumerate(values):
        cache.store(key, values[key])
        os.utime(cache.folder() / key, (age, age))
    cache.fetch("0")
    cache.trim()
    assert sorted(path.name for path in cache.folder().iterdir()) == ["0", "3", "4"]
    shutil.copy(cache.folder() / "3", cache.folder() / "4")
    assert cache.fetch("4") is None
    monkeypatch.setenv("OCTAVO_CACHE", str(cache.folder() / "0"))  # a file
    cache.store("key", b"made")
    assert cache.fetch("key") is None
