/* 64-bit Arm without dot products, as in a Raspberry Pi 3 or 4. */
#include "simd/aarch64.h"

enum { CODE_ROWS = 3 };

/* Each of a step's four products has a 16-bit lane of its own, which sums half of what runs.py bounds. */
typedef struct {
    int16x8_t low, high;
} run_sum;

INLINE run_sum run_start(nu x, nu w)
{
    run_sum sum;
    PRODUCT("smull %0.8h, %2.8b, %3.8b\n\tsmull2 %1.8h, %2.16b, %3.16b"
            : "=&w"(sum.low), "=w"(sum.high) : "w"(x), "w"(w));
    return sum;
}

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    PRODUCT("smlal %0.8h, %2.8b, %3.8b\n\tsmlal2 %1.8h, %2.16b, %3.16b"
            : "+&w"(sum.low), "+w"(sum.high) : "w"(x), "w"(w));
    return sum;
}

INLINE nu run_total(run_sum sum) { return (nu)vpaddlq_s16(vpaddq_s16(sum.low, sum.high)); }
