/* 64-bit Arm with the int8 matrix products of Armv8.6, as in Graviton 3 or a Cortex-A710. */
#include "simd/aarch64.h"

enum { CODE_ROWS = 6 };
enum { LIMB_OFFSET = -32768 }; /* for kernels/limbs.c: an int16 less this is two unsigned bytes */

/* Unlike neon_dot.h, it multiplies unsigned codes, so none need be flipped. */
#define OCTAVO_DOT_PRODUCTS /* a run is the whole sum */
typedef nu run_sum;

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    PRODUCT("sudot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(w), "w"(((nf)x)[0]));
    return sum;
}

/* The same where it is w whose lanes are equal. */
#define run_add_by_splat run_add_by_splat
INLINE run_sum run_add_by_splat(run_sum sum, nu x, nu w)
{
    PRODUCT("usdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(x), "w"(((nf)w)[0]));
    return sum;
}

INLINE run_sum run_start(nu x, nu w) { return run_add((nu){0}, x, w); }
INLINE nu run_total(run_sum sum) { return sum; }

/* For kernels/square_tiles.h. A square is 2 by 2 sums, row by row. It gains two rows of 8 codes times two filters. */
#define OCTAVO_SQUARES
INLINE nu square_add(nu square, nu rows, nu filters)
{
    PRODUCT("usmmla %0.4s, %1.16b, %2.16b" : "+w"(square) : "w"(rows), "w"(filters));
    return square;
}

INLINE nu load_halves(const uint8_t *low, const uint8_t *high) { return (nu)vcombine_u8(vld1_u8(low), vld1_u8(high)); }

/* Lanes of a and b in turn, from their low or high halves; and those halves whole. */
INLINE nu zip_lanes(nu a, nu b, int high)
{
    return (nu)(high ? vzip2q_u32((uint32x4_t)a, (uint32x4_t)b) : vzip1q_u32((uint32x4_t)a, (uint32x4_t)b));
}

INLINE nu zip_halves(nu a, nu b, int high)
{
    return (nu)(high ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b) : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
}
