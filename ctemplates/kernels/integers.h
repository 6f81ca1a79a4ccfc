/* Integer operators and casts for stages, defined for every input as the IR defines them. */
#ifndef OCTAVO_INTEGERS_H
#define OCTAVO_INTEGERS_H

#include "kernels/doubles.h"
#include "simd/vector.h"

enum { BATCH = 32 };
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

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

/* The first value beyond `high` is a power of two, which `real` holds exactly. */
#define SATURATED(type, real, x, low, high) \
    ((x) >= (real)((high) / 2 + 1) * 2 ? (type)(high) : (type)((x) > (real)(low) ? (x) : (x) == (x) ? (real)(low) : 0))

/* float16 is handled as its bits, since not every compiler has the type. */
typedef union {
    float real;
    uint32_t bits;
} float_bits;

INLINE float from_half(uint16_t half)
{
    const uint32_t magnitude = half & 0x7FFFu, rebiased = (magnitude << 13) + (112u << 23);
    const uint32_t tiny = (float_bits){(float)(int32_t)magnitude * 0x1p-24f}.bits;
    const uint32_t bits = magnitude < 0x400 ? tiny : magnitude < 0x7C00 ? rebiased : rebiased + (112u << 23);
    return (float_bits){.bits = bits | (half & 0x8000u) << 16}.real;
}

INLINE uint16_t to_half(float x)
{
    const uint32_t bits = (float_bits){x}.bits, magnitude = bits & 0x7FFFFFFF;
    /* The last place of 0.5 is that of a subnormal half, so adding it rounds one into the lowest bits. */
    const uint32_t tiny = (float_bits){(float_bits){.bits = magnitude}.real + 0.5f}.bits & 0x7FF;
    const uint32_t normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const uint32_t finite = magnitude < 113u << 23 ? tiny : normal < 0x7C00 ? normal : 0x7C00;
    return (uint16_t)(magnitude > 0x7F800000 ? 0x7E00 : (bits >> 16 & 0x8000) | finite);
}

INLINE void vf_store_some_halves(uint16_t *p, vf x, size_t count)
{
    uint16_t halves[LANES];
#ifdef nf_to_halves
    const vf plain = vf_Where(vf_Equal(x, x), x, vf_splat(__builtin_nanf("")));
    FOR_PARTS(STORE(nh, halves + i * NATIVE_LANES, nf_to_halves(plain.part[i])))
#else
    float lanes[LANES];
    vf_store(lanes, x);
    for (size_t lane = 0; lane < LANES; lane++)
        halves[lane] = to_half(lanes[lane]);
#endif
    UNROLLED for (size_t part = 0; part < PARTS; part++)
        if (count > part * NATIVE_LANES)
            copy_bytes(p + part * NATIVE_LANES, halves + part * NATIVE_LANES,
                       size_min(NATIVE_LANES, count - part * NATIVE_LANES) * sizeof *p);
}

/* Rounds to an odd significand unless it is exact, so that rounding again to a half is still right. */
INLINE float to_odd_float(double x)
{
    const float_bits nearest = {(float)x};
    const uint32_t inexact = (double)nearest.real != x, beyond = __builtin_fabs(nearest.real) > __builtin_fabs(x);
    return (float_bits){.bits = (nearest.bits - beyond) | inexact}.real;
}

#endif
