/* Relaxed SIMD with an exact dot product of four signed bytes, as on Arm: the one of neon_dot.h. */
#include "simd/wasm_relaxed.h"

#define OCTAVO_DOT_PRODUCTS /* a run is the whole sum */
typedef nu run_sum;

INLINE run_sum run_add(run_sum sum, nu x, nu w)
{
    return (nu)wasm_i32x4_relaxed_dot_i8x16_i7x16_add((v128_t)w, (v128_t)x, (v128_t)sum);
}

INLINE run_sum run_start(nu x, nu w) { return run_add((nu){0}, x, w); }
INLINE nu run_total(run_sum sum) { return sum; }
