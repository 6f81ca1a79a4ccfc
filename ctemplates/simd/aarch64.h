/* What the 64-bit Arm targets share: all but the products of codes. See avx2.h for what the names mean. */
#define NATIVE_BYTES 16
#include "simd/types.h"

#include <arm_neon.h>

enum { INT16_ROWS = 5, FLOAT_ROWS = 6 };

/* The products are volatile assembly, which keeps their order: compilers would start them all early, and spill. */
#define PRODUCT __asm__ volatile

INLINE nf nf_splat(float x) { return (nf)vdupq_n_f32(x); }
INLINE nf nf_fma(nf a, nf b, nf c) { return (nf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
/* fmin and fmax treat NaN and zeros otherwise. */
INLINE nf nf_min(nf a, nf b) { return (nf)vbslq_f32((uint32x4_t)(a < b), (float32x4_t)a, (float32x4_t)b); }
INLINE nf nf_max(nf a, nf b) { return (nf)vbslq_f32((uint32x4_t)(a > b), (float32x4_t)a, (float32x4_t)b); }
INLINE nf nf_sqrt(nf x) { return (nf)vsqrtq_f32((float32x4_t)x); }
INLINE nf nf_floor(nf x) { return (nf)vrndmq_f32((float32x4_t)x); }
INLINE nf nf_round(nf x) { return (nf)vrndnq_f32((float32x4_t)x); }
INLINE nb nb_max(nb a, nb b) { return (nb)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b); }

INLINE ns ns_load_codes(const uint8_t *p) { return (ns)vmovl_u8(vld1_u8(p)); }

INLINE ni ni_load_codes(const uint8_t *p)
{
    const uint8x16_t spread = {0, 16, 16, 16, 1, 16, 16, 16, 2, 16, 16, 16, 3, 16, 16, 16}; /* 16 selects a zero */
    return (ni)vqtbl1q_u8((uint8x16_t)(nu){LOAD(uint32_t, p)}, spread);
}

#define nf_to_halves(x) ((nh)vcvt_f16_f32((float32x4_t)(x)))

INLINE vb vf_to_codes(vf x)
{
    uint16x8_t ints[PARTS];
    FOR_PARTS(ints[i] = (uint16x8_t)vcvtnq_u32_f32((float32x4_t)x.part[i]))
    return (vb)vuzp1q_u8((uint8x16_t)vuzp1q_u16(ints[0], ints[1]), (uint8x16_t)vuzp1q_u16(ints[2], ints[3]));
}

/* All lanes of x are equal. Multiplying by one of them spares the vector pipes a duplication. */
#define float_add float_add
INLINE nf float_add(nf sum, nf x, nf w)
{
    PRODUCT("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(w), "w"(x[0]));
    return sum;
}

/* Here too. The weights' first halves are parted from their second ones, once for all the rows of a tile. */
INLINE nu int16_add(nu sum, nu x, nu w)
{
    const uint8x16_t parted = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    PRODUCT("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]"
            : "+&w"(sum) : "w"(vqtbl1q_u8((uint8x16_t)w, parted)), "x"((nu){x[0]}));
    return sum;
}
