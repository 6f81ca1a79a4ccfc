"""`octavo package`."""

import ast
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import _cffi_backend
import numpy as np
import pytest

import runtime
from passes.bundle import Toolchain, write_bundle
from passes.bundle.wheel import platform_tag
from tests.support import tools
from tests.support.layers import dense_graph
from tests.support.projects import Project, finish, noise, octavo, spawn

USE_BOTH = """
import numpy as np, my_model, other
x = {"x": np.load("x.npy")}
np.save("y.npy", my_model.load(threads=2).run(x)["y"])
try:
    other.load().run({})
except other.InputError:
    print(other.__version__)
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.build().succeeded()
    return project.output


def test_wheels_run_in_an_environment_with_only_numpy_and_cffi(bundle, tmp_path):
    octavo("package", bundle, "--name", "my_model", "-o", tmp_path).succeeded()
    octavo("package", bundle, "--name", "other", "--version", "2.1rc1", "-o", tmp_path).succeeded()
    venv.create(tmp_path / "env")
    python, (site,) = tmp_path / "env/bin/python", tmp_path.glob("env/lib/*/site-packages")
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True, cwd=tmp_path)
    installed = ["my_model", "my_model-0.1.0.dist-info", "other", "other-2.1rc1.dist-info"]
    assert sorted(path.name for path in site.iterdir()) == installed
    for dependency in (Path(np.__file__).parent, Path(_cffi_backend.__file__)):
        (site / dependency.name).symlink_to(dependency)
    np.save(tmp_path / "x.npy", x := noise(1, 3, 8, 8))
    assert finish(spawn(cwd=tmp_path, program=(python, "-I", "-c", USE_BOTH))).succeeded().out == "2.1rc1\n"
    assert np.load(tmp_path / "y.npy").tobytes() == runtime.load(bundle).run({"x": x})["y"].tobytes()


def test_a_wheel_is_the_same_each_time_and_imports_no_outer_runtime(bundle, tmp_path):
    for folder in "ab":
        octavo("package", bundle, "--name", "my-model", "-o", tmp_path / folder).succeeded()
    first, second = tmp_path.glob("*/my_model-0.1.0-py3-none-*.whl")
    assert first.read_bytes() == second.read_bytes()
    with zipfile.ZipFile(first) as wheel:
        trees = [ast.parse(wheel.read(name)) for name in wheel.namelist() if name.endswith(".py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    assert "my_model._runtime.model" in imported and not [name for name in imported if name.startswith("runtime")]


@pytest.mark.parametrize(
    ("system", "tag"),
    [("aarch64-linux-gnu.2.28", "manylinux_2_17_aarch64"), ("aarch64-macos.12.3", "macosx_12_0_arm64")],
)
def test_the_tag_comes_from_the_library(tmp_path, system, tag):
    tools.require(modules=["ziglang"])
    write_bundle(dense_graph(), tmp_path, Toolchain(f"zig -target {system}"), ["neon-dot"])
    manifest = runtime.manifest.read_manifest(tmp_path)
    assert platform_tag(manifest.platform, Path(manifest.library).read_bytes()) == tag


def test_the_newest_symbol_decides_the_version_of_glibc():
    assert platform_tag("x86_64-linux", b"\0GLIBC_2.2.5\0GLIBC_2.34\0GLIBC_2.4\0") == "manylinux_2_34_x86_64"
    assert platform_tag("x86_64-linux", b"\0libc.musl-x86_64.so.1\0") == "musllinux_1_2_x86_64"
    assert platform_tag("x86_64-windows", b"MZ") == "win_amd64"


def test_what_would_make_a_bad_wheel_is_refused(bundle, tmp_path):
    def package(folder, *arguments):
        return octavo("package", folder, "-o", tmp_path / "dist", "--name", *arguments)

    for name in ("3d", "my model", "../up", "class", "numpy", "json", "a__b", "é"):
        package(bundle, name).refused("--name")
    package(bundle, "fine", "--version", "1-2").refused("--version")
    package(tmp_path, "fine").refused("manifest.json")
    for pattern in ("weights.bin", "libmodel-*"):
        (file,) = shutil.copytree(bundle, tmp_path / "copy", dirs_exist_ok=True).glob(pattern)
        file.write_bytes(file.read_bytes()[::-1])
        package(tmp_path / "copy", "fine").refused("built")
    assert not (tmp_path / "dist").exists()
