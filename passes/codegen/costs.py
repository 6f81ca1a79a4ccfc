"""What the kernels' estimates of cycles have in common. They come from shapes alone, so builds are reproducible."""

from passes.codegen.targets import Target

TILE_MULTIPLE = 24  # every target's tile of rows divides this
NEAR_BYTES, FAR_BYTES = 16 << 10, 224 << 10  # what an operand may take of a first cache of 32 KB, and a second of 512
STREAM_BYTES = 6.0  # of weights a cycle, from beyond the core's own cache: about 20 GB/s
# Measured with AVX2 on Zen 3. Other targets count in proportion to their registers' width.
FINISH_CYCLES = 5.0  # to scale, activate and store one vector
GATHER_BYTES = 12.0  # of patches a cycle


def finish_cycles(vectors: int, target: Target) -> float:
    return vectors * FINISH_CYCLES * 32 / target.register_bytes


def gather_cycles(patch_bytes: int, target: Target) -> float:
    return patch_bytes / GATHER_BYTES * 32 / target.register_bytes
