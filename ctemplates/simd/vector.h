/* The vocabulary that kernels are written in. It builds on the header that OCTAVO_TARGET names.
 *
 * Functions with a capital (vf_Add) are the IR's elementwise primitives; formulas.h adds the rest (vf_Exp).
 * A boolean is a vf whose lanes have all bits set or none.
 */
#ifndef OCTAVO_VECTOR_H
#define OCTAVO_VECTOR_H

#define OCTAVO_QUOTE(text) #text
#define OCTAVO_HEADER(target) OCTAVO_QUOTE(target.h)
#include OCTAVO_HEADER(OCTAVO_TARGET)

#define copy_bytes __builtin_memcpy
#define fill_bytes __builtin_memset

INLINE nu nu_splat(uint32_t x) { return (nu){0} + x; }
INLINE nf nf_from_ints(ni x) { return __builtin_convertvector(x, nf); }
INLINE nf nf_select(ni mask, nf a, nf b) { return (nf)((mask & (ni)a) | (~mask & (ni)b)); }
/* Where clang sees that a NaN comes from a root, it drops the choice that would give it plain bits. */
INLINE nf nf_hide(nf x) { __asm__("" : "+m"(x)); return x; }

INLINE vf vf_splat(float x) { RETURN_PARTS(vf, nf_splat(x)); }
INLINE vf vf_Add(vf a, vf b) { RETURN_PARTS(vf, a.part[i] + b.part[i]); }
INLINE vf vf_Sub(vf a, vf b) { RETURN_PARTS(vf, a.part[i] - b.part[i]); }
INLINE vf vf_Mul(vf a, vf b) { RETURN_PARTS(vf, a.part[i] * b.part[i]); }
INLINE vf vf_Div(vf a, vf b) { RETURN_PARTS(vf, a.part[i] / b.part[i]); }
INLINE vf vf_Fma(vf a, vf b, vf c) { RETURN_PARTS(vf, nf_fma(a.part[i], b.part[i], c.part[i])); }
INLINE vf vf_Min(vf a, vf b) { RETURN_PARTS(vf, nf_min(a.part[i], b.part[i])); }
INLINE vf vf_Max(vf a, vf b) { RETURN_PARTS(vf, nf_max(a.part[i], b.part[i])); }
INLINE vf vf_Neg(vf x) { RETURN_PARTS(vf, -x.part[i]); }
INLINE vf vf_Abs(vf x) { RETURN_PARTS(vf, (nf)((ni)x.part[i] & INT32_MAX)); }
INLINE vf vf_Sqrt(vf x) { RETURN_PARTS(vf, nf_hide(nf_sqrt(x.part[i]))); }
INLINE vf vf_Floor(vf x) { RETURN_PARTS(vf, nf_floor(x.part[i])); }
INLINE vf vf_Round(vf x) { RETURN_PARTS(vf, nf_round(x.part[i])); }
INLINE vf vf_ToExponent(vf x) { RETURN_PARTS(vf, (nf)((nu)x.part[i] << 23)); }
INLINE vf vf_FromExponent(vf x) { RETURN_PARTS(vf, nf_from_ints((ni)((nu)x.part[i] >> 23))); }
INLINE vf vf_Less(vf a, vf b) { RETURN_PARTS(vf, (nf)(a.part[i] < b.part[i])); }
INLINE vf vf_LessOrEqual(vf a, vf b) { RETURN_PARTS(vf, (nf)(a.part[i] <= b.part[i])); }
INLINE vf vf_Equal(vf a, vf b) { RETURN_PARTS(vf, (nf)(a.part[i] == b.part[i])); }
INLINE vf vf_And(vf a, vf b) { RETURN_PARTS(vf, (nf)((ni)a.part[i] & (ni)b.part[i])); }
INLINE vf vf_Or(vf a, vf b) { RETURN_PARTS(vf, (nf)((ni)a.part[i] | (ni)b.part[i])); }
INLINE vf vf_Xor(vf a, vf b) { RETURN_PARTS(vf, (nf)((ni)a.part[i] ^ (ni)b.part[i])); }
INLINE vf vf_Not(vf x) { RETURN_PARTS(vf, (nf)~(ni)x.part[i]); }
INLINE vf vf_Where(vf mask, vf a, vf b) { RETURN_PARTS(vf, nf_select((ni)mask.part[i], a.part[i], b.part[i])); }

INLINE vf vf_from_ints(vi x) { RETURN_PARTS(vf, nf_from_ints((ni)x.part[i])); }
INLINE vi vi_bits(vf x) { RETURN_PARTS(vi, (nu)x.part[i]); }
INLINE vf vf_to_bool(vf x) { return vf_Not(vf_Equal(x, vf_splat(0))); }
INLINE vf vf_from_bool(vf mask) { return vf_And(mask, vf_splat(1)); }

/* Readies a value under 2^31 for vf_to_codes. */
INLINE vf vf_cap_modest(vf x)
{
#ifdef CODES_SATURATE
    return x;
#else
    return vf_Min(vf_splat(255), x);
#endif
}

/* True in the first `count` lanes. */
INLINE vf vf_first_lanes(size_t count)
{
    static const float index[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    RETURN_PARTS(vf, (nf)(LOAD(nf, index + i * NATIVE_LANES) < nf_splat((float)(int)count)));
}

INLINE vf vf_load(const float *p) { RETURN_PARTS(vf, LOAD(nf, p + i * NATIVE_LANES)); }
INLINE vi vi_load(const void *p) { RETURN_PARTS(vi, LOAD(nu, (const uint8_t *)p + i * NATIVE_BYTES)); }
INLINE vi vi_load_codes(const uint8_t *p) { RETURN_PARTS(vi, (nu)ni_load_codes(p + i * NATIVE_LANES)); }
INLINE vf vf_load_codes(const uint8_t *p) { return vf_from_ints(vi_load_codes(p)); }
INLINE void vf_store(float *p, vf x) { FOR_PARTS(STORE(nf, p + i * NATIVE_LANES, x.part[i])) }
INLINE void vi_store(void *p, vi x) { FOR_PARTS(STORE(nu, (uint8_t *)p + i * NATIVE_BYTES, x.part[i])) }

/* The `_over` forms touch only the registers that hold the first `count` lanes, but all of those. */
INLINE vf vf_load_over(const float *p, size_t count)
{
    RETURN_PARTS(vf, i * NATIVE_LANES < count ? LOAD(nf, p + i * NATIVE_LANES) : nf_splat(0));
}

INLINE void vf_store_over(float *p, vf x, size_t count)
{
    FOR_PARTS(if (i * NATIVE_LANES < count) STORE(nf, p + i * NATIVE_LANES, x.part[i]))
}

/* Copies fewer bytes than `limit`, a power of two, without a call, which would cost the caller its registers. */
INLINE void copy_few(void *to, const void *from, size_t count, const size_t limit)
{
    uint8_t *target = to;
    const uint8_t *source = from;
    UNROLLED for (size_t size = limit / 2; size; size /= 2)
        if (count & size) {
            copy_bytes(target, source, size);
            target += size, source += size;
        }
}

/* The `_some` forms touch only the first `count` (1..16) elements; the other lanes read as zero. */
#ifndef OCTAVO_MASKED_ACCESS
INLINE nf nf_load_some(const float *p, size_t first, size_t count)
{
    if (count >= first + NATIVE_LANES)
        return LOAD(nf, p + first);
    nf lanes = {0};
    /* Lane by lane: reading a vector back from smaller stores would wait for them to reach the cache. */
    UNROLLED for (size_t lane = 0; lane < NATIVE_LANES - 1; lane++) {
        if (first + lane >= count)
            break;
        lanes[lane] = p[first + lane];
    }
    return lanes;
}

INLINE ni ni_load_some_codes(const uint8_t *p, size_t first, size_t count)
{
    if (count >= first + NATIVE_LANES)
        return ni_load_codes(p + first);
    if (count <= first)
        return (ni){0};
    uint8_t codes[NATIVE_LANES] = {0};
    copy_few(codes, p + first, count - first, sizeof codes);
    return ni_load_codes(codes);
}

INLINE void nf_store_some(float *p, nf x, size_t first, size_t count)
{
    if (count >= first + NATIVE_LANES) {
        STORE(nf, p + first, x);
    } else if (count > first) {
        const nf lanes = x;
        copy_few(p + first, &lanes, (count - first) * sizeof(float), sizeof lanes);
    }
}

INLINE void vb_store_some(uint8_t *p, vb x, size_t count)
{
    if (count == LANES) {
        STORE(vb, p, x);
    } else {
        const vb codes = x;
        copy_few(p, &codes, count, sizeof codes);
    }
}

/* A register of int16, or of codes as int16, of which `count` are there: a multiple of 8. */
INLINE ns ns_load_over(const void *p, size_t count)
{
    ns some = {0};
    if (SHORT_LANES == 8 || count >= SHORT_LANES)
        return LOAD(ns, p);
    copy_bytes(&some, p, 8 * sizeof(int16_t));
    return some;
}

INLINE ns ns_load_codes_over(const uint8_t *p, size_t count)
{
    uint8_t some[SHORT_LANES] = {0};
    if (SHORT_LANES == 8 || count >= SHORT_LANES)
        return ns_load_codes(p);
    copy_bytes(some, p, 8);
    return ns_load_codes(some);
}
#endif

INLINE vf vf_load_some(const float *p, size_t count) { RETURN_PARTS(vf, nf_load_some(p, i * NATIVE_LANES, count)); }

INLINE vf vf_load_some_codes(const uint8_t *p, size_t count)
{
    RETURN_PARTS(vf, nf_from_ints(ni_load_some_codes(p, i * NATIVE_LANES, count)));
}

INLINE void vf_store_some(float *p, vf x, size_t count)
{
    FOR_PARTS(nf_store_some(p, x.part[i], i * NATIVE_LANES, count))
}

INLINE vf vf_load_some_wide_codes(const int16_t *p, size_t count)
{
    typedef int16_t halves __attribute__((vector_size(NATIVE_BYTES / 2)));
    int16_t some[LANES] = {0};
    if (count < LANES)
        copy_few(some, p, count * sizeof *p, sizeof some);
    const int16_t *const codes = count < LANES ? some : p;
    RETURN_PARTS(vf, nf_from_ints(__builtin_convertvector(LOAD(halves, codes + i * NATIVE_LANES), ni)));
}

/* No lane is above 32767; negative ones and NaN give 0. Adding 2^23 rounds, and leaves the code in the low bits. */
INLINE void vf_store_some_wide_codes(int16_t *p, vf x, size_t count)
{
    int16_t some[LANES], *const codes = count < LANES ? some : p;
    FOR_PARTS(const nf rounded = nf_max(x.part[i], nf_splat(0)) + nf_splat(0x1p23f);
              STORE(nh, codes + i * NATIVE_LANES, __builtin_convertvector((nu)rounded, nh)))
    if (count < LANES)
        copy_few(p, some, count * sizeof *p, sizeof some);
}

/* Stores CODE_BATCH vectors as codes, `stride` bytes apart. A target may narrow them in fewer steps together. */
#ifndef CODE_BATCH
#define CODE_BATCH 1
INLINE void vf_store_code_batch(uint8_t *p, size_t stride, const vf *x) { (void)stride, STORE(vb, p, vf_to_codes(*x)); }
#endif

/* Lane i gets lane i ^ distance, which is a constant power of two. */
INLINE vf vf_partners(vf x, int distance)
{
    vf result = x;
    FOR_PARTS(UNROLLED for (int lane = 0; lane < NATIVE_LANES; lane++) result.part[i][lane] =
                  x.part[i ^ distance / NATIVE_LANES][lane ^ distance % NATIVE_LANES])
    return result;
}

/* Folds the lanes in halves, by an expression in the vectors a and b: the same tree on every target. */
#define FOLD_LANES(x, combine)                            \
    UNROLLED for (int half = LANES / 2; half; half /= 2) { \
        const vf a = x, b = vf_partners(x, half);         \
        x = combine;                                      \
    }                                                     \
    return x.part[0][0]

INLINE float vf_sum(vf x) { FOLD_LANES(x, vf_Add(a, b)); }
INLINE float vf_largest(vf x) { FOLD_LANES(x, vf_Max(a, b)); }

/* Whether a boolean is true in any lane. */
INLINE int vf_any(vf mask)
{
    typedef uint64_t pairs __attribute__((vector_size(NATIVE_BYTES)));
    pairs either = {0};
    uint64_t any = 0;
    FOR_PARTS(either |= (pairs)mask.part[i])
    UNROLLED for (int lane = 0; lane < NATIVE_BYTES / 8; lane++)
        any |= either[lane];
    return any != 0;
}

#endif
