/* x86 with AVX2, FMA and F16C. Every target header defines the names that this one does. */
#define NATIVE_BYTES 32
#include "simd/types.h"

#if defined(__clang__)
#include <immintrin.h>
#else /* gcc takes longer to read all of immintrin.h than to compile a kernel */
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#endif

/* Rows in a register tile of 16 columns, for each kind of product. */
enum { CODE_ROWS = 6, INT16_ROWS = 6, FLOAT_ROWS = 6 };

/* Keeps a sum in its register: the compiler would otherwise reorder the additions, and spill. */
#define PIN(v) __asm__("" : "+x"(v))
/* Given the choice, gcc adds into the product's register and moves the result back, which costs a tenth. */
#define ADD_IN_PLACE(instruction, sum, product) __asm__(instruction " %1, %0, %0" : "+x"(sum) : "x"(product))

INLINE nf nf_splat(float x) { return _mm256_set1_ps(x); }
INLINE nf nf_fma(nf a, nf b, nf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE nf nf_min(nf a, nf b) { return _mm256_min_ps(a, b); } /* a < b ? a : b, also for NaN and zeros */
INLINE nf nf_max(nf a, nf b) { return _mm256_max_ps(a, b); } /* a > b ? a : b */
INLINE nf nf_sqrt(nf x) { return _mm256_sqrt_ps(x); }
INLINE nf nf_floor(nf x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE nf nf_round(nf x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE nb nb_max(nb a, nb b) { return (nb)_mm256_max_epu8((__m256i)a, (__m256i)b); }

INLINE ni ni_load_codes(const uint8_t *p) { return (ni)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p)); }
INLINE ns ns_load_codes(const uint8_t *p) { return (ns)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)p)); }

#define nf_to_halves(x) ((nh)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)) /* optional */

/* Rounds to nearest even. No lane is above 255; negative ones and NaN give 0. Here, any lane below 2^31 saturates. */
#define CODES_SATURATE
INLINE vb vf_to_codes(vf x)
{
    const __m256i shorts = _mm256_packs_epi32(_mm256_cvtps_epi32(x.part[0]), _mm256_cvtps_epi32(x.part[1]));
    const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    return (vb)_mm_shuffle_epi32(bytes, 0xD8);
}

#define CODE_BATCH 2 /* optional */
INLINE void vf_store_code_batch(uint8_t *p, size_t stride, const vf *x)
{
    const __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0].part[0]), _mm256_cvtps_epi32(x[0].part[1]));
    const __m256i second = _mm256_packs_epi32(_mm256_cvtps_epi32(x[1].part[0]), _mm256_cvtps_epi32(x[1].part[1]));
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7); /* packing works within halves */
    const __m256i codes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order);
    STORE(vb, p, (vb)_mm256_castsi256_si128(codes));
    STORE(vb, p + stride, (vb)_mm256_extracti128_si256(codes, 1));
}

#ifndef OCTAVO_OWN_PRODUCTS /* as avx_vnni.h has */
/* Each lane gains x[0] * w[0] + x[1] * w[1], of int16 pairs, modulo 2^32. */
INLINE nu int16_add(nu sum, nu x, nu w)
{
    ADD_IN_PLACE("vpaddd", sum, _mm256_madd_epi16((__m256i)x, (__m256i)w));
    return sum;
}

/* A `run` sums products of four codes and four int8 weights in each lane: here, as two 16-bit halves.
 * The codes are unsigned, unless targets.py calls the target `signed`. */
typedef __m256i run_sum;

INLINE run_sum run_start(nu x, nu w)
{
    run_sum sum = _mm256_maddubs_epi16((__m256i)x, (__m256i)w);
    PIN(sum);
    return sum;
}

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    ADD_IN_PLACE("vpaddw", sum, _mm256_maddubs_epi16((__m256i)x, (__m256i)w));
    return sum;
}

INLINE nu run_total(run_sum sum) { return (nu)_mm256_madd_epi16(sum, _mm256_set1_epi16(1)); }
#endif
