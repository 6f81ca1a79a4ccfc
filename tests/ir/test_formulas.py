"""Every formula's error against float64, and its C against its numpy meaning."""

import math

import numpy as np
import pytest

from ir.ops.formula import FORMULAS, evaluate
from tests.support.sweeps import Sweep

SPECIAL = np.float32([0, 1, 0.5, 2, 3, 1e-45, 1e-38, 1e10, 3.4e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def gelu(x):
    return x * erfc(-x / math.sqrt(2)) / 2


# The truth, the ulp allowed, and an absolute error that is allowed on top of them.
BOUNDS = {
    "Relu": (lambda x: np.maximum(x, 0), 0, 0),
    "Clip": (lambda x, low, high: np.minimum(np.maximum(x, low), high), 0, 0),
    "LeakyRelu": (lambda x, slope: np.where(x < 0, x * slope, x), 0.5, 0),
    "HardSigmoid": (lambda x, slope, offset: np.clip(x * slope + offset, 0, 1), 0.51, 0),
    "HardSwish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 2, 1e-7),
    "Ceil": (np.ceil, 0, 0),
    "CopySign": (lambda size, x: np.where(x < 0, -size, size), 0, 0),
    "Exp": (np.exp, 2.5, 2e-38),
    "RoughExp": (np.exp, 33_000, 2e-38),
    "QuickExp": (np.exp, 1_800, 2e-38),
    "Sigmoid": (sigmoid, 4, 2e-38),
    "Silu": (lambda x: x * sigmoid(x), 4, 1e-35),
    "Tanh": (np.tanh, 3, 0),
    "ErfcOfMagnitude": (lambda x: erfc(np.abs(x)), 2, 1e-7),
    "Erf": (erf, 3, 0),
    "Gelu": (gelu, 3, 1e-7),
    "GeluTanh": (lambda x: x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)), 3, 1e-7),
    "QuickSilu": (lambda x: x * sigmoid(x), 1, 6e-4),
    "QuickGelu": (gelu, 1, 5e-4),
    "Sign": (np.sign, 0, 0),
    "Fmod": (np.fmod, 0, 0),
    "Log": (np.log, 1.5, 0),
    "LogOnePlus": (np.log1p, 2, 0),
    "ExpMinusOne": (np.expm1, 2, 0),
    "Pow": (np.power, 4, 0),
    "Softplus": (softplus, 4, 2e-38),
    "Mish": (lambda x: x * np.tanh(softplus(x)), 6, 1e-35),
    "Elu": (lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), 3, 0),
    "Sin": (np.sin, 2, 0),
    "Cos": (np.cos, 2, 0),
    "Tan": (np.tan, 4, 0),
    "Asin": (np.arcsin, 3, 0),
    "Acos": (np.arccos, 2, 0),
    "Atan": (np.arctan, 3, 0),
    "Sinh": (np.sinh, 2, 0),
    "Cosh": (np.cosh, 2, 0),
    "Asinh": (np.arcsinh, 3, 0),
    "Acosh": (np.arccosh, 3, 0),
    "Atanh": (np.arctanh, 3, 0),
    "PlainNan": (lambda x: x, 0, 0),
}
LARGEST = {"Sin": 2**17, "Cos": 2**17, "Tan": 2**17}  # of the finite inputs that a bound holds for
FINITE_ONLY = ("Gelu", "QuickGelu", "QuickSilu")  # for which the truth is infinity times zero
FINITE_OPTIONS = ("Clip", "HardSigmoid")
NEVER_POSITIVE = ("RoughExp", "QuickExp")  # a softmax has subtracted the largest score


def floats(rng, count):
    """Any bits, values near 1, and values up to where Exp overflows."""
    parts = [rng.integers(0, 2**32, count, np.uint32).view(np.float32), rng.standard_normal(count, np.float32)]
    return rng.permutation(np.concatenate([*parts, rng.uniform(-110, 110, count).astype(np.float32)]))


def operands(name, count):
    rng, arity = np.random.default_rng(0), len(FORMULAS[name].parameters)
    corners = np.stack(np.meshgrid(*[SPECIAL] * arity)).reshape(arity, -1)
    return np.hstack([corners, [floats(rng, count) for _ in range(arity)]])


def assert_within(name, inputs):
    truth, ulp, slack = BOUNDS[name]
    with np.errstate(all="ignore"):
        actual, wanted = evaluate(name, *inputs), truth(*inputs.astype(np.float64))
        rounded = wanted.astype(np.float32)
        allowed = slack + ulp * np.spacing(np.minimum(np.abs(rounded), np.float32(3e38))).astype(np.float64)
        good = (actual == rounded) | (np.isnan(actual) & np.isnan(wanted)) | (np.abs(actual - wanted) <= allowed)
    assert good.all(), f"at {inputs[:, ~good].T[:5]} it gives {actual[~good][:5]}, not {wanted[~good][:5]}"


@pytest.mark.parametrize("name", FORMULAS)
def test_errors_are_bounded(name):
    inputs = operands(name, 10_000)
    finite = np.isfinite(inputs)
    kept = np.where(finite[0], np.abs(inputs[0]) <= LARGEST.get(name, np.inf), name not in FINITE_ONLY)
    if name in NEVER_POSITIVE:
        kept = inputs[0] <= 0
    assert_within(name, inputs[:, kept & (finite[1:].all(0) | (name not in FINITE_OPTIONS))])


def test_powers_stay_accurate_up_to_overflow():
    rng = np.random.default_rng(0)
    bases = rng.uniform(0.5, 2, 20_000)
    assert_within("Pow", np.float32([bases, rng.uniform(-85, 85, len(bases)) / np.log(bases)]))


def test_whole_powers_are_exact():
    bases, exponents = np.meshgrid(np.arange(-300.0, 300), np.arange(24.0))
    fits = np.abs(bases**exponents) <= 2**24
    assert np.array_equal(evaluate("Pow", np.float32(bases), np.float32(exponents))[fits], (bases**exponents)[fits])


@pytest.mark.parametrize("name", ["Sin", "Cos"])
def test_large_angles_lose_accuracy_gently(name):
    x = np.float32(2 ** np.random.default_rng(0).uniform(17, 127.9, 20_000))
    allowed = np.minimum(2e-7 + x * 2.0**-47, 2)
    assert np.all(np.abs(evaluate(name, x) - BOUNDS[name][0](np.float64(x))) <= allowed)


@pytest.mark.parametrize("name", ["Sin", "Tan", "Asin", "Atan", "Sinh", "Asinh", "Atanh", "ExpMinusOne"])
def test_odd_functions_keep_the_sign_of_zero(name):
    assert np.signbit(evaluate(name, np.float32([0, -0.0]))).tolist() == [False, True]


def test_c_equals_numpy():
    sweep = Sweep()
    for name in BOUNDS:
        inputs = [sweep.data("float32", x.shape, lambda *_, x=x: x) for x in operands(name, 300)]
        sweep.expect(sweep.map(name, *inputs))
    sweep.check(threads=[1])
