/* What the engine asks of the CPU itself. This is compiled for the oldest CPU of each family. */
#ifndef OCTAVO_CPU_H
#define OCTAVO_CPU_H

#include "kernels/step.h"

/* What a target may need, by the target's name. Every CPU of its family runs the others. */
enum { CPU_AVX2 = 1, CPU_AVX_VNNI = 2, CPU_AVX512_VNNI = 4, CPU_NEON_DOT = 8, CPU_NEON_I8MM = 16 };
enum { CPU_WASM_AVX2 = 1, CPU_WASM_VNNI = 2, CPU_WASM_DOT = 4 };

#ifdef __APPLE__
/* Declared here, since <sys/sysctl.h> does not compile as strict C11. */
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);

INLINE int system_offers(const char *feature)
{
    int present = 0;
    size_t size = sizeof present;
    sysctlbyname(feature, &present, &size, NULL, 0);
    return present;
}
#endif

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>

INLINE int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

INLINE unsigned cpu_features(void)
{
    enum { FMA = 1 << 12, OSXSAVE = 1 << 27, AVX = 1 << 28, F16C = 1 << 29 }; /* leaf 1, ecx */
    enum { AVX2 = 1 << 5, VNNI_512 = 1 << 11, VNNI = 1 << 4 };  /* leaf 7: ebx, ecx, and eax of subleaf 1 */
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };                /* the registers that the system saves */
    const unsigned f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31; /* leaf 7, ebx */
    unsigned a, b, c, d, state, features = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, FMA | OSXSAVE | AVX | F16C))
        return 0;
    __asm__ volatile("xgetbv" : "=a"(state), "=d"(d) : "c"(0));
    if (!has_all(state, YMM_STATE) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & AVX2))
        return 0;
#ifdef __APPLE__ /* which saves a thread's AVX-512 registers only from their first use on */
    if (system_offers("hw.optional.avx512f"))
        state |= ZMM_STATE;
#endif
    if (has_all(state, ZMM_STATE) && has_all(b, f_dq_bw_vl) && c & VNNI_512)
        features |= CPU_AVX512_VNNI;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & VNNI)
        features |= CPU_AVX_VNNI;
    return features | CPU_AVX2;
}

/* Whether vector additions have pipes that products leave idle at 512 bits. AMD's cores do, and Intel's do not.
 * -DOCTAVO_PAIRED=0 or 1 overrides the answer, which changes only the speed. */
INLINE int cpu_has_idle_adders(void)
{
#ifdef OCTAVO_PAIRED
    return OCTAVO_PAIRED;
#else
    unsigned leaves, b, c, d;
    return __get_cpuid(0, &leaves, &b, &c, &d) && b == signature_AMD_ebx;
#endif
}

typedef uint32_t float_mode;
enum { STANDARD_FLOATS = 0x1F80, FLOAT_CONTROL = 0xFFC0 }; /* the rest of MXCSR is flags */
#define READ_FLOAT_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define WRITE_FLOAT_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#define SPIN_HINT() __asm__ volatile("pause")

#elif defined(__aarch64__)
#if defined(__linux__)
#include <sys/auxv.h>

/* Matrix products count only on Arm's own designs, where one takes the time of a dot product and does twice as much.
 * On AmpereOne it takes twice the time, and other makers' cores are not known to gain. */
INLINE unsigned cpu_features(void)
{
    enum { CPUID = 1 << 11, DOT = 1 << 20, I8MM = 1 << 13 }; /* the last is in AT_HWCAP2 */
    enum { ARM = 0x41, MICROSOFT = 0x6D };                   /* whose Cobalt 100 is a Neoverse N2 */
    const unsigned long offered = getauxval(AT_HWCAP);
    uint64_t identity = 0;
    if (offered & CPUID)
        __asm__ volatile("mrs %0, MIDR_EL1" : "=r"(identity));
    const unsigned maker = identity >> 24 & 0xFF;
    if (!(offered & DOT))
        return 0;
    const int gains = getauxval(AT_HWCAP2) & I8MM && (maker == ARM || maker == MICROSOFT);
    return gains ? CPU_NEON_DOT | CPU_NEON_I8MM : CPU_NEON_DOT;
}
#elif defined(__APPLE__)
INLINE unsigned cpu_features(void) { return system_offers("hw.optional.arm.FEAT_DotProd") ? CPU_NEON_DOT : 0; }
#elif defined(_WIN32)
__declspec(dllimport) int IsProcessorFeaturePresent(unsigned long);
INLINE unsigned cpu_features(void) { return IsProcessorFeaturePresent(43) ? CPU_NEON_DOT : 0; }
#else
INLINE unsigned cpu_features(void)
{
    uint64_t attributes;
    __asm__("mrs %0, ID_AA64ISAR0_EL1" : "=r"(attributes));
    return attributes >> 44 & 15 ? CPU_NEON_DOT : 0;
}
#endif

typedef uint64_t float_mode;
enum { STANDARD_FLOATS = 0, FLOAT_CONTROL = 0x7FFFFFF };
#define READ_FLOAT_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define WRITE_FLOAT_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#define SPIN_HINT() __asm__ volatile("isb")

#else
#ifdef __wasm_relaxed_simd__
#include <wasm_simd128.h>

/* How this engine computes the relaxed instructions. The operands are volatile, or the compiler would answer for it. */
INLINE unsigned cpu_features(void)
{
    /* (1 + e)^2 - (1 + 2e) is e^2 if the square is not rounded first, and otherwise 0. */
    volatile float near_one = 1 + 0x1p-13f, rounded_square = 1 + 0x1p-12f;
    const v128_t factor = wasm_f32x4_splat(near_one), term = wasm_f32x4_splat(-rounded_square);
    if (wasm_f32x4_extract_lane(wasm_f32x4_relaxed_madd(factor, factor, term), 0) != 0x1p-26f)
        return 0;

    /* The second operand's top bit may count as 128 or as -128, and a pair's sum may be kept to 16 bits. */
    volatile int8_t least = -128, most = 127, all_ones = -1;
    const v128_t low = wasm_i8x16_splat(least), high = wasm_i8x16_splat(most), ones = wasm_i8x16_splat(all_ones);
    const v128_t zero = wasm_i32x4_splat(0);
    unsigned features = 0;
    if (wasm_i16x8_extract_lane(wasm_i16x8_relaxed_dot_i8x16_i7x16(high, low), 0) == 2 * 127 * 128)
        features |= CPU_WASM_AVX2;
    if (wasm_i32x4_extract_lane(wasm_i32x4_relaxed_dot_i8x16_i7x16_add(high, ones, zero), 0) == 4 * 127 * 255)
        features |= CPU_WASM_VNNI;
    if (wasm_i32x4_extract_lane(wasm_i32x4_relaxed_dot_i8x16_i7x16_add(low, low, zero), 0) == 4 * 128 * 128)
        features |= CPU_WASM_DOT;
    return features;
}
#else
INLINE unsigned cpu_features(void) { return 0; }
#endif

typedef uint32_t float_mode;
#if defined(__arm__) && defined(__ARM_FP)
enum { STANDARD_FLOATS = 0, FLOAT_CONTROL = 0x3C00000 };
#define READ_FLOAT_MODE(mode) __asm__ volatile("vmrs %0, fpscr" : "=r"(mode))
#define WRITE_FLOAT_MODE(mode) __asm__ volatile("vmsr fpscr, %0" : : "r"(mode) : "memory")
#elif defined(__riscv_flen)
enum { STANDARD_FLOATS = 0, FLOAT_CONTROL = 7 };
#define READ_FLOAT_MODE(mode) __asm__ volatile("frrm %0" : "=r"(mode))
#define WRITE_FLOAT_MODE(mode) __asm__ volatile("fsrm %0" : : "r"(mode) : "memory")
#elif defined(__powerpc64__) || defined(__loongarch_hard_float) || defined(__mips_hard_float)
#include <fenv.h>
enum { STANDARD_FLOATS = FE_TONEAREST, FLOAT_CONTROL = FE_TONEAREST | FE_UPWARD | FE_DOWNWARD | FE_TOWARDZERO };
#define READ_FLOAT_MODE(mode) ((mode) = (float_mode)fegetround())
#define WRITE_FLOAT_MODE(mode) fesetround((int)(mode))
#else /* WebAssembly has only the one mode, as do floats in software */
enum { STANDARD_FLOATS = 0, FLOAT_CONTROL = 0 };
#define READ_FLOAT_MODE(mode) ((mode) = 0)
#define WRITE_FLOAT_MODE(mode) ((void)(mode))
#endif
#define SPIN_HINT() ((void)0)
#endif

/* Round to nearest, keep subnormal numbers and trap nothing. Returns the mode to restore. */
INLINE float_mode enter_standard_floats(void)
{
    float_mode before;
    READ_FLOAT_MODE(before);
    if ((before & FLOAT_CONTROL) != STANDARD_FLOATS) {
        const float_mode standard = (before & ~(float_mode)FLOAT_CONTROL) | STANDARD_FLOATS;
        WRITE_FLOAT_MODE(standard);
    }
    return before;
}

INLINE void restore_floats(float_mode before)
{
    if ((before & FLOAT_CONTROL) != STANDARD_FLOATS)
        WRITE_FLOAT_MODE(before);
}

#endif
