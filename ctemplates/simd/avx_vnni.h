/* AVX2 with the dot products of AVX-VNNI, as in Alder Lake and Zen 5. */
#define OCTAVO_OWN_PRODUCTS
#include "simd/avx2.h"

#if !defined(__clang__)
#include <avxvnniintrin.h>
#endif

INLINE nu int16_add(nu sum, nu x, nu w)
{
    sum = (nu)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)x, (__m256i)w);
    PIN(sum);
    return sum;
}

#define OCTAVO_DOT_PRODUCTS /* a run is the whole sum */
typedef nu run_sum;

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    sum = (nu)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)x, (__m256i)w);
    PIN(sum);
    return sum;
}

INLINE run_sum run_start(nu x, nu w) { return run_add((run_sum){0}, x, w); }
INLINE nu run_total(run_sum sum) { return sum; }
