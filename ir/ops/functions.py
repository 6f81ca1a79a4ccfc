"""Activations and the functions beneath them. The coefficients are minimax fits; tests bound the errors."""

import math

from ir.ops.formula import Term, bounded_formula, floor, fma, formula, larger, polynomial, smaller, to_exponent, where

LOG2_E = 1 / math.log(2)
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the lowest bits
EXPONENT_BIAS = 127


@formula
def relu(x: Term) -> Term:
    return larger(0, x)


@formula
def clip(x: Term, low: Term, high: Term) -> Term:
    return smaller(high, larger(low, x))


@formula
def leaky_relu(x: Term, slope: Term) -> Term:
    return where(x < 0, x * slope, x)


@formula
def hard_sigmoid(x: Term, slope: Term, offset: Term) -> Term:
    return clip(fma(x, slope, offset), 0, 1)


@bounded_formula(floor=-0.375)
def hard_swish(x: Term) -> Term:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@formula
def ceil(x: Term) -> Term:
    return -floor(-x)


@formula
def copy_sign(magnitude: Term, x: Term) -> Term:
    return where(x < 0, -magnitude, magnitude)


@formula
def exp(x: Term) -> Term:
    """Exactly 0 below -87, so masked scores get no weight and nothing is subnormal."""
    x = clip(x, -87.5, 89)
    rounder = ROUNDER + EXPONENT_BIAS - 1  # 2^(n - 1) times twice the rest, as 2^128 is no float
    shifted = fma(x, LOG2_E, rounder)
    n = shifted - rounder
    rest = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))  # x - n ln 2, with ln 2 in two parts
    return polynomial(rest, 0.016580634, 0.08379597, 0.33335274, 0.99998295, 1.9999994, 2) * to_exponent(shifted)


def _short_exp(x: Term, *coefficients: float) -> Term:
    """As `exp`, for an x that is at most 0, with fewer terms. It is exactly 1 at 0, never more, and 0 for NaN."""
    x = larger(x, -87.5)
    rounder = ROUNDER + EXPONENT_BIAS - 1
    shifted = fma(x, LOG2_E, rounder)
    fraction = fma(x, LOG2_E, rounder - shifted)
    return polynomial(fraction, *coefficients, 2) * to_exponent(shifted)


@formula
def rough_exp(x: Term) -> Term:
    """Within 0.2%, for a softmax whose weights are rounded to 8 bits."""
    return _short_exp(x, 0.47972924, 1.4058876)


@formula
def quick_exp(x: Term) -> Term:
    """Within 0.011%, for one with wider weights."""
    return _short_exp(x, 0.11001806, 0.4844225, 1.3865659)


@bounded_formula(span=(0, 1))
def sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


@bounded_formula(floor=-0.279)
def silu(x: Term) -> Term:
    return x / (1 + exp(-x))


@bounded_formula(span=(-1, 1))
def tanh(x: Term) -> Term:
    """From e^2x - 1, which keeps its precision near 0."""
    x = clip(x, -10, 10)
    shifted = fma(x, 2 * LOG2_E, ROUNDER + EXPONENT_BIAS)
    rest, power = fma(shifted - (ROUNDER + EXPONENT_BIAS), -0.5 / LOG2_E, x), to_exponent(shifted)
    growth = fma(power * rest, polynomial(rest, 0.08884805, 0.26773107, 0.6666752, 1.3333235, 2, 2), power - 1)
    return growth / (growth + 2)


@formula
def erfc_of_magnitude(x: Term) -> Term:
    """1 - erf(|x|), within 1e-7."""
    capped = smaller(4, abs(x))
    fit = (-3.1439293e-5, 3.0879263e-4, -1.0323627e-3, -5.3701136e-4, 0.019584043, -0.10291966, -0.6365977, -1.1283803)
    return exp(abs(x) * polynomial(capped, *fit))


@formula
def erf(x: Term) -> Term:
    near_zero = x * polynomial(x * x, -5.631309e-4, 4.917525e-3, -0.02671129, 0.1128018, -0.37612325, 1.1283791)
    return where(abs(x) < 1, near_zero, copy_sign(1 - erfc_of_magnitude(x), x))


@bounded_formula(floor=-0.171)
def gelu(x: Term) -> Term:
    return fma(-0.5 * smaller(64, abs(x)), erfc_of_magnitude(x * math.sqrt(0.5)), relu(x))


@bounded_formula(floor=-0.171)
def gelu_tanh(x: Term) -> Term:
    gain = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * fma(x * x, gain * 0.044715, gain)))


@bounded_formula(floor=-0.279)
def quick_silu(x: Term) -> Term:
    """Silu within 0.0006, for int8 models: what Relu gets wrong is a bump, fitted by |x| over a fourth power."""
    root = polynomial(abs(x), 0.0036146217, 0.04328279, 0.15653937, 1.1859062)
    square = root * root
    return relu(x) - abs(x) / (square * square)


@bounded_formula(floor=-0.171)
def quick_gelu(x: Term) -> Term:
    """Gelu within 0.0005, in the same way, but with no division."""
    capped = smaller(3.987922, abs(x))
    root = polynomial(capped, 0.012048621, -0.0511859, -0.17305267, 0.84301925)
    square = root * root
    return relu(x) - capped * (square * square)
