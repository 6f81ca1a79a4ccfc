/* Each engine has one way to compute the relaxed dot product. This gives the two that are exact, on any engine:
 * EMULATED_CODE is the type that the second operand's bytes are taken for. */
#include_next <wasm_simd128.h>

#ifdef EMULATED_CODE
static __attribute__((noinline, unused)) v128_t emulated_dot_add(v128_t weights, v128_t codes, v128_t sums)
{
    typedef EMULATED_CODE code_bytes __attribute__((vector_size(16)));
    __u32x4 result = (__u32x4)sums;
    for (int i = 0; i < 16; i++)
        result[i / 4] += (uint32_t)(((__i8x16)weights)[i] * ((code_bytes)codes)[i]);
    return (v128_t)result;
}
#define wasm_i32x4_relaxed_dot_i8x16_i7x16_add emulated_dot_add
#endif
