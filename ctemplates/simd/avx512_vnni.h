/* x86 with AVX-512 and its dot products, as in Ice Lake and Zen 4. See avx2.h for what the names mean. */
#define NATIVE_BYTES 64
#include "simd/types.h"

#include <immintrin.h>

enum { CODE_ROWS = 12, INT16_ROWS = 12, FLOAT_ROWS = 12 };

#define PIN(v) __asm__("" : "+v"(v))

INLINE nf nf_splat(float x) { return _mm512_set1_ps(x); }
INLINE nf nf_fma(nf a, nf b, nf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE nf nf_min(nf a, nf b) { return _mm512_min_ps(a, b); }
INLINE nf nf_max(nf a, nf b) { return _mm512_max_ps(a, b); }
INLINE nf nf_sqrt(nf x) { return _mm512_sqrt_ps(x); }
INLINE nf nf_floor(nf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE nf nf_round(nf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE nb nb_max(nb a, nb b) { return (nb)_mm512_max_epu8((__m512i)a, (__m512i)b); }

INLINE ni ni_load_codes(const uint8_t *p) { return (ni)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p)); }
INLINE ns ns_load_codes(const uint8_t *p) { return (ns)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)p)); }

#define nf_to_halves(x) ((nh)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))

INLINE vb vf_to_codes(vf x) { return (vb)_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(nf_max(x.part[0], nf_splat(0)))); }

INLINE nu int16_add(nu sum, nu x, nu w)
{
    sum = (nu)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)w, (__m512i)x);
    PIN(sum);
    return sum;
}

enum { CODE_FLIP = 0 };
typedef nu run_sum;

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    sum = (nu)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)x, (__m512i)w);
    PIN(sum);
    return sum;
}

INLINE run_sum run_start(nu x, nu w) { return run_add((run_sum){0}, x, w); }
INLINE nu run_total(run_sum sum) { return sum; }
