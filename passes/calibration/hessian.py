"""How the inputs that one filter meets vary together, which lets later weights make up for the rounding of earlier.

Errors d in a filter's weights give its output the variance dᵀ H d, where the Hessian H is the inputs' covariance.
With H = U D Uᵀ, for a diagonal D and an upper triangular U with ones on its diagonal, that is

    Σ_k D_k · (d_k + Σ_{j<k} U_jk · d_j)²

so weight k can cancel the errors before it, all but its own rounding. This is the factoring behind GPTQ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ir import Array
from ir.ops import Convolution

PIECE = 64  # consecutive weights that stay in one block, so that it holds whole runs
# The most pieces in a block, whose memory grows with their square: a transformer's 768 channels; one column of a 3x3
# window; and less for a layer that hardly matters.
DENSE_PIECES, WINDOW_PIECES, MINOR_PIECES = 12, 3, 2
FEW_ROWS = 32  # with fewer, numpy takes longer to mirror a symmetric product than to compute both halves
LEAST_DAMPING = 3e-3  # added to the diagonal, as a share of it; GPTQ adds a hundredth whatever the count of rows
PIXEL_DAMPING = 0.03  # neighbouring pixels are alike in every picture, so their correlations deserve more trust
MOST_PIXEL_CHANNELS, LARGEST_PIXEL_BLOCK = 4, 255  # RGBA; the few rows of a patch embedding deserve no such trust
CACHED_PRODUCTS = 2**17  # a megabyte of float64


@dataclass(frozen=True)
class Blocks:
    """Long filters are cut up, to bound time and memory.

    Pieces are dealt to the blocks in turn, so each block of a 3x3 filter holds a column of cells of some channels.
    """

    groups: int
    depth: int
    count: int  # in each group
    size: int

    @classmethod
    def of(cls, op: Convolution, depth: int, is_minor: bool = False) -> "Blocks":
        pieces = math.ceil(depth / PIECE)
        most = DENSE_PIECES if op.kernel == (1, 1) or pieces <= DENSE_PIECES else WINDOW_PIECES
        count = math.ceil(pieces / (MINOR_PIECES if is_minor else most))
        return cls(op.groups, depth, count, depth if count == 1 else math.ceil(pieces / count) * PIECE)

    def split(self, rows: Array, fill: float = 0) -> Array:
        """From [groups, rows, depth] to [blocks, rows, size]."""
        if self.count == 1:
            return rows
        if spare := self.count * self.size - self.depth:
            rows = np.pad(rows, [(0, 0), (0, 0), (0, spare)], constant_values=fill)
        dealt = rows.reshape(self.groups, rows.shape[1], -1, self.count, PIECE).transpose(0, 3, 1, 2, 4)
        return dealt.reshape(self.groups * self.count, -1, self.size)

    def join(self, blocks: Array) -> Array:
        if self.count == 1:
            return blocks
        dealt = blocks.reshape(self.groups, self.count, blocks.shape[1], -1, PIECE).transpose(0, 2, 3, 1, 4)
        return dealt.reshape(self.groups, blocks.shape[1], -1)[..., : self.depth]


@dataclass(frozen=True, eq=False)
class Hessian:
    """A layer's, factored."""

    blocks: Blocks
    mean: Array  # [groups, depth]
    feedback: Array  # Uᵀ, as [blocks, k, j]: how much of weight j's error weight k takes on, for j < k
    residual: Array  # D, as [groups, depth]: the variance of each input that the later ones do not explain


class Covariance:
    """A running sum over patches, which are [groups, rows, depth]."""

    def __init__(self, op: Convolution, depth: int, is_minor: bool = False) -> None:
        blocks = self.blocks = Blocks.of(op, depth, is_minor)
        reads_pixels = op.groups == 1 and op.kernel != (1, 1) and depth <= MOST_PIXEL_CHANNELS * math.prod(op.kernel)
        self.count = 0
        self._damping = PIXEL_DAMPING if reads_pixels and blocks.size <= LARGEST_PIXEL_BLOCK else 1
        self._origin = np.zeros((blocks.groups, 1, blocks.depth), np.float32)  # near the mean, so that little cancels
        self._sum = np.zeros(self._origin.shape)
        self._products = np.zeros((blocks.groups * blocks.count, blocks.size, blocks.size), np.float32)

    @np.errstate(all="ignore")
    def add(self, patches: Array) -> None:
        if not patches.size:
            return
        if not self.count:
            self._origin = patches.mean(1, keepdims=True)
        patches = patches - self._origin
        self.count += patches.shape[1]
        self._sum += patches.sum(1, keepdims=True)
        split = self.blocks.split(patches)
        other = split.copy() if patches.shape[1] < FEW_ROWS else split
        for part in self._parts():
            self._products[part] += split[part].mT @ other[part]

    def factor(self) -> Hessian | None:
        """Factor the sums, in their own memory. None if the inputs were not all finite."""
        if not self.count or not np.isfinite(self._products).all():
            return None
        shift = self._sum / self.count
        mean = self._origin + shift
        shifts, means = self.blocks.split(shift), self.blocks.split(mean)
        residual, diagonal = np.empty(shifts.shape), np.arange(self.blocks.size)
        for part in self._parts():
            covariance = self._products[part] / np.float64(self.count) - shifts[part].mT * shifts[part]
            # Few rows understate the variance, and show correlations that are not there.
            variance = np.maximum(covariance[:, diagonal, diagonal], 0) + means[part, 0] ** 2 / self.count**2
            doubt = self._damping * (LEAST_DAMPING + 0.5 * self.blocks.size / self.count)
            floor = self._damping * LEAST_DAMPING * variance.mean(1, keepdims=True) + 1e-30
            covariance[:, diagonal, diagonal] = variance * (1 + doubt) + floor
            factor = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]  # upper, times its own transpose
            pivots = factor[:, diagonal, diagonal]
            self._products[part] = (factor / pivots[:, None]).mT
            residual[part, 0] = pivots**2 * variance / (variance * (1 + doubt) + floor)
        return Hessian(self.blocks, mean[:, 0], self._products, self.blocks.join(residual)[:, 0])

    def _parts(self) -> list[slice]:
        """Of the blocks: enough at a time to fill a cache, and no more."""
        step = max(1, CACHED_PRODUCTS // self.blocks.size**2)
        return [slice(start, start + step) for start in range(0, len(self._products), step)]


def draw_patches(op: Convolution, x: Array, count: int, draw: Callable[[int], Array]) -> Array:
    """What a filter meets at the first positions that `draw` picks, padding included: [groups, rows, depth]."""
    cells = _cells(op, x.shape[:-1])
    chosen = cells[draw(len(cells))[:count]]
    patches = x.reshape(-1, x.shape[-1]).take(chosen, 0)
    if any(op.pads):
        patches[chosen < 0] = 0
    grouped = patches.reshape(*chosen.shape, op.groups, x.shape[-1] // op.groups).transpose(2, 0, 1, 3)
    return grouped.reshape(op.groups, len(chosen), chosen.shape[1] * grouped.shape[3])


@lru_cache(64)
def _cells(op: Convolution, positions: tuple[int, ...]) -> Array:
    """[outputs, kernel cells]: the row of the map that each reads, or -1 for padding."""
    numbered = np.arange(math.prod(positions), dtype=np.int32).reshape(*positions, 1)
    return np.stack([tap.ravel() for tap in op.taps(numbered, -1)], axis=1)
