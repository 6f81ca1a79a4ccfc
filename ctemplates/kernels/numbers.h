/* Scalars of any type, for kernels that are written once. The type is a constant, so every choice here folds away. */
#ifndef OCTAVO_NUMBERS_H
#define OCTAVO_NUMBERS_H

#include "simd/vector.h"

/* The kind is 'f' for float32, 'd' for float64, 'i' or 'u'. The size is in bytes. */
typedef struct {
    char kind;
    size_t size;
} number_type;

#define NUMBER_TYPE(kind, size) ((number_type){kind, size})

/* Integers are extended to 64 bits, and wrap. A float64 is held as its bits. */
typedef struct {
    float real;
    uint64_t whole;
} number;

typedef enum {
    COMBINE_SUM, COMBINE_MEAN, COMBINE_PRODUCT,
    COMBINE_MAX, COMBINE_MIN, COMBINE_PEAK, /* a NaN never wins these, */
    COMBINE_MAX_OR_NAN, COMBINE_MIN_OR_NAN  /* and always wins these, which are for floats */
} combiner;

INLINE int keeps_nan(combiner how) { return how == COMBINE_MAX_OR_NAN || how == COMBINE_MIN_OR_NAN; }
INLINE int seeks_least(combiner how) { return how == COMBINE_MIN || how == COMBINE_MIN_OR_NAN; }

INLINE double as_double(number x) { return LOAD(double, &x.whole); }
INLINE number from_double(double x) { return (number){0, LOAD(uint64_t, &x)}; }

INLINE number number_load(number_type type, const void *p)
{
    const int is_signed = type.kind == 'i';
    if (type.kind == 'f')
        return (number){LOAD(float, p), 0};
    if (type.size == 1)
        return (number){0, is_signed ? (uint64_t)LOAD(int8_t, p) : LOAD(uint8_t, p)};
    if (type.size == 2)
        return (number){0, is_signed ? (uint64_t)LOAD(int16_t, p) : LOAD(uint16_t, p)};
    if (type.size == 4)
        return (number){0, is_signed ? (uint64_t)LOAD(int32_t, p) : LOAD(uint32_t, p)};
    return (number){0, LOAD(uint64_t, p)};
}

INLINE void number_store(number_type type, void *p, number x)
{
    if (type.kind == 'f')
        STORE(float, p, x.real);
    else if (type.size == 1)
        STORE(uint8_t, p, (uint8_t)x.whole);
    else if (type.size == 2)
        STORE(uint16_t, p, (uint16_t)x.whole);
    else if (type.size == 4)
        STORE(uint32_t, p, (uint32_t)x.whole);
    else
        STORE(uint64_t, p, x.whole);
}

/* Whether a is as large as b, or for COMBINE_MIN as small. False if either is NaN. */
INLINE int number_reaches(number_type type, combiner goal, number a, number b)
{
    const number low = goal == COMBINE_MIN ? a : b, high = goal == COMBINE_MIN ? b : a;
    if (type.kind == 'f')
        return low.real <= high.real;
    if (type.kind == 'd')
        return as_double(low) <= as_double(high);
    return type.kind == 'i' ? (int64_t)low.whole <= (int64_t)high.whole : low.whole <= high.whole;
}

/* What combining starts from. */
INLINE number number_identity(number_type type, combiner how)
{
    const uint64_t most = UINT64_MAX >> (64 - 8 * type.size + (type.kind == 'i'));
    number start = how == COMBINE_PRODUCT ? (number){1, 1} : (number){0, 0};
    if (how == COMBINE_MAX || how == COMBINE_MAX_OR_NAN)
        start = (number){-__builtin_inff(), type.kind == 'i' ? ~most : 0};
    if (seeks_least(how))
        start = (number){__builtin_inff(), most};
    return type.kind == 'd' ? from_double(start.real) : start;
}

INLINE double combine_doubles(combiner how, double x, double total)
{
    if (how == COMBINE_SUM || how == COMBINE_PRODUCT)
        return how == COMBINE_SUM ? x + total : x * total;
    const int wins = seeks_least(how) ? x < total : x > total;
    return wins || (keeps_nan(how) && x != x) ? x : total;
}

INLINE number number_combine(number_type type, combiner how, number x, number total)
{
    if (type.kind == 'd')
        return from_double(combine_doubles(how, as_double(x), as_double(total)));
    if (how == COMBINE_SUM || how == COMBINE_MEAN)
        return (number){x.real + total.real, x.whole + total.whole};
    if (how == COMBINE_PRODUCT)
        return (number){x.real * total.real, x.whole * total.whole};
    if (keeps_nan(how) && x.real != x.real)
        return x;
    const float a = how == COMBINE_PEAK ? __builtin_fabsf(x.real) : x.real, b = total.real;
    const uint64_t p = x.whole, q = total.whole;
    if (seeks_least(how))
        return (number){a < b ? a : b, type.kind == 'i' ? (uint64_t)dim_min(p, q) : p < q ? p : q};
    return (number){a > b ? a : b, type.kind == 'i' ? (uint64_t)dim_max(p, q) : p > q ? p : q};
}

INLINE vf vf_identity(combiner how) { return vf_splat(number_identity(NUMBER_TYPE('f', 4), how).real); }

INLINE vf vf_combine(combiner how, vf x, vf total)
{
    if (how == COMBINE_SUM || how == COMBINE_MEAN)
        return vf_Add(x, total);
    if (how == COMBINE_PRODUCT)
        return vf_Mul(x, total);
    const vf best = seeks_least(how) ? vf_Min(x, total) : vf_Max(how == COMBINE_PEAK ? vf_Abs(x) : x, total);
    return keeps_nan(how) ? vf_Where(vf_Equal(x, x), best, x) : best;
}

/* Combines each update with what its target holds. */
INLINE void combine_into(uint8_t *target, const uint8_t *updates, size_t bytes, number_type type, combiner how)
{
    size_t at = 0;
    for (; type.kind == 'f' && at + sizeof(vf) <= bytes; at += sizeof(vf)) {
        float *old = (float *)(target + at);
        vf_store(old, vf_combine(how, vf_load((const float *)(updates + at)), vf_load(old)));
    }
    for (; at < bytes; at += type.size) {
        const number update = number_load(type, updates + at), old = number_load(type, target + at);
        number_store(type, target + at, number_combine(type, how, update, old));
    }
}

#define SCATTER_COMBINER(name, ...)                                  \
    void name(uint8_t *target, const uint8_t *updates, size_t bytes) \
    {                                                                \
        combine_into(target, updates, bytes, __VA_ARGS__);           \
    }

#endif
