"""Logarithms, powers, trigonometric and hyperbolic functions, and the activations made of them.

Each is within a few ulp, with the C library's answers for infinities and NaN. The coefficients are minimax fits.
"""

import math

from ir.ops.formula import (
    Operand,
    Term,
    equal,
    floor,
    fma,
    formula,
    from_exponent,
    polynomial,
    rint,
    smaller,
    sqrt,
    to_exponent,
    where,
)
from ir.ops.functions import EXPONENT_BIAS, LOG2_E, ROUNDER, clip, exp, relu

LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4  # the first is so short that its whole multiples are exact
HALF_PI = (1.5707964, -4.371139e-8, -1.7151245e-15)  # their sum has 72 bits


def _two_to(n: Term) -> Term:
    return to_exponent(n + (ROUNDER + EXPONENT_BIAS))


def _scaled(x: Term, n: Term) -> Term:
    """x * 2^n in two halves, so that it may overflow or be subnormal."""
    half = floor(n * 0.5)
    return x * _two_to(half) * _two_to(n - half)


def _odd(x: Term, of_magnitude: Term) -> Term:
    """An odd function, given its value at |x|. Zeros keep their sign, and NaN passes."""
    return where(x < 0, -of_magnitude, where(x > 0, of_magnitude, x))


def _odd_series(x: Term, square: Term, *coefficients: float) -> Term:
    """x + x^3 * polynomial(x^2)."""
    return fma(x * square, polynomial(square, *coefficients), x)


def _split_log(x: Term) -> tuple[Term, Term]:
    """n and f, where x = 2^n * (1 + f) and 1 + f is within a factor of sqrt(2) of 1."""
    tiny = x < 2.0**-100
    normal = where(tiny, x * 2.0**48, x)
    n = from_exponent(normal * math.sqrt(2)) - EXPONENT_BIAS
    return where(tiny, n - 48, n), fma(normal * _two_to(2 - n), 0.25, -1)  # 2^-n itself may be subnormal


def _split_exp(x: Term, correction: Operand = 0) -> tuple[Term, Term]:
    """n and f, where e^(x + correction) = 2^n * (1 + f)."""
    x = clip(x, -110, 110)
    n = rint(x * LOG2_E)
    high, low = fma(n, -LN2_HIGH, x), fma(n, -LN2_LOW, correction)
    rest = high + low
    series = polynomial(rest, 1.9845887e-4, 1.3940744e-3, 8.33339e-3, 0.04166636, 0.16666666, 0.5)
    return n, rest + fma(rest * rest, series, (high - rest) + low)


@formula
def sign(x: Term) -> Term:
    return where(x > 0, 1, where(x < 0, -1, x))


@formula
def fmod(x: Term, y: Term) -> Term:
    """Exact, with the sign of x. Each step takes 24 bits off the quotient; scaled divisors keep it finite."""
    rest, divisor = abs(x), abs(y)
    middle = where(divisor < 2, divisor * 2.0**90, divisor)
    top = where(middle < 2, middle * 2.0**90, middle)
    for multiple in [top] * 6 + [middle] * 4 + [divisor] * 4:
        rest = fma(rint(rest / multiple), -multiple, rest)
    rest = where(rest < 0, rest + divisor, rest)
    return where(abs(x) < divisor, x, where(x < 0, -rest, rest))


@formula
def log(x: Term) -> Term:
    n, f = _split_log(x)
    fit = (0.08702151, -0.14269395, 0.14915048, -0.1657738, 0.19963022, -0.2500134, 0.33333912, -0.5)
    ordinary = fma(n, LN2_HIGH, f + fma(f * f, polynomial(f, *fit), n * LN2_LOW))
    return where(x > 0, where(x < math.inf, ordinary, x), where(equal(x, 0), -math.inf, math.nan))


@formula
def log_one_plus(x: Term) -> Term:
    total = 1 + x
    lost = (x - (total - 1)) / total
    return log(total) + where(abs(lost) < 1, lost, 0)  # it is NaN where the logarithm is infinite


@formula
def exp_minus_one(x: Term) -> Term:
    n, f = _split_exp(clip(x, -20, 89))
    half = _two_to(n - 1)  # 2^128 is no float
    return where(abs(x) < 2.0**-25, x, 2 * fma(half, f, half - 0.5))


def _long_log(x: Term) -> tuple[Term, Term]:
    """log(x) as a sum of two floats, from 2 atanh(f / (2 + f)): a power magnifies its error up to 100 times."""
    n, f = _split_log(x)
    inverse = 1 / (2 + f)
    s = f * inverse
    square, s_low = s * s, fma(-s, f, fma(-2, s, f)) * inverse
    series = s * square * polynomial(square, 0.23582765, 0.2853728, 0.40000334, 0.6666666)
    high = fma(n, LN2_HIGH, 2 * s)
    low = fma(n, LN2_LOW, fma(n, LN2_HIGH, -high) + 2 * s) + fma(s_low, fma(2, square, 2), series)
    total = high + low
    return total, (high - total) + low


@formula
def pow(x: Term, y: Term) -> Term:
    """Exact where the answer is a float of moderate size, as whole powers of whole numbers are."""
    size = abs(x)
    high, low = _long_log(size)
    high = where(size > 0, where(size < math.inf, high, size), size - math.inf)
    exponent = y * high
    n, f = _split_exp(exponent, where(abs(exponent) < 110, fma(y, low, fma(y, high, -exponent)), 0))
    power = where(equal(y, 0) | equal(size, 1) & equal(y, y) | equal(x, 1), 1, _scaled(1 + f, n))
    whole, negative = equal(y, floor(y)), x + 1 / x < 0  # -0 is negative too
    signed = where(negative & whole & (floor(y * 0.5) < y * 0.5), -power, power)
    return where((x < 0) & (size < math.inf) & ~whole, math.nan, signed)


@formula
def softplus(x: Term) -> Term:
    return relu(x) + log_one_plus(exp(-abs(x)))


@formula
def mish(x: Term) -> Term:
    """x tanh(softplus(x)), in which the logarithm cancels."""
    growth = exp(smaller(20, x))
    gain = growth * (growth + 2)
    return x * (gain / (gain + 2))


@formula
def elu(x: Term, alpha: Term) -> Term:
    return where(x < 0, alpha * exp_minus_one(x), x)


def _quarter_turns(x: Term) -> tuple[Term, Term, Term]:
    """n, sin(r) and cos(r), where x = n * pi / 2 + r, less whole turns. Beyond 2^18, r is off by up to |x| / 2^47."""
    bulk = rint(x * (2 / math.pi / 2**18)) * 2.0**18
    high, low = fma(bulk, -HALF_PI[0], x), bulk * -HALF_PI[1]
    n = rint((high + low) * (2 / math.pi))
    rest = clip(fma(n, -HALF_PI[2], fma(n, -HALF_PI[1], fma(n, -HALF_PI[0], high) + low)), -1, 1)
    square = rest * rest
    sine = _odd_series(rest, square, -1.9494827e-4, 8.332012e-3, -0.16666652)
    return n, sine, polynomial(square, 2.4361927e-5, -1.3886457e-3, 0.041666612, -0.5, 1)


def _turned(n: Term, sine: Term, cosine: Term) -> Term:
    """The sine of an angle that is n quarter turns further on."""
    halves = floor(n * 0.5)
    value = where(halves < n * 0.5, cosine, sine)
    return where(floor(halves * 0.5) < halves * 0.5, -value, value)


@formula
def sin(x: Term) -> Term:
    return _odd(x, _turned(*_quarter_turns(abs(x))))


@formula
def cos(x: Term) -> Term:
    n, sine, cosine = _quarter_turns(x)
    return _turned(n + 1, sine, cosine)


@formula
def tan(x: Term) -> Term:
    n, sine, cosine = _quarter_turns(abs(x))
    odd = floor(n * 0.5) < n * 0.5
    return _odd(x, where(odd, -cosine, sine) / where(odd, sine, cosine))


def _folded_arcsine(x: Term) -> tuple[Term, Term]:
    """Whether |x| is over 1/2; and if so half of acos(|x|), otherwise asin(|x|)."""
    steep = abs(x) > 0.5
    square = where(steep, fma(abs(x), -0.5, 0.5), x * x)
    fit = (0.042218566, 0.024147602, 0.0454771, 0.074952416, 0.16666754)
    return steep, _odd_series(where(steep, sqrt(square), abs(x)), square, *fit)


@formula
def asin(x: Term) -> Term:
    steep, angle = _folded_arcsine(x)
    return _odd(x, where(steep, fma(angle, -2, math.pi / 2), angle))


@formula
def acos(x: Term) -> Term:
    steep, angle = _folded_arcsine(x)
    return where(steep, where(x < 0, fma(angle, -2, math.pi), 2 * angle), math.pi / 2 - _odd(x, angle))


@formula
def atan(x: Term) -> Term:
    steep = abs(x) > 1
    slope = where(steep, 1 / abs(x), abs(x))
    fit = (2.9745866e-3, -0.016581168, 0.043553516, -0.07580576, 0.106789395, -0.14214209, 0.19994137, -0.33333167)
    angle = _odd_series(slope, slope * slope, *fit)
    return _odd(x, where(steep, math.pi / 2 - angle, angle))


def _half_exp(x: Term) -> Term:
    """e^x / 2, which is finite a little further than e^x."""
    n, f = _split_exp(x)
    return _scaled(1 + f, n - 1)


@formula
def sinh(x: Term) -> Term:
    half = _half_exp(abs(x))
    near_zero = _odd_series(abs(x), x * x, 2.0377405e-4, 8.330211e-3, 0.16666718)
    return _odd(x, where(abs(x) < 1, near_zero, half - 0.25 / half))


@formula
def cosh(x: Term) -> Term:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _area(x: Term, excess: Term) -> Term:
    """log(1 + excess); for an x whose square may overflow, its limit log(2 x)."""
    far = x > 2.0**26
    return log_one_plus(where(far, x, excess)) + where(far, math.log(2), 0)


@formula
def asinh(x: Term) -> Term:
    return _odd(x, _area(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))))


@formula
def acosh(x: Term) -> Term:
    above = x - 1
    return where(x < 1, math.nan, _area(x, above + sqrt(above * (x + 1))))


@formula
def atanh(x: Term) -> Term:
    return _odd(x, 0.5 * log_one_plus(2 * abs(x) / (1 - abs(x))))
