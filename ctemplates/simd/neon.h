/* 64-bit Arm without dot products, as in a Raspberry Pi 3 or 4. */
#include "simd/aarch64.h"

enum { CODE_ROWS = 3 };

/* Each of a step's four products has a 16-bit lane of its own, which sums half of what runs.py bounds. */
typedef struct {
    int16x8_t low, high;
} run_sum;

INLINE run_sum run_start(nu x, nu w)
{
    const int8x16_t a = (int8x16_t)x, b = (int8x16_t)w;
    return (run_sum){vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)};
}

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    const int8x16_t a = (int8x16_t)x, b = (int8x16_t)w;
    return (run_sum){vmlal_s8(sum.low, vget_low_s8(a), vget_low_s8(b)), vmlal_high_s8(sum.high, a, b)};
}

INLINE nu run_total(run_sum sum) { return (nu)vpaddlq_s16(vpaddq_s16(sum.low, sum.high)); }
