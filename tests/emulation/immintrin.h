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
#define _mm512_dpbusd_epi32 dpbusd_512
#define _mm512_dpwssd_epi32 dpwssd_512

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

#if NATIVE_BYTES == 64
#define __asm__(...) /* no register here could hold what PIN pins */
#endif
