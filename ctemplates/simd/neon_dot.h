/* 64-bit Arm with the dot products of Armv8.2, as in a Raspberry Pi 5, Graviton 2 or Apple's M1. */
#include "simd/aarch64.h"

enum { CODE_ROWS = 6 };
enum { LIMB_OFFSET = 128 }; /* for kernels/limbs.c: an int16 less this is two signed bytes */

#define OCTAVO_DOT_PRODUCTS /* a run is the whole sum */
typedef nu run_sum;

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    PRODUCT("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(w), "w"(((nf)x)[0]));
    return sum;
}

INLINE run_sum run_start(nu x, nu w) { return run_add((nu){0}, x, w); }
INLINE nu run_total(run_sum sum) { return sum; }
