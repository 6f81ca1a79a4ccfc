"""Every way to run a graph here: each target, compiler, emulator and sanitizer.

`pytest --on NAME` sends the whole suite's `load_graph` to one of them.
"""

import json
import shlex
import struct
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import runtime
from passes.bundle import Toolchain, write_bundle
from passes.bundle.toolchain import HOST_ARCHITECTURE
from passes.codegen.targets import TARGETS
from passes.support import cache
from runtime.inputs import checked_arrays, given_sizes
from runtime.manifest import read_manifest
from tests.support import tools

EMULATION = Path(__file__).parent / "emulation"
QEMU_ARM = "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu"
NEOVERSE_V1 = "max,sve=off,midr=0x411FD401"  # older versions of qemu do not know it by name
WASM_TARGETS = {name for name, target in TARGETS.items() if target.architecture == "wasm32"}
HASWELL = "qemu-x86_64 -cpu Haswell,check=off"


@dataclass(frozen=True)
class Machine:
    target: str
    compiler: str
    launcher: str | None = None  # runs the bundle's example program; None loads the library into this process
    emulated: bool = False  # through the headers in tests/emulation, even if this CPU has the instructions

    @property
    def resolved(self):
        """Asked of the plain compiler, since this process cannot load what a sanitizer builds."""
        return Toolchain().host_target() if self.target == "host" else self.target

    def fitted(self):
        """Itself, or its emulation if this CPU lacks the target's instructions."""
        runnable = Toolchain().runnable_targets()
        if self.target in WASM_TARGETS - {"wasm"} and "avx2" not in runnable:
            pytest.skip("it needs the relaxed SIMD of a CPU with AVX2")
        if self.target == "host" or TARGETS[self.target].architecture != "x86_64":
            return self
        if HOST_ARCHITECTURE != "x86_64":
            pytest.skip("it needs an x86 CPU")
        if self.target in runnable and not self.emulated:
            return self
        launcher = None if "avx2" in runnable else HASWELL
        if self.target == "avx2":
            return replace(self, launcher=launcher)
        return replace(self, compiler="clang", launcher=launcher, emulated=True)

    def require(self):
        compiler, launcher = self.compiler.split()[:1], (self.launcher or "").split()[:1]
        if compiler == ["zig"]:
            tools.require(*launcher, modules=["ziglang", "wasmtime"] if self.target in WASM_TARGETS else ["ziglang"])
        else:
            tools.require(*compiler, *launcher)

    def write(self, graph, folder):
        self.require()
        stand_ins = {}
        if self.emulated:
            target = TARGETS[self.target]
            stamp = cache.digest(*map(Path.read_bytes, sorted(EMULATION.iterdir())))  # the cache knows no such headers
            flags = (f"-I{EMULATION}", f"-DEMULATION_{stamp}")
            if self.target in WASM_TARGETS:
                code = "int8_t" if target.signed else "uint8_t"
                stand_ins[self.target] = replace(target, flags=(*target.flags, *flags, f"-DEMULATED_CODE={code}"))
            else:
                stand_ins[self.target] = replace(target, flags=(*TARGETS["avx2"].flags, *flags), needs="CPU_AVX2")
        with mock.patch.dict(TARGETS, stand_ins):
            for other in WASM_TARGETS - {self.target}:  # for which `wasm` stands too
                del TARGETS[other]
            write_bundle(graph, Path(folder), Toolchain(self.compiler), [self.resolved])

    def load(self, graph, threads=1):
        (model,) = self.load_each(graph, [threads]).values()
        return model

    def load_each(self, graph, thread_counts):
        """A model for each count, from one build. WebAssembly has only the one thread."""
        return self.fitted()._load_each(graph, thread_counts)

    def _load_each(self, graph, thread_counts):
        keeper = tempfile.TemporaryDirectory()
        folder = keeper.name
        self.write(graph, folder)
        if self.target in WASM_TARGETS:
            return {1: WasmModel(folder)}
        if self.launcher is None:
            return {count: runtime.load(folder, count) for count in thread_counts}
        compiler, _ = Toolchain(self.compiler).select([self.resolved])
        build = [*compiler.command, "example.c", read_manifest(folder).library, "-o", "example"]
        subprocess.run(build, cwd=folder, check=True)
        return {count: ExampleProgram(folder, self.launcher, count, keeper) for count in thread_counts}


MACHINES = {
    "gcc": Machine("host", "gcc"),
    "clang": Machine("host", "clang"),
    "zig": Machine("host", "zig"),
    "generic": Machine("generic", "gcc"),
    "generic-clang": Machine("generic", "clang"),
    "avx2": Machine("avx2", "gcc"),
    "avx-vnni": Machine("avx-vnni", "gcc"),
    "avx512-vnni": Machine("avx512-vnni", "gcc"),
    "avx512-vnni-emulated": Machine("avx512-vnni", "clang", emulated=True),  # so that the emulation keeps working
    "neon": Machine("neon", "aarch64-linux-gnu-gcc", f"{QEMU_ARM} cortex-a72"),
    "neon-dot": Machine("neon-dot", "aarch64-linux-gnu-gcc", f"{QEMU_ARM} cortex-a76"),
    "neon-i8mm": Machine("neon-i8mm", "aarch64-linux-gnu-gcc", f"{QEMU_ARM} {NEOVERSE_V1}"),
    "neon-zig": Machine("neon", "zig", f"{QEMU_ARM} cortex-a72"),
    "neon-dot-zig": Machine("neon-dot", "zig", f"{QEMU_ARM} cortex-a76"),
    "neon-i8mm-zig": Machine("neon-i8mm", "zig", f"{QEMU_ARM} {NEOVERSE_V1}"),
    "wasm": Machine("wasm", "zig"),
    "wasm-avx2": Machine("wasm-avx2", "zig"),
    "wasm-dot": Machine("wasm-dot", "zig", emulated=True),
    "wasm-vnni": Machine("wasm-vnni", "zig", emulated=True),
    "address-sanitizer": Machine("host", "clang -fsanitize=address,undefined -fno-sanitize-recover=all", ""),
    "thread-sanitizer": Machine("host", "gcc -fsanitize=thread", "setarch -R"),  # it needs a known address layout
}


class ExampleProgram:
    """Runs a bundle through its built example program."""

    def __init__(self, folder, launcher="", threads=1, keeper=None):
        self.folder, self.keeper, self.manifest = Path(folder), keeper, read_manifest(str(folder))
        self.command = [*shlex.split(launcher), "./example", str(threads), "weights.bin"]

    def run(self, inputs):
        arrays = checked_arrays(self.manifest, inputs)
        sizes = [str(n) for n, size in zip(given_sizes(self.manifest, arrays), self.manifest.sizes) if size.given]
        sources = [f"{index}.in" for index in range(len(arrays))]
        targets = [f"{index}.out" for index in range(len(self.manifest.outputs))]
        for name, array in zip(sources, arrays):
            array.tofile(self.folder / name)
        done = subprocess.run([*self.command, *sizes, *sources, *targets], cwd=self.folder, capture_output=True)
        if done.returncode == 2:
            raise runtime.InputError(done.stderr.decode())
        assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()
        shapes = [json.loads(line[line.index(b"[") :]) for line in done.stdout.splitlines()]
        return {
            tensor.name: np.fromfile(self.folder / name, tensor.dtype).reshape(shape)
            for tensor, name, shape in zip(self.manifest.outputs, targets, shapes)
        }


class WasmModel:
    """Calls the module's exports, as a web page would."""

    def __init__(self, folder):
        import wasmtime

        self.manifest, self.store = read_manifest(folder), wasmtime.Store()
        module = wasmtime.Module.from_file(self.store.engine, self.manifest.library)
        self.exports = wasmtime.Instance(self.store, module, []).exports(self.store)
        self.call("_initialize")
        weights, self.handle = Path(folder, "weights.bin").read_bytes(), self.allocate(16)
        prepared = self.allocate(self.manifest.prepared_bytes)
        assert not self.call("model_prepare", self.handle, self.put(weights), len(weights), prepared, 0)
        room = self.manifest.arena_bytes + self.manifest.scratch_bytes
        self.context = self.put_words(self.allocate(room), room, 0, 0, 0)

    def run(self, inputs):
        arrays, outputs = checked_arrays(self.manifest, inputs), self.manifest.outputs
        sizes = self.put(np.int64(given_sizes(self.manifest, arrays)).tobytes())
        sources = self.put_words(*(self.put(array.tobytes()) for array in arrays))
        targets = [self.allocate(tensor.max_bytes) for tensor in outputs]
        if error := self.call("model_run", self.handle, sources, self.put_words(*targets), sizes, self.context):
            message = self.get(self.get(error, np.dtype("int32"), [2])[1], np.dtype("uint8"), [1000])
            raise runtime.InputError(message.tobytes().partition(b"\0")[0].decode())
        results = {}
        for index, (tensor, target) in enumerate(zip(outputs, targets), len(arrays)):
            self.call("model_shape", index, sizes, dims := self.allocate(8 * len(tensor.shape)))
            results[tensor.name] = self.get(
                target, tensor.dtype, self.get(dims, np.dtype("int64"), [len(tensor.shape)])
            )
        return results

    def call(self, name, *arguments):
        return self.exports[name](self.store, *arguments)

    def allocate(self, size):
        return self.call("aligned_alloc", 64, size // 64 * 64 + 64)

    def put(self, content):
        self.exports["memory"].write(self.store, content or b"\0", address := self.allocate(len(content)))
        return address

    def put_words(self, *words):
        return self.put(struct.pack(f"<{len(words)}i", *words))

    def get(self, address, dtype, shape):
        end = int(address + np.prod(shape) * dtype.itemsize)
        return np.frombuffer(self.exports["memory"].read(self.store, int(address), end), dtype).reshape(shape)
