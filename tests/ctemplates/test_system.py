"""What a bundle asks of the operating system and of the CPU."""

import subprocess
import sys

import pytest

from passes.bundle import Toolchain, write_bundle
from passes.codegen.program import TEMPLATES
from tests.support import tools
from tests.support.layers import dense_graph
from tests.support.projects import finish, spawn

BLOCKS_A_SIGNAL = """
import os, signal, sys, runtime
model = runtime.load(sys.argv[1], threads=4)
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
assert signal.sigwait([signal.SIGTERM]) == signal.SIGTERM
"""


def test_the_threads_take_no_signals(tmp_path):
    write_bundle(dense_graph(), tmp_path, Toolchain())
    program = (sys.executable, "-c", BLOCKS_A_SIGNAL)
    finish(spawn(tmp_path, cwd=tmp_path, program=program, OPENBLAS_NUM_THREADS="1")).succeeded()


ROUNDS_UPWARDS = """
#include "simd/cpu.h"

static volatile float one = 1, tiny = 1e-10f, sum;

void _start(void)
{
    __asm__ volatile("fsrmi 3");
    const float_mode before = enter_standard_floats();
    sum = one + tiny;
    const int is_nearest = sum == 1;
    restore_floats(before);
    sum = one + tiny;
    register long status __asm__("a0") = !(is_nearest && sum > 1), exit_call __asm__("a7") = 93;
    __asm__ volatile("ecall" : : "r"(status), "r"(exit_call));
}
"""


def test_the_float_mode_is_reset_on_risc_v(tmp_path):
    tools.require("qemu-riscv64", modules=["ziglang"])
    (tmp_path / "main.c").write_text(ROUNDS_UPWARDS)
    flags = ["-target", "riscv64-freestanding", "-O1", "-nostdlib", f"-I{TEMPLATES}"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run(["qemu-riscv64", "main"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("cpu", "target"), [("aarch64", "neon-dot"), ("x86_64", "avx512-vnni")])
def test_a_library_for_macos_has_its_name_and_asks_the_system_about_the_cpu(tmp_path, cpu, target):
    tools.require(modules=["ziglang"])
    write_bundle(dense_graph(), tmp_path, Toolchain(f"zig -target {cpu}-macos"), [target])
    (library,) = tmp_path.glob("*.dylib")
    question = {"aarch64": "hw.optional.arm.FEAT_DotProd", "x86_64": "hw.optional.avx512f"}[cpu]
    assert all(text.encode() in library.read_bytes() for text in (f"@rpath/{library.name}\0", question, "_model_run"))
    assert "-install_name,@rpath/libmodel.dylib" in (tmp_path / "Makefile").read_text()
