"""Models that int8 ruins in part while the overall figure looks good."""

import numpy as np

from tests.cases.builder import Array, Graph, Sampler, Suite

suite = Suite(min_db=25)


def noise_at(levels: Array) -> Sampler:
    return lambda rng, dims: rng.standard_normal(dims) * levels


@suite.case(min_db=20)
def log_of_quiet(g: Graph) -> list[str]:
    """Two convolutions take a waveform's spectrum, whose power goes through a Log. A pause 55 dB
    below the speech is rounded to nothing before that. The quiet frames must keep their values."""
    x = g.input("x", (1, 1, 800), noise_at(np.repeat([0.3, 0.0005], [600, 200])))
    real, imaginary = (g.op("Conv", x, g.weights(24, 1, 32), strides=[16]) for _ in range(2))
    power = g.op("Add", g.op("Mul", real, real), g.op("Mul", imaginary, imaginary))
    h = g.op("Relu", g.conv(g.op("Log", g.op("Add", power, 1e-10)), 24, 32, (3,)))
    return [g.conv(h, 32, 8, (3,), out="y")]


@suite.case(min_db=20)
def quiet_beside_loud(g: Graph) -> list[str]:
    """A denoiser's output follows its input's level. Fixed scales suit the loud clip and erase one
    that is 50 dB quieter, while the overall figure looks good. Each clip must keep its precision."""
    x = g.input("x", (2, 1, 400), noise_at(np.reshape([0.3, 0.001], (2, 1, 1))))
    h = g.op("Relu", g.op("Conv", x, g.weights(32, 1, 16), strides=[8]))
    h = g.op("Relu", g.op("Conv", h, g.weights(32, 32, 3), pads=[1, 1]))
    y = g.op("ConvTranspose", h, g.weights(32, 1, 16), strides=[8], out="y")
    g.require_slices(y, 0, 0, 1, 2)
    return [y]


def on_a_level(spread: float, detail: float) -> Sampler:
    """Sample small details on a level that differs from one sample to the next."""
    return lambda rng, dims: rng.uniform(-spread, spread) + detail * rng.standard_normal(dims)


def differences(g: Graph, *shape: int) -> Array:
    """Draw filters that sum to zero, and so ignore a common level."""
    w = g.weights(*shape)
    return w - w.mean(axis=tuple(range(1, w.ndim)), keepdims=True)


@suite.case(min_db=20)
def shifted_logits(g: Graph) -> list[str]:
    """All logits share a large shift, which the Softmax removes. Judged by the logits, the noise
    looks tiny while the probabilities are wrong. Only differences between logits are signal."""
    x = g.input("x", (4, 64), lambda rng, dims: rng.standard_normal(dims) + 100 * rng.standard_normal((4, 1)))
    return [g.op("Softmax", g.op("Gemm", x, 2 * differences(g, 10, 64) + 1 / 8, transB=1), out="y")]


@suite.case(min_db=20)
def seldom_chosen(g: Graph) -> list[str]:
    """An input picks one of eight heads, each of which needs more than 8 bits. A head that a few
    probes happen to miss seems harmless. Every head that the samples use must be protected."""
    g.tolerance = 1e-3  # the level cancels, which costs float32 some digits
    x = g.input("x", (1, 8, 8, 8), on_a_level(42, 0.1))
    turns = iter(range(1000))
    task = g.input("task", (1,), lambda rng, dims: np.full(dims, next(turns) % 8), np.int64)
    heads = [g.op("Conv", g.op("Mul", x, g.rng.uniform(0.5, 2)), differences(g, 8, 8, 3, 3)) for _ in range(8)]
    return [g.op("Gather", g.op("Concat", *heads, axis=0), task, out="y")]
