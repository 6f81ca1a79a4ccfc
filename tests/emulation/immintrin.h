/* The intrinsics beyond AVX2 that the VNNI targets use, lane by lane as Intel's manual defines them.
 * With clang, this folder on the include path lets those targets' real headers run on any CPU with AVX2. */
#include_next <immintrin.h>
#include <stdint.h>

#define EMULATED static __attribute__((noinline, unused))
#define VIEW(type, vector) ((type *)&(vector))

#define DOT(name, vector, left, right)                                                              \
    EMULATED vector name(vector sum, vector a, vector b)                                            \
    {                                                                                               \
        for (unsigned i = 0; i < sizeof(vector) / sizeof(left); i++)                                \
            VIEW(uint32_t, sum)[i * sizeof(left) / 4] += VIEW(left, a)[i] * VIEW(right, b)[i];      \
        return sum;                                                                                 \
    }
DOT(dpbusd_256, __m256i, uint8_t, int8_t)
DOT(dpwssd_256, __m256i, int16_t, int16_t)
DOT(dpbusd_512, __m512i, uint8_t, int8_t)
DOT(dpwssd_512, __m512i, int16_t, int16_t)
#define _mm256_dpbusd_avx_epi32 dpbusd_256
#define _mm256_dpwssd_avx_epi32 dpwssd_256
#define DOT_IN_PLACE(name, sum, a, b) ((sum) = (nu)name##_512((__m512i)(sum), (__m512i)(a), (__m512i)(b)))

/* These do to each half what the AVX2 instruction of the same name does. */
#define HALF(type, vector) (((union { __typeof__(vector) whole; type halves[2]; }){vector}).halves[half])
#define BY_HALVES(whole_type, half_type, expression)                                                \
    ({                                                                                              \
        union { whole_type whole; half_type halves[2]; } joined;                                    \
        for (int half = 0; half < 2; half++)                                                        \
            joined.halves[half] = expression;                                                       \
        joined.whole;                                                                               \
    })
#define F(vector) HALF(__m256, vector)
#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps(x, mode) BY_HALVES(__m512, __m256, _mm256_round_ps(F(x), mode))
#define _mm512_set1_ps(x) BY_HALVES(__m512, __m256, _mm256_set1_ps(x))
#define _mm512_fmadd_ps(a, b, c) BY_HALVES(__m512, __m256, _mm256_fmadd_ps(F(a), F(b), F(c)))
#define _mm512_min_ps(a, b) BY_HALVES(__m512, __m256, _mm256_min_ps(F(a), F(b)))
#define _mm512_max_ps(a, b) BY_HALVES(__m512, __m256, _mm256_max_ps(F(a), F(b)))
#define _mm512_sqrt_ps(x) BY_HALVES(__m512, __m256, _mm256_sqrt_ps(F(x)))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, mode) BY_HALVES(__m256i, __m128i, _mm256_cvtps_ph(F(x), mode))
#define _mm512_cvtps_epi32(x) BY_HALVES(__m512i, __m256i, _mm256_cvtps_epi32(F(x)))
#define _mm512_max_epu8(a, b) BY_HALVES(__m512i, __m256i, _mm256_max_epu8(HALF(__m256i, a), HALF(__m256i, b)))

typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));
#define _mm512_cvtepu8_epi32(x) ((__m512i)__builtin_convertvector((sixteen_bytes)(x), __v16si))
#define _mm512_cvtepi32_epi8(x) ((__m128i)__builtin_convertvector((__v16si)(x), sixteen_bytes))
#define _mm512_cvtepu8_epi16(x) ((__m512i)__builtin_convertvector((__v32qu)(x), __v32hi))

#define I(vector) HALF(__m256i, vector)
#define IN_HALVES(name, a, b) BY_HALVES(__m512i, __m256i, _mm256_##name(I(a), I(b)))
#define _mm512_packs_epi32(a, b) IN_HALVES(packs_epi32, a, b)
#define _mm512_packs_epi16(a, b) IN_HALVES(packs_epi16, a, b)
#define _mm512_packus_epi16(a, b) IN_HALVES(packus_epi16, a, b)
#define _mm512_unpacklo_epi8(a, b) IN_HALVES(unpacklo_epi8, a, b)
#define _mm512_unpackhi_epi8(a, b) IN_HALVES(unpackhi_epi8, a, b)
#define _mm512_unpacklo_epi16(a, b) IN_HALVES(unpacklo_epi16, a, b)
#define _mm512_unpackhi_epi16(a, b) IN_HALVES(unpackhi_epi16, a, b)

/* A vector whose element i, of the given type, is the expression. */
#define EACH_ELEMENT(vector, type, expression)                                                      \
    ({                                                                                              \
        vector made_;                                                                               \
        for (unsigned i = 0; i < sizeof(vector) / sizeof(type); i++)                                \
            VIEW(type, made_)[i] = expression;                                                      \
        made_;                                                                                      \
    })

EMULATED __m128i narrow_saturating(__m512i x)
{
    return EACH_ELEMENT(__m128i, uint8_t, VIEW(uint32_t, x)[i] < 255 ? VIEW(uint32_t, x)[i] : 255);
}
EMULATED __m512i permute(__m512i order, __m512i x)
{
    return EACH_ELEMENT(__m512i, uint32_t, VIEW(uint32_t, x)[VIEW(uint32_t, order)[i] % 16]);
}
EMULATED __m512i permute_two(__m512i a, __m512i order, __m512i b)
{
    const __m512i both[2] = {a, b};
    return EACH_ELEMENT(__m512i, uint32_t, VIEW(uint32_t, both)[VIEW(uint32_t, order)[i] % 32]);
}
EMULATED __m512i align_right(__m512i high, __m512i low, unsigned n)
{
    return EACH_ELEMENT(__m512i, uint32_t, i + n < 16 ? VIEW(uint32_t, low)[i + n] : VIEW(uint32_t, high)[i + n - 16]);
}
EMULATED __m128i quarter(__m512i x, unsigned index) { return VIEW(__m128i, x)[index]; }
EMULATED uint16_t test_lanes(__m512i a, __m512i b)
{
    uint16_t mask = 0;
    for (unsigned i = 0; i < 16; i++)
        mask |= (VIEW(uint32_t, a)[i] & VIEW(uint32_t, b)[i] ? 1 : 0) << i;
    return mask;
}
EMULATED __m512i compress(uint16_t mask, __m512i x)
{
    __m512i packed = {0};
    for (unsigned i = 0, count = 0; i < 16; i++)
        if (mask >> i & 1)
            VIEW(uint32_t, packed)[count++] = VIEW(uint32_t, x)[i];
    return packed;
}
#undef _mm512_alignr_epi32
#undef _mm512_extracti32x4_epi32
#define _mm512_cvtusepi32_epi8 narrow_saturating
#define _mm512_permutexvar_epi32 permute
#define _mm512_permutex2var_epi32 permute_two
#define _mm512_alignr_epi32 align_right
#define _mm512_extracti32x4_epi32 quarter
#define _mm512_test_epi32_mask test_lanes
#define _mm512_maskz_compress_epi32 compress

/* Elements that the mask leaves out are not touched, so they cannot fault. */
EMULATED void copy_masked(void *to, const void *from, uint64_t mask, unsigned element, unsigned bytes)
{
    for (unsigned at = 0; at < bytes; at++)
        if (mask >> at / element & 1)
            ((uint8_t *)to)[at] = ((const uint8_t *)from)[at];
}
#define MASKED_LOAD(vector, element, mask, p) \
    ({ vector got_ = {0}; copy_masked(&got_, p, mask, element, sizeof got_); got_; })
#define MASKED_STORE(element, p, mask, x) ({ __typeof__(x) put_ = x; copy_masked(p, &put_, mask, element, sizeof put_); })
#define _mm_maskz_loadu_epi8(mask, p) MASKED_LOAD(__m128i, 1, mask, p)
#define _mm256_maskz_loadu_epi8(mask, p) MASKED_LOAD(__m256i, 1, mask, p)
#define _mm512_maskz_loadu_epi8(mask, p) MASKED_LOAD(__m512i, 1, mask, p)
#define _mm512_maskz_loadu_epi16(mask, p) MASKED_LOAD(__m512i, 2, mask, p)
#define _mm512_maskz_loadu_ps(mask, p) MASKED_LOAD(__m512, 4, mask, p)
#define _mm_mask_storeu_epi8(p, mask, x) MASKED_STORE(1, p, mask, x)
#define _mm512_mask_storeu_ps(p, mask, x) MASKED_STORE(4, p, mask, x)

#if NATIVE_BYTES == 64
#define OCTAVO_PAIRED 1 /* whoever made this CPU */
#define __asm__(...) /* no register here could hold what PIN pins */
#endif
