"""A bundle with the default target runs on any CPU of its architecture, and through any way of building it."""

import subprocess
import sys

import numpy as np
import pytest

import runtime
from passes.bundle import Toolchain, write_bundle
from passes.bundle.toolchain import HOST_ARCHITECTURE
from tests.machines import MACHINES, QEMU_ARM, ExampleProgram
from tests.support import tools
from tests.support.layers import dense_graph
from tests.support.projects import Project, finish, noise, spawn

pytestmark = pytest.mark.skipif(HOST_ARCHITECTURE != "x86_64", reason="it needs an x86 CPU")
CODES = {"x": np.random.default_rng(0).integers(0, 256, (600, 40), np.uint8)}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("default")).configure(target=None)
    project.printed = finish(spawn(project.config, cwd=project.folder)).succeeded().out
    return project


def test_the_default_has_every_target_and_runs_the_best(project):
    assert project.manifest()["targets"] == ["avx512-vnni", "avx-vnni", "avx2", "generic"]
    assert "for x86_64-linux (avx512-vnni, avx-vnni, avx2, generic)" in project.printed
    assert runtime.load(project.output).target == Toolchain().host_target()


RUN_AND_SAVE = """
import sys, numpy as np, runtime
model = runtime.load("out")
np.save("y.npy", model.run({"x": np.load("x.npy")})["y"])
print(model.target)
"""


def test_a_haswell_runs_avx2_and_gives_the_same_bytes(project):
    tools.require("qemu-x86_64")
    np.save(project.folder / "x.npy", x := noise(1, 3, 8, 8))
    program = ("qemu-x86_64", "-cpu", "Haswell,check=off", sys.executable, "-c", RUN_AND_SAVE)
    assert finish(spawn(cwd=project.folder, program=program, OPENBLAS_NUM_THREADS="1")).succeeded().out == "avx2\n"
    assert np.load(project.folder / "y.npy").tobytes() == runtime.load(project.output).run({"x": x})["y"].tobytes()


def test_portable_follows_a_cross_compiler(really_portable):
    MACHINES["neon"].require()
    _, targets = Toolchain(MACHINES["neon"].compiler).select(["portable"])
    assert [target.name for target in targets][-2:] == ["neon-dot", "neon"]


def test_an_old_compiler_builds_the_targets_that_it_knows(tmp_path, really_portable):
    (old := tmp_path / "old-gcc").write_text('#!/bin/sh\ncase "$*" in *-mavxvnni*) exit 1;; esac\nexec cc "$@"\n')
    old.chmod(0o755)
    _, targets = Toolchain(str(old)).select(["portable"])
    assert [target.name for target in targets] == ["avx512-vnni", "avx2", "generic"]


PARENT = """
cmake_minimum_required(VERSION 3.16)
project(parent C)
add_compile_options(-ffast-math -ffp-contract=fast)
set(CMAKE_UNITY_BUILD ON)
add_subdirectory("the bundle" first)
add_executable(example "the bundle/example.c")
add_executable(carrier carrier.c)
target_link_libraries(example PRIVATE first)
target_link_libraries(carrier PRIVATE first first_weights)
"""
CARRIER = """
#include "model.h"
static _Alignas(OCTAVO_ALIGNMENT) uint8_t prepared[FIRST_PREPARED_BYTES];
int main(void) { return first_prepare(&(octavo_model){0}, first_weights, FIRST_WEIGHTS_BYTES, prepared, NULL) != NULL; }
"""
ARM_TOOLCHAIN = """
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
"""


def build_with_cmake(source, bundle, *options, launcher=""):
    """Returns what the example program gives."""
    tools.require("cmake")
    call("cmake", "-S", source, "-B", "build", *options, cwd=bundle.parent)
    call("cmake", "--build", "build", cwd=bundle.parent)
    (bundle.parent / "build" / "example").rename(bundle / "example")
    return ExampleProgram(bundle, launcher, threads=2).run(CODES)["y"].tobytes()


def test_cmake_builds_it_inside_another_project(tmp_path):
    (bundle := tmp_path / "the bundle").mkdir()
    write_bundle(dense_graph(), bundle, Toolchain(), ["avx2", "generic"], prefix="first")
    (tmp_path / "CMakeLists.txt").write_text(PARENT)
    (tmp_path / "carrier.c").write_text(CARRIER)
    found = build_with_cmake(tmp_path, bundle, "-DCMAKE_BUILD_TYPE=Release")
    assert found == runtime.load(bundle).run(CODES)["y"].tobytes()
    call("build/carrier", cwd=tmp_path)


def test_cmake_builds_it_with_a_toolchain_file(tmp_path):
    MACHINES["neon-dot"].require()
    (bundle := tmp_path / "bundle").mkdir()
    MACHINES["neon-dot-zig"].write(dense_graph(), bundle)  # whose flags are spelt otherwise than gcc's
    (tmp_path / "arm.cmake").write_text(ARM_TOOLCHAIN)
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={tmp_path / 'arm.cmake'}"
    found = build_with_cmake(bundle, bundle, toolchain, launcher=f"{QEMU_ARM} cortex-a76")
    assert found == MACHINES["gcc"].load(dense_graph()).run(CODES)["y"].tobytes()
