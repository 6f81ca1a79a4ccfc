/* Integer operators and casts for stages, defined for every input as the IR defines them. */
#ifndef OCTAVO_INTEGERS_H
#define OCTAVO_INTEGERS_H

#include "kernels/step.h"

#define IS_SIGNED(type) ((type)-1 < (type)1)
#define IS_MINUS_ONE(type, b) (IS_SIGNED(type) && (b) == (type)-1) /* the lowest number over -1 traps */
#define WRAPPED(type, a, operator, b) ((type)((uint64_t)(a) operator(uint64_t)(b)))

#define INT_Add(type, a, b) WRAPPED(type, a, +, b)
#define INT_Sub(type, a, b) WRAPPED(type, a, -, b)
#define INT_Mul(type, a, b) WRAPPED(type, a, *, b)
#define INT_Neg(type, a) WRAPPED(type, 0, -, a)
#define INT_Abs(type, a) (IS_SIGNED(type) && (a) <= 0 ? INT_Neg(type, a) : (a))
#define INT_Div(type, a, b) ((type)((b) == 0 ? 0 : IS_MINUS_ONE(type, b) ? INT_Neg(type, a) : (a) / (b)))
#define INT_Remainder(type, a, b) ((type)((b) == 0 || IS_MINUS_ONE(type, b) ? 0 : (a) % (b)))
#define INT_Min(type, a, b) ((a) < (b) ? (a) : (b))
#define INT_Max(type, a, b) ((a) > (b) ? (a) : (b))
#define INT_Less(type, a, b) ((a) < (b))
#define INT_LessOrEqual(type, a, b) ((a) <= (b))
#define INT_Equal(type, a, b) ((a) == (b))
#define INT_And(type, a, b) ((type)((a) & (b)))
#define INT_Or(type, a, b) ((type)((a) | (b)))
#define INT_Xor(type, a, b) ((type)((a) ^ (b)))
#define INT_Not(type, a) ((type)~(a))
#define INT_Where(type, condition, a, b) ((condition) ? (a) : (b))
#define INT_ShiftLeft(type, a, b) ((uint64_t)(b) < 8 * sizeof(type) ? WRAPPED(type, a, <<, b) : (type)0)
#define INT_ShiftRight(type, a, b) \
    ((type)((uint64_t)(b) < 8 * sizeof(type) ? (a) >> (b) : IS_SIGNED(type) ? (a) >> (8 * sizeof(type) - 1) : 0))

#define SATURATED(type, x, low, high) \
    ((x) != (x) ? (type)0 : (x) <= (double)(low) ? (type)(low) : (x) >= (double)(high) ? (type)(high) : (type)(x))

/* float16 is handled as its bits, since not every compiler has the type. */
typedef union {
    double real;
    uint64_t bits;
} double_bits;

INLINE double from_half(uint16_t half)
{
    const unsigned exponent = half >> 10 & 31, fraction = half & 1023u;
    double_bits magnitude = {.bits = (uint64_t)(exponent == 31 ? 2047 : exponent + 1008) << 52 | (uint64_t)fraction << 42};
    if (exponent == 0)
        magnitude.real = fraction * 0x1p-24;
    return half >> 15 ? -magnitude.real : magnitude.real;
}

INLINE uint16_t to_half(double x)
{
    const unsigned sign = (unsigned)((double_bits){x}.bits >> 48) & 0x8000;
    const double magnitude = sign ? -x : x;
    if (!(magnitude < 65520))
        return (uint16_t)(x != x ? 0x7E00 : sign | 0x7C00);
    /* Adding a power of two whose last place is the half's rounds the significand into the lowest bits. */
    const uint64_t exponent = (double_bits){magnitude < 0x1p-14 ? 0x1p-14 : magnitude}.bits >> 52;
    const double_bits sum = {magnitude + (double_bits){.bits = (exponent + 42) << 52}.real};
    return (uint16_t)(sign | (((exponent - 1009) << 10) + (sum.bits & 0xFFF)));
}

#endif
