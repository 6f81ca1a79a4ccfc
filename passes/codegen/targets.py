"""The instruction sets that kernels are compiled for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """What lowering needs to know of a CPU. It chooses between kernels that all give the same bytes."""

    name: str
    flags: tuple[str, ...]
    architecture: str | None  # None runs on any
    needs: str = "0"  # the features that a CPU of that architecture may lack, as ctemplates/simd/cpu.h names them
    narrow: bool = True  # int8 products are summed in 16 bits, so a run's length matters
    signed: bool = False  # its dot product takes signed codes: CODE_FLIP in its header
    registers: int = 16
    # Cycles for one step (4 bytes of one row, by 16 columns) of each kind of product, and to widen one run's sums.
    code_cycles: float = 1.28
    widen_cycles: float = 1.1
    pair_cycles: float = 1.25
    float_cycles: float = 1.03

    @property
    def identifier(self) -> str:
        """OCTAVO_TARGET: the name of its header in ctemplates/simd/."""
        return self.name.replace("-", "_")


_BEST_FIRST = [
    Target("avx2", ("-mavx2", "-mfma"), "x86_64", "CPU_AVX2"),
]
TARGETS = {target.name: target for target in _BEST_FIRST}
REFERENCE = TARGETS["avx2"]  # quantization weighs time on this one, whatever the target
