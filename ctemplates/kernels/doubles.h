/* float64 operators for stages, one element at a time. IEEE 754 defines each to the last bit. */
#ifndef OCTAVO_DOUBLES_H
#define OCTAVO_DOUBLES_H

#include "simd/vector.h"

INLINE double f64_Add(double a, double b) { return a + b; }
INLINE double f64_Sub(double a, double b) { return a - b; }
INLINE double f64_Mul(double a, double b) { return a * b; }
INLINE double f64_Div(double a, double b) { return a / b; }
INLINE double f64_Neg(double x) { return -x; }
INLINE double f64_Abs(double x) { return __builtin_fabs(x); }
INLINE double f64_Min(double a, double b) { return a < b ? a : b; }
INLINE double f64_Max(double a, double b) { return a > b ? a : b; }
INLINE int f64_Less(double a, double b) { return a < b; }
INLINE int f64_LessOrEqual(double a, double b) { return a <= b; }
INLINE int f64_Equal(double a, double b) { return a == b; }
INLINE double f64_Where(int condition, double a, double b) { return condition ? a : b; }
INLINE double f64_Sqrt(double x) { return __builtin_sqrt(x); }

/* From 2^52 on, every double is whole, so adding that rounds to the nearest, ties to even. */
INLINE double f64_Round(double x)
{
    const double magnitude = __builtin_fabs(x);
    return magnitude < 0x1p52 ? __builtin_copysign(magnitude + 0x1p52 - 0x1p52, x) : x;
}

INLINE double f64_Floor(double x)
{
    const double nearest = f64_Round(x);
    return nearest > x ? nearest - 1 : nearest;
}

/* C's fmod, by long division. Each subtraction is of numbers within a factor of two, and so exact. */
INLINE double f64_Remainder(double a, double b)
{
    double rest = __builtin_fabs(a), step = __builtin_fabs(b);
    const double divisor = step;
    if (!(rest < __builtin_inf() && divisor > 0))
        return __builtin_nan("");
    if (rest < divisor)
        return a;
    while (step * 2 <= rest)
        step *= 2;
    for (; step >= divisor; step /= 2)
        rest = rest >= step ? rest - step : rest;
    return __builtin_copysign(rest, a);
}

#endif
