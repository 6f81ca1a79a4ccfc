/* Relaxed SIMD on x86, whose product of byte pairs takes the codes as unsigned: it is the one of avx2.h. */
#include "simd/wasm_relaxed.h"

typedef uint16_t run_sum __attribute__((vector_size(16)));

INLINE run_sum run_start(nu x, nu w) { return (run_sum)wasm_i16x8_relaxed_dot_i8x16_i7x16((v128_t)w, (v128_t)x); }
INLINE run_sum run_add(run_sum sum, nu x, nu w) { return sum + run_start(x, w); }
INLINE nu run_total(run_sum sum) { return (nu)wasm_i32x4_extadd_pairwise_i16x8((v128_t)sum); }
