"""One graph gives the same bytes on every target, compiler and number of threads."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import runtime
from ir import Builder, TensorType, UserError, interpret
from ir.dims import symbol
from ir.ops import Attention, AveragePool, Dequantize, MaxPool, Normalize, QAttention, Quantize, Softmax
from passes import Config, compile_model
from passes.bundle import Toolchain, load_graph, write_bundle
from passes.bundle.toolchain import HOST_ARCHITECTURE
from passes.codegen import fold_scales
from tests.cases import CASES
from tests.machines import MACHINES, NEOVERSE_V1, QEMU_ARM, ExampleProgram
from tests.same_bytes import differences, graph_of, side_by_side
from tests.support import tools
from tests.support.layers import convolve

on_x86 = pytest.mark.skipif(HOST_ARCHITECTURE != "x86_64", reason="it needs an x86 CPU")
PRIMITIVES = {"Fma": "abc", "Min": "ab", "Max": "ab", "Floor": "a", "Round": "a", "Sqrt": "a"}


def hard_operands(rng):
    """Every triple of special values, then sums that lie a hair from a tie, where rounding twice goes wrong."""
    special = np.float32(
        [0, -0.0, 0.5, -0.5, 1.5, 2.5, -0.3, 254.5, 255.5, 8388607.5, 1e-40, 2e-23, 3e38, np.inf, np.nan]
    )
    triples = np.stack(np.meshgrid(special, -special, special)).reshape(3, -1)
    nudge, c = rng.integers(1, 200, 2000) * 2.0**-23, rng.uniform(1, 2, 2000)
    ties = np.stack([(1 + nudge) * rng.choice([-1, 1], 2000), (1 - nudge) * 2.0**-24, c])
    return np.hstack([triples, ties, ties * [[2.0**-63], [2.0**-63], [2.0**-126]]]).astype(np.float32)


@cache
def tour():
    """A graph that visits each kind of product and each name of the vocabulary, and inputs for it."""
    rng, builder = np.random.default_rng(6), Builder()
    inputs = dict(zip("abc", hard_operands(rng)))
    for name, array in inputs.items():
        builder.input(name, TensorType.of(array))
    outputs = {function: builder.map(function, *operands) for function, operands in PRIMITIVES.items()}
    outputs["codes"] = builder.emit(Quantize(), "a", 1.0, 0.0)
    outputs["halves"] = builder.cast("a", "float16")

    def codes(x):
        return builder.emit(Quantize(), builder.map("Silu", x), 40.0, 20.0)

    inputs["image"] = rng.choice(np.uint8([0, 255, 255, 7, 130]), (2, 29, 31, 3))
    x = builder.input("image", TensorType("uint8", (symbol("batch", 1, 2), 29, 31, 3)))
    padded = {"kernel": (3, 3), "pads": (1, 1, 1, 1)}
    x = codes(convolve(builder, rng, x, 32, run=3, strides=(2, 2), **padded))
    outputs["winograd"] = x = codes(convolve(builder, rng, x, 48, run=0, **padded))
    x = codes(convolve(builder, rng, convolve(builder, rng, x, 40, run=8), 40, run=0, groups=40, **padded))
    outputs["pooled"] = x = builder.emit(MaxPool(kernel=(2, 2), strides=(2, 2)), x)
    outputs["mean"] = builder.emit(Dequantize(), builder.emit(AveragePool(kernel=(3, 3)), x), 0.1, 20.0)
    outputs["dense"] = x = convolve(builder, rng, x, 42, run=0)
    wide = builder.emit(Quantize(), convolve(builder, rng, "image", 64, run=4, strides=(3, 3)), 40.0, 0.0)
    outputs["sparse"] = convolve(builder, rng, wide, 128, run=8, density=0.05, **padded)
    x = convolve(builder, rng, builder.emit(Normalize(1e-5), x), 42)
    heads = builder.reshape(x, (builder.shape(x)[0], 7 * 8, 2, 21))
    outputs["attention"] = builder.emit(Softmax(), builder.emit(Attention(0.2), heads, heads, heads))
    pooled = builder.reshape(builder.slice(outputs["dense"], 3, 0, 32), (builder.shape(x)[0], 7 * 8, 2, 16))
    outputs["integer attention"] = builder.emit(QAttention(0.2), pooled, pooled, pooled)
    return builder.finish(outputs), inputs


@cache
def expected():
    graph, inputs = tour()
    return load_graph(graph).run(inputs)


def test_the_host_agrees_with_numpy():
    graph, inputs = tour()
    for name, meaning in interpret(fold_scales(graph), inputs).items():
        np.testing.assert_allclose(expected()[name], meaning, rtol=1e-4 * (name == "attention"), err_msg=name)


@pytest.mark.parametrize(
    "machine", [name for name in MACHINES if name not in ("zig", "neon-zig", "neon-dot-zig", "generic-clang")]
)
def test_every_machine_gives_the_same_bytes(machine):
    assert differences(machine, *tour(), expected()) == []


def test_the_quantized_cases_give_the_same_bytes_on_arm(tmp_path, pytestconfig):
    graphs, inputs, wanted = {}, {}, {}
    for name, case in CASES.items():
        folder = case.write(tmp_path)
        settings = {"model": folder / "model.onnx", "calibration": {"data": folder / "calibration.npz"}}
        bundle = compile_model(Config(output=folder / "bundle", **settings))
        sample = {key: samples[0] for key, samples in np.load(folder / "test.npz").items()}
        graphs[name] = graph_of(bundle)
        inputs |= {f"{name}/{key}": array for key, array in sample.items()}
        wanted |= {f"{name}/{key}": array for key, array in runtime.load(bundle).run(sample).items()}
    assert differences(pytestconfig.getoption("--on") or "neon-dot", side_by_side(graphs), inputs, wanted) == []


def relu_graph():
    builder = Builder()
    return builder.finish({"y": builder.map("Relu", builder.input("x", TensorType("float32", [3])))})


def load_on_old_cpu(folder):
    tools.require("qemu-x86_64")
    subprocess.run(["make", "-s", "example"], cwd=folder, check=True)
    return ExampleProgram(folder, "qemu-x86_64 -cpu Nehalem")


@on_x86
def test_a_list_of_targets_chooses_when_loaded(tmp_path):
    write_bundle(relu_graph(), tmp_path, Toolchain(), ["generic", "avx512-vnni", "avx2", "avx-vnni"])
    targets = json.loads((tmp_path / "manifest.json").read_text())["targets"]
    assert targets == ["avx512-vnni", "avx-vnni", "avx2", "generic"]
    assert runtime.load(tmp_path).target == Toolchain().host_target()
    assert load_on_old_cpu(tmp_path).run({"x": np.float32([-1, 2, 3])})["y"].tolist() == [0, 2, 3]


@on_x86
def test_an_old_x86_gets_an_error(tmp_path):
    write_bundle(relu_graph(), tmp_path, Toolchain(), ["avx2"])
    with pytest.raises(runtime.InputError, match="this CPU cannot run avx2"):
        load_on_old_cpu(tmp_path).run({"x": np.zeros(3, np.float32)})


def test_an_old_arm_gets_an_error():
    model = MACHINES["neon-dot"].load(relu_graph())
    with pytest.raises(runtime.InputError, match="this CPU cannot run neon-dot"):
        ExampleProgram(model.folder, f"{QEMU_ARM} cortex-a72").run({"x": np.zeros(3, np.float32)})


def test_matrix_products_are_used_only_on_the_cores_that_gain_by_them():
    model, x = MACHINES["neon-i8mm"].load(relu_graph()), {"x": np.float32([-1, 2, 3])}
    assert ExampleProgram(model.folder, f"{QEMU_ARM} {NEOVERSE_V1}").run(x)["y"].tolist() == [0, 2, 3]
    apple_m2, ampere_one = "max,midr=0x611F0330", "max,midr=0xC00FAC30"
    for cpu in ("neoverse-n1", apple_m2, ampere_one):
        with pytest.raises(runtime.InputError, match="this CPU cannot run neon-i8mm"):
            ExampleProgram(model.folder, f"{QEMU_ARM} {cpu}").run(x)


@pytest.mark.skipif(sys.platform != "linux" or HOST_ARCHITECTURE != "x86_64", reason="it reads /proc/cpuinfo")
def test_the_targets_that_the_kernel_lists_are_found_and_run_natively():
    flags = Path("/proc/cpuinfo").read_text().split()
    names = {"avx512_vnni": "avx512-vnni", "avx_vnni": "avx-vnni", "avx2": "avx2"}
    present = [target for flag, target in names.items() if flag in flags]
    assert Toolchain().runnable_targets() == [*present, "generic"]
    assert [name for name in names.values() if MACHINES[name].fitted() == MACHINES[name]] == present


@on_x86
def test_a_cross_compiler_calibrates_here_and_builds_for_there(tmp_path):
    machine = MACHINES["neon"]
    machine.write(relu_graph(), tmp_path)
    with pytest.raises(runtime.LoadError, match="built for aarch64-linux"):
        runtime.load(tmp_path)
    model = load_graph(relu_graph(), Toolchain(machine.compiler))
    assert model.run({"x": np.float32([-1, 2, 3])})["y"].tolist() == [0, 2, 3]


def test_zig_needs_no_glibc_after_2_28(tmp_path):
    MACHINES["neon-dot-zig"].write(relu_graph(), tmp_path)
    (library,) = tmp_path.glob("*.so")
    versions = [
        name.removeprefix(b"GLIBC_") for name in library.read_bytes().split(b"\0") if name.startswith(b"GLIBC_")
    ]
    assert max(tuple(map(int, version.split(b"."))) for version in versions) <= (2, 28)


@on_x86
@pytest.mark.parametrize(
    ("targets", "message"),
    [(["avx2", "neon"], "both aarch64 and x86_64"), (["neon"], "builds for x86_64"), (["wasm"], "compiler: zig")],
)
def test_targets_must_fit_the_compiler(targets, message):
    with pytest.raises(UserError, match=message):
        Toolchain("cc").select(targets)
