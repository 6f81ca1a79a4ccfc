"""The instruction sets that kernels are compiled for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SparseCosts:
    """The cycles of kernels/sparse.c."""

    is_narrow: bool  # it sums in 16 bits
    scan_cycles: float  # to look at a code
    list_cycles: float  # to list one that is not zero
    code_cycles: float  # to multiply that by a band of filters
    stop_cycles: float  # to add a list's sums to the totals


@dataclass(frozen=True)
class Target:
    """What lowering needs to know of a CPU. It chooses between kernels that all give the same bytes."""

    name: str
    flags: tuple[str, ...]
    architecture: str | None  # None runs on any
    needs: str = "0"  # the features that a CPU of that architecture may lack, as ctemplates/simd/cpu.h names them
    narrow: bool = True  # int8 products are summed in 16 bits, so a run's length matters
    signed: bool = False  # its dot product takes signed codes, so those above 127 are flipped
    registers: int = 16
    register_bytes: int = 16
    far_bytes: int = 224 << 10  # what one operand may take of the second cache
    # Cycles for one step (4 bytes of one row, by 16 columns) of each kind of product, and to widen one run's sums.
    code_cycles: float = 1.34
    widen_cycles: float = 1.1
    int16_cycles: float = 1.25
    float_cycles: float = 1.03
    paired_cycles: float = 0  # of one multiplication among paired products, if it has kernels/paired.c
    has_limbs: bool = False  # its int16 products go through kernels/limbs.c
    sparse: SparseCosts | None = None  # if it has kernels/sparse.c

    @property
    def pairs(self) -> bool:
        return self.paired_cycles > 0

    @property
    def tile_panels(self) -> int:
        """The most that a tile takes. Where a panel is one register, each broadcast of an input can serve four."""
        return 4 if self.register_bytes == 64 else 1

    @property
    def identifier(self) -> str:
        """OCTAVO_TARGET: the name of its header in ctemplates/simd/."""
        return self.name.replace("-", "_")


_AVX2 = ("-mavx2", "-mfma", "-mf16c")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni")
_RELAXED = ("-msimd128", "-mrelaxed-simd")
DOT_PRODUCTS = "-march=armv8.2-a+dotprod"
MATRIX_PRODUCTS = "-march=armv8.2-a+dotprod+i8mm"
_AVX2_SPARSE = SparseCosts(True, scan_cycles=0.4, list_cycles=3.5, code_cycles=4.75, stop_cycles=50)
# The cycles of avx2 are measured on Zen 3, and those of avx512-vnni on Zen 5. Those of avx-vnni and Arm are llvm-mca's
# (benchmarks/inner_loops.py), and the rest come from counting instructions.
_BEST_FIRST = [
    Target("avx512-vnni", _AVX512, "x86_64", "CPU_AVX512_VNNI", narrow=False, registers=32, register_bytes=64,
           far_bytes=480 << 10, code_cycles=0.52, int16_cycles=0.52, float_cycles=0.52, paired_cycles=0.54,
           sparse=SparseCosts(False, scan_cycles=0.25, list_cycles=0, code_cycles=1.8, stop_cycles=25)),
    Target("avx-vnni", (*_AVX2, "-mavxvnni"), "x86_64", "CPU_AVX_VNNI", narrow=False, register_bytes=32,
           code_cycles=1.2, int16_cycles=1.2, float_cycles=1.0, sparse=_AVX2_SPARSE),
    Target("avx2", _AVX2, "x86_64", "CPU_AVX2", register_bytes=32, sparse=_AVX2_SPARSE),
    Target("neon-i8mm", (MATRIX_PRODUCTS,), "aarch64", "CPU_NEON_I8MM", narrow=False, registers=32,
           code_cycles=1.2, int16_cycles=4.0, float_cycles=2.0, has_limbs=True),
    Target("neon-dot", (DOT_PRODUCTS,), "aarch64", "CPU_NEON_DOT", narrow=False, signed=True, registers=32,
           code_cycles=2.0, int16_cycles=5.2, float_cycles=2.0, has_limbs=True),
    Target("neon", (), "aarch64", signed=True, registers=32,
           code_cycles=8.0, widen_cycles=6.0, int16_cycles=8.1, float_cycles=4.0),
    Target("wasm-vnni", _RELAXED, "wasm32", "CPU_WASM_VNNI", narrow=False,
           code_cycles=2.4, int16_cycles=3.0, float_cycles=2.4),
    Target("wasm-dot", _RELAXED, "wasm32", "CPU_WASM_DOT", narrow=False, signed=True,
           code_cycles=2.4, int16_cycles=6.0, float_cycles=2.4),
    Target("wasm-avx2", _RELAXED, "wasm32", "CPU_WASM_AVX2",
           code_cycles=3.0, widen_cycles=4.0, int16_cycles=3.0, float_cycles=2.4),
    Target("wasm", ("-msimd128",), "wasm32", code_cycles=8.0, widen_cycles=4.0, int16_cycles=3.0, float_cycles=50.0),
    Target("generic", (), None, code_cycles=8.0, widen_cycles=8.0, int16_cycles=24.0, float_cycles=50.0),
]  # fmt: skip
TARGETS = {target.name: target for target in _BEST_FIRST}
REFERENCE = TARGETS["avx2"]  # whose kernels the report names, so that one report serves every target
