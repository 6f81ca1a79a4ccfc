"""The bundle as a C library."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import runtime
from ir import Builder, TensorType, UserError
from ir.ops import Normalize, Softmax
from passes.bundle import Toolchain, load_graph, write_bundle
from passes.bundle.ahead import compiling_ahead
from passes.bundle.compiler import Compiler
from passes.bundle.names import fields
from tests.machines import MACHINES, ExampleProgram
from tests.support import tools
from tests.support.layers import dense_graph

EXAMPLES = Path(__file__).parents[3] / "examples"
AWKWARD = ['*/ "x" \\ ??/\n%s $(shell ls) ключ', "class", "Class", "7", ""]


def shell(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def written(folder, graph, toolchain=None, **settings):
    folder.mkdir(parents=True)
    write_bundle(graph, folder, toolchain or Toolchain(), **settings)
    return folder


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_copy_builds_without_warnings_and_gives_the_same_bytes(tmp_path, compiler):
    MACHINES[compiler].require()
    original = written(tmp_path / "original", dense_graph(names=AWKWARD))
    copy = shutil.copytree(original, tmp_path / "a copy", ignore=shutil.ignore_patterns("*.so"))
    shell(f"make CC={compiler} all weights.o", copy)
    assert (copy / "libmodel.a").exists() and (copy / "libmodel.so").exists()
    inputs = {AWKWARD[0]: np.random.default_rng(0).integers(0, 256, (500, 40), np.uint8)}
    expected, outputs = runtime.load(original).run(inputs), ExampleProgram(copy, threads=2).run(inputs)
    assert list(expected) == AWKWARD[1:]
    assert all(outputs[name].tobytes() == expected[name].tobytes() for name in expected)


TWO_MODELS = """
#include <cstdio>
#include "first/model.h"
#include "second/model.h"

alignas(OCTAVO_ALIGNMENT) static uint8_t prepared_1[FIRST_PREPARED_BYTES], prepared_2[SECOND_PREPARED_BYTES];
alignas(OCTAVO_ALIGNMENT) static uint8_t workspace[FIRST_WORKSPACE_BYTES(3) + SECOND_WORKSPACE_BYTES(3)];
static uint8_t x[FIRST_INPUT_X_MAX_BYTES];
static float y[FIRST_OUTPUT_Y_MAX_BYTES / sizeof(float)];

static int code(const octavo_error *error) { return error ? error->code : 0; }

int main()
{
    octavo_threads backwards = {3, [](octavo_threads *self, void (*task)(void *, size_t), void *argument) {
        for (size_t part = self->count; part--;)
            task(argument, part);
    }};
    octavo_context context = {workspace, sizeof workspace, &backwards, nullptr, nullptr}, misplaced = context;
    misplaced.workspace = workspace + 1;
    octavo_model one, two;
    first_inputs in_1 = {x}; first_outputs out_1 = {y}; first_sizes sizes_1 = {600}, too_many = {601};
    second_inputs in_2 = {x}; second_outputs out_2 = {y}; second_sizes sizes_2 = {600};

    if (code(first_prepare(&one, second_weights, SECOND_WEIGHTS_BYTES, prepared_1, nullptr)) != OCTAVO_BAD_WEIGHTS)
        return 1;
    if (code(first_run(&one, &in_1, &out_1, &sizes_1, &context)) != OCTAVO_BAD_MEMORY) return 2;
    if (code(first_prepare(&one, first_weights, FIRST_WEIGHTS_BYTES, prepared_1 + 1, nullptr)) != OCTAVO_BAD_MEMORY)
        return 3;
    if (first_prepare(&one, first_weights, FIRST_WEIGHTS_BYTES, prepared_1, nullptr)) return 4;
    if (second_prepare(&two, second_weights, SECOND_WEIGHTS_BYTES, prepared_2, &backwards)) return 5;
    if (code(first_run(&one, &in_1, &out_1, &too_many, &context)) != OCTAVO_BAD_SIZE) return 6;
    if (code(first_run(&one, &in_1, &out_1, &sizes_1, &misplaced)) != OCTAVO_BAD_MEMORY) return 7;

    if (first_run(&one, &in_1, &out_1, &sizes_1, &context)) return 8;
    fwrite(y, 1, sizeof y, fopen("first.out", "wb"));
    if (second_run(&two, &in_2, &out_2, &sizes_2, &context)) return 9;
    fwrite(y, 1, sizeof y, fopen("second.out", "wb"));
}
"""


def test_two_models_link_into_one_cpp_program_and_need_no_system(tmp_path):
    tools.require("c++")
    names = ["first", "second"]
    for seed, name in enumerate(names):
        shell(f"make THREADS=0 lib{name}.a weights.o", written(tmp_path / name, dense_graph(seed), prefix=name))
    (tmp_path / "main.cpp").write_text(TWO_MODELS)
    shell("c++ -Wall -Wextra -pedantic main.cpp */weights.o */lib*.a -o main && ./main", tmp_path)
    for name in names:
        expected = runtime.load(tmp_path / name).run({"x": np.zeros((600, 40), np.uint8)})["y"]
        assert (tmp_path / f"{name}.out").read_bytes() == expected.tobytes()

    symbols = [line.split()[-2:] for line in shell("nm first/libfirst.a", tmp_path).splitlines() if " " in line]
    needed = {name for kind, name in symbols if kind == "U" and not name.startswith(("first_", "_"))}
    assert needed <= {"memcpy", "memmove", "memset", "getauxval"}
    assert all(name.startswith("first_") for kind, name in symbols if kind in "TDR")
    writable = shell("size -A first/libfirst.a | awk '$1 ~ /^.(bss|data|data.rel|data.rel.local)$/ && $2'", tmp_path)
    assert writable == ""


def test_the_c_example_reads_a_digit(tmp_path):
    for name in ("c", "digits"):
        shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("build"))
    octavo = f"PYTHONPATH='{EXAMPLES.parent}' '{sys.executable}' -m passes.pipeline --quiet"
    shell(f'make -j2 OCTAVO="{octavo}"', tmp_path / "c")
    assert shell("build/classify < three.txt", tmp_path / "c") == "3\n"


def test_bytes_depend_on_neither_the_folder_nor_the_cache(tmp_path, monkeypatch):
    folders = [written(tmp_path / "warm", dense_graph())]
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "empty cache"))
    folders.append(written(tmp_path / "somewhere" / "cold", dense_graph()))
    warm, cold = (
        {path.relative_to(top): path.read_bytes() for path in top.rglob("*") if path.is_file()} for top in folders
    )
    assert warm == cold


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-compiler", "apt install gcc"),
        ("false", "failed with status 1"),
        ("cc '", "malformed"),
        ("cc -Dsize_t=+", "(?s)failed.*size_t"),
    ],
)
def test_a_bad_compiler_is_the_users_error(tmp_path, command, message):
    with pytest.raises(UserError, match=message):
        write_bundle(dense_graph(), tmp_path, Toolchain(command))


def test_fields_are_distinct_identifiers():
    names = ["input.1", "473", "Image", "image", "image_3", "int", "size_t", "图", ""]
    made = ["input_1", "output_473", "image", "image_3", "image_3_4", "int_value", "size_t_value", "output", "output_8"]
    assert fields(names, "output") == made


def test_a_workspace_that_is_too_small_is_refused():
    builder = Builder()
    x = builder.input("x", TensorType("float32", [40, 50]))
    model = load_graph(builder.finish({"y": builder.emit(Softmax(), builder.emit(Normalize(1e-5), x))}))
    inputs = {"x": np.ones((40, 50), np.float32)}
    model.run(inputs)
    model._idle[0].context.workspace_bytes = 0  # every target needs room for the tensor between the two nodes
    with pytest.raises(runtime.InputError, match="workspace is too small"):
        model.run(inputs)


def test_kernels_that_are_compiled_ahead_serve_the_build(tmp_path, monkeypatch):
    def count(compiler, arguments, folder, subject):
        subjects.append(subject)
        if subject == "kernels/tiles.c":
            has_begun.set()
        return run(compiler, arguments, folder, subject)

    subjects, has_begun, run = [], threading.Event(), Compiler._run
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Compiler, "_run", count)
    with compiling_ahead(Toolchain(), ["generic"], "model"):
        assert has_begun.wait(600)
        written(tmp_path / "bundle", dense_graph(), targets=["generic"])
    assert subjects.count("kernels/tiles.c") == subjects.count("kernels/gemm.c") == 1
