/* x86 with AVX-512 and its dot products, as in Ice Lake and Zen 4. See avx2.h for what the names mean. */
#define NATIVE_BYTES 64
#include "simd/types.h"

#if defined(__clang__) || __GNUC__ >= 14 /* which divides these headers otherwise */
#include <immintrin.h>
#else /* only what is used, as in avx2.h */
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <avx2intrin.h>
#include <avx512fintrin.h>
/* The headers of AVX-512VL would take a third of a small file's time. This is all that is needed from them. */
typedef unsigned int __mmask32;
#define _mm_maskz_loadu_epi8(k, p) ((__m128i)__builtin_ia32_loaddquqi128_mask((const char *)(p), (__v16qi){0}, k))
#define _mm256_maskz_loadu_epi8(k, p) ((__m256i)__builtin_ia32_loaddquqi256_mask((const char *)(p), (__v32qi){0}, k))
#define _mm_mask_storeu_epi8(p, k, x) __builtin_ia32_storedquqi128_mask((char *)(p), (__v16qi)(x), k)
#include <avx512bwintrin.h>
#endif

enum { CODE_ROWS = 8, INT16_ROWS = 8, FLOAT_ROWS = 8 };

#define PIN(v) __asm__("" : "+v"(v))
#ifndef DOT_IN_PLACE /* With the intrinsic, gcc moves sums between registers. */
#define DOT_IN_PLACE(name, sum, a, b) __asm__("vp" #name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

INLINE nf nf_splat(float x) { return _mm512_set1_ps(x); }
INLINE nf nf_fma(nf a, nf b, nf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE nf nf_min(nf a, nf b) { return _mm512_min_ps(a, b); }
INLINE nf nf_max(nf a, nf b) { return _mm512_max_ps(a, b); }
INLINE nf nf_sqrt(nf x) { return _mm512_sqrt_ps(x); }
INLINE nf nf_floor(nf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE nf nf_round(nf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE nb nb_max(nb a, nb b) { return (nb)_mm512_max_epu8((__m512i)a, (__m512i)b); }

INLINE ni ni_load_codes(const uint8_t *p) { return (ni)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p)); }
INLINE ns ns_load_codes(const uint8_t *p) { return (ns)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)p)); }

/* Masks make the first `count` elements as quick to reach as all. The others read as zero. */
#define OCTAVO_MASKED_ACCESS
INLINE uint64_t first_bits(size_t count) { return count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX; }
INLINE nb nb_load_some(const void *p, size_t count) { return (nb)_mm512_maskz_loadu_epi8(first_bits(count), p); }
INLINE ns ns_load_over(const void *p, size_t count) { return (ns)_mm512_maskz_loadu_epi16(first_bits(count), p); }

INLINE ns ns_load_codes_over(const uint8_t *p, size_t count)
{
    return (ns)_mm512_cvtepu8_epi16(_mm256_maskz_loadu_epi8(first_bits(count), p));
}

INLINE nf nf_load_some(const float *p, size_t first, size_t count)
{
    if (count >= first + LANES)
        return LOAD(nf, p + first);
    return _mm512_maskz_loadu_ps(first_bits(count - first), p + first);
}

INLINE ni ni_load_some_codes(const uint8_t *p, size_t first, size_t count)
{
    if (count >= first + LANES)
        return ni_load_codes(p + first);
    return (ni)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_bits(count - first), p + first));
}

INLINE void nf_store_some(float *p, nf x, size_t first, size_t count)
{
    if (count >= first + LANES)
        STORE(nf, p + first, x);
    else
        _mm512_mask_storeu_ps(p + first, first_bits(count - first), x);
}

INLINE void vb_store_some(uint8_t *p, vb x, size_t count)
{
    if (count == LANES)
        STORE(vb, p, x);
    else
        _mm_mask_storeu_epi8(p, first_bits(count), (__m128i)x);
}

/* For kernels/grouped.c. Lane i gets lane lanes[i]; and four registers become their lanes in turn: a0 b0 c0 d0 a1... */
INLINE nu nu_pick(nu x, nu lanes) { return (nu)_mm512_permutexvar_epi32((__m512i)lanes, (__m512i)x); }

INLINE void nu_interleave_four(nu *x)
{
    const nu low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
#define ZIP(a, b, half) (nu) _mm512_permutex2var_epi32((__m512i)(a), (__m512i)(low + 8 * (half)), (__m512i)(b))
    const nu ac[2] = {ZIP(x[0], x[2], 0), ZIP(x[0], x[2], 1)}, bd[2] = {ZIP(x[1], x[3], 0), ZIP(x[1], x[3], 1)};
    x[0] = ZIP(ac[0], bd[0], 0), x[1] = ZIP(ac[0], bd[0], 1), x[2] = ZIP(ac[1], bd[1], 0), x[3] = ZIP(ac[1], bd[1], 1);
#undef ZIP
}

/* For kernels/paired.c. Lane i gets lane i + 1; and the sum of all lanes. */
INLINE nu nu_next_lanes(nu x) { return (nu)_mm512_alignr_epi32((__m512i)x, (__m512i)x, 1); }

INLINE uint32_t nu_sum(nu x)
{
    x += (nu)_mm512_alignr_epi32((__m512i)x, (__m512i)x, 8);
    x += (nu)_mm512_alignr_epi32((__m512i)x, (__m512i)x, 4);
    x += (nu)_mm512_alignr_epi32((__m512i)x, (__m512i)x, 2);
    return (x + nu_next_lanes(x))[0];
}

#define nf_to_halves(x) ((nh)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))

#define CODES_SATURATE
INLINE vb vf_to_codes(vf x) { return (vb)_mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(nf_max(x.part[0], nf_splat(0)))); }

#define CODE_BATCH 4
INLINE void vf_store_code_batch(uint8_t *p, size_t stride, const vf *x)
{
    const __m512i first = _mm512_packs_epi32(_mm512_cvtps_epi32(x[0].part[0]), _mm512_cvtps_epi32(x[1].part[0]));
    const __m512i second = _mm512_packs_epi32(_mm512_cvtps_epi32(x[2].part[0]), _mm512_cvtps_epi32(x[3].part[0]));
    const nu order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}; /* packing works within quarters */
    const __m512i codes = _mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(first, second));
    if (__builtin_constant_p(stride) && stride == sizeof(vb)) {
        STORE(nb, p, (nb)codes);
        return;
    }
    STORE(vb, p, (vb)_mm512_extracti32x4_epi32(codes, 0));
    STORE(vb, p + stride, (vb)_mm512_extracti32x4_epi32(codes, 1));
    STORE(vb, p + 2 * stride, (vb)_mm512_extracti32x4_epi32(codes, 2));
    STORE(vb, p + 3 * stride, (vb)_mm512_extracti32x4_epi32(codes, 3));
}

INLINE nu int16_add(nu sum, nu x, nu w)
{
    DOT_IN_PLACE(dpwssd, sum, w, x);
    return sum;
}

#define OCTAVO_DOT_PRODUCTS /* a run is the whole sum */
typedef nu run_sum;

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    DOT_IN_PLACE(dpbusd, sum, x, w);
    return sum;
}

INLINE run_sum run_start(nu x, nu w) { return run_add((run_sum){0}, x, w); }
INLINE nu run_total(run_sum sum) { return sum; }
