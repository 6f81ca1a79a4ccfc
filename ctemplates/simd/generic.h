/* Any little-endian CPU, in the vector extensions of gcc and clang. See avx2.h for what the names mean. */
#define NATIVE_BYTES 16
#include "simd/types.h"

#include "simd/short_runs.h"

#if __FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2
#error "Floats must be computed in their own precision. On 32-bit x86, add -msse2 -mfpmath=sse."
#elif defined(__arm__) && defined(__ARM_NEON) && defined(__clang__)
#error "NEON on 32-bit Arm takes subnormal numbers for zero. Add -mfpu=vfpv4, or with zig -mcpu=baseline-neon."
#endif

enum { CODE_ROWS = 2, INT16_ROWS = 2, FLOAT_ROWS = 2 };

#define EACH_LANE(f) {f(0), f(1), f(2), f(3)}

#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define FMA_LANE(i) __builtin_fmaf(a[i], b[i], c[i])
INLINE nf nf_fma(nf a, nf b, nf c) { return (nf)EACH_LANE(FMA_LANE); }
#else
#include "simd/exact_fma.h"
#endif

#define SQRT_LANE(i) __builtin_sqrtf(x[i])
INLINE nf nf_sqrt(nf x) { return (nf)EACH_LANE(SQRT_LANE); }

INLINE ni choose(ni mask, ni a, ni b) { return (mask & a) | (~mask & b); }
INLINE nf nf_splat(float x) { return (nf){x, x, x, x}; }
INLINE nf nf_min(nf a, nf b) { return (nf)choose(a < b, (ni)a, (ni)b); }
INLINE nf nf_max(nf a, nf b) { return (nf)choose(a > b, (ni)a, (ni)b); }
INLINE nb nb_max(nb a, nb b) { return (nb)choose((ni)(a > b), (ni)a, (ni)b); }

/* From 2^23 on, floats are whole numbers: so adding that rounds. */
#define WHOLE nf_splat(0x1p23f)

INLINE nf nf_round(nf x)
{
    const nf size = (nf)((ni)x & INT32_MAX);
    return (nf)(choose(size < WHOLE, (ni)(size + WHOLE - WHOLE), (ni)size) | ((ni)x & INT32_MIN));
}

INLINE nf nf_floor(nf x)
{
    const nf nearest = nf_round(x);
    return nearest - (nf)((nearest > x) & (ni)nf_splat(1));
}

typedef uint8_t eight_codes __attribute__((vector_size(8)));
INLINE ni ni_load_codes(const uint8_t *p) { return (ni){p[0], p[1], p[2], p[3]}; }
INLINE ns ns_load_codes(const uint8_t *p) { return __builtin_convertvector(LOAD(eight_codes, p), ns); }

INLINE vb vf_to_codes(vf x)
{
    union {
        vi parts;
        uint32_t __attribute__((vector_size(sizeof(vi)))) all;
    } bits;
    FOR_PARTS(bits.parts.part[i] = (nu)(nf_max(x.part[i], nf_splat(0)) + WHOLE))
    return __builtin_convertvector(bits.all, vb);
}

INLINE ni low_shorts(nu pairs) { return (ni)(pairs << 16) >> 16; }
INLINE ni high_shorts(nu pairs) { return (ni)pairs >> 16; }

INLINE nu int16_add(nu sum, nu x, nu w)
{
    return sum + (nu)(low_shorts(x) * low_shorts(w)) + (nu)(high_shorts(x) * high_shorts(w));
}

INLINE nu run_total(run_sum sum) { return (nu)(low_shorts((nu)sum) + high_shorts((nu)sum)); }
