"""The kernels that move elements, against numpy."""

import itertools

import numpy as np
import pytest

from ir.dims import ceil_div
from ir.ops import Concat, Expand, Iota, Pad, Transpose
from passes.codegen import lower
from passes.codegen.targets import TARGETS
from tests.support.sweeps import Sweep

TYPES = ("float32", "uint8", "float32", "uint8", "int64", "int16", "bool")


def any_shape(sweep, least_rank=1):
    rank = sweep.rng.integers(least_rank, 6)
    long = sweep.rng.permutation(rank)[:2]
    return tuple(sweep.size(*sweep.pick((0, 5), (14, 40), (1, 70)) if axis in long else (1, 3)) for axis in range(rank))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_transposed_matrices_around_every_block(dtype):
    sweep = Sweep()
    for short, long in itertools.product((2, 3, 4, 5, 8, 15, 16, 17), (3, 8, 31, 32, 33, 203)):
        for shape in ((2, short, long), (2, long, short)):
            sweep.expect(sweep.emit(Transpose((0, 2, 1)), sweep.data(dtype, shape)))
    sweep.check(threads=(1, 2, 3))


def test_transpose():
    sweep = Sweep(1)
    for _ in range(100):
        shape = any_shape(sweep, 2)
        x = sweep.strided_data(sweep.pick(*TYPES), shape)
        sweep.expect_strided(sweep.transpose(x, sweep.rng.permutation(len(shape))))
    sweep.check()


def test_slice():
    sweep = Sweep(2)
    for _ in range(100):
        shape = any_shape(sweep)
        axis, step, skipped = int(sweep.rng.integers(len(shape))), sweep.pick(1, 1, 2, 3, -1, -2), sweep.pick(0, 1)
        size = shape[axis]
        if not isinstance(size, int) or size == 0:
            skipped = 0
        start, count = skipped if step > 0 else size - 1 - skipped, ceil_div(size - skipped, abs(step))
        sweep.expect_strided(sweep.slice(sweep.strided_data(sweep.pick(*TYPES), shape), axis, start, count, step))
    sweep.check()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_every_other_element(dtype):
    sweep = Sweep()
    for size in (31, 32, 33, 67):
        x = sweep.data(dtype, (3, size))
        for start in (0, 1):
            sweep.expect(sweep.slice(x, 1, start, ceil_div(size - start, 2), 2))
    sweep.check()
    assert any(step.kernel == "copy_alternate" for step in lower(sweep.finish(sweep.results), TARGETS["avx2"]).steps)


def test_every_nth_row_is_read_in_place():
    sweep = Sweep()
    x = sweep.map("Neg", sweep.data("float32", (1, 30, 21)))
    odd, even = sweep.slice(x, 1, 1, 9, 3), sweep.slice(x, 1, 2, 9, 2)
    sweep.expect(sweep.map("Add", sweep.slice(odd, 2, 3, 7), sweep.slice(even, 2, 0, 7)))
    sweep.check()
    assert [step.kernel for step in lower(sweep.finish(sweep.results), TARGETS["avx2"]).steps] == [
        "Neg",
        "Add+PlainNan",
    ]


def test_expand():
    sweep = Sweep(3)
    for _ in range(100):
        shape = any_shape(sweep)
        kept = [size if not isinstance(size, int) else sweep.pick(size, 1) for size in shape]
        sweep.expect_strided(sweep.emit(Expand((2, *shape)), sweep.strided_data(sweep.pick(*TYPES), kept)))
    for dtype, channels, factor in itertools.product(("float32", "uint8"), (1, 3, 24, 300), (2, 3, 4)):
        picture = sweep.data(dtype, (5, 1, 37, 1, channels))  # nearest upsampling
        sweep.expect(sweep.emit(Expand((5, factor, 37, factor, channels)), picture))
    sweep.check()


def test_concat():
    sweep = Sweep(4)
    for _ in range(60):
        shape, dtype = any_shape(sweep), sweep.pick(*TYPES)
        axis = int(sweep.rng.integers(len(shape)))
        shapes = [(*shape[:axis], sweep.size(0, 20), *shape[axis + 1 :]) for _ in range(sweep.pick(1, 2, 3))]
        parts = [sweep.strided_data(dtype, each) for each in shapes]
        sweep.expect_strided(sweep.emit(Concat(axis), *parts, *parts[: sweep.pick(0, 1)]))
    sweep.check()


def test_pad():
    sweep = Sweep(5)
    for _ in range(40):
        shape, dtype = any_shape(sweep)[:4], sweep.pick(*TYPES)
        before, after = (tuple(sweep.pick(0, 0, 1, 5, size) for size in shape) for _ in range(2))
        x, value = sweep.strided_data(dtype, shape), sweep.data(dtype, ())
        sweep.expect_strided(sweep.emit(Pad(before, after), x, value))
    sweep.check()


def test_sizes_and_iota():
    sweep = Sweep(6)
    for _ in range(20):
        (size,) = sweep.shape(sweep.data("bool", [sweep.size(0, 99)]))
        sweep.expect(sweep.sizes([[size, 7], [-size, size * size // 3]]))
        sweep.expect(sweep.emit(Iota(2 * size)))
    sweep.check()


def test_a_reshape_passes_codes_through_unchanged():
    sweep = Sweep(7)
    codes = sweep.data("uint8", (2, 16, 8), lambda rng, dtype, shape: np.arange(256).reshape(shape))
    sweep.expect(sweep.reshape(codes, (4, 64)))
    sweep.expect(sweep.transpose(sweep.reshape(codes, (32, 2, 4)), (0, 2, 1)))
    sweep.check()
