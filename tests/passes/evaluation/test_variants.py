"""The inputs that are derived from the samples."""

import numpy as np
import pytest

from ir import Builder, TensorType, ops
from passes.evaluation.media import media_of
from passes.evaluation.pool import Pool, Split
from tests.support.media import photo
from tests.support.projects import noise


def pool_of(samples, medium):
    return Pool(samples, (), Split.as_given(len(samples), 0), {"x": medium}, has_variants=True)


@pytest.mark.parametrize(
    ("x", "window", "medium"),
    [
        (noise(1, 3, 64, 48), 3, "picture"),
        (noise(2, 64, 48, 1), 1, "picture"),
        (noise(1, 3, 64, 48), None, None),
        (noise(1, 16000), 3, "sound"),
        (np.sin(np.arange(512, dtype=np.float32) / 9)[None], 1, "sound"),
        (noise(1, 512), 1, None),
        (noise(1, 784) + 1, 3, None),
        (noise(1, 64, 768), 1, None),
        (noise(1, 12, 64, 64), 3, None),
    ],
)
def test_the_medium_of_an_input(x, window, medium):
    """With no window it meets a product of two tensors first, as a cache does."""
    builder = Builder()
    row = builder.reshape(builder.input("x", TensorType.of(x)), (1, 1, x.size, 1))
    if window is None:
        row = builder.emit(ops.MatMul(), builder.transpose(row, (0, 1, 3, 2)), row)
    y = builder.emit(ops.Conv((1, window or 1)), row, noise(4, 1, window or 1, 1), noise(4))
    assert media_of(builder.finish({"y": y}), [{"x": x}]).get("x") == medium


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_flat_variants_hold_only_the_pictures_own_values(order):
    samples = [{"x": photo(seed).transpose(order), "gain": noise(1)} for seed in range(3)]
    pool, flat_shares = pool_of(samples, "picture"), []
    for index, variant in pool.variants.items():
        made, donor = pool.samples[index], samples[variant.donor]
        assert made["x"].shape == donor["x"].shape and np.isin(made["x"], donor["x"]).all()
        assert made["gain"] is donor["gain"]
        flat_shares.append(np.mean(np.diff(made["x"], axis=2) == 0))
    assert min(flat_shares) > 0.2 and flat_shares.count(1) == 4


def test_a_sound_comes_louder_quieter_and_silent():
    wave = noise(1, 1000)
    pool = pool_of([{"x": wave}], "sound")
    peaks = {round(float(np.abs(pool.samples[index]["x"]).max()), 2) for index in pool.variants}
    assert peaks >= {2, 0.01, 0} and not pool.stand_ins
