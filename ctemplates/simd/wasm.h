/* WebAssembly with 128-bit SIMD, which every engine computes alike. See avx2.h for what the names mean. */
#define NATIVE_BYTES 16
#include "simd/types.h"

#include <wasm_simd128.h>

enum { CODE_ROWS = 2, INT16_ROWS = 2, FLOAT_ROWS = 2 };

INLINE nf nf_splat(float x) { return (nf)wasm_f32x4_splat(x); }
INLINE nf nf_min(nf a, nf b) { return (nf)wasm_f32x4_pmin((v128_t)b, (v128_t)a); }
INLINE nf nf_max(nf a, nf b) { return (nf)wasm_f32x4_pmax((v128_t)b, (v128_t)a); }
INLINE nf nf_sqrt(nf x) { return (nf)wasm_f32x4_sqrt((v128_t)x); }
INLINE nf nf_floor(nf x) { return (nf)wasm_f32x4_floor((v128_t)x); }
INLINE nf nf_round(nf x) { return (nf)wasm_f32x4_nearest((v128_t)x); }
INLINE nb nb_max(nb a, nb b) { return (nb)wasm_u8x16_max((v128_t)a, (v128_t)b); }

INLINE ns ns_load_codes(const uint8_t *p) { return (ns)wasm_u16x8_load8x8(p); }

INLINE ni ni_load_codes(const uint8_t *p)
{
    return (ni)wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(p)));
}

/* Adding 2^23 rounds, and leaves the whole number in the low bits. On x86 a conversion takes twice the instructions. */
#define CODES_SATURATE
INLINE vb vf_to_codes(vf x)
{
    const nf whole = nf_splat(0x1p23f);
    v128_t ints[PARTS];
    FOR_PARTS(ints[i] = (v128_t)((ni)(nf_max(x.part[i], nf_splat(0)) + whole) - (ni)whole))
    const v128_t low = wasm_i16x8_narrow_i32x4(ints[0], ints[1]), high = wasm_i16x8_narrow_i32x4(ints[2], ints[3]);
    return (vb)wasm_u8x16_narrow_i16x8(low, high);
}

INLINE nu int16_add(nu sum, nu x, nu w) { return sum + (nu)wasm_i32x4_dot_i16x8((v128_t)x, (v128_t)w); }

#ifndef OCTAVO_RELAXED /* which has instructions for these */
#include "simd/exact_fma.h"
#include "simd/short_runs.h"

INLINE nu run_total(run_sum sum) { return (nu)wasm_i32x4_extadd_pairwise_i16x8((v128_t)sum); }
#endif
