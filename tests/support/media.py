"""Made-up photos, with structure at every scale, as float pictures on the lattice of 8-bit pixels."""

import numpy as np


def photo(seed, side=48):
    """[1, 3, side, side]. Its spectrum falls as a real one's does."""
    rng, frequencies = np.random.default_rng(seed), np.fft.fftfreq(side)
    spectrum = np.fft.fft2(rng.standard_normal((3, side, side)) + 2 * rng.standard_normal((side, side)))
    planes = np.fft.ifft2(spectrum / (np.hypot(frequencies, frequencies[:, None]) + 0.02) ** 1.5).real
    pixels = np.clip(np.rint(128 + 50 * planes / planes.std()), 0, 255)
    return np.float32(pixels[None] / 128 - 1)


def frames(seed, count, side=48):
    """Of a camera that shakes by a pixel, and whose sensor is a little noisy."""
    wide, rng = photo(seed, side + 1), np.random.default_rng(seed)
    shaken = [wide[..., turn % 2 :, turn // 2 % 2 :][..., :side, :side] for turn in range(count)]
    return [np.clip(each + np.float32(rng.integers(-1, 2, each.shape) / 128), -1, 127 / 128) for each in shaken]
