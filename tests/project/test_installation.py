"""The installed package, used from a folder outside the checkout. Its dependencies are this environment's own."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import runtime
from passes.driver.folder import files_in
from tests.support import tools
from tests.support.projects import ROOT, finish, spawn

PACKAGES = ("ctemplates", "ir", "passes", "runtime")
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
LEFTOVERS = shutil.ignore_patterns("__pycache__", "build")


def call(*command, cwd):
    return finish(spawn(cwd=cwd, program=command, PYTHONPATH="")).succeeded()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """With `env`, which has a wheel built from a git URL, and a copy of the examples."""
    tools.require("git")
    home = tmp_path_factory.mktemp("home")
    source, env = home / "source", home / "env"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=LEFTOVERS)
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(file, source)
    for step in ("init -q", "add .", "-c user.name=Test -c user.email=test@example.com commit -qm Source"):
        subprocess.run(["git", *step.split()], cwd=source, check=True)
    call(*PIP, "wheel", *OFFLINE, f"git+{source.as_uri()}", cwd=home)
    venv.create(env)
    call(*PIP, "--python", env / "bin" / "python", "install", *OFFLINE, *home.glob("*.whl"), cwd=home)
    (site_packages(home) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(ROOT / "examples", home / "examples", ignore=LEFTOVERS)
    return home


def site_packages(home):
    return next(home.glob("env/lib/*/site-packages"))


def test_the_wheel_has_every_file_and_runs_the_tutorial(home):
    for name in PACKAGES:
        installed = [file for file in files_in(site_packages(home) / name) if "__pycache__" not in file]
        assert installed == files_in(home / "source" / name)
    python, octavo, folder = home / "env/bin/python", home / "env/bin/octavo", home / "examples" / "passes"
    assert str(home) in call(python, "-c", "import passes; print(passes.__file__)", cwd=folder).out
    images = np.load(ROOT / "examples/digits/validation.npz")["image"][:64]
    [expected] = onnxruntime.InferenceSession(ROOT / "examples/digits/digits.onnx").run(None, {"image": images})

    def outputs(example, *command):
        call(*command, f"{example}.yaml", cwd=folder)
        model = runtime.load(folder / "build" / example)
        runs = [model.run({"image": image[None]}) for image in images]
        found = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
        assert np.mean(found["logits"].argmax(1) == expected.argmax(1)) > 0.95
        return found

    capped = outputs("cap_relu", octavo)
    assert len((folder / "cap_relu.py").read_text().splitlines()) < 25
    narrowed = outputs("sigma_ranges", python, "-m", "passes.pipeline")
    call(python, "margin_model.py", cwd=folder)
    plain = outputs("margin", octavo)
    np.testing.assert_array_equal(plain["margin"], np.diff(np.sort(plain["logits"]))[:, -1])
    errors = [np.abs(each["logits"] - expected).max() for each in (plain, narrowed, capped)]
    assert errors[0] < errors[1] and errors[0] < errors[2]  # both passes clip something
