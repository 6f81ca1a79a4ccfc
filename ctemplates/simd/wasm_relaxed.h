/* WebAssembly with relaxed SIMD. An engine may compute those instructions in one of several ways, but always in the
 * same one: so cpu.h tries them at load, and a target runs only where they do what its header assumes. */
#define OCTAVO_RELAXED
#include "simd/wasm.h"

INLINE nf nf_fma(nf a, nf b, nf c) { return (nf)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c); }
