import ctypes
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import runtime
from ir import Builder, TensorType, interpret
from ir.dims import symbol
from ir.ops import Gather, NonZero, Reduce, Trim
from passes.bundle import Toolchain, load_graph, write_bundle
from passes.bundle.toolchain import HOST_ARCHITECTURE
from runtime import commands
from tests.support.layers import convolve
from tests.support.projects import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def embedding_graph():
    """Large enough for its dense layer to be shared between threads."""
    rng, builder, length = np.random.default_rng(0), Builder(), symbol("length", 1, 64)
    x = builder.input("x", TensorType("float32", [length, 96]))
    ids = builder.input("ids", TensorType("int64", [length]))
    builder.begin("/embed/Gather")
    rows = builder.emit(Gather(0), rng.standard_normal((10, 96)), ids)
    total = builder.map("Add", x, rows)
    builder.begin("/dense/Gemm")
    return builder.finish({"y": convolve(builder, rng, total, 128), "file": total})


def sample(length=64, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.standard_normal((length, 96), np.float32), "ids": rng.integers(0, 10, length)}


def same(a, b):
    return list(a) == list(b) and all(np.array_equal(a[name], b[name]) for name in a)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bündle with spaces")
    write_bundle(embedding_graph(), folder, Toolchain())
    return folder


@pytest.fixture(scope="module")
def model(bundle):
    return runtime.load(bundle, threads=3)


def test_sizes_may_change_from_run_to_run(model):
    earlier = []
    for length in (64, 1, 1, 7, 64):
        inputs = sample(length, seed=len(earlier))
        earlier.append((model.run(inputs), interpret(embedding_graph(), inputs)))
    for outputs, meaning in earlier:
        assert list(outputs) == ["y", "file"]
        np.testing.assert_allclose(outputs["y"], meaning["y"], atol=1e-4)


def test_arrays_may_be_strided_read_only_or_unaligned(model):
    inputs = sample()
    expected, x = model.run(inputs), inputs["x"]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    for form in (np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2], x[::-1].copy()[::-1], unaligned, read_only):
        assert same(model.run({**inputs, "x": form}), expected)
    assert same(model.run({"ids": inputs["ids"].tolist(), "x": x}), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((64, 96))}, "'x' has the type float64, but must be float32"),
        ({"x": np.zeros((64, 96), ">f4")}, "'x' has the type >f4"),
        ({"x": None}, "'x' has the type object"),
        ({"x": [[1], [1, 2]]}, "'x' is not an array"),
        ({"x": np.zeros(96, "f")}, r"shape \[96\], but must be \[length, 96\]$"),
        ({"x": np.zeros((64, 95), "f")}, r"shape \[64, 95\], but must be \[length, 96\]"),
        (sample(65), r"with length in 1\.\.64; for other sizes, set 'shapes'"),
        (sample(0), r"with length in 1\.\.64"),
        ({"ids": np.zeros(3, np.int64)}, "length is 64 in input 'x', but 3 in input 'ids'"),
        ({"z": 1}, r"'z' is not an input; the model takes \['x', 'ids'\]"),
        ({"ids": np.full(64, 10)}, "in node '/embed/Gather'"),
    ],
)
def test_bad_inputs_are_named_and_do_no_harm(model, change, message):
    expected = model.run(sample())
    with pytest.raises(runtime.InputError, match=message):
        model.run(sample() | change)
    assert same(model.run(sample()), expected)


def test_inputs_must_be_a_whole_dict(model):
    with pytest.raises(runtime.InputError, match="'ids' is missing"):
        model.run({"x": sample()["x"]})
    with pytest.raises(runtime.InputError, match="must be a dict"):
        model.run(sample()["x"])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_no_integer_division_traps(dtype):
    builder, least = Builder(), np.iinfo(dtype).min
    a, b = (builder.input(name, TensorType(dtype, [3])) for name in "ab")
    model = load_graph(builder.finish({name: builder.map(name, a, b) for name in ("Div", "Remainder")}))
    outputs = model.run({"a": np.array([7, least, -7], dtype), "b": np.array([0, -1, 2], dtype)})
    assert [each.tolist() for each in outputs.values()] == [[0, least, -3], [0, 0, -1]]


def test_a_count_shapes_its_output():
    builder = Builder()
    mask = builder.input("mask", TensorType("bool", [9]))
    count = builder.reshape(builder.emit(Reduce("sum", 0), builder.cast(mask, "int64")), [])
    model = load_graph(builder.finish({"where": builder.emit(Trim("found"), builder.emit(NonZero(), mask), count)}))
    for mask in (np.arange(9) % 4 == 1, np.zeros(9, bool), np.ones(9, bool)):
        assert model.run({"mask": mask})["where"].tolist() == np.flatnonzero(mask).tolist()


def test_python_threads_share_one_model(model):
    inputs = [sample(1 + index * 7 % 64, index) for index in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert all(map(same, list(pool.map(model.run, inputs)), map(model.run, inputs)))


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


@on_linux
def test_a_forked_process_gets_threads_of_its_own(bundle):
    script = """
import os, sys, threading, numpy as np, runtime
model, inputs = runtime.load(sys.argv[1], 3), {"x": np.ones((64, 96), "f"), "ids": np.zeros(64, int)}
expected = model.run(inputs)["y"]
threading.Thread(target=lambda: [model.run(inputs) for _ in iter(int, 1)], daemon=True).start()
for _ in range(20):
    if not os.fork():
        right = np.array_equal(model.run(inputs)["y"], expected) and len(os.listdir("/proc/self/task")) == 3
        del model
        os._exit(not right)
    assert os.wait()[1] == 0
"""
    done = run_script(script, bundle)
    assert done.returncode == 0, done.stderr


@on_linux
def test_idle_threads_sleep_and_wake(bundle):
    def all_sleep():
        return all(
            Path(f"/proc/self/task/{task}/stat").read_text().rpartition(")")[2].split()[0] == "S" for task in workers
        )

    others = set(os.listdir("/proc/self/task"))
    model = runtime.load(bundle, threads=9)
    workers, expected = set(os.listdir("/proc/self/task")) - others, model.run(sample())
    assert len(workers) == 8
    for _ in range(3):
        assert any(all_sleep() or time.sleep(0.01) for _ in range(6000))
        assert same(model.run(sample()), expected)


def test_loading_imports_little(bundle):
    script = "import sys, numpy; old = set(sys.modules); import runtime; runtime.load(sys.argv[1])\n"
    loaded = run_script(script + "print(*set(sys.modules) - old)", bundle).stdout.split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"runtime", "_cffi_backend"}


@on_linux
def test_a_thousand_loads_leak_nothing(bundle):
    """A leak grows in every round, while an allocator that settles takes a step now and then."""
    script = """
import gc, os, pathlib, sys, numpy as np, runtime
inputs, own = {"x": np.ones((2, 96), "f"), "ids": np.zeros(2, int)}, pathlib.Path("/proc/self")
for _ in range(5):
    for _ in range(250):
        runtime.load(sys.argv[1], threads=2).run(inputs)
    gc.collect()
    mappings, pages = (own / "maps").read_text().splitlines(), (own / "statm").read_text().split()[1]
    print(len(os.listdir(own / "task")), len(os.listdir(own / "fd")), len(mappings), pages)
"""
    done = run_script(script, bundle)
    assert done.returncode == 0, done.stderr
    threads, files, mappings, pages = np.diff(np.loadtxt(done.stdout.splitlines()), axis=0).min(axis=0)
    assert max(threads, files, mappings) <= 0
    assert pages <= 50


@pytest.mark.skipif((sys.platform, HOST_ARCHITECTURE) != ("linux", "x86_64"), reason="it knows glibc's fenv_t for x86")
def test_the_float_mode_changes_nothing():
    builder = Builder()
    graph = builder.finish({"y": builder.map("Mul", builder.input("x", TensorType("float32", [1 << 18])), 0.3)})
    inputs = {"x": np.arange(1 << 18, dtype=np.int32).view(np.float32)}  # all subnormal
    expected, libm = interpret(graph, inputs), ctypes.CDLL("libm.so.6")
    usual, hostile, after = ((ctypes.c_uint32 * 8)() for _ in range(3))
    libm.fegetenv(usual), libm.fegetenv(hostile)
    hostile[7] |= 0xE040  # MXCSR: flush to zero, denormals are zero, round towards zero
    load_graph(graph)
    libm.fesetenv(hostile)
    try:
        outputs = load_graph(graph, threads=2).run(inputs)  # the new threads inherit the mode
        libm.fegetenv(after)
    finally:
        libm.fesetenv(usual)
    assert same(outputs, expected)
    assert after[7] & 0xFFC0 == hostile[7] & 0xFFC0


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6, 10**30])
def test_threads_must_be_a_sensible_number(bundle, threads):
    with pytest.raises(runtime.LoadError, match="threads"):
        runtime.load(bundle, threads)


def test_the_profile_counts_the_work_at_the_actual_size(model):
    steps = model.profile(sample(5), runs=3)
    assert [(step.layer, step.macs) for step in steps if step.macs] == [("/dense/Gemm", 5 * 96 * 128)]
    assert all(step.kernel and step.seconds >= 0 for step in steps)


def test_the_commands(bundle, model, tmp_path, capsys):
    def command(name, *arguments):
        return commands.main([name, str(bundle), *map(str, arguments)]), "".join(capsys.readouterr())

    inputs = sample(4)
    np.savez(tmp_path / "x.npz", x=inputs["x"])
    np.save(tmp_path / "ids.npy", inputs["ids"])
    status, said = command("run", tmp_path / "x.npz", f"ids={tmp_path}/ids.npy", "-o", tmp_path / "out.npz")
    assert status == 0 and "y: float32[4, 128]" in said
    assert same(dict(np.load(tmp_path / "out.npz")), model.run(inputs))
    assert "x [3, 96]" in command("bench", "--size", "length=3", "--seconds", 0)[1]
    assert "/dense/Gemm" in command("profile", "--runs", 1)[1]
    np.savez_compressed(damaged := tmp_path / "damaged.npz", **inputs)
    damaged.write_bytes(damaged.read_bytes()[:55] + b"\xff" * 9 + damaged.read_bytes()[64:])
    for arguments, message in [
        (["run", damaged], "not a .npy or .npz"),
        (["run", tmp_path / "ids.npy"], "say which input"),
        (["run", tmp_path / "absent.npy"], "cannot read"),
        (["run", bundle / "Makefile"], "not a .npy or .npz"),
        (["bench", "--size", "width=3"], "no size 'width'"),
        (["bench", "--size", "length=-3"], "1..64"),
    ]:
        status, said = command(*arguments)
        assert status == 2 and message in said


def test_a_reader_may_stop_early(bundle):
    source, sink = os.pipe()
    os.close(source)
    command = [sys.executable, "-m", "runtime", "profile", bundle]
    done = subprocess.run(command, cwd=ROOT, stdout=sink, stderr=subprocess.PIPE)
    os.close(sink)
    assert (done.returncode, done.stderr) == (0, b"")
