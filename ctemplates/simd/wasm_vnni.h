/* Relaxed SIMD on x86 with VNNI. The instruction is that of wasm_dot.h, but here it takes the codes as unsigned. */
#include "simd/wasm_dot.h"
