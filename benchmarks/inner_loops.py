"""Estimates, by llvm-mca, how the kernels' inner loops run on CPUs that are not at hand, and counts their spills.

python -m benchmarks.inner_loops [--mca llvm-mca-19] [--clang]
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ir import Builder, Graph, TensorType
from ir.ops import Conv, QAttention, QConv, Quantize
from passes.bundle import Toolchain, write_bundle
from passes.bundle.compiler import FLAGS
from passes.codegen.targets import TARGETS

ITERATIONS = 200
MULTIPLY = re.compile(r"\s(v?fm(la|add\w+)|(s|su|us)dot|usmmla|sm(lal|ull)2?|vpdp\w+|vpmadd\w+)\s")
PRODUCTS_IN_A_LANE = {"mmla": 8, "dot": 4, "dpbusd": 4, "dpwssd": 2}
ROUND = re.compile(r"fcvtn|vcvtps2dq")
STACK = re.compile(r"\[(sp|x29)\b|\(%r[sb]p[,)]")
BRANCH = re.compile(r"\s(j\w+|b\.?\w\w|[ct]bn?z)\s.*?(\.L\w+)$")


@dataclass(frozen=True)
class Cpu:
    title: str
    target: str
    model: str  # the nearest that LLVM has

    @property
    def triple(self) -> str:
        return f"{TARGETS[self.target].architecture}-linux-gnu"


CPUS = [
    Cpu("Raspberry Pi 4", "neon", "cortex-a72"),
    Cpu("Raspberry Pi 5", "neon-dot", "neoverse-n1"),  # the server's Cortex-A76; LLVM models the latter as an A57
    Cpu("Graviton 3", "neon-dot", "neoverse-v1"),
    Cpu("Graviton 3", "neon-i8mm", "neoverse-v1"),
    Cpu("Ice Lake", "avx512-vnni", "icelake-server"),
    Cpu("Alder Lake", "avx-vnni", "alderlake"),
]
LOOPS = {
    "int8 tile": "multiply_(?:codes|squares)",
    "int16 tile": "multiply_int16",
    "float tile": "multiply_floats",
    "depthwise 3x3": "depthwise_row",
    "attention tile": "attention_head",
    "epilogue": "stage_loop",
}


def graph() -> Graph:
    """A layer with the usual epilogue (scale, bias, ReLU, quantize), a depthwise one, and an attention."""
    builder, ones = Builder(), np.ones(32, np.float32)
    x = builder.input("x", TensorType("uint8", [1, 56, 56, 32]))
    dense = builder.emit(QConv(), x, np.ones((32, 1, 1, 32), np.int8), ones, ones, np.zeros(32, np.uint8))
    codes = builder.emit(Quantize(), builder.map("Relu", dense), np.linspace(1, 2, 32), np.linspace(0, 9, 32))
    y = builder.input("y", TensorType("float32", [1, 56, 56, 32]))
    depthwise = builder.emit(Conv((3, 3), groups=32), y, np.ones((32, 3, 3, 1)), ones)
    return builder.finish({"a": codes, "b": depthwise, "c": builder.emit(QAttention(1), y, y, y)})


def assembly(cpu: Cpu, clang: bool) -> str:
    compiler = ["clang", f"--target={cpu.triple}"] if clang else [f"{cpu.triple}-gcc"]
    target = TARGETS[cpu.target]
    flags = [*FLAGS, *target.flags, "-O2", "-DOCTAVO_SCOPE=k", f"-DOCTAVO_TARGET={target.identifier}"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_bundle(graph(), folder, Toolchain(f"{cpu.triple}-gcc"), [cpu.target])
        units = [folder / "kernels/tiles.c", *folder.glob("*/variants_*.c")]
        commands = ([*compiler, *flags, "-S", "-o", "-", str(unit)] for unit in units)
        return "".join(subprocess.check_output(command, cwd=folder, text=True) for command in commands)


def innermost_loops(text: str, function: str) -> Iterator[list[str]]:
    """Those that hold no other, in the functions whose names start so."""
    for body in re.findall(rf"^(?:k_)?{function}\w*:.*?^\s\.size", text, re.MULTILINE | re.DOTALL):
        starts: dict[str, int] = {}
        code: list[str] = []
        for line in (re.sub(r"\s*(//|# ).*", "", line) for line in body.splitlines()):
            if line.endswith(":"):
                starts[line[:-1]] = len(code)
            elif re.match(r"\s+[a-z{]", line):
                code.append(line)
                if (branch := BRANCH.search(line)) and branch[2] in starts:
                    yield code[starts[branch[2]] :]
                    starts.clear()


def simulate(code: list[str], cpu: Cpu, mca: str, figure: str) -> float:
    command = [mca, f"-mtriple={cpu.triple}", f"-mcpu={cpu.model}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(code), text=True)
    return float(re.findall(rf"{figure}:\s+([\d.]+)", report)[0])


def lanes(line: str) -> int:
    """Of an instruction's result."""
    if "%zmm" in line:
        return 16
    return 8 if "%ymm" in line or re.match(r"\s+\w+\s+v\d+\.8h", line) else 4


def products(code: list[str]) -> int:
    """The multiply-adds of one pass: for each instruction, the lanes of its result times the products in each."""
    total = 0
    for line in filter(MULTIPLY.search, code):
        total += lanes(line) * next((count for name, count in PRODUCTS_IN_A_LANE.items() if name in line), 1)
    return total


def row(loops: list[list[str]], cpu: Cpu, mca: str, title: str) -> list[str]:
    """Of the loop that does the most. Its peak is the time that its multiplies alone would occupy their ports."""
    is_epilogue = title == "epilogue"
    if title == "attention tile":  # its softmax multiplies too, among much else
        loops = [max(loops, key=lambda loop: products(loop) / len(loop))]
    wanted = [loop for loop in loops if not is_epilogue or any(map(ROUND.search, loop))]
    code = max(wanted, key=lambda loop: (products(loop), len(loop)))
    cycles = simulate(code, cpu, mca, "Total Cycles") / ITERATIONS
    peak = simulate([line for line in code if MULTIPLY.search(line)], cpu, mca, "Block RThroughput")
    spills = sum(bool(STACK.search(line)) for line in code)
    work = sum(map(lanes, filter(ROUND.search, code))) if is_epilogue else products(code)
    share = "" if is_epilogue else f"{peak / cycles:.0%}"
    return [str(len(code)), str(spills), f"{cycles:.1f}", f"{work / cycles:.3g}", share]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca", help="version 17 or later")
    parser.add_argument("--clang", action="store_true", help="judge its code in place of gcc's")
    options = parser.parse_args()
    print("| CPU | Loop | Instructions | Spills | Cycles | Multiply-adds or codes a cycle | Of the peak |")
    print("| --- " * 7 + "|")
    for cpu in CPUS:
        text = assembly(cpu, options.clang)
        for title, function in LOOPS.items():
            cells = row(list(innermost_loops(text, function)), cpu, options.mca, title)
            print(f"| {cpu.title}, {cpu.target} | {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
